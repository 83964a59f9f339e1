import itertools
import math

import numpy as np
import pytest
from scipy import stats as reference

from marl_bench.cells import Cell, Score
from marl_bench.comparison import compare
from marl_bench.stats import avg_at_k, difference_floor, holm, interquartile_mean, paired, pass_at_k, pass_hat_k
from marl_envs import UsageError


def score(success, tasks=500, **more):
    return Score(success=success, ci95=(0.0, 1.0), episodes=tasks, turns=2.0, **more)


def cells(method, successes, environment="game", tasks=500, first_seed=0, sets=("test",)):
    return [
        Cell(
            environment=environment, method=method, seed=seed, request={}, steps=1, generated_tokens=1, seconds=1.0,
            start={"test": score(0.25, tasks)}, final=dict.fromkeys(sets, score(success, tasks)),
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
        + cells("late", [1.0, 1.0], first_seed=3)
        + cells("up", [0.5, 0.6], environment="other")
    )
    assert [(row.environment, row.evaluation_set, row.method, row.verdict) for row in table.rows] == [
        ("game", "test", "grpo", "baseline"),
        ("game", "test", "up", "better"),
        ("game", "test", "down", "worse"),
        ("game", "test", "same", "no detectable difference"),
        ("game", "test", "late", "too few seeds"),
        ("game", "hard", "grpo", "baseline"),
        ("other", "test", "up", "too few seeds"),
    ]
    up = table.find("game", "up")
    assert up.difference.mean == pytest.approx(0.61 / 3)
    assert [run.value for run in table.seeds(up, "gain")] == pytest.approx([0.36, 0.65, 0.15])
    assert up.adjusted_p > up.difference.p
    assert not table.seeds(table.find("game", "grpo", "hard"), "gain") and table.find("other", "grpo") is None
    assert 0.98 < table.find("game", "late").success.low < 1.0


def test_without_grpo_the_first_method_is_the_baseline():
    both = cells("b", [0.1, 0.2]) + cells("a", [0.1, 0.2])
    assert (compare(both).baseline, compare(both, "a").methods) == ("b", ("a", "b"))


def claims(trials, seeds, others, rate, tasks, spread, effect=0.0):
    """The share of simulated tables with any verdict. A seed's warm start moves all its methods together."""
    rng = np.random.default_rng(0)
    logits = math.log(rate / (1 - rate)) + rng.normal(0, spread, (trials, 1, seeds))
    chances = 1 / (1 + np.exp(-logits - rng.normal(0, spread, (trials, others + 1, seeds))))
    chances[:, 1] += effect
    tables = (
        compare(cell for m, row in enumerate(table) for cell in cells(str(m), row, tasks=tasks))
        for table in (rng.binomial(tasks, chances.clip(0, 1)) / tasks).tolist()
    )
    return np.mean([any(row.verdict in ("better", "worse") for row in table.rows) for table in tables])


@pytest.mark.parametrize("seeds", [3, 5])
@pytest.mark.parametrize(("others", "trials"), [(1, 500), (6, 150)])
@pytest.mark.parametrize(("rate", "tasks", "spread"), [(0.5, 500, 0.3), (0.5, 20, 0.0), (0.99, 200, 0.5)])
def test_a_method_is_rarely_said_to_differ_from_itself(seeds, others, trials, rate, tasks, spread):
    # 5%, and two standard errors of the simulation.
    assert claims(trials, seeds, others, rate, tasks, spread) <= 0.05 + 2 * math.sqrt(0.05 * 0.95 / trials)


@pytest.mark.parametrize(("seeds", "others"), [(3, 1), (5, 6)])
def test_a_real_difference_is_found(seeds, others):
    assert claims(50, seeds, others, 0.5, 500, 0.1, effect=0.25) >= 0.9
