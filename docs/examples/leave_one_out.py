"""A credit rule of one's own: marl train math_hier-v0 --algo leave_one_out.py:leave_one_out"""

import numpy as np

from marl_trainers import Algorithm, Group


def credit(group: Group) -> np.ndarray:
    """Each turn gets its agent's return, less the mean of that agent's returns in the other episodes."""
    advantages = {}
    for agent in group.agents:
        returns = group.returns(agent)
        advantages[agent] = returns - (returns.sum() - returns) / max(1, len(returns) - 1)
    return group.spread(advantages)


leave_one_out = Algorithm(credit=credit)
