"""The tidy table of results, which the statistics, the report and the exports all take."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from marl_bench.cells import Cell, Score
from marl_bench.stats import avg_at_k, pass_at_k, pass_hat_k

VALIDATION_CURVE = "eval_success"
OWN_PARTNER = "-own-partner"
"""Ends the name of a set on which the run's own model played a supporting role, such as the patient."""
_SCRIPTED = "-scripted"

Curve = Sequence[tuple[int, float]]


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
    """Turn `cells` into the tidy table. A cell with no final score has no row."""
    finished = [cell for cell in apart_by_edition(list(cells)) if cell.final]
    budgets = _budgets(finished)
    return [
        Measurement(
            environment=cell.environment, method=cell.method, seed=cell.seed, measure=name, value=value,
            evaluation_set=evaluation_set, tasks=tasks,
        )
        for cell in finished
        for evaluation_set, tasks, values in _measures(cell, budgets.get(cell.environment))
        for name, value in values.items()
        if value is not None
    ]  # fmt: skip


def edition(cell: Cell) -> dict[str, object]:
    """Which rules and which loaded tasks `cell` was played on. Scores of different editions are not comparable."""
    return {"revision": cell.revision, "data": cell.request.get("data_digest") or "not recorded"}


def apart_by_edition(cells: Sequence[Cell]) -> list[Cell]:
    """`cells`, with the edition in the name of each environment that has several."""
    seen = defaultdict(set)
    for cell in cells:
        for part, value in edition(cell).items():
            seen[cell.environment, part].add(value)
    named = []
    for cell in cells:
        differing = [
            f"{part} {value}" for part, value in edition(cell).items() if len(seen[cell.environment, part]) > 1
        ]
        named.append(replace(cell, environment=f"{cell.environment} ({', '.join(differing)})") if differing else cell)
    return named


def has_own_partner(cell: Cell) -> bool:
    """Whether the model of `cell` played a supporting role, so that it was also scored with a script in that role."""
    return any(name.endswith(_SCRIPTED) for name in cell.final)


def finite_points(curve: Curve) -> list[tuple[int, float]]:
    """The points of `curve` that are numbers, by rising tokens and with one value for each."""
    return sorted({tokens: value for tokens, value in curve if math.isfinite(value)}.items())


def area(curve: Curve, budget: float) -> float:
    """The mean height of `curve`, which is points of (tokens, value), from 0 to `budget` tokens.

    Straight lines join the points, and the curve is flat beyond them. It needs one point at least.
    """
    tokens, values = zip(*finite_points(curve), strict=True)
    marks = _marks(curve, budget)
    return float(np.trapezoid(np.interp(marks, tokens, values), marks) / budget)


def _marks(curve: Curve, budget: float) -> list[float]:
    return [0, *(tokens for tokens, _ in finite_points(curve) if 0 < tokens < budget), budget]


def _validation(cell: Cell) -> Curve:
    """A single point is no curve."""
    points = finite_points(cell.curves.get(VALIDATION_CURVE, ()))
    return points if len(points) > 1 and points[-1][0] > 0 else ()


def _budgets(cells: Sequence[Cell]) -> dict[str, int]:
    """By environment, the tokens that every run was given and up to which every run was validated."""
    budgets: dict[str, int] = {}
    for cell in cells:
        if curve := _validation(cell):
            reached = curve[-1][0]
            given = cell.request.get("set", {}).get("max_generated_tokens") or reached
            budgets[cell.environment] = min(reached, given, budgets.get(cell.environment, reached))
    return budgets


def _measures(cell: Cell, budget: int | None) -> Iterator[tuple[str, int, Mapping[str, float | None]]]:
    """For each evaluation set: its name, its number of episodes, and its values by measure."""
    starts, finals = like_with_like(cell.start), like_with_like(cell.final)
    if budget and (curve := _validation(cell)):
        spacing = float(np.diff(_marks(curve, budget)).max() / budget)
        name = "validation" + (OWN_PARTNER if has_own_partner(cell) else "")
        # A validation has half the episodes of a test, and an area averages two or more.
        episodes = next(iter(finals.values())).episodes
        yield name, episodes, {"area": area(curve, budget), "budget": budget, "spacing": spacing}
    for name, score in finals.items():
        values: dict[str, float | None] = {"final": score.success, "faults": score.faults, "turns": score.turns}
        values["tokens"] = cell.generated_tokens
        if start := starts.get(name):
            values |= {"start": start.success, "start_faults": start.faults, "gain": score.success - start.success}
        if k := score.samples:
            values |= {"k": k, "avg@k": avg_at_k(score), "pass@k": pass_at_k(score, k), "pass^k": pass_hat_k(score, k)}
        yield name, score.episodes, values


def like_with_like(scores: Mapping[str, Score]) -> dict[str, Score]:
    """`scores`, with a set's plain name given to its score with scripted partners, which is what other methods have."""
    named = {}
    for name, score in scores.items():
        if name + _SCRIPTED in scores:
            named[name] = scores[name + _SCRIPTED]
            named[name + OWN_PARTNER] = score
        elif name.removesuffix(_SCRIPTED) not in named:
            named[name] = score
    return named
