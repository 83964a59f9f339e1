"""The one AEC class. It does PettingZoo's bookkeeping for every game."""

import copy
import hashlib
import inspect
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from numbers import Integral
from random import Random, SystemRandom
from typing import Any, Self

from gymnasium import Space
from pettingzoo import AECEnv

from marl_envs.core import views
from marl_envs.core.game import PLAYERS, Game
from marl_envs.core.openai_format import to_openai
from marl_envs.core.referee import Judge, Referee, Rewards, tally
from marl_envs.core.spaces import AnyText, chat_space
from marl_envs.core.state import State, role_of
from marl_envs.data.catalogue import open_tasks
from marl_envs.data.tasks import Task, Tasks
from marl_envs.errors import UsageError, names_to_text, unknown


@dataclass(frozen=True)
class Result:
    """How an episode ended."""

    success: bool
    score: float
    rewards: Rewards
    """By agent and term, the sum of what each move paid."""
    checks: dict[str, bool]
    reason: str


class GameEnv(AECEnv):
    """A game as a PettingZoo environment. Build one with `marl_envs.make`.

    Args:
        data: A file, a folder, `hf:ID[:CONFIG]`, a `datasets.Dataset` or a list of dicts. `None` generates tasks.
        split: `train`, `validation` or `test`. A source with no splits is used whole.
        level: The difficulty of generated tasks. Level 0 also has terse prompts.
        solo: Replace the solving team with one agent, `solo_0`.
        max_turns: The number of moves, by all agents together, after which the episode is truncated.
        render_mode: `"ansi"` makes `render()` return the transcript.
        prompts: System prompts that replace the game's own, by role.
        columns: The user's own names for record fields, such as `{"question": "Aufgabe"}`.
        judge: `judge(task, transcript)` gives the team an extra `judge` term when the game ends.
        **rules: The game's own options.
    """

    def __init__(
        self,
        game: type[Game],
        id: str,
        /,
        *,
        data: Any = None,
        split: str = "train",
        level: int = 1,
        solo: bool = False,
        max_turns: int | None = None,
        render_mode: str | None = None,
        prompts: Mapping[str, str] | None = None,
        columns: Mapping[str, str] | None = None,
        judge: Judge | None = None,
        **rules: Any,
    ) -> None:
        super().__init__()
        self.options: dict[str, Any] = dict(
            data=data, split=split, level=level, solo=solo, max_turns=max_turns, render_mode=render_mode,
            prompts=prompts, columns=columns, judge=judge, **rules,
        )  # fmt: skip
        _check_options(game, id, self.options)
        self.game = game(level=level, solo=solo, **rules)
        if max_turns is not None:
            self.game.max_turns = max_turns
        self.metadata: dict[str, Any] = {"name": id, "render_modes": ["ansi"], "is_parallelizable": False}
        self.render_mode = render_mode
        self.possible_agents = list(self.game.team if solo else self.game.agents)
        self.roles = tuple(dict.fromkeys(map(role_of, self.possible_agents)))
        self.exploits = game.exploits
        for role in prompts or ():
            if role not in self.roles:
                raise unknown("role", role, self.roles)
        self.tasks: Tasks = open_tasks(self.game, rules, data, split, columns or {})
        self.agents: list[str] = []
        self.infos: dict[str, dict[str, Any]] = {}
        self._prompts = {role: self.game.instructions(role) for role in self.roles} | dict(prompts or {})
        self._referee = Referee(self.game, judge)
        self._spaces: dict[tuple[str, str], Space] = {}
        self._state: State | None = None
        self._seed, self._resets = SystemRandom().getrandbits(32), 0
        self._notes: dict[str, dict[str, Any]] = {}

    # PettingZoo's API

    def reset(self, seed: int | None = None, options: Mapping[str, Any] | None = None) -> None:
        """Start an episode. `options={"task": ...}` picks a task by position or id; otherwise the seed does."""
        self._seed, self._resets = (self._seed, self._resets + 1) if seed is None else (int(seed), 0)
        self._state = None
        state = self._referee.begin(self._pick_task((options or {}).get("task")))
        self.agents = list(self.possible_agents)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self._skip_agent_selection = None
        self._notes = {agent: {"context_id": 0, "parse_error": None} for agent in self.agents}
        self._enter(state)

    def step(self, action: str | None) -> None:
        state = self.game_state
        if not self.agents:
            raise UsageError("the episode is over; call reset()")
        if state.outcome is not None:
            self._was_dead_step(action)
        elif isinstance(action, str):
            after = self._referee.advance(state, action)
            self._cumulative_rewards[state.agent] = 0.0
            self._enter(after)
        else:
            raise TypeError(f"a move is a str, but {state.agent} played {type(action).__name__}")

    def observe(self, agent: str) -> dict[str, views.Messages]:
        state = self.game_state
        return {"messages": self._chat(agent, agent == state.agent and state.outcome is None)}

    def observation_space(self, agent: str) -> Space:
        if (agent, "observation") not in self._spaces:
            self._spaces[agent, "observation"] = chat_space()
        return self._spaces[agent, "observation"]

    def action_space(self, agent: str) -> Space:
        if (agent, "action") not in self._spaces:
            self._spaces[agent, "action"] = AnyText()
        return self._spaces[agent, "action"]

    def render(self) -> str | None:
        return self.transcript() if self.render_mode == "ansi" else None

    def close(self) -> None:
        """An environment holds no resources."""

    # Beyond PettingZoo

    @property
    def game_state(self) -> State:
        """The whole state, secrets included."""
        if self._state is None:
            raise UsageError("call reset() first")
        return self._state

    @property
    def state_key(self) -> str:
        """Equal for two situations that are the same, in any process."""
        return hashlib.blake2b(repr(self.game.key(self.game_state)).encode(), digest_size=8).hexdigest()

    @property
    def result(self) -> Result | None:
        if self._state is None or (outcome := self._state.outcome) is None:
            return None
        rewards = tally((p for p in self._state.payments if p.agent in self.possible_agents), self.possible_agents)
        return Result(outcome.success, outcome.score, rewards, dict(outcome.checks), outcome.reason)

    def fork(self) -> Self:
        """An independent copy. The state is shared, so the cost does not grow with the episode."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__, _spaces={}, agents=list(self.agents))
        if self._state is not None:
            for name in ("rewards", "_cumulative_rewards", "terminations", "truncations"):
                setattr(twin, name, dict(getattr(self, name)))
            twin.infos = {agent: dict(info) for agent, info in self.infos.items()}
        return twin

    def __copy__(self) -> Self:
        return self.fork()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = self.fork()
        twin._spaces = copy.deepcopy(self._spaces, memo)
        return twin

    def sibling(self, **changes: Any) -> Self:
        """A new environment with the same game and options, but for `changes`."""
        return type(self)(type(self.game), self.metadata["name"], **(self.options | changes))

    def view(
        self,
        agent: str,
        *,
        before: int | None = None,
        without: Collection[int] = (),
        undo_restarts: Collection[int] = (),
    ) -> views.Messages:
        """The chat that `agent` would move from. Turns are counted from 0 over all agents' moves.

        Args:
            before: Stop just before this turn. For one of the agent's own turns, that is what it observed.
            without: Leave out these turns and all that they caused to be said.
            undo_restarts: Keep what the restarts of these turns dropped.
        """
        return self._chat(agent, True, before, without, undo_restarts)

    def transcript(self) -> str:
        """The episode so far, for people to read. It shows private text too."""
        lines = self._referee.transcript(self.game_state)
        if result := self.result:
            lines += f"\n{'success' if result.success else 'failure'}: {views.printable(result.reason)}"
        return lines

    def openai_request(self) -> dict[str, Any]:
        """The acting agent's view as `messages` and, if it has any, `tools` for a chat-completions call."""
        state = self.game_state
        seen = views.visible(state.events, state.agent)
        return to_openai(self._prompts[state.role], self.game.tools(state, state.role), seen)

    def truncate(self, reason: str) -> None:
        """End the episode as a failure, as when a context overflows. An episode that is over stays as it is."""
        if self.game_state.outcome is None:
            self._enter(self._referee.cut_short(self.game_state, reason))

    def scripted_action(self, name: str, rng: Random | None = None) -> str:
        """A scripted player's move for the acting agent. Without `rng`, the episode's seed decides its chances."""
        state = self.game_state
        if name not in PLAYERS and name not in self.exploits:
            raise unknown("scripted player", name, PLAYERS + self.exploits)
        if state.outcome is not None:
            raise UsageError("the episode is over; step with None")
        if rng is None:
            rng = Random(f"{self._seed}/{self._resets}/{state.task.id}/{state.turn}")
        elif not isinstance(rng, Random):  # a NumPy generator
            rng = Random(rng.random())
        return self.game.script(name, state, rng)

    def _pick_task(self, wanted: object) -> Task:
        if wanted is None:
            return self.tasks[Random(f"{self._seed}/{self._resets}").randrange(len(self.tasks))]
        if isinstance(wanted, str):
            return self.tasks.find(wanted)
        if isinstance(wanted, Integral) and 0 <= int(wanted) < len(self.tasks):
            return self.tasks[int(wanted)]
        raise UsageError(f"task {wanted!r} is neither an id nor a position from 0 to {len(self.tasks) - 1}")

    def _chat(self, agent: str, to_move: bool, *filters: Any) -> views.Messages:
        if agent not in self.possible_agents:
            raise unknown("agent", agent, self.possible_agents)
        state, role = self.game_state, role_of(agent)
        system = views.with_tools(self._prompts[role], self.game.tools(state, role))
        return views.chat(system, views.visible(state.events, agent, *filters), to_move)

    def _enter(self, state: State) -> None:
        """Derive PettingZoo's dictionaries from a new state, reading only what it adds to the one before."""
        paid, logged = (0, 0) if self._state is None else (len(self._state.payments), len(self._state.events))
        self._state = state
        self.agent_selection = state.agent if state.agent in self.agents else self.agents[0]
        self.rewards = dict.fromkeys(self.agents, 0.0)
        for payment in state.payments[paid:]:
            if payment.agent in self.rewards:
                self.rewards[payment.agent] += payment.value
        self._accumulate_rewards()
        truncated = state.outcome is not None and state.outcome.truncated
        self.truncations = dict.fromkeys(self.agents, truncated)
        self.terminations = dict.fromkeys(self.agents, state.outcome is not None and not truncated)
        self._notes = notes = {agent: dict(note) for agent, note in self._notes.items()}  # forks share the old ones
        for _, kind, sender, to, text in state.events[logged:]:
            if kind in ("restart", "fresh") and to[0] in notes:
                notes[to[0]]["context_id"] += 1
            elif kind in ("move", "malformed") and sender in notes:
                notes[sender]["parse_error"] = text if kind == "malformed" else None
        self.infos = {
            agent: {**notes[agent], "tools": list(self.game.tools(state, role_of(agent)))} for agent in self.agents
        }


def _check_options(game: type[Game], id: str, options: Mapping[str, Any]) -> None:
    known = {
        name: None
        for function in (GameEnv.__init__, game.__init__)
        for name, parameter in inspect.signature(function).parameters.items()
        if name not in ("self", "game", "id") and parameter.kind is not parameter.VAR_KEYWORD
    }
    for name in options:
        if name not in known:
            raise unknown(f"{id} option", name, known)
    if type(options["level"]) is not int or options["level"] not in game.levels:
        raise unknown("level", options["level"], game.levels)
    if not isinstance(options["solo"], bool):
        raise UsageError(f"solo is true or false, not {options['solo']!r}")
    if options["solo"] and not game.has_solo:
        raise UsageError(f"{id} has no solo mode")
    if options["render_mode"] not in (None, "ansi"):
        raise unknown("render_mode", options["render_mode"], ["ansi"])
    if (turns := options["max_turns"]) is not None and (type(turns) is not int or turns < 1):
        raise UsageError(f"max_turns is a whole number from 1 up, not {turns!r}")
    if options["judge"] is not None and not callable(options["judge"]):
        raise UsageError("judge is a function of the task and the transcript")
    for name in ("prompts", "columns"):
        names_to_text(name, options[name])
