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
from marl_envs.core.immutable import check_immutable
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
        self.scripted_players = tuple(dict.fromkeys((*PLAYERS, *self.game.players, *self.exploits)))
        for role in prompts or ():
            if role not in self.roles:
                raise unknown("role", role, self.roles)
        self.tasks: Tasks = open_tasks(self.game, rules, data, split, columns or {})
        self.agents: list[str] = []
        self._infos: dict[str, dict[str, Any]] | None = None
        self._prompts = {role: self.game.instructions(role) for role in self.roles} | dict(prompts or {})
        self._referee = Referee(self.game, judge)
        self._spaces: dict[tuple[str, str], Space] = {}
        self._state: State | None = None
        self._seed, self._resets = SystemRandom().getrandbits(32), 0
        self._luck, self._forks = "", 0
        self._context_ids: Mapping[str, int] = {}  # forks share these two, so they are replaced and never changed
        self._parse_errors: Mapping[str, str | None] = {}

    # PettingZoo's API

    def reset(self, seed: int | None = None, options: Mapping[str, Any] | None = None) -> None:
        """Start an episode. It returns nothing: `last()` gives the first agent's observation.

        Args:
            seed: Picks the task, and decides the game's chances and the scripted players' moves. Without one, the
                episode is the next in the sequence that the last seed began, or a random one if there was none.
            options: `{"task": ...}` picks a task by its position in `tasks` or by its id. Other keys are ignored, as
                PettingZoo requires.
        """
        self._seed, self._resets = (self._seed, self._resets + 1) if seed is None else (int(seed), 0)
        self._state = None
        task = self._pick_task((options or {}).get("task"))
        self._luck, self._forks = f"{self._seed}/{self._resets}/{task.id}", 0
        state = self._referee.begin(task, self._luck)
        self.agents = list(self.possible_agents)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self._skip_agent_selection = None
        self._context_ids, self._parse_errors = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents)
        self._enter(state)

    def step(self, action: str | None) -> None:
        """Play the move of `agent_selection`. It returns nothing: `last()` describes the next agent's turn.

        Afterwards `rewards` holds what this move paid each agent, and `infos[agent]["parse_error"]` what was wrong
        with its text. If it ended the episode, `result` is set, and so is every agent's entry in `terminations`, or
        in `truncations` at the turn limit.

        Args:
            action: Any text. A malformed move has a consequence in the game and raises nothing. Once the episode has
                ended, each agent in turn is stepped with `None`, which removes it from `agents`.

        Raises:
            UsageError: Before `reset`, or when no agent is left.
            TypeError: If a live agent's action is not a string.
        """
        state = self.game_state
        if not self.agents:
            raise UsageError("the episode is over; call reset()")
        if state.outcome is not None:
            self._was_dead_step(action)
        elif isinstance(action, str):
            after = self._referee.advance(state, action, self._luck)
            self._cumulative_rewards[state.agent] = 0.0
            self._enter(after)
        else:
            raise TypeError(f"a move is a str, but {state.agent} played {type(action).__name__}")

    def observe(self, agent: str) -> dict[str, views.Messages]:
        """`{"messages": ...}`: the agent's chat so far. It ends with a user message when the agent is to move."""
        state = self.game_state
        to_move = agent == state.agent and state.outcome is None
        return {"messages": views.present_chat(self.system_prompt(agent), state.events, agent, to_move)}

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

    @property
    def infos(self) -> dict[str, dict[str, Any]]:
        """By agent: `context_id`, `parse_error` and `tools`. They are made on demand, since most steps read none."""
        if self._infos is None:
            self._infos = {
                agent: {
                    "context_id": self._context_ids[agent],
                    "parse_error": self._parse_errors[agent],
                    "tools": list(self.game.tools(self.game_state, role_of(agent))),
                }
                for agent in self.agents
            }
        return self._infos

    # Beyond PettingZoo

    def context_id(self, agent: str) -> int:
        """How often the agent's context has been restarted or emptied."""
        return self._context_ids[agent]

    def parse_error(self, agent: str) -> str | None:
        """What was wrong with the text of the agent's last move, if anything."""
        return self._parse_errors[agent]

    def system_prompt(self, agent: str) -> str:
        """The agent's system message, with its tools."""
        if agent not in self.possible_agents:
            raise unknown("agent", agent, self.possible_agents)
        role = role_of(agent)
        tools = self.game.tools(self.game_state, role)
        return views.with_tools(self._prompts[role], tools, terse=not self.game.level)

    @property
    def luck(self) -> str:
        """The seed of the game's chances from here on."""
        return self._luck

    @property
    def game_state(self) -> State:
        """The whole state, secrets included."""
        if self._state is None:
            raise UsageError("call reset() first")
        return self._state

    @property
    def state_key(self) -> str:
        """Equal for two situations that are the same, in any process."""
        return self.game.state_key(self.game_state)

    @property
    def result(self) -> Result | None:
        if self._state is None or (outcome := self._state.outcome) is None:
            return None
        rewards = tally((p for p in self._state.payments if p.agent in self.possible_agents), self.possible_agents)
        return Result(outcome.success, outcome.score, rewards, dict(outcome.checks), outcome.reason)

    def fork(self, *, share_luck: bool = False) -> Self:
        """An independent copy. The state is shared, so the cost does not grow with the episode.

        Args:
            share_luck: Let the copy meet the same chances as this environment. Otherwise each fork draws its own,
                in a way that the episode's seed still decides.
        """
        if share_luck:
            return self.with_luck(self._luck)
        self._forks += 1
        return self.with_luck(mixed_luck(self._luck, self._forks))

    def with_luck(self, luck: str) -> Self:
        """A fork whose chances from here on are decided by this seed."""
        twin = object.__new__(type(self))
        twin.__dict__ = self.__dict__.copy()
        twin.agents, twin._spaces, twin._infos = self.agents.copy(), {}, None
        twin._luck, twin._forks = luck, 0
        if self._state is not None:
            twin.rewards, twin._cumulative_rewards = self.rewards.copy(), self._cumulative_rewards.copy()
            twin.terminations, twin.truncations = self.terminations.copy(), self.truncations.copy()
        return twin

    def __copy__(self) -> Self:
        return self.fork(share_luck=True)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = self.fork(share_luck=True)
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
        seen = views.visible(self.game_state.events, agent, before, without, undo_restarts)
        return views.chat(self.system_prompt(agent), seen, to_move=True)

    def transcript(self) -> str:
        """The episode so far, for people to read. It shows private text too."""
        lines = self._referee.transcript(self.game_state)
        if result := self.result:
            ending = "end" if self.game.competitive else "success" if result.success else "failure"
            lines += f"\n{ending}: {views.printable(result.reason)}"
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
        if name not in self.scripted_players:
            raise unknown("scripted player", name, self.scripted_players)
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

    def _enter(self, state: State) -> None:
        """Derive PettingZoo's dictionaries from a new state, reading only what it adds to the one before."""
        paid, logged = (0, 0) if self._state is None else (len(self._state.payments), len(self._state.events))
        check_immutable(state.data, None if self._state is None else self._state.data)
        self._state = state
        self.agent_selection = state.agent if state.agent in self.agents else self.agents[0]
        self.rewards = dict.fromkeys(self.agents, 0.0)
        for payment in state.payments.since(paid):
            if payment.agent in self.rewards:
                self.rewards[payment.agent] += payment.value
        self._accumulate_rewards()
        truncated = state.outcome is not None and state.outcome.truncated
        self.truncations = dict.fromkeys(self.agents, truncated)
        self.terminations = dict.fromkeys(self.agents, state.outcome is not None and not truncated)
        self._infos = None
        for _, kind, sender, to, text in state.events.since(logged):
            if kind in ("restart", "fresh") and to[0] in self._context_ids:
                self._context_ids = {**self._context_ids, to[0]: self._context_ids[to[0]] + 1}
            elif kind in ("move", "malformed") and sender in self._parse_errors:
                self._parse_errors = {**self._parse_errors, sender: text if kind == "malformed" else None}


def mixed_luck(luck: str, salt: object) -> str:
    """A new seed that an old one and `salt` decide, and that stays short however often it is mixed."""
    return hashlib.blake2b(f"{luck}/{salt}".encode(), digest_size=8).hexdigest()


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
