"""RLOO (arXiv 2402.14740): A = R - the mean of the group's other returns, with no division by their deviation."""

import numpy as np

from marl_agents import Group
from marl_trainers.algorithm import Algorithm
from marl_trainers.credit import leave_one_out


def credit(group: Group) -> np.ndarray:
    return group.spread({agent: leave_one_out(group.returns(agent)) for agent in group.agents})


rloo = Algorithm(credit=credit)
