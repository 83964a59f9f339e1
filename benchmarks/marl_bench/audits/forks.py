"""A turn's true advantage, estimated by playing on from just before it and just after it."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from marl_agents import Episode, Policy, Turn, rollout
from marl_agents.episodes import Branch
from marl_agents.progress import progress

_TOGETHER = 512
History = tuple[str, ...]
"""A task's id and the moves so far."""


def _history(episode: Episode, moves: int) -> History:
    return (episode.task_id, *(turn.text for turn in episode.turns[:moves]))


@dataclass
class _Tree:
    """Playouts, merged where their histories are equal.

    A history's value is the mean of its successors', by how often each was drawn. That is unbiased like a plain mean
    of returns, but Q and V share their luck: a move that the policy always makes gets an advantage of exactly 0.
    """

    moves: dict[History, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    values: dict[History, np.ndarray] = field(default_factory=dict)
    """(agents,)"""

    def add(self, episode: Episode, start: int) -> None:
        for turn in episode.turns[start:]:
            self.moves[_history(episode, turn.index)][turn.text] += 1
        self.values[_history(episode, len(episode.turns))] = np.array([*map(episode.total, episode.instructions)])

    def back_up(self) -> None:
        for history in sorted(self.moves, key=len, reverse=True):
            drawn = self.moves[history]
            later = [self.values[*history, move] for move in drawn]
            self.values[history] = np.average(later, axis=0, weights=[*drawn.values()])

    def advantage(self, episode: Episode, turn: Turn) -> float:
        before, after = (self.values.get(_history(episode, turn.index + later)) for later in (0, 1))
        return (
            np.nan if before is None or after is None else (after - before)[[*episode.instructions].index(turn.agent)]
        )


class Estimate(NamedTuple):
    halves: np.ndarray
    """(turns, 2): Q - V for the acting agent, by each half of the forks. NaN where faults left a half empty."""
    playouts: int
    faults: int


def true_advantages(
    turns: Sequence[tuple[Episode, Turn]], policies: Mapping[str, Policy], forks: int, seed: int, label: str | None
) -> Estimate:
    """The playouts are fresh, so they share no luck with the episodes that credit was computed from."""
    places: dict[History, Branch] = {
        _history(episode, moves): episode.branch(moves)
        for episode, turn in turns
        for moves in (turn.index, turn.index + 1)
    }
    # Sorted, so that a batch shares its prompts. An ending needs no playout, only an entry in each half.
    starts = [place for _, place in sorted(places.items()) for _ in range(2 if place.forks[-1].result else forks)]
    trees, faults = (_Tree(), _Tree()), 0
    playouts = sum(start.forks[-1].result is None for start in starts)
    with progress(label, playouts) as advance:
        for first in range(0, len(starts), _TOGETHER):
            batch = starts[first : first + _TOGETHER]
            for at, episode in enumerate(rollout(batch, policies, seed=f"fork{seed}.{first}", on_finish=advance)):
                if episode.fault is None:
                    trees[at % 2].add(episode, len(batch[at].turns))
                faults += episode.fault is not None
    for tree in trees:
        tree.back_up()
    halves = np.array([[tree.advantage(episode, turn) for tree in trees] for episode, turn in turns]).reshape(-1, 2)
    return Estimate(halves.round(9), playouts, faults)  # so that rounding errors are not ranked
