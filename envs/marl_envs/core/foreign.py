"""Someone else's PettingZoo AEC text game, as a `Game`.

Such an environment changes in place, and many cannot be copied. So our state holds only its seed and its moves, and a
fork that finds the environment moved on replays them in a new one.
"""

import random
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from random import Random
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

from marl_envs.core.game import Game
from marl_envs.core.moves import Move
from marl_envs.core.state import State
from marl_envs.data.tasks import Task
from marl_envs.errors import UsageError

_KEPT_ENVIRONMENTS = 1024
_generators_lock = threading.RLock()


class _Table(NamedTuple):
    """What stands in for the other environment in our state."""

    moves: tuple[tuple[str, int], ...] = ()
    """Each action, and the seed that the global generators had for it."""
    shown: tuple[tuple[str, str], ...] = ()
    """Each agent's last observation."""


def from_pettingzoo(
    make_env: Callable[[], AECEnv], *, competitive: bool, instructions: str = "Play the game.", max_turns: int = 100
) -> type[Game]:
    """Turn a PettingZoo AEC environment whose observations and actions are text into a game for `make`.

    Each agent becomes a role, so `player_0` is the role `player0`. A task is a seed for `reset`. The action is the
    move's `<answer>` if it has one, and otherwise its text without the thinking. The reward is the term `reward`.

    Args:
        make_env: Builds a new environment. Its class will do.
        competitive: Whether the agents oppose each other. If not, a positive sum of rewards is a success.
        instructions: Every role's system prompt.
        max_turns: The moves of all agents together after which an episode is truncated.

    Returns:
        A subclass of `Game`. It has no expert, unless a subclass of it writes `script`.
    """
    if isinstance(make_env, AECEnv) or not isinstance(sample := make_env(), AECEnv):
        raise UsageError("from_pettingzoo takes a function or class that builds a new AECEnv each time")
    for agent in sample.possible_agents:
        if not isinstance(space := sample.action_space(agent), spaces.Text):
            raise UsageError(f"the actions of {agent} are {space}, but a text game's are a Text space")
    names = {agent: re.sub(r"[\W_]", "", str(agent)) for agent in sample.possible_agents}
    roles = tuple(name if name[:1].isalpha() else f"player{name}" for name in names.values())
    if len(set(roles)) < len(roles):
        roles = tuple(f"player{number}" for number in range(len(roles)))
    attributes: dict[str, Any] = {
        "roles": roles,
        "competitive": competitive,
        "max_turns": max_turns,
        "_make_env": staticmethod(make_env),
        "_prompt": instructions,
        "_ours": {agent: f"{role}_0" for agent, role in zip(names, roles, strict=True)},
        "__doc__": sample.unwrapped.__doc__,
    }
    return type(type(sample.unwrapped).__name__, (_Foreign,), attributes)


class _Foreign(Game[Task]):
    _make_env: ClassVar[Any]
    _prompt: ClassVar[str]
    _ours: ClassVar[Mapping[Any, str]]
    """By the other environment's name for an agent, ours."""

    def __init__(self, *, level: int, solo: bool) -> None:
        super().__init__(level=level, solo=solo)
        self._waiting: dict[tuple[Task, _Table], AECEnv] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        attributes: dict[str, Any] = vars(self) | {"_waiting": {}}
        if _Foreign not in type(self).__bases__:  # a user's subclass, which pickle finds by its name
            return object.__new__, (type(self),), attributes
        return _unpickled, (self._make_env, self.competitive, self._prompt, self.max_turns), attributes

    def generate(self, rng: Random) -> Task:
        return Task(question=str(rng.getrandbits(31)), answer="")

    def instructions(self, role: str) -> str:
        return self._prompt

    def start(self, state: State[Task]) -> State[Task]:
        state = state.with_data(_Table())
        return self._show(state, self._replayed(state))

    def apply(self, state: State[Task], move: Move) -> State[Task]:
        env = self._take(state)
        action = move.public if move.answer is None else move.answer
        seed = state.chance().getrandbits(31)
        try:
            rewards = _step(env, action, seed)
        except Exception as error:  # how many games refuse an illegal move
            state = state.malformed(f"{type(error).__name__}: {error}").pay(state.agent, reward=-1)
            return state.end(False, f"the game raised {type(error).__name__}")
        for agent, reward in rewards.items():
            if reward:
                state = state.pay(self._ours[agent], reward=reward)
        return self._show(state.with_data(state.data._replace(moves=(*state.data.moves, (action, seed)))), env)

    def _show(self, state: State[Task], env: AECEnv) -> State[Task]:
        """End the episode, or pass the turn and tell its player what is new in its observation."""
        if not env.agents:
            paid = [payment.value for payment in state.payments]
            return state.end(any(paid) if self.competitive else sum(paid) > 0, "game over")
        agent, text = self._ours[env.agent_selection], _observation(env)
        shown = dict(state.data.shown)
        news = text.removeprefix(shown.get(agent, "")).strip() or text  # many games repeat their whole history
        state = state.with_data(state.data._replace(shown=tuple((shown | {agent: text}).items())))
        with _generators_lock:
            self._waiting[state.task, state.data] = env
            if len(self._waiting) > _KEPT_ENVIRONMENTS:
                del self._waiting[next(iter(self._waiting))]
        return state.tell(agent, news, sender="game").pass_to(agent)

    def _take(self, state: State[Task]) -> AECEnv:
        """An environment in this state, which the caller may change."""
        with _generators_lock:
            env = self._waiting.pop((state.task, state.data), None)
        if env is None:
            env = self._replayed(state)
            if not env.agents or _observation(env) != dict(state.data.shown)[state.agent]:
                raise UsageError(
                    f"{type(self).__name__} played differently on the same seed and moves; seed it in reset"
                )
        return env

    def _replayed(self, state: State[Task]) -> AECEnv:
        seed = int(state.task.question)
        with _global_seed(seed):
            env = self._make_env()
            env.reset(seed=seed)
        for action, step_seed in state.data.moves:
            env.observe(env.agent_selection)  # some games hand each message out once
            _step(env, action, step_seed)
        return env


def _unpickled(make_env: Callable[[], AECEnv], competitive: bool, instructions: str, max_turns: int) -> Game:
    game = from_pettingzoo(make_env, competitive=competitive, instructions=instructions, max_turns=max_turns)
    return object.__new__(game)


def _step(env: AECEnv, action: str, seed: int) -> dict[Any, float]:
    """Play an action, step past the agents that are out, and return what the action paid."""
    with _global_seed(seed):
        env.step(action)
        rewards = dict(env.rewards)
        while env.agents and (env.terminations[env.agent_selection] or env.truncations[env.agent_selection]):
            env.step(None)
    return rewards


def _observation(env: AECEnv) -> str:
    observation = env.observe(env.agent_selection)
    if isinstance(observation, Mapping):
        observation = observation.get("observation", observation.get("text"))
    if not isinstance(observation, str):
        raise UsageError('a text game\'s observation is a str, or a dict with one under "observation" or "text"')
    return observation


@contextmanager
def _global_seed(seed: int) -> Iterator[None]:
    """Many games, TextArena's among them, draw from the global generators. Seed those, and put them back afterwards."""
    with _generators_lock:
        python_state, numpy_state = random.getstate(), np.random.get_state()
        random.seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
