"""A table as LaTeX that fits the page of an `article`. Names come from users, and stay text."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace

from marl_bench.report.tables import Rate, Table, Value, text
from marl_bench.sheets import one_line

# In points, at \footnotesize. The page is 345 wide and 550 high.
_WIDTH, _HEIGHT, _LINE, _GAP = 340.0, 530.0, 9.5, 6.0
_CAPTION_LINE, _CAPTION_CHARACTERS = 12.0, 62
_WIDEST_ENTRY, _WIDEST_HEADING, _WIDEST_TITLE = 95.0, 62.0, 290.0
_NARROW_CHARACTER = 3.4
_FLOATS_AT_ONCE = 12  # LaTeX holds only so many
_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        # After a row's end, a bracket or a star would be read as its argument.
        **{character: f"{{{character}}}" for character in "[]*"},
        "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}",
        "<": r"\textless{}", ">": r"\textgreater{}", "▲": r"$\uparrow$", "▼": r"$\downarrow$", "≈": r"$\approx$",
    }
)  # fmt: skip

Entry = list[str]
"""The lines of one entry of a table."""


def latex(table: Table) -> str:
    """`table` as the text of `table` floats that need no package. What is too wide or too long goes on in another."""
    names = table.columns[table.grouped :]
    heading = [_wrapped(name, _WIDEST_HEADING) for name in names]
    groups = {title: [[_lines(value) for value in row] for row in rows] for title, rows in table.groups().items()}
    body = [row for rows in groups.values() for row in rows]
    widths = [_GAP + max(map(_width, column)) for column in zip(heading, *body, strict=True)]
    numeric = table.numeric[table.grouped :]

    caption = one_line(f"{table.caption}. {table.note}")
    room = _HEIGHT - _CAPTION_LINE * (2 + len(caption) / _CAPTION_CHARACTERS) - _height(heading)
    floats: list[str] = []
    for places in _side_by_side(widths, table.keys):
        shown = {title: [[row[place] for place in places] for row in rows] for title, rows in groups.items()}
        for lines in _pages(shown, len(places), room):
            words = f"{one_line(table.caption)}, continued." if floats else caption
            alignment = ["r" if numeric[place] else "l" for place in places]
            floats.append(_float(words, alignment, [heading[place] for place in places], lines))
            if len(floats) % _FLOATS_AT_ONCE == 0:
                floats[-1] += "\\clearpage\n"
    return "\n".join(floats)


def _lines(value: Value) -> Entry:
    """A rate has its interval below it."""
    if isinstance(value, Rate):
        return [text(replace(value, bounds=None, seeds=())), *_wrapped(value.interval, _WIDEST_ENTRY)]
    return _wrapped(text(value), _WIDEST_ENTRY)


def _wrapped(words: str, widest: float) -> Entry:
    lengths = range(int(widest / _NARROW_CHARACTER), 0, -1)
    attempts = (textwrap.wrap(one_line(words), length) for length in lengths)
    return next(lines for lines in attempts if _width(lines) <= widest)


def _width(entry: Entry) -> float:
    """An upper bound, from the widths of Computer Modern's characters."""

    def of(character: str) -> float:
        if character in " .,:-()[]!|'ijlftr":
            return _NARROW_CHARACTER
        if character in "mw+%&#@<>=≈" or character.isupper() or not character.isascii():
            return 8.8 if character in "MW" else 7.1
        return 4.8 if character in "bdhknpqu_" else 4.5

    return max((sum(map(of, line)) for line in entry), default=0.0)


def _height(row: Sequence[Entry]) -> float:
    return _LINE * max(1, *map(len, row)) + 1


def _side_by_side(widths: Sequence[float], keys: int) -> Iterator[list[int]]:
    """The columns of each float. The first `keys` are in all of them."""
    places = list(range(keys))
    for place in range(keys, len(widths)):
        if len(places) > keys and sum(widths[each] for each in (*places, place)) > _WIDTH:
            yield places
            places = list(range(keys))
        places.append(place)
    yield places


def _pages(groups: dict[str, list[list[Entry]]], columns: int, room: float) -> Iterator[list[str]]:
    """The rows of each float, as LaTeX. A group that goes on in another float has its heading again."""
    lines: list[str] = []
    used = 0.0
    for title, rows in groups.items():
        heading = _wrapped(title, _WIDEST_TITLE)
        for number, row in enumerate(rows):
            if lines and used + _height(row) + _height([heading]) > room:
                yield lines
                lines, used = [], 0.0
            if heading and not (lines and number):
                lines.append(rf"\multicolumn{{{columns}}}{{l}}{{\itshape {_entry(heading, 'l')}}} \\")
                used += _height([heading])
            lines.append(_row(row))
            used += _height(row)
    yield lines


def _entry(lines: Entry, side: str) -> str:
    escaped = [line.translate(_ESCAPES) for line in lines]
    if len(lines) < 2:
        return "".join(escaped)
    return rf"\begin{{tabular}}[t]{{@{{}}{side}@{{}}}}" + r"\\".join(escaped) + r"\end{tabular}"


def _row(entries: Sequence[Entry]) -> str:
    return " & ".join(_entry(entry, "r" if _is_number(entry) else "l") for entry in entries) + r" \\"


def _is_number(entry: Entry) -> bool:
    return bool(entry and re.match(r"[-+]?\d", entry[0]))


def _float(caption: str, alignment: Sequence[str], heading: Sequence[Entry], rows: Sequence[str]) -> str:
    # A name that is longer than a line has to break somewhere.
    breakable = re.sub(r"\S{12}(?=\S{8})", "\\g<0>\0", caption).translate(_ESCAPES).replace("\0", r"\hspace{0pt}")
    lines = [
        r"\begin{table}",
        rf"\sloppy\caption{{{breakable}}}",
        rf"\centering\footnotesize\setlength{{\tabcolsep}}{{{_GAP / 2:g}pt}}",
        rf"\begin{{tabular}}{{{''.join(alignment)}}}",
        r"\hline",
        " & ".join(map(_entry, heading, alignment)) + r" \\",
        r"\hline",
        *rows,
        r"\hline",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
