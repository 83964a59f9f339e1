"""How well two sets of advantages agree. A measure is `None` where it is undefined."""

import math

import numpy as np
from scipy import stats

from marl_trainers.credit import tied

_RESAMPLES = 500
_LEAST_TASKS = 8  # a bootstrap of fewer is far too sure


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float | None:
    """Spearman's."""
    if tied(first) or tied(second):
        return None
    return float(np.corrcoef(stats.rankdata(first), stats.rankdata(second))[0, 1])


def rank_interval(first: np.ndarray, second: np.ndarray, tasks: list[str]) -> tuple[float, float] | None:
    """A 95% bootstrap interval. Whole tasks are resampled, since the turns of one task are not independent."""
    places = [np.flatnonzero(np.array(tasks) == task) for task in dict.fromkeys(tasks)]
    if len(places) < _LEAST_TASKS:
        return None
    draws = np.random.default_rng(0).integers(len(places), size=(_RESAMPLES, len(places)))
    samples = (np.concatenate([places[task] for task in draw]) for draw in draws)
    found = [value for at in samples if (value := rank_correlation(first[at], second[at])) is not None]
    return (float(np.quantile(found, 0.025)), float(np.quantile(found, 0.975))) if found else None


def sign_agreement(credit: np.ndarray, truth: np.ndarray) -> float | None:
    """The share of all true advantage, by size, that the credit pushes the right way. No push counts half."""
    total = np.abs(truth).sum()
    return float(0.5 + np.sign(credit) @ truth / total / 2) if total else None


def ceiling(between_halves: float | None) -> float | None:
    """What the exact values would score against the whole estimate: the root of Spearman and Brown's reliability."""
    if between_halves is None:
        return None
    return math.sqrt(2 * between_halves / (1 + between_halves)) if between_halves > 0 else 0.0
