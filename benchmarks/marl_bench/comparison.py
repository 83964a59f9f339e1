"""Verdicts: each method against a baseline, on each environment and over all of them."""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean
from typing import Any, Literal

from marl_bench.cells import Cell
from marl_bench.measurements import Measurement, measure
from marl_bench.stats import ALPHA, Contest, Estimate, Interval, holm, paired, stratified_bootstrap, success_floor
from marl_envs import UsageError
from marl_envs.errors import unknown

__all__ = ["compare"]

DEFAULT_BASELINE = "grpo"
MARGIN = 0.05
"""A difference within this, on both sides, is too small to matter."""
MEASURES = ("area", "final")
"""The measures that get a verdict, with the one that counts most first."""
COARSE = 0.35
"""A curve is coarse when this share of the budget passes between two validations."""
_ALIKE = 0.05
_MOST_SEEDS = 10_000
Verdict = Literal["better", "worse", "equivalent", "undecided"]
_Place = tuple[str, str, str, str]
"""An environment, an evaluation set, a method and a measure."""


@dataclass(frozen=True, kw_only=True)
class Decision:
    """A difference from the baseline, and what it allows one to say."""

    difference: Interval | None = None
    verdict: Verdict | None = None
    """`None` for the baseline, and where the baseline has no such score."""
    adjusted_p: float | None = None
    """The difference's p-value, after Holm's correction over all of the method's comparisons."""
    more_seeds: int | None = None
    """About how many more seeds would decide an undecided comparison, if any would."""
    remark: str = ""
    """What a verdict needs, where there is none."""


@dataclass(frozen=True, kw_only=True)
class Row(Decision):
    """One measure of one method on one evaluation set of one environment."""

    environment: str
    evaluation_set: str
    method: str
    measure: str
    score: Interval


@dataclass(frozen=True, kw_only=True)
class Overall(Decision):
    """One method over all the environments on which it could be tested against the baseline."""

    environments: tuple[str, ...]
    method: str
    measure: str
    improvement: Interval
    """The probability that a run of the method beats a run of the baseline, on one of the environments at random."""


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The tidy table, and the verdicts that follow from it."""

    measurements: tuple[Measurement, ...]
    baseline: str
    margin: float
    methods: tuple[str, ...]
    """The baseline, then the others as they first appear."""
    rows: tuple[Row, ...] = ()
    """By environment, measure, evaluation set and method. What was not run has no row."""
    overall: Mapping[str, Overall] = field(default_factory=dict)
    """By method."""

    def find(self, environment: str, method: str, evaluation_set: str = "", measure: str = "final") -> Row | None:
        """The row with these names, if it was run. By default it is on the environment's first set."""
        rows = [row for row in self.rows if (row.environment, row.measure) == (environment, measure)]
        wanted = evaluation_set or (rows[0].evaluation_set if rows else "")
        return next((row for row in rows if (row.method, row.evaluation_set) == (method, wanted)), None)

    def is_headline(self, row: Row) -> bool:
        """Whether `row` is on its environment's first set."""
        return self.find(row.environment, row.method, measure=row.measure) == row

    def runs(self, row: Row, measure: str = "", method: str = "") -> list[Measurement]:
        """The measurements behind `row` by rising seed, or those of another `measure` or `method` on its set."""
        return self._runs.get((row.environment, row.evaluation_set, method or row.method, measure or row.measure), [])

    def values(self, row: Row, measure: str = "", method: str = "") -> list[float]:
        """The values of `runs`."""
        return [run.value for run in self.runs(row, measure, method)]

    def as_json(self) -> dict[str, Any]:
        """The verdicts as plain values. `verdicts` is on each environment's first set."""
        report: dict[str, Any] = {"baseline": self.baseline, "margin": self.margin}
        report |= {"verdicts": [], "other_sets": [], "overall": []}
        for row in self.rows:
            if row.verdict:
                names = {"environment": row.environment, "set": row.evaluation_set}
                report["verdicts" if self.is_headline(row) else "other_sets"].append(names | _as_json(row))
        for overall in self.overall.values():
            improvement = {"probability": overall.improvement.mean, "ci95": _ends(overall.improvement)}
            more = {"environments": list(overall.environments), "improvement": improvement}
            report["overall"].append(_as_json(overall) | more)
        return report

    @cached_property
    def _runs(self) -> dict[_Place, list[Measurement]]:
        return _by_place(self.measurements)


def compare(cells: Iterable[Cell], baseline: str | None = DEFAULT_BASELINE, margin: float | None = None) -> Comparison:
    """Compare each method of `cells` with `baseline`, which by default is `grpo` or else the first method.

    A difference within `margin`, by default 0.05, is too small to matter. The result has a row with a verdict for each
    environment, measure and method in `rows`, and one for each method in `overall`.
    """
    table = measure(cells)
    if not table:
        raise UsageError("there is no finished cell to compare")
    return judge(table, baseline, margin)


def judge(
    measurements: Iterable[Measurement], baseline: str | None = DEFAULT_BASELINE, margin: float | None = None
) -> Comparison:
    """`compare`, for a tidy table of `measurements`. The rows of one method are corrected together."""
    table = tuple(measurements)
    margin = MARGIN if margin is None else margin
    if not 0 <= margin < 1:
        raise UsageError(f"the margin is a fraction from 0 to under 1, such as 0.05 for 5 points, not {margin:g}")
    methods = ordered_methods((run.method for run in table), baseline)
    scores = Comparison(
        measurements=table, baseline=methods[0], margin=margin, methods=methods, rows=_scored_rows(table, methods)
    )
    decisions: dict[Row, Decision] = {}
    overall = {}
    for method in methods[1:]:
        decided, summed_up = _judge_method(scores, method)
        decisions |= decided
        if summed_up:
            overall[method] = summed_up
    rows = tuple(replace(row, **vars(decisions.get(row, Decision()))) for row in scores.rows)
    return replace(scores, rows=rows, overall=overall)


def ordered_methods(names: Iterable[str], baseline: str | None) -> tuple[str, ...]:
    """Each of `names` once, with the baseline first. With no method named `grpo`, the first is the default."""
    methods = list(dict.fromkeys(names))
    if baseline not in (None, DEFAULT_BASELINE, *methods):
        raise unknown("baseline", baseline, methods)
    return tuple(sorted(methods, key=lambda method: method != (baseline or DEFAULT_BASELINE)))


def decide(family: Sequence[Estimate], margin: float) -> list[Decision]:
    """A decision on each difference of a `family`, corrected together. One within `margin` is equivalent."""
    intervals = [estimate.interval() for estimate in family]
    adjusted = holm(interval.p for interval in intervals)
    open_tests = sum(p >= ALPHA for p in adjusted)
    decisions = []
    for estimate, interval, p in zip(family, intervals, adjusted, strict=True):
        shown = interval.within(-1.0, 1.0) if estimate.floor else interval  # only success rates have a floor
        decision = Decision(difference=shown, verdict=_verdict(interval, p, margin), adjusted_p=p)
        if decision.verdict == "undecided":
            more = _more_seeds(estimate, open_tests, margin)
            needs = f"about {more:,} more seed{'s' * (more != 1)}" if more else "more tasks"
            decision = replace(decision, more_seeds=more, remark=needs)
        decisions.append(decision)
    return decisions


def _verdict(difference: Interval, adjusted_p: float, margin: float) -> Verdict:
    if -margin < difference.low and difference.high < margin:
        return "equivalent"
    if adjusted_p < ALPHA:
        return "better" if difference.mean > 0 else "worse"
    return "undecided"


def _more_seeds(estimate: Estimate, open_tests: int, margin: float) -> int | None:
    """How many more would give a verdict, if they had the mean and the spread of those that there are."""

    def decides(more: int) -> bool:
        interval = estimate.with_seeds(estimate.n + more).interval()
        return _verdict(interval, interval.p * open_tests, margin) != "undecided"

    more = bisect.bisect_left(range(_MOST_SEEDS), True, lo=1, key=decides)
    return more if more < _MOST_SEEDS else None


def _by_place(table: Iterable[Measurement]) -> dict[_Place, list[Measurement]]:
    runs = defaultdict(list)
    for run in table:
        runs[run.environment, run.evaluation_set, run.method, run.measure].append(run)
    return {place: sorted(found, key=lambda run: run.seed) for place, found in runs.items()}


def _scored_rows(table: Sequence[Measurement], methods: Sequence[str]) -> tuple[Row, ...]:
    """The rows in their order, with no decision yet. The baseline's order of sets comes first."""
    environments = list(dict.fromkeys(run.environment for run in table))
    judged = [run for run in table if run.measure in MEASURES]
    judged.sort(key=lambda run: run.method != methods[0])
    judged.sort(key=lambda run: (environments.index(run.environment), MEASURES.index(run.measure)))
    sets = dict.fromkeys((run.environment, run.evaluation_set, run.measure) for run in judged)
    runs = _by_place(judged)
    return tuple(
        Row(environment=environment, evaluation_set=evaluation_set, method=method, measure=name, score=_score(seeds))
        for environment, evaluation_set, name in sets
        for method in methods
        if (seeds := runs.get((environment, evaluation_set, method, name)))
    )


def _score(runs: Sequence[Measurement]) -> Interval:
    if len({run.seed for run in runs}) < len(runs):
        raise UsageError(f"{runs[0].method} on {runs[0].environment} has two results for one seed")
    values = [run.value for run in runs]
    tasks = min(run.tasks for run in runs)
    return paired(values, success_floor(fmean(values), tasks)).within(0.0, 1.0) if tasks else paired(values)


def _judge_method(scores: Comparison, method: str) -> tuple[dict[Row, Decision], Overall | None]:
    """The decision on each of the method's rows, and on all environments together. They are one family."""
    decisions: dict[Row, Decision] = {}
    contests: dict[Row, Contest] = {}
    for row in (row for row in scores.rows if row.method == method):
        theirs = scores.runs(row, method=scores.baseline)
        if not theirs:
            decisions[row] = Decision(remark=f"a score of {scores.baseline}")
            continue
        contest = _contest(scores.runs(row), theirs)
        if obstacle := _obstacle(scores, row, contest):
            decisions[row] = Decision(difference=contest.difference().interval(), verdict="undecided", remark=obstacle)
        else:
            contests[row] = contest

    family = [contest.difference() for contest in contests.values()]
    pooled = _pooled_rows([row for row in contests if scores.is_headline(row)])
    if pooled:
        mean_difference, improvement = stratified_bootstrap([contests[row] for row in pooled])
        if len(pooled) > 1:  # with one environment, the test of that row is the overall test
            family.append(mean_difference)
    decided = decide(family, scores.margin)
    decisions |= dict(zip(contests, decided, strict=False))
    if not pooled:
        return decisions, None
    return decisions, Overall(
        environments=tuple(row.environment for row in pooled),
        method=method,
        measure=pooled[0].measure,
        improvement=improvement.interval().within(0.0, 1.0),
        **vars(decided[-1] if len(pooled) > 1 else decisions[pooled[0]]),
    )


def _contest(ours: Sequence[Measurement], theirs: Sequence[Measurement]) -> Contest:
    """Seeds are paired if most are shared, since the methods of a seed begin from one warm start."""
    shared = {run.seed for run in ours} & {run.seed for run in theirs}
    fewest = min(len(ours), len(theirs))
    is_paired = 2 * len(shared) > fewest
    if is_paired:
        ours, theirs = ([run for run in runs if run.seed in shared] for runs in (ours, theirs))
    tasks = min(run.tasks for run in (*ours, *theirs))
    return Contest([run.value for run in ours], [run.value for run in theirs], is_paired, tasks)


def _obstacle(comparison: Comparison, row: Row, contest: Contest) -> str:
    """What a row needs before it can be tested, if anything."""
    if min(len(contest.ours), len(contest.theirs)) < 2:
        return "2 more seeds at least"
    if row.measure == "area":
        # A straight line between far points cuts the corner, and so the more often validated method would seem better.
        spacings = [comparison.values(row, "spacing", method) for method in (row.method, comparison.baseline)]
        if all(spacings):
            finer, coarser = sorted(map(fmean, spacings))
            if coarser > COARSE and coarser - finer > _ALIKE:
                return "denser validation"
    return ""


def _pooled_rows(rows: Sequence[Row]) -> list[Row]:
    """The rows of the measure that most environments have, which is the area unless some lack it."""
    return max(([row for row in rows if row.measure == name] for name in MEASURES), key=len)


def _ends(interval: Interval) -> list[float] | None:
    return [interval.low, interval.high] if math.isfinite(interval.high) else None


def _as_json(row: Row | Overall) -> dict[str, Any]:
    assert row.difference is not None
    return {
        "method": row.method, "measure": row.measure, "difference": row.difference.mean, "ci95": _ends(row.difference),
        "verdict": row.verdict, "seeds": row.difference.n, "p": row.adjusted_p, "more_seeds": row.more_seeds,
        "remark": row.remark,
    }  # fmt: skip
