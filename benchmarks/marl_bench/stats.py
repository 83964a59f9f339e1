"""Intervals and tests over seeds, and descriptions of sampled success."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np
from scipy import special

from marl_bench.cells import Score
from marl_envs import UsageError

__all__ = ["difference_floor", "holm", "paired"]

ALPHA = 0.05
_ROUNDING = 1e-12
_RESAMPLES = 2000


@dataclass(frozen=True)
class Interval:
    """A mean over `n` seeds, its 95% interval, and the two-sided p-value of "the mean is 0"."""

    mean: float
    low: float
    high: float
    p: float
    n: int
    values: tuple[float, ...] = ()
    """The value of each seed, where each has one."""

    def within(self, least: float, most: float) -> "Interval":
        """The interval, cut to the possible values from `least` to `most`."""
        return replace(self, low=max(self.low, least), high=min(self.high, most))


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A mean over `n` seeds, with what is known of its error."""

    mean: float
    error: float
    """The standard error that the seeds show."""
    freedom: float
    """The degrees of freedom of `error`."""
    n: int
    floor: float = 0.0
    """A standard error that comes from the tasks, and that more seeds do not shrink."""
    values: tuple[float, ...] = ()

    def interval(self) -> Interval:
        """The t interval and test, made no surer than the normal ones on the floor."""
        half_width = p = 0.0
        if self.n < 2:
            half_width, p = math.inf, 1.0
        elif self.error > _ROUNDING * max(1.0, abs(self.mean)):
            half_width = self.error * special.stdtrit(self.freedom, 1 - ALPHA / 2)
            p = 2 * special.stdtr(self.freedom, -abs(self.mean) / self.error)
        elif not self.floor:  # the sign test
            same_side = 0.5 ** (self.n - 1)
            half_width = 0.0 if same_side < ALPHA else math.inf
            p = same_side if abs(self.mean) > _ROUNDING else 1.0
        if self.floor:
            half_width = max(half_width, self.floor * special.ndtri(1 - ALPHA / 2))
            p = max(p, 2 * special.ndtr(-abs(self.mean) / self.floor))
        low, high = (self.mean - half_width, self.mean + half_width) if self.n else (-math.inf, math.inf)
        return Interval(self.mean, float(low), float(high), float(p), self.n, self.values)

    def with_seeds(self, n: int) -> "Estimate":
        """The estimate that `n` seeds would give, if their mean and spread were the present ones."""
        freedom = self.freedom * (n - 1) / (self.n - 1)
        return replace(self, error=self.error * math.sqrt(self.n / n), freedom=freedom, n=n)


@dataclass(frozen=True)
class Contest:
    """A method's values and the baseline's on one environment, with a value for each seed."""

    ours: Sequence[float]
    theirs: Sequence[float]
    is_paired: bool
    """Whether the values at the same place come from the same seed."""
    tasks: int = 0
    """For success rates, on how many tasks they were scored. It is 0 for exact values."""

    def difference(self) -> Estimate:
        """Ours less theirs, for the paired t test or else for Welch's."""
        mean = fmean(self.ours) - fmean(self.theirs)
        floor = difference_floor(mean, self.tasks) if self.tasks else 0.0
        if self.is_paired:
            return _mean_of(np.subtract(self.ours, self.theirs), floor)
        sides = [_mean_of(self.ours), _mean_of(self.theirs)]
        return _combined(mean, [side.error for side in sides], [side.n for side in sides], floor)


def paired(differences: Iterable[float], floor: float = 0.0) -> Interval:
    """The t interval and test of the mean of `differences`, which has a value for each seed.

    A few discrete scores often agree by chance, and t would call that certainty. `floor` is a standard error of the
    mean that is known without the seeds, such as `difference_floor`. The result is never surer than the normal
    interval and test on it. With no floor, equal values get the exact sign test, which needs six of them. With under
    two seeds the interval is unbounded and p is 1.
    """
    return _mean_of(differences, floor).interval()


def _mean_of(seeds: Iterable[float], floor: float = 0.0) -> Estimate:
    values = np.fromiter(seeds, float)
    if not (np.isfinite(values).all() and 0 <= floor < math.inf):
        raise UsageError("an interval needs finite values, and a floor of 0 or more")
    n = len(values)
    mean = float(values.mean()) if n else math.nan
    error = float(values.std(ddof=1)) / math.sqrt(n) if n > 1 else 0.0
    return Estimate(mean=mean, error=error, freedom=n - 1, n=n, floor=floor, values=tuple(values.tolist()))


def _combined(mean: float, errors: Sequence[float], seeds: Sequence[int], floor: float) -> Estimate:
    """A sum of independent parts, given each one's error and seeds, with Satterthwaite's degrees of freedom."""
    variances = np.square(errors)
    freedom = min(seeds) - 1.0
    if freedom and variances.sum() > _ROUNDING**2:
        freedom = float(variances.sum() ** 2 / np.sum(variances**2 / np.subtract(seeds, 1)))
    return Estimate(mean=mean, error=math.sqrt(variances.sum()), freedom=freedom, n=min(seeds), floor=floor)


def stratified_bootstrap(contests: Sequence[Contest]) -> tuple[Estimate, Estimate]:
    """The mean difference over `contests`, and the probability that one of our runs beats one of theirs.

    Seeds are drawn again within each contest. With few seeds the percentiles of a bootstrap are far too narrow, so it
    gives only the standard error, for a t interval. Drawing one seed fewer than there are makes that error unbiased.
    """
    rng = np.random.default_rng(0)

    def drawn_shares(seeds: int) -> np.ndarray:
        return rng.multinomial(seeds - 1, np.full(seeds, 1 / seeds), _RESAMPLES) / (seeds - 1)

    difference_errors, chances, chance_errors = [], [], []
    for contest in contests:
        ours_by_draw = drawn_shares(len(contest.ours))
        theirs_by_draw = ours_by_draw if contest.is_paired else drawn_shares(len(contest.theirs))
        difference_by_draw = ours_by_draw @ contest.ours - theirs_by_draw @ contest.theirs
        gaps = np.subtract.outer(contest.ours, contest.theirs).round(12)
        wins = (1 + np.sign(gaps)) / 2  # (our seeds, their seeds), where a tie is half a win
        chance_by_draw = (ours_by_draw @ wins * theirs_by_draw).sum(axis=1)
        difference_errors.append(difference_by_draw.std() / len(contests))
        chance_errors.append(chance_by_draw.std() / len(contests))
        chances.append(wins.mean())

    differences = [contest.difference() for contest in contests]
    seeds = [difference.n for difference in differences]
    floor = math.hypot(*(difference.floor for difference in differences)) / len(contests)
    mean_difference = _combined(fmean(each.mean for each in differences), difference_errors, seeds, floor)
    # When every run wins, no draw differs from another. The floor is then about the rule of three.
    improvement = _combined(fmean(chances), chance_errors, seeds, floor=1 / (sum(seeds) + 1))
    return mean_difference, improvement


def success_floor(success: float, tasks: int) -> float:
    """The binomial standard error of a rate of `success` on `tasks` tasks: Agresti and Coull's, never 0.

    Every seed is scored on the same tasks, so more seeds do not shrink it.
    """
    centre = (success * tasks + 2) / (tasks + 4)
    return math.sqrt(centre * (1 - centre) / (tasks + 4))


def difference_floor(difference: float, tasks: int) -> float:
    """The least standard error of a `difference` between two success rates on the same `tasks` tasks.

    It is least when one policy solves all that the other does. The difference is then itself a success rate.
    """
    return success_floor(min(abs(difference), 1.0), tasks)


def paired_rates(differences: Sequence[float], tasks: int) -> Interval:
    """`paired`, for `differences` between success rates on the same `tasks` tasks."""
    return paired(differences, difference_floor(fmean(differences), tasks)).within(-1.0, 1.0)


def holm(pvalues: Iterable[float]) -> list[float]:
    """Holm's adjusted `pvalues`, in their order. The chance of any false claim among those under a is at most a."""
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
