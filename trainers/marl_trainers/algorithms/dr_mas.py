"""Dr. MAS (arXiv 2602.08847): A = (R - mean_k) / (std_k + eps), with the statistics of role k's own steps."""

import numpy as np

from marl_agents import Group
from marl_trainers.algorithm import Algorithm
from marl_trainers.credit import own_returns, standardise_within


def per_role_credit(group: Group) -> np.ndarray:
    """A return counts once for each of the role's steps in its episode, and not at all if the role never moved."""
    return standardise_within(own_returns(group), [turn.role for turn in group.turns])


dr_mas = Algorithm(credit=per_role_credit)
