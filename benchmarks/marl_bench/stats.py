"""Intervals and tests over seeds, and descriptions of sampled success."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np
from scipy import special

from marl_bench.cells import Score
from marl_envs import UsageError

ALPHA = 0.05
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Interval:
    """A mean over `n` seeds, its 95% interval, and the two-sided p-value of "the mean is 0"."""

    mean: float
    low: float
    high: float
    p: float
    n: int

    def within(self, least: float, most: float) -> "Interval":
        """Cut to the values that are possible."""
        return replace(self, low=max(self.low, least), high=min(self.high, most))


def paired(differences: Iterable[float], floor: float = 0.0) -> Interval:
    """The t interval and test of a mean, given a value a seed. With under two seeds it is unbounded and p is 1.

    A few discrete scores often agree by chance, and t would call that certainty. `floor` is a standard error of the
    mean that is known without the seeds, such as `difference_floor`. The result is never surer than the normal
    interval and test on it. With no floor, equal values get the exact sign test, which needs six of them.
    """
    values = np.fromiter(differences, float)
    if not (np.isfinite(values).all() and 0 <= floor < math.inf):
        raise UsageError("an interval needs finite values, and a floor of 0 or more")
    n = len(values)
    mean = float(values.mean()) if n else math.nan
    if n < 2:
        return Interval(mean, -math.inf, math.inf, 1.0, n)
    error = float(values.std(ddof=1)) / math.sqrt(n)
    half = p = 0.0
    if error > _ROUNDING * max(1.0, abs(mean)):
        half, p = error * special.stdtrit(n - 1, 1 - ALPHA / 2), 2 * special.stdtr(n - 1, -abs(mean) / error)
    elif not floor:
        p = 0.5 ** (n - 1) if abs(mean) > _ROUNDING else 1.0
        half = 0.0 if 0.5 ** (n - 1) < ALPHA else math.inf
    if floor:
        half, p = max(half, floor * special.ndtri(1 - ALPHA / 2)), max(p, 2 * special.ndtr(-abs(mean) / floor))
    return Interval(mean, float(mean - half), float(mean + half), float(p), n)


def success_floor(success: float, tasks: int) -> float:
    """The binomial standard error of a success rate (Agresti and Coull's, which is not 0 at 100%).

    Every seed is scored on the same tasks, so more seeds do not shrink it.
    """
    centre = (success * tasks + 2) / (tasks + 4)
    return math.sqrt(centre * (1 - centre) / (tasks + 4))


def difference_floor(difference: float, tasks: int) -> float:
    """The least standard error of a difference between two success rates on the same tasks.

    The policies disagree on at least |difference| * tasks of them, and McNemar's error is the root of that count.
    """
    tasks = max(tasks, 1)
    return math.sqrt(max(abs(difference) * tasks, 1.0)) / tasks


def paired_rates(differences: Sequence[float], tasks: int) -> Interval:
    """`paired`, for differences between success rates on the same `tasks` tasks."""
    return paired(differences, difference_floor(fmean(differences), tasks)).within(-1.0, 1.0)


def holm(pvalues: Iterable[float]) -> list[float]:
    """Holm's adjusted p-values, in the order given: the chance of any false claim among those under a is at most a."""
    p = np.fromiter(pvalues, float)
    if not ((p >= 0) & (p <= 1)).all():
        raise UsageError("a p-value lies between 0 and 1")
    order = np.argsort(p)
    p[order] = np.minimum(1.0, np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)))
    return p.tolist()


def interquartile_mean(values: Iterable[float]) -> float:
    """The mean of the middle half. A value that straddles a quartile counts in part, so three seeds are trimmed too."""
    ordered = np.sort(np.fromiter(values, float))
    if not (n := len(ordered)):
        return math.nan
    return float(np.average(ordered, weights=np.diff(np.arange(n + 1.0).clip(n / 4, 3 * n / 4))))


def avg_at_k(score: Score) -> float | None:
    """The share of all samples that succeeded. Like the two below, `None` if too few were drawn."""
    return pass_hat_k(score, 1)


def pass_at_k(score: Score, k: int) -> float | None:
    """The chance that any of k samples of a task succeeds: 1 - C(n - c, k) / C(n, k), unbiased for c of n."""
    all_fail = _all_of(score.solved[::-1], score.samples, k, first=score.samples + 1 - len(score.solved))
    return None if all_fail is None else 1 - all_fail


def pass_hat_k(score: Score, k: int) -> float | None:
    """pass^k, the chance that all k samples of a task succeed: C(c, k) / C(n, k)."""
    return _all_of(score.solved, score.samples, k)


def _all_of(tasks: tuple[int, ...], samples: int, k: int, first: int = 0) -> float | None:
    """The chance that k samples are all hits, where `tasks` counts those with first, first + 1, ... hits."""
    if k < 1:
        raise UsageError(f"k cannot be {k}")
    if k > samples or not sum(tasks):
        return None
    if len(tasks) > samples + 1 or min(tasks) < 0:
        raise UsageError(f"`solved` must count the tasks with 0 to {samples} successes")
    return sum(count * math.comb(hits, k) for hits, count in enumerate(tasks, first)) / (
        sum(tasks) * math.comb(samples, k)
    )
