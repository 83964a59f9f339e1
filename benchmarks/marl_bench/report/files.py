"""Writing a report's files, and never over anyone else's."""

import os
import uuid
from collections.abc import Mapping
from pathlib import Path

from marl_bench.report.exports import csv, markdown
from marl_bench.report.tables import Table
from marl_bench.report.typesetting import latex
from marl_envs import UsageError

MARKER = "Written by marl report, which replaces this file."


def table_files(report: Path, tables: Mapping[str, Table]) -> dict[Path, bytes]:
    contents = {}
    for name, table in tables.items():
        contents[f"{name}.md"] = f"<!-- {MARKER} -->\n\n{markdown(table)}"
        contents[f"{name}.tex"] = f"% {MARKER}\n{latex(table)}"
        contents[f"{name}.csv"] = csv(table)
    return {beside(report, ending): encoded(content) for ending, content in contents.items()}


def beside(report: Path, ending: str) -> Path:
    """The path of an export of the page `report`."""
    return report.with_name(f"{report.stem}-{ending}")


def encoded(content: str) -> bytes:
    return content.encode("utf-8", "backslashreplace")  # JSON can spell lone surrogates


def check_replaceable(path: Path, content: bytes = b"") -> None:
    if not os.path.lexists(path) or MARKER.encode() in _head(path):
        return
    # CSV has no comments. Ours starts as the new one does, beside a marked file of the same table.
    same_start = path.suffix == ".csv" and content and _head(path).startswith(content.partition(b",")[0] + b",")
    if not (same_start and any(MARKER.encode() in _head(path.with_suffix(other)) for other in (".md", ".tex"))):
        raise UsageError(f"{path} exists and was not written by marl report; move it, or choose another name")


def write_files(contents: Mapping[Path, bytes]) -> None:
    """Each file appears whole, and none if any is in the way."""
    for path, content in contents.items():
        check_replaceable(path, content)
    for path, content in contents.items():
        partial = path.with_name(f".partial-{uuid.uuid4().hex}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                partial.write_bytes(content)
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}") from None


def _head(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(-1 if path.suffix.lower() == ".pdf" else 256)  # a PDF names its producer at its end
