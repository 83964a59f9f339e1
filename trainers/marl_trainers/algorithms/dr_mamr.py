"""Dr. MAMR (arXiv 2511.02303): ReMA without the 1/T that favours short episodes, and with credit for each step.

J = (1/G) sum_i sum_t (1/|y_it|) sum_j min(r_it A_it, clip(r_it, 1 - eps, 1 + eps) A_it)
A_it = z(return_i) + alpha * z(influence_it) + beta * restart_it
"""

import numpy as np

from marl_agents import Group
from marl_envs import UsageError
from marl_trainers.algorithm import Algorithm
from marl_trainers.algorithms.influence import Influence, Restart
from marl_trainers.credit import episode_credit, standardise
from marl_trainers.signals import Signal
from marl_trainers.weighting import by_episode, by_turn


def dr_mamr(
    *,
    debias: bool = True,
    influence: bool = True,
    restart: bool = True,
    influence_weight: float = 0.1,
    restart_weight: float = 0.1,
    similarity_threshold: float = 0.9,
    embedder: str | None = None,
) -> Algorithm:
    """With the three switches off this is ReMA. A weight of 0 still measures and logs its signal."""
    if not -1 <= similarity_threshold <= 1:
        raise UsageError(f"similarity_threshold is a cosine, from -1 to 1, not {similarity_threshold}")
    signals: dict[str, Signal] = {}
    if influence:
        signals["influence"] = Influence(similarity_threshold, embedder)
    if restart:
        signals["restart"] = Restart()

    def credit(group: Group) -> np.ndarray:
        advantages = episode_credit(group)
        if influence:
            known = ~np.isnan(group.signals["influence"])  # a last step has nothing to influence
            advantages[known] += influence_weight * standardise(group.signals["influence"][known])
        if restart:  # not standardised, which would pay the steps with no restart
            advantages += restart_weight * np.nan_to_num(group.signals["restart"])
        return advantages

    return Algorithm(credit=credit, weighting=by_turn if debias else by_episode, ratio="turn", signals=signals)
