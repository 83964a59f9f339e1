"""Where a difference may come from something other than the method."""

import re
from collections.abc import Iterator, Sequence
from statistics import fmean

from marl_bench.cells import Cell
from marl_bench.comparison import COARSE, Comparison, Row

_UNEQUAL_BUDGET = 1.25
_EDITION = re.compile(r"(.*) \((?:revision|data) ")


def cautions(cells: Sequence[Cell], comparison: Comparison) -> list[str]:
    """A sentence for each way in which the `cells` behind `comparison` are not like for like."""
    cell_of = {(cell.environment, cell.method): cell for cell in cells}
    found: list[str] = []
    for row in comparison.rows:
        place = f"{row.environment} ({row.evaluation_set})"
        if faults := sum(comparison.values(row, "faults")):
            found.append(f"On {place}, {faults:,} of {row.method}'s episodes met a fault, and its score omits them.")
        if row.difference and row.measure == "final":
            ours, theirs = (cell_of[row.environment, method] for method in (row.method, comparison.baseline))
            found += _mismatches(comparison, row, ours, theirs)
        if row.difference and max(comparison.values(row, "spacing"), default=0) > COARSE:
            found.append(f"On {row.environment}, validations were far apart, so the area says little about speed.")
    for name in dict.fromkeys(split[1] for cell in cells if (split := _EDITION.match(cell.environment))):
        found.append(f"{name} was played under different rules or on different data, which are never compared.")
    if shipped := [cell.method for cell in cells if cell.shipped]:
        found.append(
            f"The package supplied {len(shipped):,} of the {len(cells):,} cells, for {', '.join(sorted({*shipped}))}. "
            "Their seeds' warm starts scored alike here, but may not have had the same weights."
        )
    return list(dict.fromkeys(found))


def _mismatches(comparison: Comparison, row: Row, ours: Cell, theirs: Cell) -> Iterator[str]:
    place, pair = f"{row.environment} ({row.evaluation_set})", (ours.method, theirs.method)
    tokens = [round(fmean(comparison.values(row, "tokens", method))) for method in pair]
    if min(tokens) and max(tokens) > _UNEQUAL_BUDGET * min(tokens):
        yield f"On {row.environment}, {pair[0]} generated {tokens[0]:,} tokens and {pair[1]} {tokens[1]:,}."
    if _other_players(ours) != _other_players(theirs):
        yield f"On {row.environment}, {pair[0]} and {pair[1]} had different partners."
    if _task_source(ours, row.evaluation_set) != _task_source(theirs, row.evaluation_set):
        yield f"On {place}, {pair[0]} and {pair[1]} were given different data or levels."
    episodes = [min(run.tasks for run in comparison.runs(row, method=method)) for method in pair]
    if episodes[0] != episodes[1]:
        yield f"On {place}, {pair[0]} was scored on {episodes[0]:,} episodes and {pair[1]} on {episodes[1]:,}."


def _other_players(cell: Cell) -> dict[str, str]:
    """The roles that neither the run's model nor the expert script played."""
    players = cell.request.get("policy") or cell.request.get("policies") or {}
    return {role: spec for role, spec in players.items() if spec not in ("train", "frozen", "expert")}


def _task_source(cell: Cell, evaluation_set: str) -> list[object]:
    sets = cell.request.get("eval_data")
    scored_on = sets.get(evaluation_set) if isinstance(sets, dict) else None
    return [scored_on, *(cell.request.get(name) for name in ("data", "level"))]
