"""One method on one game: its rate is tuned, and then it is run at every size."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from marl_bench.probes.chart import chart_of
from marl_bench.probes.games import GAMES
from marl_bench.probes.learning import Direction, Learner, Run
from marl_trainers.algorithm import AlgorithmSpec, find_algorithm

RATES = (0.1, 0.3, 0.6)
"""At larger rates the first few gradients decide a run, and luck wins the tuning."""
_CONTROL_TUNING_SEEDS = 2
_SEEDS_AT_CONTROL, _SEEDS_AT_OTHER_SIZES = 12, 5
_DIRECTION_BUDGETS = 6


@dataclass(frozen=True)
class Method:
    """An algorithm with its settings, in a form that another process can load."""

    spec: AlgorithmSpec
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Study:
    runs: Mapping[int, Mapping[int, Run]]
    """By size and seed."""
    rate: float
    direction: Direction | None
    asked: frozenset[str]
    """What the method's signals asked of the model."""


def study(method: Method, game: str, seeds: Sequence[int]) -> Study:
    """The main size gets all seeds, and the others the first few. All but the control take the main size's rate."""
    with redirect_stdout(sys.stderr):  # what a user's code prints must not mix with the results
        algorithm, rules = find_algorithm(method.spec, method.settings), GAMES[game]
        learners = {size: Learner(algorithm, chart_of(game, size)) for size in rules.sizes}
        main, control = learners[rules.main_size], learners[rules.sizes[0]]
        main_rate = tuned_rate(main, rules.tuning_seeds)
        runs = {}
        for size, learner in learners.items():
            rate = tuned_rate(control, _CONTROL_TUNING_SEEDS) if learner is control else main_rate
            count = {main: len(seeds), control: _SEEDS_AT_CONTROL}.get(learner, _SEEDS_AT_OTHER_SIZES)
            runs[size] = {seed: learner.run(rate, seed) for seed in seeds[:count]}
        direction = main.direction(_DIRECTION_BUDGETS)
    return Study(runs=runs, rate=main_rate, direction=direction, asked=frozenset(main.asked))


def tuned_rate(learner: Learner, seeds: int) -> float:
    """The rate with the largest mean area. Its seeds are words, so they are never among those that are reported."""
    return max(RATES, key=lambda rate: fmean(learner.run(rate, f"tuning/{seed}").area for seed in range(seeds)))
