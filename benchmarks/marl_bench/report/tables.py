"""A table and its values, whatever it is then written as."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from marl_bench.cells import Audit
from marl_bench.stats import Interval

MARKS = {"better": "▲", "worse": "▼", "equivalent": "≈", "undecided": "?"}
MISSING = "-"
_TOO_WIDE, _USELESS = 0.5, 0.9


@dataclass(frozen=True)
class Rate:
    """A success rate or a difference of two, by default shown in percent."""

    value: float
    bounds: tuple[float, float] | None = None
    signed: bool = False
    verdict: str | None = None
    seeds: tuple[float, ...] = ()
    """The value of each seed, to be shown in place of the bounds."""
    percent: bool = True

    @property
    def number(self) -> str:
        return self._written(self.value)

    @property
    def interval(self) -> str:
        if self.seeds:
            return "seeds " + ", ".join(self._written(seed, coarse=True) for seed in sorted(self.seeds))
        return " to ".join(map(self._written, self.bounds or ()))

    @property
    def mark(self) -> str:
        return MARKS.get(self.verdict or "", "")

    def _written(self, value: float, coarse: bool = False) -> str:
        sign = "+" if self.signed else ""
        return f"{100 * value:{sign}z.{0 if coarse else 1}f}" if self.percent else f"{value:{sign}z.2f}"


Value = Rate | str | int | float | None


@dataclass(frozen=True)
class Table:
    """Rows of values under named columns."""

    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Value]]
    note: str = ""
    grouped: int = 0
    """How many of the first columns may be shown once, as a heading over the rows that share them."""
    keys: int = 1
    """How many of the columns after those name a row."""

    @property
    def numeric(self) -> list[bool]:
        """By column."""
        return [not any(isinstance(row[place], str) for row in self.rows) for place in range(len(self.columns))]

    def groups(self) -> dict[str, list[Sequence[Value]]]:
        """By heading, the rows without their grouped columns. An ungrouped table has one empty heading."""
        groups: dict[str, list[Sequence[Value]]] = {}
        for row in self.rows:
            groups.setdefault(", ".join(map(text, row[: self.grouped])), []).append(row[self.grouped :])
        return groups


def rate(interval: Interval | None, signed: bool = False, verdict: str | None = None) -> Rate | None:
    """`interval` as a value of a table. Where it is too wide to say anything, the seeds are shown instead."""
    if interval is None:
        return None
    width = interval.high - interval.low
    if interval.n < 2 or (width > _USELESS and not interval.values):
        return Rate(interval.mean, None, signed, verdict)
    seeds = interval.values if width > _TOO_WIDE else ()
    return Rate(interval.mean, (interval.low, interval.high), signed, verdict, seeds)


def text(value: Value) -> str:
    """`value` as a table shows it."""
    if isinstance(value, Rate):
        return " ".join(filter(None, (value.number, value.interval and f"({value.interval})", value.mark)))
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return MISSING
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.1e}" if 0 < abs(value) < 0.001 else f"{value:z,.{3 if abs(value) < 100 else 0}f}"
    return f"{value:,}" if isinstance(value, int) else value


def audit_tables(audit: Audit) -> list[Table]:
    """The tables of `audit` that have rows."""

    def value(raw: object) -> Value:
        return raw if raw is None or isinstance(raw, str | int | float) else str(raw)

    tables = []
    for caption, rows in audit.tables.items():
        if columns := list(dict.fromkeys(key for row in rows for key in row)):
            tables.append(Table(caption, columns, [[value(row.get(key)) for key in columns] for row in rows]))
    return tables
