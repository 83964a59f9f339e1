"""What was read to load a set of tasks, so that a change in any of it is noticed."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

Stamp = tuple[int, int, int] | None


@dataclass
class Inputs:
    """The files and rows behind some tasks, with their side files, corpus or store."""

    stamps: dict[Path, Stamp] = field(default_factory=dict)
    digests: set[str] = field(default_factory=set)
    in_memory: bool = False
    """Whether any came from a program's own objects, which can change with no sign."""

    def unchanged(self) -> bool:
        return not self.in_memory and all(stamp_of(path) == stamp for path, stamp in self.stamps.items())


_watching: ContextVar[Inputs | None] = ContextVar("inputs", default=None)


def stamp_of(path: Path) -> Stamp:
    """A value that changes when a file is written, or `None` if it is gone."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size


def digest_of(texts: Iterable[str]) -> str:
    """Sixteen hexadecimal digits that stand for these texts, in this order."""
    digest = hashlib.blake2b(digest_size=8)
    for text in texts:
        digest.update(text.encode(errors="replace") + b"\0")
    return digest.hexdigest()


@contextmanager
def watch_inputs() -> Iterator[Inputs]:
    """Collect what is read within the block. It also counts for any enclosing block."""
    inputs = Inputs()
    token = _watching.set(inputs)
    try:
        yield inputs
    finally:
        _watching.reset(token)
        note_inputs(inputs)


def note_inputs(read: Inputs) -> None:
    if (inputs := _watching.get()) is not None:
        inputs.stamps |= read.stamps
        inputs.digests |= read.digests
        inputs.in_memory |= read.in_memory


def note_path(path: Path) -> None:
    """Call this before reading a file or listing a folder, so that a write during the reading counts as a change."""
    if (inputs := _watching.get()) is not None:
        inputs.stamps[path.absolute()] = stamp_of(path)


def note_content(texts: Iterable[str]) -> None:
    if (inputs := _watching.get()) is not None:
        inputs.digests.add(digest_of(texts))
