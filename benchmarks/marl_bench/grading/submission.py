"""From a student's script or notebook to the top-level statements in it."""

import ast
import importlib.util
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from marl_envs import DataError
from marl_envs.data.files import read_text

SUFFIXES = (".py", ".ipynb")
_IS_CODE = {"code": True, "markdown": False, "raw": False}
_CELL_MARK = re.compile(r"^(?=# ?%%|# In\[)", re.MULTILINE)
_IPYTHON = re.compile(r"(\s*)(?:[%!?].*|[\w.]+\?\??|\w+ *= *[%!].*|pip install .*)")


class Cell(NamedTuple):
    place: str
    """What errors call it."""
    source: str


def spelled(name: str) -> str:
    """A file's name as its owner typed it, even where the locale cannot decode it."""
    return os.fsencode(name).decode(errors="replace")


def read_cells(path: Path) -> list[Cell]:
    """A script that parses is one cell. One that does not is cut at its cell marks, so that the others still count."""
    if path.suffix.lower() == ".ipynb":
        return _notebook(read_text(path), path)
    try:
        text = importlib.util.decode_source(path.read_bytes())  # as Python would, with any coding line
    except (SyntaxError, UnicodeError):
        text = read_text(path)
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}") from None
    if re.match(r'\s*{\s*"(cells|nbformat|metadata)"', text):  # a notebook, renamed to fit an upload form
        return _notebook(text, path)
    try:
        statements(whole := Cell(spelled(path.name), text))
    except SyntaxError:
        return list(_marked(whole))
    return [whole]


def _marked(script: Cell) -> Iterator[Cell]:
    above = 0
    for source in _CELL_MARK.split(script.source):
        yield Cell(script.place, "\n" * above + source)  # the line numbers stay the file's
        above += source.count("\n")


def _notebook(text: str, path: Path) -> list[Cell]:
    try:
        return [
            Cell(f"cell {number}", "".join(cell["source"]))
            for number, cell in enumerate(json.loads(text)["cells"], 1)
            if _IS_CODE[cell["cell_type"]]
        ]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise DataError(f"{path}: not a Jupyter notebook of format 4; save it again from Jupyter") from None


def statements(cell: Cell) -> list[ast.stmt]:
    """IPython's own lines, such as `%matplotlib inline` and `!pip install`, do nothing."""
    lines = re.split("\r\n?|\n", cell.source.replace("\0", " "))
    while True:
        try:
            return ast.parse("\n".join(lines), cell.place).body
        except SyntaxError as error:
            # Only a line that Python refuses is dropped: one that begins with % may be the rest of a sum.
            at = (error.lineno or 0) - 1
            if not (0 <= at < len(lines) and (magic := _IPYTHON.fullmatch(lines[at].rstrip()))):
                raise
            lines[at] = f"{magic[1]}pass"
