"""What each table holds, whatever it is then written as."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from marl_bench.cells import Audit, Cell
from marl_bench.comparison import Comparison, Row, has_scripted
from marl_bench.measurements import SCRIPTED
from marl_bench.stats import Interval, interquartile_mean, paired_rates

MARKS = {"better": "▲", "worse": "▼", "too few seeds": "†"}
MISSING = "-"
_UNEQUAL_BUDGET = 1.25


@dataclass(frozen=True)
class Rate:
    """A success rate or a difference of two, shown in percent."""

    value: float
    bounds: tuple[float, float] | None = None
    signed: bool = False
    verdict: str | None = None

    @property
    def number(self) -> str:
        return self._percent(self.value)

    @property
    def interval(self) -> str:
        return " to ".join(map(self._percent, self.bounds or ()))

    @property
    def mark(self) -> str:
        return MARKS.get(self.verdict or "", "")

    def _percent(self, value: float) -> str:
        return f"{100 * value:{'+' if self.signed else ''}z.1f}"


Value = Rate | str | int | float | None


@dataclass(frozen=True)
class Table:
    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Value]]
    note: str = ""

    @property
    def numeric(self) -> list[bool]:
        """By column."""
        return [not any(isinstance(row[place], str) for row in self.rows) for place in range(len(self.columns))]


def text(value: Value) -> str:
    if isinstance(value, Rate):
        return " ".join(filter(None, (value.number, value.interval and f"({value.interval})", value.mark)))
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return MISSING
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.1e}" if 0 < abs(value) < 0.001 else f"{value:z,.{3 if abs(value) < 100 else 0}f}"
    return f"{value:,}" if isinstance(value, int) else value


def comparison_tables(comparison: Comparison) -> dict[str, Table]:
    """`summary` is methods by environments, and `sets` by evaluation sets where an environment has several.

    `comparison` has the verdicts in full, and `statistics` the descriptions.
    """
    if not comparison.rows:
        return {}
    sets: dict[str, list[str]] = {}
    for environment, name in dict.fromkeys((row.environment, row.evaluation_set) for row in comparison.rows):
        sets.setdefault(environment, []).append(name)
    # Scores that were tuned on must not pass for test scores.
    headlines = [(env + " (validation)" * (names[0] == "validation"), env, names[0]) for env, names in sets.items()]
    tables = {"summary": _grid("Success by environment", comparison, headlines)}
    if several := [(f"{env}: {name}", env, name) for env, names in sets.items() if len(names) > 1 for name in names]:
        tables["sets"] = _grid("Success by evaluation set", comparison, several)
    return tables | {"comparison": _verdicts(comparison), "statistics": _descriptions(comparison)}


def cautions(cells: Sequence[Cell], comparison: Comparison) -> list[str]:
    """Where a difference may come from something other than the method."""
    found = []
    cell_of = {(cell.environment, cell.method): cell for cell in cells}
    for row in comparison.rows:
        base = comparison.find(row.environment, comparison.baseline, row.evaluation_set)
        if base is None or row.difference is None:
            continue
        ours, theirs = _tokens(comparison, row), _tokens(comparison, base)
        if min(ours, theirs) and max(ours, theirs) > _UNEQUAL_BUDGET * min(ours, theirs):
            found.append(f"On {row.environment}, {row.method} generated {ours:,} tokens and {base.method} {theirs:,}.")
        place = f"{row.environment} ({row.evaluation_set})"
        pair = [cell_of[row.environment, method] for method in (row.method, base.method)]
        modelled = [cell.method for cell in pair if has_scripted(cell)]
        if len(modelled) == 1 and not row.evaluation_set.endswith(SCRIPTED):
            found.append(
                f"On {place}, {row.method} and {base.method} had different partners: "
                f"a model played a supporting role only for {modelled[0]}."
            )
        if _task_source(pair[0], row) != _task_source(pair[1], row):
            found.append(f"On {place}, {row.method} and {base.method} were given different data or levels.")
        if (a := _tasks(comparison, row)) != (b := _tasks(comparison, base)):
            found.append(f"On {place}, {row.method} was scored on {a:,} episodes and {base.method} on {b:,}.")
    return list(dict.fromkeys(found))


def audit_tables(audit: Audit) -> list[Table]:
    def value(raw: object) -> Value:
        return raw if raw is None or isinstance(raw, str | int | float) else str(raw)

    tables = []
    for caption, rows in audit.tables.items():
        if columns := list(dict.fromkeys(key for row in rows for key in row)):
            tables.append(Table(caption, columns, [[value(row.get(key)) for key in columns] for row in rows]))
    return tables


def _rate(interval: Interval | None, signed: bool = False, verdict: str | None = None) -> Rate | None:
    if interval is None:
        return None
    return Rate(interval.mean, (interval.low, interval.high) if interval.n > 1 else None, signed, verdict)


def gain(comparison: Comparison, row: Row) -> Interval | None:
    gains = [run.value for run in comparison.seeds(row, "gain")]
    return paired_rates(gains, _tasks(comparison, row)) if gains else None


def _tokens(comparison: Comparison, row: Row) -> int:
    return round(fmean(run.value for run in comparison.seeds(row, "tokens")))


def _tasks(comparison: Comparison, row: Row) -> int:
    return min(run.tasks for run in comparison.seeds(row))


def _task_source(cell: Cell, row: Row) -> list[object]:
    request = cell.request
    sets = request.get("eval_data")
    return [request.get("data"), request.get("level"), sets.get(row.evaluation_set) if isinstance(sets, dict) else None]


def _grid(caption: str, comparison: Comparison, columns: Sequence[tuple[str, str, str]]) -> Table:
    """A column is a heading, an environment and an evaluation set."""
    entries = {
        (row.method, row.environment, row.evaluation_set): _rate(row.success, verdict=row.verdict)
        for row in comparison.rows
    }
    headings = [heading for heading, _, _ in columns]
    rows: list[list[Value]] = [
        [method, *(entries.get((method, environment, name)) for _, environment, name in columns)]
        for method in comparison.methods
    ]
    note = (
        f"Greedy success in percent: the mean over seeds and its 95% interval. ▲ better and ▼ worse than "
        f"{comparison.baseline}; no mark, no detectable difference; † too few shared seeds; {MISSING} not run."
    )
    return Table(caption, ["method", *headings], [row for row in rows if any(row[1:])], note)


def _verdicts(comparison: Comparison) -> Table:
    columns = "environment|set|method|seeds|success|gain over start|pairs|difference|Holm p|verdict".split("|")
    rows: list[list[Value]] = [
        [
            row.environment, row.evaluation_set, row.method, row.success.n, _rate(row.success),
            _rate(gain(comparison, row), True),
            row.difference.n if row.difference else None, _rate(row.difference, True), row.adjusted_p, row.verdict,
        ]
        for row in comparison.rows
    ]  # fmt: skip
    tests = sum(row.adjusted_p is not None for row in comparison.rows)
    note = (
        f"In percent, with 95% intervals. The difference is from {comparison.baseline}, paired by seed. Verdicts and p "
        f"are corrected by Holm's method (comparisons: {tests}) and intervals are not, so an interval can exclude 0 "
        "with no detectable difference."
    )
    return Table(f"Against {comparison.baseline}", columns, rows, note)


def _descriptions(comparison: Comparison) -> Table:
    def describe(row: Row) -> list[Value]:
        def values(name: str) -> list[float]:
            return [run.value for run in comparison.seeds(row, name)]

        finals = values("final")
        rates = [Rate(fmean(values(name))) if values(name) else None for name in ("avg@k", "pass@k", "pass^k")]
        return [
            row.environment, row.evaluation_set, row.method,
            Rate(interquartile_mean(finals)), Rate(min(finals)), Rate(max(finals)), min(values("k"), default=None),
            *rates, fmean(values("turns")), _tasks(comparison, row), _tokens(comparison, row),
        ]  # fmt: skip

    columns = "environment|set|method|IQM|worst seed|best seed|k|avg@k|pass@k|pass^k|turns|episodes|tokens".split("|")
    note = (
        "Descriptions, with no test; rates in percent. IQM is the interquartile mean of greedy success over seeds. Of "
        "k samples a task, avg@k is the share that succeed, pass@k the chance that any does and pass^k that all do. "
        "Tokens are those generated in training."
    )
    return Table("Descriptive statistics", columns, [describe(row) for row in comparison.rows], note)
