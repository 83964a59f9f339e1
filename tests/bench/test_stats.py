import itertools
import json
import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats as reference

from marl_bench.cells import Cell, Score
from marl_bench.comparison import compare, judge
from marl_bench.measurements import Measurement, area, measure
from marl_bench.stats import (
    Contest,
    avg_at_k,
    difference_floor,
    holm,
    interquartile_mean,
    paired,
    pass_at_k,
    pass_hat_k,
    stratified_bootstrap,
)
from marl_envs import UsageError


def score(success, tasks=500, **more):
    return Score(success=success, ci95=(0.0, 1.0), episodes=tasks, turns=2.0, **more)


def cells(method, successes, environment="game", tasks=500, first_seed=0, sets=("test",), **more):
    return [
        Cell(
            environment=environment, method=method, seed=seed, request={}, steps=1, generated_tokens=1, seconds=1.0,
            start={"test": score(0.25, tasks)}, final=dict.fromkeys(sets, score(success, tasks)), **more,
        )
        for seed, success in enumerate(successes, first_seed)
    ]  # fmt: skip


def test_paired_is_the_t_test():
    values = [0.1, 0.04, 0.07, -0.01, 0.12]
    ours, theirs = paired(values), reference.ttest_1samp(values, 0)
    assert (ours.low, ours.high, ours.p) == pytest.approx((*theirs.confidence_interval(), theirs.pvalue))
    assert paired(values, floor=1e-4) == ours


@pytest.mark.parametrize("values", [[], [0.5], [0.1, 0.1, 0.1], [0.3 - 0.2, 0.5 - 0.4, 0.1], [0.0, 0.0, 0.0]])
def test_few_or_equal_values_prove_nothing(values):
    interval = paired(values)
    assert (interval.low, interval.high, interval.n) == (-math.inf, math.inf, len(values))
    assert interval.p >= 0.25


def test_the_floor_tells_a_few_tasks_from_many():
    few, many = (paired([d] * 3, difference_floor(d, 500)) for d in (2 / 500, 100 / 500))
    assert few.low < 0 < few.high and few.p > 0.05
    assert 0 < many.low < many.mean < many.high and 0 < many.p < 1e-6


@pytest.mark.parametrize(("wins", "tasks"), [(97, 100), (290, 300), (480, 500), (30, 100), (500, 500)])
@pytest.mark.parametrize("sign", [1, -1])
def test_seeds_that_agree_on_a_difference_get_about_wilson_s_interval(wins, tasks, sign):
    found = paired([sign * wins / tasks] * 3, difference_floor(sign * wins / tasks, tasks))
    nearest_zero = min(abs(found.low), abs(found.high))
    assert nearest_zero == pytest.approx(reference.binomtest(wins, tasks).proportion_ci(method="wilson").low, abs=0.015)
    assert nearest_zero < wins / tasks


def test_unpaired_seeds_get_welch_s_test():
    ours, theirs = [0.5, 0.62, 0.58, 0.7], [0.41, 0.44, 0.4]
    found, welch = (
        Contest(ours, theirs, False).difference().interval(),
        reference.ttest_ind(ours, theirs, equal_var=False),
    )
    assert (found.low, found.high, found.p) == pytest.approx((*welch.confidence_interval(), welch.pvalue))


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.9, 0.8]) == [1.0, 1.0] and holm([]) == []


@pytest.mark.parametrize(
    "call",
    [
        lambda: paired([0.1, math.nan]),
        lambda: holm([math.nan]),
        lambda: pass_at_k(score(0.5), 0),
        lambda: pass_at_k(score(0.5, samples=1, solved=(1, 1, 1)), 1),
        lambda: compare([]),
        lambda: compare(cells("grpo", [0.5]) * 2),
        lambda: compare(cells("grpo", [0.5]), "nobody"),
        lambda: compare(cells("grpo", [0.5]), margin=5),
        lambda: compare(cells("grpo", [0.5]), margin=math.nan),
    ],
)
def test_bad_input_is_refused(call):
    with pytest.raises(UsageError):
        call()


def test_interquartile_mean():
    values = [9, 1, 2, 3, 100, 5, -50, 4]
    assert interquartile_mean(values) == pytest.approx(reference.trim_mean(values, 0.25))
    assert interquartile_mean([0, 1, 8]) == pytest.approx(reference.trim_mean([0, 1, 8] * 4, 0.25))


@pytest.mark.parametrize("solved", [(3, 0, 2, 1, 4), (1, 2)])
def test_pass_rates_equal_the_mean_over_every_subset_of_samples(solved):
    sampled = score(0.5, samples=4, solved=solved)
    tasks = [[True] * c + [False] * (4 - c) for c, count in enumerate(solved) for _ in range(count)]
    assert avg_at_k(sampled) == pytest.approx(np.mean(tasks))
    for k in range(1, 5):
        subsets = [subset for task in tasks for subset in itertools.combinations(task, k)]
        assert pass_at_k(sampled, k) == pytest.approx(np.any(subsets, axis=1).mean())
        assert pass_hat_k(sampled, k) == pytest.approx(np.all(subsets, axis=1).mean())
    assert pass_at_k(sampled, 5) is None and avg_at_k(score(0.5)) is None


def test_verdicts_pair_by_seed_and_survive_missing_cells():
    table = compare(
        cells("up", [0.61, 0.9, 0.4], first_seed=1)
        + cells("grpo", [0.9, 0.4, 0.7, 0.2], sets=("test", "hard"))
        + cells("down", [0.7, 0.21, 0.5])
        + cells("same", [0.9, 0.4, 0.7, 0.2])
        + cells("once", [1.0])
        + cells("elsewhere", [1.0, 1.0], first_seed=7)
        + cells("up", [0.5, 0.6], environment="other")
    )
    assert [(row.environment, row.evaluation_set, row.method, row.verdict) for row in table.rows] == [
        ("game", "test", "grpo", None),
        ("game", "test", "up", "better"),
        ("game", "test", "down", "worse"),
        ("game", "test", "same", "equivalent"),
        ("game", "test", "once", "undecided"),
        ("game", "test", "elsewhere", "undecided"),
        ("game", "hard", "grpo", None),
        ("other", "test", "up", None),
    ]
    up = table.find("game", "up")
    assert up.difference.mean == pytest.approx(0.61 / 3)
    assert table.values(up, "gain") == pytest.approx([0.36, 0.65, 0.15])
    assert not table.values(table.find("game", "grpo", "hard"), "gain") and table.find("other", "grpo") is None
    assert 0.98 < table.find("game", "elsewhere").score.low < 1.0
    assert table.find("game", "elsewhere").difference.mean == pytest.approx(0.45)
    assert [table.find(*place).remark for place in (("game", "once"), ("other", "up"))] == [
        "2 more seeds at least", "a score of grpo",
    ]  # fmt: skip
    printed = json.loads(json.dumps(table.as_json(), allow_nan=False))["verdicts"]
    assert [(row["method"], row["measure"], row["verdict"]) for row in printed[:2]] == [
        ("up", "final", "better"), ("down", "final", "worse"),
    ]  # fmt: skip
    assert printed[0]["ci95"] == [up.difference.low, up.difference.high] and printed[3]["ci95"] is None


def test_a_method_is_corrected_for_its_own_comparisons_and_not_for_other_methods():
    pair = cells("grpo", [1.0, 0.99, 0.94]) + cells("slow", [0.51, 0.45, 0.3])
    crowd = [cell for number in range(30) for cell in cells(str(number), [0.9, 1.0, 0.95])]
    alone, among = (compare(table).find("game", "slow") for table in (pair, pair + crowd))
    assert alone == among and alone.verdict == "worse" and alone.adjusted_p == alone.difference.p
    twice = compare(pair + [replace(cell, environment="again") for cell in pair]).find("game", "slow")
    assert twice.adjusted_p == pytest.approx(2 * alone.adjusted_p)


def test_equivalence_follows_the_margin():
    table = cells("grpo", [0.5, 0.6, 0.7, 0.4]) + cells("near", [0.53, 0.632, 0.728, 0.43])
    assert [compare(table, margin=m).find("game", "near").verdict for m in (None, 0.01)] == ["equivalent", "better"]


@pytest.mark.parametrize(("mean", "verdict"), [(0.06, "better"), (0.0, "equivalent")])
def test_the_seeds_that_an_undecided_row_asks_for_decide_it(mean, verdict):
    def row(seeds):
        spread = np.linspace(-1, 1, seeds)
        ours = 0.5 + mean + 0.1 * spread / spread.std(ddof=1)
        return compare(cells("grpo", [0.5] * seeds) + cells("mine", ours)).find("game", "mine")

    more = row(4).more_seeds
    assert row(4).remark == f"about {more} more seeds"
    assert [row(4 + more - 1).verdict, row(4 + more).verdict] == ["undecided", verdict]


def test_no_seeds_make_up_for_too_few_tasks():
    row = compare(cells("grpo", [0.5, 0.6], tasks=10) + cells("mine", [0.6, 0.7], tasks=10)).find("game", "mine")
    assert (row.verdict, row.more_seeds, row.remark) == ("undecided", None, "more tasks")


def test_exact_scores_are_judged_with_no_floor_and_no_bounds():
    table = [
        Measurement(environment="probe", method=method, seed=seed, measure="area", value=value + seed / 100)
        for method, value in {"grpo": 0.6, "copy": 0.6, "flipped": -0.7}.items()
        for seed in range(8)
    ]
    copy, flipped = (judge(table).find("probe", method, measure="area") for method in ("copy", "flipped"))
    assert (copy.verdict, flipped.verdict, flipped.difference.low) == ("equivalent", "worse", pytest.approx(-1.3))


def test_the_area_is_the_mean_height_up_to_the_budget():
    assert area([(0, 0.2), (50, math.nan), (100, 0.6), (300, 1.0)], 200) == pytest.approx((0.4 + 0.7) / 2)


def learning(method, *curves, **more):
    ends = cells(method, [curve[-1][1] for curve in curves], **more)
    return [replace(cell, curves={"eval_success": curve}) for cell, curve in zip(ends, curves, strict=True)]


def test_the_area_tells_apart_methods_that_end_alike_and_gives_no_credit_for_a_longer_run():
    def curves(speed, last):
        return [[(x, min(1.0, 0.2 + seed / 50 + speed * x)) for x in range(0, last + 1, 10)] for seed in range(3)]

    table = compare(
        learning("grpo", *curves(0.01, 100))
        + learning("fast", *curves(0.04, 100))
        + learning("long", *curves(0.01, 900))
    )
    verdicts = {(row.method, row.measure): row.verdict for row in table.rows if row.verdict}
    assert verdicts == dict.fromkeys(verdicts, "equivalent") | {("fast", "area"): "better"} and len(verdicts) == 4
    assert (table.overall["fast"].measure, table.overall["fast"].verdict) == ("area", "better")


def test_the_same_learning_validated_at_other_points_is_not_called_better():
    def curves(*marks):
        return [[(x, min(1.0, 0.2 + seed / 50 + x / 50)) for x in marks] for seed in range(3)]

    table = compare(learning("grpo", *curves(0, 100)) + learning("often", *curves(0, 25, 50, 75, 100)))
    row = table.find("game", "often", measure="area")
    assert row.difference.low > 0.1 and (row.verdict, row.remark) == ("undecided", "denser validation")


def test_revisions_of_a_game_are_never_compared():
    table = compare(cells("grpo", [0.1, 0.1, 0.1]) + cells("mine", [0.9, 0.9, 0.9], revision=2))
    assert [(row.environment, row.verdict) for row in table.rows] == [
        ("game (revision 1)", None), ("game (revision 2)", None),
    ]  # fmt: skip


def test_the_tidy_table_has_one_row_for_each_run_and_measure():
    (cell,) = learning("grpo", [(0, 0.25), (10, 0.75)])
    rows = measure([replace(cell, final={"test": score(0.75, faults=3)})])
    values = {row.measure: row.value for row in rows}
    assert len(values) == len(rows) and {(row.environment, row.method, row.seed) for row in rows} == {
        ("game", "grpo", 0)
    }
    assert [values[name] for name in ("area", "start", "final", "gain", "faults")] == [0.5, 0.25, 0.75, 0.5, 3]


def test_small_gains_everywhere_add_up_to_one_verdict():
    gains = np.array([0.16, -0.02, 0.1, 0.01, 0.08])
    table = compare(
        cell for game in "abcdef" for cell in cells("grpo", [0.5] * 5, game) + cells("mine", 0.5 + gains, game)
    )
    overall = table.overall["mine"]
    assert {row.verdict for row in table.rows} == {None, "undecided"}
    assert (overall.verdict, overall.environments) == ("better", tuple("abcdef"))
    assert (overall.difference.mean, overall.improvement.mean) == pytest.approx((gains.mean(), 0.8))


def test_without_grpo_the_first_method_is_the_baseline():
    both = cells("b", [0.1, 0.2]) + cells("a", [0.1, 0.2])
    assert (compare(both).baseline, compare(both, "a").methods) == ("b", ("a", "b"))


def claims(trials, seeds, others, rate, tasks, spread, effect=0.0):
    """The share of simulated tables in which method 1 is better or worse. A seed's warm start moves all methods."""
    rng = np.random.default_rng(0)
    logits = math.log(rate / (1 - rate)) + rng.normal(0, spread, (trials, 1, seeds))
    chances = 1 / (1 + np.exp(-logits - rng.normal(0, spread, (trials, others + 1, seeds))))
    chances[:, 1] += effect
    tables = (
        compare(cell for m, row in enumerate(table) for cell in cells(str(m), row, tasks=tasks))
        for table in (rng.binomial(tasks, chances.clip(0, 1)) / tasks).tolist()
    )
    return np.mean(
        [any(row.verdict in ("better", "worse") for row in table.rows if row.method == "1") for table in tables]
    )


@pytest.mark.parametrize("seeds", [3, 5])
@pytest.mark.parametrize(("rate", "tasks", "spread"), [(0.5, 500, 0.3), (0.5, 20, 0.0), (0.99, 200, 0.5)])
def test_a_method_is_rarely_said_to_differ_from_itself(seeds, rate, tasks, spread):
    assert claims(200, seeds, 1, rate, tasks, spread) <= 0.05


@pytest.mark.parametrize(("seeds", "others"), [(3, 1), (5, 6)])
def test_a_real_difference_is_found(seeds, others):
    assert claims(50, seeds, others, 0.5, 500, 0.1, effect=0.25) >= 0.9


# From five seeds of `marl bench quick`: success at each fifth of the budget, and the spread of grpo's final success.
# gigpo's differed from it with a spread of 0.016, which is rounded up here for methods that are less alike.
QUICK_CURVE, QUICK_TASKS = np.array([0.34, 0.35, 0.42, 0.53, 0.66, 0.75]), 300
BETWEEN_SEEDS, BETWEEN_METHODS = 0.045, 0.025


def quick_report(rng, gain, shared_start, first_seed=0, environments=1):
    """Simulated verdicts on five seeds of a method that learns `gain` more than `grpo` by the end."""
    progress = (QUICK_CURVE - QUICK_CURVE[0]) / np.ptp(QUICK_CURVE)
    of_a_run = BETWEEN_METHODS / math.sqrt(2)
    table = []
    for environment in range(environments):
        starts = rng.normal(0, math.sqrt(BETWEEN_SEEDS**2 - of_a_run**2), (2, 5))
        for method, lead, start, first in (
            ("grpo", 0, starts[0], 0),
            ("mine", gain, starts[int(not shared_start)], first_seed),
        ):
            by_seed = QUICK_CURVE + np.outer(start + lead, progress) + rng.normal(0, of_a_run, (5, 6)) * progress
            counted = (by_seed.clip(0, 1) * QUICK_TASKS).round() / QUICK_TASKS
            curves = [list(zip(range(0, 12001, 2400), curve, strict=True)) for curve in counted.tolist()]
            table += learning(method, *curves, environment=str(environment), tasks=QUICK_TASKS, first_seed=first)
    comparison = compare(table)
    return {row.verdict for row in (*comparison.rows, *comparison.overall.values())}


@pytest.mark.parametrize(
    ("shared_start", "first_seed", "environments"), [(True, 0, 1), (False, 0, 1), (False, 5, 1), (False, 0, 4)]
)
def test_a_copy_of_grpo_rarely_gets_a_false_verdict(shared_start, first_seed, environments):
    rng = np.random.default_rng(0)
    reports = [quick_report(rng, 0, shared_start, first_seed, environments) for _ in range(200)]
    assert sum(bool(verdicts & {"better", "worse"}) for verdicts in reports) <= 10


def test_a_gain_of_ten_points_is_found_under_the_quick_recipe_s_noise():
    rng = np.random.default_rng(0)
    assert sum("better" in quick_report(rng, 0.1, shared_start=True) for _ in range(200)) >= 160


@pytest.mark.parametrize(("seeds", "is_paired", "gain"), [(3, True, 0), (5, True, 1), (5, False, 0)])
def test_the_bootstrap_s_intervals_miss_the_truth_about_one_time_in_twenty(seeds, is_paired, gain):
    rng, trials, scales = np.random.default_rng(0), 200, np.array([3.0, 1.0, 1.0])
    missed = np.zeros(2)
    for _ in range(trials):
        noise = rng.normal(size=(len(scales), 2, seeds)) + rng.normal(size=(len(scales), 1 if is_paired else 2, seeds))
        contests = [
            Contest(s * (ours + gain), s * theirs, is_paired) for s, (ours, theirs) in zip(scales, noise, strict=True)
        ]
        truths = (gain * scales.mean(), reference.norm.cdf(gain / 2))
        intervals = [estimate.interval() for estimate in stratified_bootstrap(contests)]
        missed += [not found.low <= truth <= found.high for found, truth in zip(intervals, truths, strict=True)]
    assert missed.max() / trials <= 0.05 + 2 * math.sqrt(0.05 * 0.95 / trials)  # two standard errors of the simulation
    assert missed[0] / trials >= 0.02
