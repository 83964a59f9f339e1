"""JoyAgents-R1 (arXiv 2506.19846): a group at each node of one episode, of which the K most varied are trained.

    R = return - w * (k - j) / k    for the move at node j of a successful branch with k moves
    A = z(R) within the node's group

Failures pay no length cost: where every branch fails, z would scale it to full size and pay the quickest failure.
Each role has its own weights. The paper's memory is the setting `memory`, which is off: it distracts a small model.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from marl_agents import Episode, Group, Turn
from marl_envs import UsageError
from marl_trainers.algorithm import Algorithm
from marl_trainers.credit import standardise
from marl_trainers.samplers import node_wise


def length_cost(episode: Episode, node: Turn) -> float:
    """(k - j) / k for a success, unless the game pays a term `efficiency` of its own."""
    if episode.result is None or not episode.result.success or "efficiency" in episode.result.rewards[node.agent]:
        return 0.0
    return 1 - (node.index + 1) / len(episode.turns)


def joyagents(*, top_groups: int | None = 5, efficiency_weight: float = 0.1) -> Algorithm:
    """`top_groups` is K, for each task. With `None`, every node is trained."""
    if top_groups is not None and top_groups < 1:
        raise UsageError(f"top_groups must be at least 1, not {top_groups}")

    def rewards(group: Group) -> np.ndarray:
        node = group.judged[0]
        costs = np.array([length_cost(episode, node) for episode in group.episodes])
        return group.returns(node.agent) - efficiency_weight * costs

    def credit(group: Group) -> np.ndarray:
        return group.spread(dict.fromkeys(group.agents, standardise(rewards(group))))

    def most_varied(groups: Sequence[Group]) -> list[Group]:
        by_task = defaultdict(list)
        for group in groups:
            by_task[group.episodes[0].task_id].append(group)
        return [g for own in by_task.values() for g in sorted(own, key=lambda g: -rewards(g).var())[:top_groups]]

    return Algorithm(
        credit=credit,
        sampler=node_wise,
        selection=most_varied,
        defaults={"num_generations": 5, "weights": "separate"},
    )
