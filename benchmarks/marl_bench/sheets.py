"""CSV text in which users' names and models' words stay text when a spreadsheet opens it."""

import csv
import io
import math
import re
from collections.abc import Iterable

from marl_envs.core.views import printable


def one_line(words: str) -> str:
    """`words` with no line break and no control character."""
    return printable(" ".join(words.split()))


def sheet(rows: Iterable[Iterable[object]]) -> str:
    """`rows` as CSV text, one line each."""
    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows(map(_inert, row) for row in rows)
    return file.getvalue()


def _inert(value: object) -> object:
    """A spreadsheet runs text that starts like a formula. Some also split a line at semicolons."""
    if isinstance(value, float):
        return float(f"{value:.12g}") if math.isfinite(value) else None
    return re.sub(r"(^|;)(?=[\s\"]*[=+\-@])", r"\1'", one_line(value)) if isinstance(value, str) else value
