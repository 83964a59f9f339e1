"""Reading rows from JSON, JSON Lines, CSV, TSV and Parquet files."""

import csv
import io
import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from marl_envs.data.cells import RepeatedKey, unique_keys
from marl_envs.data.inputs import note_content, note_path
from marl_envs.errors import DataError, require
from marl_envs.limits import MAX_NESTING

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
_HEADER_ROWS = 20
_BETWEEN_VALUES = re.compile(r"[\s\ufeff]*")


class Row(NamedTuple):
    value: Any
    where: str
    delimiter: str = ","


def read_text(path: Path) -> str:
    note_path(path)
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DataError(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8") from None
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}") from None
    if "\0" in text:
        raise DataError(f"{path}: not UTF-8 text (it holds NUL bytes); save the file as UTF-8")
    note_content([text])
    return text


def files_like(folder: Path | None, pattern: str) -> list[Path]:
    """Those that fit a glob pattern in any letter case, as they would on Windows and macOS."""
    any_case = re.sub("[a-zA-Z]", lambda letter: f"[{letter[0].lower()}{letter[0].upper()}]", pattern)
    return sorted(folder.glob(any_case)) if folder is not None else []


def read_rows(path: Path, header_score: Callable[[Sequence[str]], int]) -> Iterator[Row]:
    """The rows of a file. In a table, the header is the early row that `header_score` rates highest."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise DataError(f"{path}: cannot read {suffix or 'such'} files; save it as one of {', '.join(SUFFIXES)}")
    if suffix == ".parquet":
        return _parquet_rows(path)
    return _table_rows(path, header_score) if suffix in (".csv", ".tsv") else json_rows(path)


def json_log(path: Path) -> Iterator[Row]:
    """Each line of a JSON Lines file as it is, but for a last one that is still being written."""
    return (Row(value, f"{path}, line {line}") for value, line in _json_values(path, growing=True))


def json_rows(path: Path) -> Iterator[Row]:
    """One JSON list, or any run of JSON values: publishers put JSON Lines in `.json` files and the reverse."""
    for value, line in _json_values(path):
        if isinstance(value, dict) and len(value) == 1 and isinstance(inner := next(iter(value.values())), list):
            value = inner  # a wrapper, such as {"data": [...]}
        if isinstance(value, list):
            start = f"{path}, " if line == 1 else f"{path}, line {line}, "
            yield from (Row(item, f"{start}record {number}") for number, item in enumerate(value, 1))
        else:
            yield Row(value, f"{path}, line {line}")


def json_object(path: Path) -> dict[str, Any]:
    """A file that is one JSON object, such as a store."""
    values = [value for value, _ in _json_values(path)]
    if len(values) != 1 or not isinstance(values[0], dict):
        raise DataError(f"{path}: the file must hold one JSON object")
    return values[0]


def _json_values(path: Path, growing: bool = False) -> Iterator[tuple[Any, int]]:
    """Each value, with the line on which it starts."""
    text = read_text(path)
    decoder = json.JSONDecoder(object_pairs_hook=unique_keys)
    position = counted = 0
    line = 1
    while (position := _BETWEEN_VALUES.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", counted, position)
        counted = position
        try:
            value, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            if growing and "\n" not in text[position:]:
                return
            cause = f"{error.msg}: line {error.lineno}, column {error.colno}"
            advice = "; write each backslash twice, as in \\\\sqrt" if "escape" in error.msg else ""
            raise DataError(f"{path}, line {line}: not valid JSON ({cause}){advice}") from None
        except RepeatedKey as error:
            raise DataError(f"{path}, line {line}: {error}") from None
        except RecursionError:
            raise DataError(f"{path}, line {line}: JSON nested too deeply, over {MAX_NESTING} levels") from None
        except ValueError:
            raise DataError(f"{path}, line {line}: a number is too long; write it as text") from None
        yield value, line


def _table_rows(path: Path, header_score: Callable[[Sequence[str]], int]) -> Iterator[Row]:
    text = read_text(path)
    if not text.strip():
        return
    candidates = [
        (header_score(cells), -index, len(cells), delimiter)
        for delimiter in ",;\t|"
        for index, cells in enumerate(_first_rows(text, delimiter))
    ]
    _, before_header, _, delimiter = max(candidates, key=lambda candidate: candidate[:3], default=(0, 0, 0, ","))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        header = next(itertools.islice(reader, -before_header, None))
        names = [name.strip().casefold() for name in header if name.strip()]
        if len(set(names)) < len(names):
            raise DataError(f"{path}, line {reader.line_num}: two columns have the same name")
        width = max((index + 1 for index, name in enumerate(header) if name.strip()), default=0)
        line = reader.line_num + 1
        for cells in reader:
            where, line = f"{path}, line {line}", reader.line_num + 1
            if not "".join(cells).strip() or cells == header:
                continue
            if "".join(cells[width:]).strip():
                raise DataError(f"{where}: more cells than the header has; quote any text that holds {delimiter!r}")
            if len(cells) < width and header_score(header[: len(cells)]) < header_score(header):
                raise DataError(f"{where}: only {len(cells)} of the header's {width} cells")
            yield Row(dict(itertools.zip_longest(header[:width], cells[:width])), where, delimiter)
    except csv.Error as error:
        advice = (
            "a cell is too long, or a quotation mark is not closed" if "limit" in str(error) else "check its quotes"
        )
        raise DataError(f"{path}, line {line}: not valid CSV ({error}); {advice}") from None


def _first_rows(text: str, delimiter: str) -> Iterator[list[str]]:
    reader = csv.reader(io.StringIO(text[: csv.field_size_limit()]), delimiter=delimiter, skipinitialspace=True)
    return itertools.islice(reader, _HEADER_ROWS)


def _parquet_rows(path: Path) -> Iterator[Row]:
    require("pyarrow", "data", "reading Parquet")
    import pyarrow.parquet

    from marl_envs.data.arrow import plain_rows

    note_path(path)
    try:
        table = pyarrow.parquet.read_table(path)
        rows = plain_rows(table.to_pylist(maps_as_pydicts="strict"), table.schema)
    except (pyarrow.ArrowException, OSError, LookupError, ValueError) as error:
        raise DataError(f"{path}: not a readable Parquet file ({error})") from None
    note_content(map(repr, rows))
    return (Row(row, f"{path}, record {number}") for number, row in enumerate(rows, 1))
