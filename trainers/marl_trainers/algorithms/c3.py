"""C3 (arXiv 2603.06859): other moves from the same history, each played on under the same luck.

    A = R - the mean return of the node's other moves

Later moves are drawn again with the same random numbers, and never copied, so a partner can react to the new move.
"""

from collections.abc import Sequence

from marl_agents import Episode, Group
from marl_envs import GameEnv
from marl_trainers.algorithm import Algorithm
from marl_trainers.algorithms.rloo import credit
from marl_trainers.play import Play
from marl_trainers.samplers import at_move, batched


def counterfactuals(tasks: Sequence[GameEnv], play: Play, size: int) -> list[Group]:
    """A group for every trained move of one episode a task: that episode, and `size - 1` with another move there."""
    if not tasks:
        return []
    everyone = tasks[0].roles
    trunks = play(tasks, share_luck=everyone)
    nodes = [(trunk, turn.index) for trunk in trunks for turn in trunk.turns if turn.trained]
    # The new move is the only thing that is drawn anew.
    moved = play([trunk.branch(index) for trunk, index in nodes for _ in range(size - 1)], moves=1, share_luck=True)
    finished = play([episode.branch(len(episode.turns)) for episode in moved], share_luck=everyone)
    rivals: list[Episode] = [first if first.fault else whole for first, whole in zip(moved, finished, strict=True)]
    return [
        at_move((trunk, *others), index)
        for (trunk, index), others in zip(nodes, batched(rivals, size - 1), strict=True)
    ]


c3 = Algorithm(credit=credit, sampler=counterfactuals, defaults={"num_generations": 4})
