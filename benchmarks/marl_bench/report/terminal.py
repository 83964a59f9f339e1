"""Tables and reports as Rich renderables, for the commands to print. A user's names stay text."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import rich.box
import rich.table
from rich.console import Group, RenderableType
from rich.text import Text

from marl_bench.report.page import Report
from marl_bench.report.tables import Rate, Table, Value, text
from marl_bench.sheets import one_line

_STYLES = {"better": "green", "worse": "red"}
_DISPENSABLE = ("Holm p", "environments", "seeds", "faults", "success", "measure")


def terminal_table(table: Table, width: int) -> Group:
    """`table` with its caption and note, for a terminal of `width` characters."""
    names = table.columns[table.grouped :]
    widths = _widths(names, [row[table.grouped :] for row in table.rows], width)
    parts: list[RenderableType] = []
    for heading, rows in table.groups().items():
        shown = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0))
        for name, numeric, room in zip(names, table.numeric[table.grouped :], widths, strict=True):
            shown.add_column(_plain(name), justify="right" if numeric else "left", overflow="fold", width=room)
        for row in rows:
            shown.add_row(*map(_plain, row))
        parts += [Text(one_line(table.caption + (heading and f": {heading}")), style="bold"), shown, Text()]
    return Group(*parts, *([_plain(table.note), Text()] if table.note else []))


def terminal_report(report: Report, width: int) -> Group:
    """The verdicts of `report`, its cautions and the names of its files, for a terminal of `width` characters."""
    tables = [report.tables[name] for name in ("comparison", "overall") if name in report.tables]
    return Group(
        *(terminal_table(_narrowed(table, width), width) for table in tables),
        *map(_plain, report.cautions),
        *(Text(one_line(line), overflow="ignore", no_wrap=True) for line in _file_names(report)),
    )


def _file_names(report: Report) -> Iterator[str]:
    yield f"Report: {report.page}"
    if report.exports:
        yield f"Exports, in {report.page.parent}:"
    for paths in report.exports.values():
        yield " ".join(path.name for path in paths)


def _narrowed(table: Table, width: int) -> Table:
    """A narrow terminal loses columns before a verdict wraps."""
    columns = {name: [row[place] for row in table.rows] for place, name in enumerate(table.columns)}
    if "success" in columns and any(columns["difference"]):
        columns["success"] = [_bare(value) for value in columns["success"]]
    columns = {name: values for name, values in columns.items() if any(value not in (None, "") for value in values)}
    for name in _DISPENSABLE:
        shown = list(columns)[table.grouped :]
        needed = sum(2 + max(map(len, [*each.split(), *map(text, columns[each])])) for each in shown)
        if needed > width and name in shown:
            del columns[name]
    return replace(table, columns=list(columns), rows=list(zip(*columns.values(), strict=True)))


def _bare(value: Value) -> Value:
    return replace(value, bounds=None, seeds=()) if isinstance(value, Rate) else value


def _widths(names: Sequence[str], rows: Sequence[Sequence[Value]], room: int) -> Sequence[int | None]:
    """Headings wrap before values do. If even that is too wide, Rich decides."""
    for headings in ([[name] for name in names], [name.split() for name in names]):
        columns = ([*words, *(text(row[at]) for row in rows)] for at, words in enumerate(headings))
        widths = [max((_plain(value).cell_len for value in column), default=0) for column in columns]
        if sum(widths) + 2 * len(widths) <= room:
            return widths
    return [None] * len(names)


def _plain(value: Value) -> Text:
    words = one_line(text(value))
    return Text(words, style=_STYLES.get(words, ""))
