"""Tables in the terminal. Markup is off, so that a user's names stay text."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from marl_bench.comparison import Comparison
from marl_bench.report.exports import one_line
from marl_bench.report.tables import Rate, Table, Value, comparison_tables, text

_STYLES = {"better": "green", "worse": "red"}
_SHOWN = ("method", "seeds", "success", "gain over start", "difference", "Holm p", "verdict")
_DISPENSABLE = ("gain over start", "Holm p", "seeds")


def show_table(table: Table, console: Console | None = None) -> None:
    console = console or Console()
    shown = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0))
    for name, numeric, width in zip(table.columns, table.numeric, _widths(table, console.width), strict=True):
        shown.add_column(_plain(name), justify="right" if numeric else "left", overflow="fold", width=width)
    for row in table.rows:
        shown.add_row(*map(_plain, row))
    console.print(_plain(table.caption), style="bold")
    console.print(shown)
    console.print()
    if table.note:
        console.print(_plain(table.note))


def _widths(table: Table, room: int) -> Sequence[int | None]:
    """Headings wrap before values do. If even that is too wide, Rich decides."""
    for headings in ([[name] for name in table.columns], [name.split() for name in table.columns]):
        columns = ([*words, *(text(row[at]) for row in table.rows)] for at, words in enumerate(headings))
        widths = [max((_plain(value).cell_len for value in column), default=0) for column in columns]
        if sum(widths) + 2 * len(widths) <= room:
            return widths
    return [None] * len(table.columns)


def show_comparison(comparison: Comparison, console: Console | None = None) -> None:
    """A table for each environment and evaluation set. A narrow terminal loses columns before a verdict wraps."""
    console = console or Console()
    if (table := comparison_tables(comparison).get("comparison")) is None:
        return
    rows = [{name: _brief(name, value) for name, value in zip(table.columns, row, strict=True)} for row in table.rows]
    widths = {name: max(len(name), *(len(text(row[name])) for row in rows)) + 2 for name in _SHOWN}
    for name in _DISPENSABLE:
        if sum(widths.values()) - 1 > console.width:
            del widths[name]
    for caption, own in itertools.groupby(rows, key=lambda row: f"{row['environment']} ({row['set']})"):
        show_table(Table(caption, list(widths), [[row[name] for name in widths] for row in own]), console)
    console.print(_plain(table.note))


def _brief(column: str, value: Value) -> Value:
    return replace(value, bounds=None) if isinstance(value, Rate) and column != "difference" else value


def _plain(value: Value) -> Text:
    words = one_line(text(value))
    return Text(words, style=_STYLES.get(words, ""))
