"""Success on a set of tasks, with an interval."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from statistics import NormalDist, fmean
from typing import Any

from marl_agents.background import wait_for
from marl_agents.episodes import Episode
from marl_agents.human import HumanPolicy
from marl_agents.policy import AsyncPolicy, Policy, Request, ScriptedPolicy
from marl_agents.progress import progress
from marl_agents.rollouts import OVERFLOW, arollout, rollout, started
from marl_envs import GameEnv, UsageError
from marl_envs.errors import unknown

_TOGETHER = 512
logger = logging.getLogger("marl_envs")


def wilson(mean: float, count: int) -> tuple[float, float]:
    """Wilson's 95% score interval. For a mean of values within [0, 1] it errs on the wide side."""
    z = NormalDist().inv_cdf(0.975)
    centre = mean + z * z / (2 * count)
    half = z * math.sqrt(mean * (1 - mean) / count + (z / (2 * count)) ** 2)
    low, high = ((centre + sign * half) / (1 + z * z / count) for sign in (-1, 1))
    return max(0.0, min(low, mean)), min(1.0, max(high, mean))


@dataclass(frozen=True)
class Evaluation:
    """Played episodes, and what they add up to."""

    episodes: tuple[Episode, ...]
    measured: tuple[str, ...] = ()
    """From `against`: for each episode, the role that met the fixed opponents."""

    def summary(self) -> dict[str, Any]:
        """Plain JSON. Tasks weigh the same and are the unit of `ci95`. Faults are in `faults` and nowhere else.

        A competitive game also has `wins` by role. Its `success` is the win rate of the roles that `against` measured,
        or else of the first role.
        """
        outcomes = list(self._outcomes())
        kinds = sorted({episode.task_kind for episode in self.episodes} - {""})
        summary = {
            **_success(outcomes),
            **self._totals(),
            "kinds": {kind: _success([own for own in outcomes if own[0].task_kind == kind]) for kind in kinds},
            "revision": self.episodes[0].revision if self.episodes else None,
        }
        if self.episodes and self.episodes[0].competitive:
            summary["wins"] = {
                role: self._wins(role) for role in dict.fromkeys(self.measured or self.episodes[0].sides)
            }
        return summary

    def _outcomes(self, role: str | None = None) -> Iterator[tuple[Episode, float]]:
        """The scored episodes, each with its success or win. With a `role`, those that measure it."""
        for index, episode in enumerate(self.episodes):
            if episode.result is None:
                continue
            if not episode.competitive:
                yield episode, episode.result.success
            elif not self.measured:
                yield episode, episode.win(role or episode.sides[0])
            elif role in (None, self.measured[index]):
                yield episode, episode.win(self.measured[index])

    def _wins(self, role: str) -> dict[str, Any]:
        found = _success(list(self._outcomes(role)))
        return {"episodes": found["episodes"], "rate": found["success"], "ci95": found["ci95"]}

    def _totals(self) -> dict[str, Any]:
        scored = [(episode, episode.result) for episode in self.episodes if episode.result is not None]
        rewards: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for _, result in scored:
            for agent, terms in result.rewards.items():
                for term, value in terms.items():
                    rewards[agent][term] += value
        turns = [turn for episode, _ in scored for turn in episode.turns]
        return {
            "faults": len(self.episodes) - len(scored),
            "tasks": len({episode.task_id for episode, _ in scored}),
            "score": fmean(result.score for _, result in scored) if scored else None,
            "turns": len(turns) / len(scored) if scored else None,
            "parse_failures": sum(turn.parse_error is not None for turn in turns),
            "overflows": sum(result.reason == OVERFLOW for _, result in scored),
            "reasons": dict(Counter(result.reason for _, result in scored).most_common()),
            "rewards": {
                a: {term: total / len(scored) for term, total in terms.items()} for a, terms in rewards.items()
            },
        }


def _success(outcomes: Sequence[tuple[Episode, float]]) -> dict[str, Any]:
    by_task: dict[str, list[float]] = defaultdict(list)
    for episode, outcome in outcomes:
        by_task[episode.task_id].append(outcome)
    success = fmean(map(fmean, by_task.values())) if outcomes else None
    interval = None if success is None else list(wilson(success, len(by_task)))
    return {"episodes": len(outcomes), "success": success, "ci95": interval}


def pick_tasks(env: GameEnv, episodes: int | None) -> list[int]:
    """The positions to play: the same ones for every seed and policy, and each task once before any repeats."""
    count = len(env.tasks)
    if episodes is not None and episodes < 1:
        raise UsageError(f"the number of episodes cannot be {episodes}")
    # A file may be sorted by topic or difficulty; generated tasks come in random order already.
    order: Sequence[int] = range(count) if env.options["data"] is None else Random(0).sample(range(count), count)
    return [order[index % count] for index in range(count if episodes is None else episodes)]


def check_cast(env: GameEnv, policies: Mapping[str, Policy]) -> None:
    if missing := [role for role in env.roles if role not in policies]:
        raise UsageError(f"no policy plays {', '.join(missing)}")


def check_openings(env: GameEnv, positions: Iterable[int], policies: Mapping[str, Policy]) -> None:
    """Stop now, and not hours in, if a task's first prompt does not fit its policy."""
    for position in positions:
        _check_starts(started(env, [position]), policies)


def _check_starts(starts: Iterable[GameEnv], policies: Mapping[str, Policy]) -> None:
    for start in starts:
        policies[start.game_state.role].check(Request(start, Random(0)))


def evaluate(
    env: GameEnv,
    policies: Mapping[str, Policy],
    episodes: int | None = None,
    *,
    samples: int = 1,
    seed: int = 0,
    label: str | None = None,
    on_episode: Callable[[Episode], None] | None = None,
) -> Evaluation:
    """Play a set of tasks. Every seed and policy gets the same ones.

    Args:
        env: Gives the tasks. It is left as it was.
        policies: By role.
        episodes: How many to play; by default one for every task.
        samples: How often to play each of them, in a row.
        seed: Decides all chances.
        label: Show progress under this name.
        on_episode: Given each episode as soon as it has ended.

    Returns:
        The episodes in the order of their tasks, with their `summary()`.
    """
    check_cast(env, policies)
    positions = [position for position in pick_tasks(env, episodes) for _ in range(samples)]
    by_hand = any(isinstance(policy, HumanPolicy) for policy in policies.values())
    together = 1 if by_hand else _TOGETHER
    starts = started(env, positions[:together])
    _check_starts(starts, policies)
    check_openings(env, dict.fromkeys(positions[together:]), policies)
    # Servers are best left to go at their own pace, unless a partner needs its requests in batches.
    unscripted = [policy for policy in policies.values() if not isinstance(policy, ScriptedPolicy)]
    waiting = bool(unscripted) and all(isinstance(policy, AsyncPolicy) for policy in unscripted)
    played: list[Episode] = []
    with progress(None if by_hand else label, len(positions)) as advance:
        for first in range(0, len(positions), together):
            starts = started(env, positions[first : first + together]) if first else starts
            options: dict[str, Any] = {"seed": f"eval{seed}/{first}", "on_finish": advance, "on_episode": on_episode}
            played += (
                wait_for(arollout(starts, policies, **options)) if waiting else rollout(starts, policies, **options)
            )
    _report_overlong(played)
    return Evaluation(tuple(played))


def against(
    env: GameEnv,
    policies: Mapping[str, Policy],
    opponents: Mapping[str, Policy],
    episodes: int | None = None,
    **options: Any,
) -> Evaluation:
    """Score a competitive game. Self-play cannot, since one side's gain is the other's loss.

    Args:
        env: Gives the tasks.
        policies: By role. Each solving role among them plays the tasks once, with `opponents` in all the other roles.
        opponents: A fixed policy for every role.
        episodes: How many each role plays; by default one for every task.
        **options: Those of `evaluate`.

    Returns:
        All those episodes. The summary has each role's win rate in `wins`, and their mean in `success`.
    """
    if not env.game.competitive:
        raise UsageError(f"{env.metadata['name']} is not competitive, so it has no opponents")
    for role in policies:
        if role not in env.roles:
            raise unknown("role", role, env.roles)
    played: list[Episode] = []
    measured: list[str] = []
    for role in policies:
        if role not in env.game.supporting:
            own = evaluate(env, {**opponents, role: policies[role]}, episodes, **options).episodes
            played += own
            measured += [role] * len(own)
    return Evaluation(tuple(played), tuple(measured))


def _report_overlong(played: Sequence[Episode]) -> None:
    """A task that a server cannot even read is failed. If that is true of all tasks, there is no score to give."""
    overlong = [e.task_id for e in played if not e.turns and e.result is not None and e.result.reason == OVERFLOW]
    if overlong and len(overlong) == len(played):
        raise UsageError("the first prompt of every task is over the server's context length")
    if overlong:
        message = "%d episodes failed because their first prompt is over the server's context length, as in task %s"
        logger.warning(message, len(overlong), overlong[0])
