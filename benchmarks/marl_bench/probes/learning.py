"""One algorithm on one chart: a run that learns, and the direction of its first update."""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from random import Random
from typing import NamedTuple

import numpy as np

from marl_agents import Group
from marl_bench.probes.chart import Chart
from marl_bench.probes.playing import BudgetSpent, TablePlay
from marl_bench.probes.table import Table, TableModels
from marl_envs import UsageError
from marl_trainers.algorithm import GROUP_SIZE, Algorithm
from marl_trainers.step.examples import Example, assign_credit, measured

STEPS = 16
_PILOT_TASKS = 20


class Run(NamedTuple):
    area: float
    """The mean score over the budget."""
    final: float


class Direction(NamedTuple):
    uphill: float
    """How far one budget's update points along the exact gradient: 1 is straight along it, and 0 is noise."""
    aim: float
    """The estimated cosine of the expected update with the exact gradient: noise is taken out, and bias is left."""


class Learner:
    """Trains tables with one algorithm. Every algorithm gets the same budget of trained turns."""

    def __init__(self, algorithm: Algorithm, chart: Chart) -> None:
        self._algorithm, self._chart = algorithm, chart
        self._group_size = algorithm.defaults.get("num_generations") or GROUP_SIZE
        self.budget = round(STEPS * chart.game.episodes_per_step * chart.episode_turns)
        self._tasks_per_step = max(1, round(self.budget / STEPS / self._turns_per_task()))
        self.asked: set[str] = set()
        """What the algorithm's signals have asked of the model."""

    def run(self, rate: float, seed: int | str) -> Run:
        """Learn until the budget is spent. An update counts from the moment that its episodes have been paid for."""
        table, area, score, spent = Table(self._chart), 0.0, 0.0, 0
        for examples, turns in self._steps(table, seed):
            area += score * (turns - spent)
            table.update(examples, rate)
            score, spent = self._chart.score(table.chances), turns
        return Run((area + score * (self.budget - spent)) / self.budget, score)

    def direction(self, budgets: int) -> Direction | None:
        """Spend two or more budgets at the starting policy, with no update. With no gradient at all, it is `None`."""
        table, exact = Table(self._chart), self._chart.gradient().ravel()
        sums = np.zeros((budgets, len(exact)))
        for number in range(budgets):
            for examples, _ in self._steps(table, f"direction/{number}"):
                if examples:
                    sums[number] += table.gradient(examples).ravel()
        mean = sums.mean(axis=0)
        if not mean.any():
            return None
        along = float(mean @ exact / np.linalg.norm(exact))
        typical_length = math.sqrt((sums**2).sum(axis=1).mean())
        # Noise makes a mean longer, by a known amount.
        squared_length = mean @ mean - sums.var(axis=0, ddof=1).sum() / budgets
        return Direction(along / typical_length, along / math.sqrt(max(squared_length, along**2, 1e-30)))

    def _steps(self, table: Table, seed: int | str) -> Iterator[tuple[list[Example], int]]:
        """Each step's trained turns, and the turns spent so far. The order of the parts is the trainer's."""
        algorithm, models = self._algorithm, TableModels(table)
        signals = copy.deepcopy(dict(algorithm.signals))
        play = TablePlay(self._chart, table.chances, Random(f"probe/{seed}"), self.budget)
        with suppress(BudgetSpent):
            while play.turns < self.budget:
                before, play.chances = play.turns, table.chances
                drawn = algorithm.sampler(play.fresh(self._tasks_per_step), play, self._group_size)
                _check_played(play.turns - before)
                groups = measured(algorithm.selection([group for group in drawn if group.judged]), signals, models)
                examples = _with_raw_weights(groups, algorithm)
                for signal in signals.values():
                    signal.learn(groups, models)
                self.asked |= models.asked | ({"value_head"} if models.heads else set())
                yield examples, play.turns
                play.version += 1
                play.episodes.clear()

    def _turns_per_task(self) -> float:
        """What the sampler spends on a task. A costly one gets fewer tasks per step, and so as many updates."""
        play = TablePlay(self._chart, Table(self._chart).chances, Random("pilot"), _PILOT_TASKS * self.budget / STEPS)
        with suppress(BudgetSpent):
            self._algorithm.sampler(play.fresh(_PILOT_TASKS), play, self._group_size)
        _check_played(play.turns)
        return play.turns / _PILOT_TASKS


def _with_raw_weights(groups: Sequence[Group], algorithm: Algorithm) -> list[Example]:
    """The trainer's examples that have an advantage, without its division by the batch's total weight.

    Over a real step's many tasks that total is nearly constant, and Adam ignores a constant. Over the one or two tasks
    of a table's step it would magnify the batches that happen to be short, and so show a bias that is not there.
    """
    examples, total = assign_credit(groups, algorithm), 0.0
    for group in groups:
        if judged := {turn.id for turn in group.judged}:
            weights = np.asarray(algorithm.weighting(group), dtype=float).tolist()
            total += sum(max(0, weight) for turn, weight in zip(group.turns, weights, strict=True) if turn.id in judged)
    return [Example(turn, advantage, weight * total) for turn, advantage, weight in examples if advantage]


def _check_played(turns: int) -> None:
    if not turns:
        raise UsageError("the algorithm's sampler played no turn of a trained role")
