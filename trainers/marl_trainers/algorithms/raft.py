"""RAFT (arXiv 2304.06767): supervised steps on the policy's own best episodes of each group.

On the episodes that a policy has just drawn, the policy gradient with an advantage of 1 is the gradient of their
log-likelihood. So the best episodes get that advantage, and the others no weight.
"""

import numpy as np

from marl_agents import Group
from marl_trainers.algorithm import Algorithm
from marl_trainers.credit import tied
from marl_trainers.weighting import by_token


def best_share(returns: np.ndarray) -> np.ndarray:
    """(episodes,): the best episodes share a weight of 1. Where all are equal, none is the best."""
    best = np.array([tied([value, returns.max()]) for value in returns])
    return np.zeros(len(returns)) if best.all() else best / best.sum()


def weighting(group: Group) -> np.ndarray:
    return by_token(group) * group.spread({agent: best_share(group.returns(agent)) for agent in group.agents})


def credit(group: Group) -> np.ndarray:
    return (weighting(group) > 0).astype(float)


raft = Algorithm(credit=credit, weighting=weighting)
