"""Where derived files are kept, and how a folder is written whole or not at all."""

import hashlib
import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

_SEAL = ".sha256"
logger = logging.getLogger("marl_envs")


def cache_root() -> Path:
    return Path(os.environ.get("MARL_CACHE") or user_cache_path("marl-envs"))


def keep(target: Path, write: Callable[[Path], object]) -> None:
    """Fill a folder of the cache. A cache that cannot be written costs time, and must not cost the run."""
    try:
        with staged(target) as folder:
            write(folder)
            (folder / _SEAL).write_bytes(_checksum(folder))
    except OSError as error:
        logger.warning("could not write to the cache (%s); MARL_CACHE moves it", error)


def intact(folder: Path) -> bool:
    """Whether a folder of the cache is there just as `keep` wrote it. If not, the caller makes it again."""
    try:
        if (folder / _SEAL).read_bytes() == _checksum(folder):
            return True
    except OSError:
        pass
    if folder.exists():
        logger.warning("the cached %s is damaged or out of date; making it again", folder)
    return False


def _checksum(folder: Path) -> bytes:
    lines = []
    for path in sorted(folder.rglob("*")):
        if path.is_file() and not path.name.startswith("."):
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            lines.append(f"{digest}  {path.relative_to(folder).as_posix()}\n")
    return "".join(lines).encode()


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """A hidden folder to fill, which then takes the place of `target`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as scratch:
        (folder := Path(scratch, target.name)).mkdir()
        yield folder
        if target.exists():
            target.rename(Path(scratch, "replaced"))
        folder.rename(target)
