"""Turns, episodes, and the groups that credit is computed over."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from marl_agents.policy import FinishReason, with_memory
from marl_envs import GameEnv, Result, UsageError
from marl_envs.core import views
from marl_envs.core.state import Event, role_of


@dataclass(frozen=True, kw_only=True)
class Turn:
    """One agent's move."""

    id: str
    parent: str | None
    """The turn before it. Episodes that branch from a fork share the turns up to it."""
    index: int
    """Its place in the episode, as `env.view` counts."""
    agent: str
    context_id: int
    text: str
    rewards: Mapping[str, Mapping[str, float]]
    """What this move paid, by agent and term."""
    state_key: str
    """Of the situation that it was played in."""
    finish_reason: FinishReason
    parse_error: str | None
    policy_version: int
    trained: bool
    memory: tuple[str, ...] = ()
    """The memories recalled into its prompt."""
    advantage: float | None = None
    """Filled in on the training episodes that a run stores."""
    prompt_ids: tuple[int, ...] = field(default=(), repr=False)
    token_ids: tuple[int, ...] = field(default=(), repr=False)
    logprobs: tuple[float, ...] = field(default=(), repr=False)

    @property
    def role(self) -> str:
        return role_of(self.agent)

    def paid(self, agent: str) -> float:
        """What this move paid an agent."""
        return sum(self.rewards.get(agent, {}).values())


class Branch(NamedTuple):
    """A place to play on from: the turns so far, and the environment before each of them and after the last."""

    turns: tuple[Turn, ...]
    forks: tuple[GameEnv, ...]


@dataclass(frozen=True, kw_only=True)
class Episode:
    """One play of one task: its turns, its event log and its result."""

    env_id: str
    options: Mapping[str, Any]
    """Those of the options given to `make` that are plain JSON."""
    task_id: str
    task_kind: str = ""
    split: str = ""
    """The split that its task was drawn from. Only `train` may be trained on."""
    revision: int = 1
    """The game's `revision` when it was played."""
    competitive: bool = False
    turns: tuple[Turn, ...]
    result: Result | None
    """`None` when a fault left the episode unscored, or a sampler stopped it early."""
    fault: str | None = None
    team: tuple[str, ...] = ()
    """The agents that solve the task, the main one first."""
    instructions: Mapping[str, str]
    """Each agent's system message. With `events`, it gives every view without the task's data."""
    events: tuple[Event, ...] = field(repr=False)
    labels: Mapping[str, Any] = field(default_factory=dict)
    """Where in a run it was played."""
    forks: tuple[Any, ...] = field(default=(), repr=False, compare=False)
    """The environment before each turn and at the end. Not stored."""

    @property
    def env(self) -> GameEnv:
        """The environment as the episode left it."""
        return self.branch(len(self.turns)).forks[-1]

    def branch(self, before: int) -> Branch:
        """The place just before the turn with this index, for `rollout` to play on from."""
        if not self.forks:
            raise UsageError("an episode read from a file has no environment; replay its turns in a new one")
        return Branch(self.turns[:before], self.forks[: before + 1])

    def view(self, turn: Turn, *, without: Collection[int] = (), undo_restarts: Collection[int] = ()) -> views.Messages:
        """The chat that a turn was played from, with its recalled memory. The options are those of `env.view`."""
        seen = views.visible(self.events, turn.agent, turn.index, without, undo_restarts)
        return with_memory(views.chat(self.instructions[turn.agent], seen, True), turn.memory)

    def total(self, agent: str) -> float:
        """An agent's return, or what it has been paid so far."""
        if self.fault is not None:
            raise UsageError(f"the episode is unscored: {self.fault}")
        if self.result is None:
            return sum(turn.paid(agent) for turn in self.turns)
        return sum(self.result.rewards[agent].values())

    @property
    def sides(self) -> tuple[str, ...]:
        """The roles of `team`. In a competitive game they oppose each other."""
        return tuple(dict.fromkeys(map(role_of, self.team)))

    def win(self, role: str) -> float:
        """In a competitive game: 1 if the role's agents were paid more than its rivals', 0 if less, 0.5 for a draw.

        With several rivals it is 1 for any role that was paid most, as long as some role was paid less.
        """
        paid = {side: fmean(self.total(agent) for agent in self.team if role_of(agent) == side) for side in self.sides}
        best = max(paid.values())
        return 0.5 if math.isclose(best, min(paid.values())) else float(math.isclose(paid[role], best))


@dataclass(frozen=True)
class Group:
    """Scored episodes of one task, as a tree of turns. Independent episodes are a tree that branches at the root."""

    episodes: tuple[Episode, ...]
    focus: frozenset[str] | None = None
    """The ids of the turns that this group judges, such as the moves at the node where it branches. By default, all."""
    signals: Mapping[str, np.ndarray] = field(default_factory=dict, compare=False)
    """By name, (turns,): what the algorithm's signals measured."""

    @cached_property
    def turns(self) -> tuple[Turn, ...]:
        """Every distinct turn once. Advantages and weights are arrays in this order."""
        distinct: dict[str, Turn] = {}
        for episode in self.episodes:
            for turn in episode.turns:
                met = distinct.get(turn.id, turn)
                if met is not turn and (met.text, met.state_key) != (turn.text, turn.state_key):
                    raise UsageError(f"two different turns have the id {turn.id}; give each rollout its own seed")
                distinct[turn.id] = turn
        return tuple(distinct.values())

    @cached_property
    def judged(self) -> tuple[Turn, ...]:
        """The turns that this group trains. The advantages of the others are not used."""
        return tuple(turn for turn in self.turns if turn.trained and (self.focus is None or turn.id in self.focus))

    @cached_property
    def membership(self) -> np.ndarray:
        """(turns, episodes): whether the episode passes through the turn."""
        row = {turn.id: index for index, turn in enumerate(self.turns)}
        rows = [row[turn.id] for episode in self.episodes for turn in episode.turns]
        columns = [column for column, episode in enumerate(self.episodes) for _ in episode.turns]
        passes = np.zeros((len(self.turns), len(self.episodes)), dtype=bool)
        passes[rows, columns] = True
        return passes

    @cached_property
    def agents(self) -> tuple[str, ...]:
        """The agents that moved."""
        return tuple(dict.fromkeys(turn.agent for turn in self.turns))

    def returns(self, agent: str) -> np.ndarray:
        """(episodes,): the agent's return in each."""
        return np.array([episode.total(agent) for episode in self.episodes])

    def spread(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """(turns,): each turn's share of its agent's (episodes,) values, which is their mean over its episodes."""
        if not self.turns:
            return np.zeros(0)
        own = np.array([values[turn.agent] for turn in self.turns], dtype=float)  # (turns, episodes)
        return np.where(self.membership, own, 0.0).sum(axis=1) / self.membership.sum(axis=1)
