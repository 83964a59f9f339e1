"""Playing episodes: in batches for models, or each at its own pace for servers."""

import asyncio
import json
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from random import Random
from typing import Any, NamedTuple

from marl_agents import background
from marl_agents.episodes import Branch, Episode, Turn
from marl_agents.policy import AsyncPolicy, Policy, Reply, Request, as_policy
from marl_envs import GameEnv, UsageError
from marl_envs.core.env import mixed_luck
from marl_envs.core.referee import tally
from marl_envs.core.wrappers import bare
from marl_envs.errors import unknown

OVERFLOW = "context overflow"
_MAX_THREADS = 32


class _Shared(NamedTuple):
    """That a rollout shares luck: its seed, and the roles whose draws are shared along with the game's."""

    seed: int | str
    roles: Collection[str]


class _Playing:
    """One episode under way."""

    def __init__(
        self, start: GameEnv | Branch, name: str, moves: int | None = None, shared: _Shared | None = None
    ) -> None:
        self.turns = list(start.turns) if isinstance(start, Branch) else []
        self.forks = list(start.forks) if isinstance(start, Branch) else [bare(start)]
        luck = self.forks[-1].luck
        if shared is None:
            luck = mixed_luck(luck, name)
        elif not isinstance(start, Branch):  # a task that comes up again must not meet the same luck again
            luck = mixed_luck(luck, shared.seed)
        self.forks[-1] = self.forks[-1].with_luck(luck)
        self.name, self.rng = name, Random(name)
        self.fault: str | None = None
        self._last = None if moves is None else len(self.turns) + moves
        self._shared = shared

    @property
    def role(self) -> str:
        return self.forks[-1].game_state.role

    @property
    def over(self) -> bool:
        return self.fault is not None or self.forks[-1].game_state.outcome is not None or len(self.turns) == self._last

    def request(self) -> Request:
        env = self.forks[-1].fork(share_luck=True)
        if self._shared is not None and self.role in self._shared.roles:
            return Request(env, Random(f"{env.luck}/{env.game_state.turn}"))
        return Request(env, self.rng)

    def play(self, reply: Reply, version: int, trained: bool) -> None:
        if reply.finish_reason == "fault":
            self.fault = reply.text
            return
        before, env = self.forks[-1], self.forks[-1].fork(share_luck=True)
        agent, state = before.agent_selection, before.game_state
        if reply.finish_reason == "overflow":
            env.truncate(OVERFLOW)
            self.forks[-1] = env
            if self.turns:  # what the ending pays belongs to the last move
                paid = (payment for payment in env.game_state.payments if payment.turn == state.turn - 1)
                self.turns[-1] = replace(self.turns[-1], rewards=tally(paid))
            return
        env.step(reply.text)
        after = env.game_state
        turn = Turn(
            id=f"{self.name}/{state.turn}",
            parent=self.turns[-1].id if self.turns else None,
            index=state.turn,
            agent=agent,
            context_id=before.context_id(agent),
            text=after.events[len(state.events)].text,
            rewards=tally(after.payments.since(len(state.payments))),
            state_key=before.state_key,
            finish_reason=reply.finish_reason,
            parse_error=env.parse_error(agent),
            policy_version=version,
            trained=trained,
            memory=reply.memory,
            prompt_ids=reply.prompt_ids,
            token_ids=reply.token_ids,
            logprobs=reply.logprobs,
        )
        self.turns.append(turn)
        self.forks.append(env)

    @cached_property
    def record(self) -> Episode:
        env = self.forks[-1]
        return Episode(
            env_id=env.metadata["name"],
            options=plain_options(env),
            task_id=env.game_state.task.id,
            task_kind=env.game_state.task.kind,
            split=env.options["split"],
            revision=env.game.revision,
            competitive=env.game.competitive,
            turns=tuple(self.turns),
            result=env.result,
            fault=self.fault,
            team=env.game.team,
            instructions={agent: env.system_prompt(agent) for agent in env.possible_agents},
            events=tuple(env.game_state.events),
            forks=tuple(self.forks),
        )


def plain_options(env: GameEnv) -> dict[str, Any]:
    """The options of `make` that can be stored. Data in memory and a judge cannot."""
    options = {}
    for name, value in env.options.items():
        if value is None:
            continue
        if isinstance(value, str | int | float):
            options[name] = value
        elif isinstance(value, os.PathLike):
            options[name] = os.fspath(value)
        elif isinstance(value, Mapping) and name != "data":
            options[name] = json.loads(json.dumps(value, default=repr))
    return options


def started(env: GameEnv, positions: Iterable[int]) -> list[GameEnv]:
    """A fork for each position, reset to that task."""
    forks = []
    for position in positions:
        forks.append(bare(env).fork(share_luck=True))
        forks[-1].reset(seed=position, options={"task": position})
    return forks


def _policy(policies: Mapping[str, Policy], role: str) -> Policy:
    if role not in policies:
        raise UsageError(f"no policy plays the role {role!r}")
    return policies[role]


def _longest_queue(episodes: Iterable[_Playing]) -> tuple[str, list[_Playing]]:
    """A role, and the episodes that wait for it. Serving it lets those that fell out of step catch up with the rest."""
    waiting: dict[str, list[_Playing]] = defaultdict(list)
    for episode in episodes:
        waiting[episode.role].append(episode)
    return max(waiting.items(), key=lambda item: len(item[1]))


def rollout(
    starts: Sequence[GameEnv | Branch],
    policies: Mapping[str, Policy],
    *,
    seed: int | str = 0,
    trained: Collection[str] = (),
    moves: int | None = None,
    stand_ins: Mapping[str, Any] | None = None,
    share_luck: bool | Collection[str] = False,
    release: bool = True,
    on_finish: Callable[[int], None] | None = None,
    on_episode: Callable[[Episode], None] | None = None,
) -> list[Episode]:
    """Play every start to its end, asking each role's policy for many episodes at once.

    Args:
        starts: Environments that have been reset, or places in earlier episodes. They are left as they were.
        policies: By role.
        seed: Decides all chances, and names the turns. Episodes of one group need different seeds or positions.
        trained: The roles whose turns are marked as trained.
        moves: Stop each episode after this many more moves, with no result unless it has ended.
        stand_ins: By role, who plays in place of its policy: a scripted player's name, a `Policy` or a function of the
            observation. Their turns are never marked as trained.
        share_luck: Starts from the same place meet the same luck, turn by turn: the game's chances, and the draws of
            the roles that are not trained, or of the roles that are listed here. A branch also meets the luck of the
            episode that it left: always the game's chances, and the roles' draws if that episode shared luck too.
        release: Let the policies forget their caches afterwards. If not, call `release` before their weights change.
        on_finish: Told how many more episodes have ended.
        on_episode: Given each episode as soon as it has ended, so that a later error does not lose it.

    Returns:
        An episode for each start, in order.
    """
    if stand_ins:
        for role in stand_ins:
            if role not in policies:
                raise unknown("role", role, policies)
        policies = {**policies, **{role: as_policy(player) for role, player in stand_ins.items()}}
        trained = [role for role in trained if role not in stand_ins]
    shared = None
    if share_luck:
        shared = _Shared(seed, set(policies) - set(trained) if share_luck is True else share_luck)
    episodes = [_Playing(start, f"{seed}/{index}", moves, shared) for index, start in enumerate(starts)]
    live = [episode for episode in episodes if not episode.over]
    # If more episodes took turns than a policy's cache holds, each would lose its context every time. So when a policy
    # has no room, the later episodes wait. Each one that ends then lets two in, since they may be shorter.
    admitted = len(live)
    try:
        while live:
            role, batch = _longest_queue(live[:admitted])
            requests = [episode.request() for episode in batch]
            room = max(1, _policy(policies, role).room_for(requests))
            if room < len(batch):
                admitted, batch = live.index(batch[room]), batch[:room]
            replies = policies[role].act(requests[:room])
            for episode, reply in zip(batch, replies, strict=True):
                episode.play(reply, policies[role].version, role in trained)
                if on_episode is not None and episode.over:
                    on_episode(episode.record)
            live = [episode for episode in live if not episode.over]
            ended = sum(episode.over for episode in batch)
            admitted += ended
            if on_finish is not None:
                on_finish(ended)
    finally:
        for policy in policies.values() if release else ():
            policy.release()
    return [episode.record for episode in episodes]


async def arollout(
    starts: Sequence[GameEnv | Branch],
    policies: Mapping[str, Policy],
    *,
    seed: int | str = 0,
    concurrency: int = 512,
    on_finish: Callable[[int], None] | None = None,
    on_episode: Callable[[Episode], None] | None = None,
) -> list[Episode]:
    """Like `rollout`, but no episode waits for another, and at most `concurrency` are under way.

    Moves are applied in threads, so verifiers and judges never hold up the event loop. So are policies that are not
    asynchronous, one request at a time. Cancelling the call cancels every request in flight.
    """
    if concurrency < 1:
        raise UsageError(f"concurrency cannot be {concurrency}")
    loop, places = asyncio.get_running_loop(), asyncio.Semaphore(concurrency)
    referees, blocking = ThreadPoolExecutor(min(concurrency, _MAX_THREADS)), ThreadPoolExecutor(1)

    async def play(episode: _Playing) -> Episode:
        async with places:
            while not episode.over:
                policy, request = _policy(policies, episode.role), episode.request()
                if isinstance(policy, AsyncPolicy):
                    reply = await policy.aact(request)
                else:
                    (reply,) = await loop.run_in_executor(blocking, policy.act, [request])
                await loop.run_in_executor(referees, episode.play, reply, policy.version, False)
        if on_finish is not None:
            on_finish(1)
        if on_episode is not None:
            on_episode(episode.record)
        return episode.record

    try:
        return await background.gather([play(_Playing(start, f"{seed}/{index}")) for index, start in enumerate(starts)])
    finally:
        for policy in policies.values():
            blocking.submit(policy.release)  # after whatever it is still computing
        for pool in (referees, blocking):
            pool.shutdown(wait=False)
