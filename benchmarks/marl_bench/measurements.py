"""The tidy table of results, which the statistics, the report and the exports all take."""

from collections.abc import Iterable
from dataclasses import dataclass

from marl_bench.cells import Cell
from marl_bench.stats import avg_at_k, pass_at_k, pass_hat_k

SCRIPTED = "-scripted"
"""Ends the name of a set on which a script replaced a supporting role that the run's model plays."""


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """One row of the table: one measure of one method's run on one environment."""

    environment: str
    method: str
    seed: int
    measure: str
    value: float
    evaluation_set: str = ""
    tasks: int = 0
    """How many episodes were scored. It is 0 for a value that is exact."""


def measure(cells: Iterable[Cell]) -> list[Measurement]:
    """Turn cells into the tidy table. A cell with no final score has no row."""
    return [
        Measurement(
            environment=cell.environment, method=cell.method, seed=cell.seed, measure=name, value=value,
            evaluation_set=evaluation_set, tasks=score.episodes,
        )
        for cell in cells
        for evaluation_set, score in cell.final.items()
        for name, value in _measures(cell, evaluation_set).items()
        if value is not None
    ]  # fmt: skip


def _measures(cell: Cell, evaluation_set: str) -> dict[str, float | None]:
    score = cell.final[evaluation_set]
    values: dict[str, float | None] = {"final": score.success, "turns": score.turns, "tokens": cell.generated_tokens}
    if evaluation_set in cell.start:
        values["gain"] = score.success - cell.start[evaluation_set].success
    if k := score.samples:
        values |= {"k": k, "avg@k": avg_at_k(score), "pass@k": pass_at_k(score, k), "pass^k": pass_hat_k(score, k)}
    return values
