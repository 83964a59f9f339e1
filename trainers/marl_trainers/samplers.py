"""How a step's episodes are drawn."""

from collections.abc import Callable, Iterable, Sequence

from marl_agents import Episode, Group, Turn
from marl_envs import GameEnv
from marl_trainers.play import Play

Sampler = Callable[[Sequence[GameEnv], Play, int], list[Group]]
"""From one environment a task, and the group size, to groups."""


def grouped(episodes: Iterable[Episode], focus: Callable[[Episode], Iterable[Turn]] | None = None) -> Group:
    """An episode that a fault left unscored must not move the others' baseline."""
    scored = tuple(episode for episode in episodes if episode.fault is None)
    return Group(scored, frozenset(turn.id for episode in scored for turn in focus(episode)) if focus else None)


def batched(episodes: Sequence[Episode], size: int) -> list[Sequence[Episode]]:
    return [episodes[first : first + size] for first in range(0, len(episodes), size)]


def independent(tasks: Sequence[GameEnv], play: Play, size: int) -> list[Group]:
    """A group of `size` whole episodes a task."""
    return [grouped(own) for own in batched(play([task for task in tasks for _ in range(size)]), size)]


def from_nodes(
    tasks: Sequence[GameEnv], play: Play, size: int, span: Callable[[Episode, int], Sequence[Turn]]
) -> list[Group]:
    """Play one episode a task, and cut it into spans. A span's group is that episode and `size - 1` others that
    branch where the span begins. Only the spans themselves are trained, so the cost is a sum over them.
    """
    nodes: list[tuple[Episode, int]] = []
    for trunk in play(tasks):
        index = 0
        while index < len(trunk.turns):
            trained = trunk.turns[index].trained
            nodes += [(trunk, index)] * trained
            index += len(span(trunk, index)) if trained else 1
    branches = batched(play([trunk.branch(index) for trunk, index in nodes for _ in range(size - 1)]), size - 1)
    return [
        grouped((trunk, *others), lambda episode: span(episode, index))  # noqa: B023 (called at once)
        for (trunk, index), others in zip(nodes, branches, strict=True)
    ]


def one_move(episode: Episode, index: int) -> Sequence[Turn]:
    return episode.turns[index : index + 1]


def at_move(episodes: Iterable[Episode], index: int) -> Group:
    """A group that trains only the move with this index of each episode."""
    return grouped(episodes, lambda episode: one_move(episode, index))


def node_wise(tasks: Sequence[GameEnv], play: Play, size: int) -> list[Group]:
    """A group for every trained move of one episode a task."""
    return from_nodes(tasks, play, size, one_move)
