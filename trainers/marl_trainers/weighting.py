"""How much each turn counts in the loss. The trainer scales a batch's weights to sum to 1."""

import numpy as np

from marl_agents import Group


def by_token(group: Group) -> np.ndarray:
    """Every token counts the same."""
    return np.array([len(turn.token_ids) for turn in group.turns], dtype=float)


def by_episode(group: Group) -> np.ndarray:
    """Every episode counts the same, and its T trained turns share that equally: 1/T each."""
    trained = group.membership & np.array([[turn.trained] for turn in group.turns], dtype=bool)
    return trained @ (1 / trained.sum(axis=0).clip(min=1))


def by_turn(group: Group) -> np.ndarray:
    """Every turn of every episode counts the same, however long the episode."""
    return group.membership.sum(axis=1).astype(float)
