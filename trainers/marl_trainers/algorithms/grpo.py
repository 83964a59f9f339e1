"""GRPO, the plain baseline: A = z(return) over a task's episodes."""

from typing import Literal

import numpy as np

from marl_agents import Group
from marl_envs.errors import unknown
from marl_trainers.algorithm import Algorithm
from marl_trainers.credit import episode_credit, own_returns, standardise_within


def pooled_credit(group: Group) -> np.ndarray:
    """One mean and one deviation over the steps of all trained roles, which is what Dr. MAS argues against."""
    return standardise_within(own_returns(group), [turn.trained for turn in group.turns])


def with_settings(*, normalisation: Literal["agent", "pooled"] = "agent") -> Algorithm:
    """`normalisation` says whose returns share a mean and a deviation: each agent's own, or all roles' pooled."""
    rules = {"agent": episode_credit, "pooled": pooled_credit}
    if normalisation not in rules:
        raise unknown("normalisation", normalisation, rules)
    return Algorithm(credit=rules[normalisation])


grpo = with_settings()
