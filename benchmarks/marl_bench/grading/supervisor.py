"""Running one submission under time and memory limits.

The limits are kept from outside, by watching and killing, which works on every platform and stops any kind of hang.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import psutil

from marl_bench.grading.assignments import checks_of
from marl_bench.grading.grades import Grade, Mark
from marl_bench.grading.submission import spelled

MAX_KILLS = 3
_START_SECONDS = 120
_POLL_SECONDS = 0.05
# What Python and its libraries need in order to start. Any other variable might hold one of the grader's keys.
_INHERITED = (
    "APPDATA", "DYLD_LIBRARY_PATH", "HOME", "LANG", "LC_ALL", "LD_LIBRARY_PATH", "LOCALAPPDATA", "MARL_CACHE",
    "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PATH", "PYTHONHOME", "PYTHONUSERBASE", "SYSTEMROOT", "TEMP", "TMP",
    "TMPDIR", "USERPROFILE",
)  # fmt: skip


@dataclass(frozen=True)
class Limits:
    seconds: float
    """By the clock, for one step: a top-level statement or a check."""
    megabytes: int


@dataclass
class _Progress:
    faults: dict[str, str | None] = field(default_factory=dict)
    """By step that has ended: what was wrong, if anything."""
    step: str | None = None
    unreadable: str | None = None
    done: bool = False
    _partial: bytes = b""

    def read(self, log: IO[bytes]) -> bool:
        """Take in the worker's new lines, and say whether there were any."""
        *lines, self._partial = (self._partial + log.read()).split(b"\n")
        for line in lines:
            with contextlib.suppress(ValueError):
                entry = json.loads(line)
                self.step = entry.get("begin", self.step)
                self.unreadable = entry.get("unreadable", self.unreadable)
                self.done |= "done" in entry
                if "end" in entry:
                    self.faults[entry["end"]] = entry["fault"]
        return bool(lines)


def grade_file(assignment: str, path: Path, seed: int, limits: Limits, stop: threading.Event) -> Grade:
    """A step that has to be killed costs only itself: the submission is started again without it."""
    checks = checks_of(assignment)
    names = [check.name for check in checks]
    faults: dict[str, str | None] = {}
    killed: list[str] = []
    while len(killed) < MAX_KILLS:
        skip = [*killed, *(name for name in names if name in faults)]
        order = {"assignment": assignment, "seed": seed, "skip": skip}
        progress, cause = _run(path, order, limits, stop)
        faults |= progress.faults
        if progress.unreadable:
            return Grade.nothing(checks, progress.unreadable)
        if cause is None:
            break
        if progress.step is None:
            return Grade.nothing(checks, f"could not be read: it {cause}")
        killed.append(progress.step)
        faults[progress.step] = cause if progress.step in names else f"{progress.step}: {cause}, and was left out"
    not_run = f"not run: the submission had been stopped {MAX_KILLS} times"
    marks = tuple(Mark(check, faults.get(check.name, not_run)) for check in checks)
    return Grade(marks, tuple(fault for step, fault in faults.items() if fault and step not in names))


def _run(path: Path, order: dict[str, Any], limits: Limits, stop: threading.Event) -> tuple[_Progress, str | None]:
    """One worker, alone in a folder with a copy of the file. Gives what it logged, and why it was stopped if it was."""
    with tempfile.TemporaryDirectory(prefix="marl-grade-", ignore_cleanup_errors=True) as folder:
        log, home = Path(folder, "log.jsonl"), Path(folder, "home")
        home.mkdir()
        log.touch()
        copy = home / path.name
        try:
            shutil.copyfile(path, copy)
        except OSError as error:
            return _Progress(unreadable=f"{spelled(path.name)}: {error.strerror}"), None
        order = order | {"file": str(copy), "log": str(log), "grader": os.getpid()}
        worker = psutil.Popen(
            [sys.executable, "-P", "-m", "marl_bench.grading.worker", json.dumps(order)],
            stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
            cwd=home, env=_variables(), start_new_session=True,
        )  # fmt: skip
        family: set[psutil.Process] = {worker}
        try:
            with log.open("rb") as lines:
                return _watch(worker, family, lines, limits, stop)
        finally:
            _kill(worker, family)


def _variables() -> dict[str, str]:
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    paths = [os.path.abspath(path) for path in os.getenv("PYTHONPATH", "").split(os.pathsep) if path]
    fixed = {"PYTHONUTF8": "1", "PYTHONHASHSEED": "0", "MPLBACKEND": "agg", "OMP_NUM_THREADS": "1"}
    return inherited | fixed | {"PYTHONPATH": os.pathsep.join(paths)}


def _watch(
    worker: psutil.Popen, family: set[psutil.Process], log: IO[bytes], limits: Limits, stop: threading.Event
) -> tuple[_Progress, str | None]:
    progress, deadline = _Progress(), time.monotonic() + _START_SECONDS
    while not stop.wait(_POLL_SECONDS):
        status = worker.poll()
        if progress.read(log):
            deadline = time.monotonic() + limits.seconds
        if progress.done:
            return progress, None
        if status is not None:
            return progress, f"ended the Python process (status {status})"
        if time.monotonic() > deadline:
            return progress, f"took over {limits.seconds:g} s"
        _add_children(worker, family)
        if sum(map(_memory, family)) > limits.megabytes * 2**20:
            return progress, f"used over {limits.megabytes} MB"
    raise CancelledError


def _add_children(worker: psutil.Process, family: set[psutil.Process]) -> None:
    with contextlib.suppress(psutil.Error):
        family.update(worker.children(recursive=True))


def _memory(process: psutil.Process) -> int:
    try:
        return process.memory_info().rss
    except psutil.Error:
        return 0


def _kill(worker: psutil.Popen, family: set[psutil.Process]) -> None:
    with contextlib.suppress(psutil.Error):
        worker.suspend()  # so that it starts nothing more
    _add_children(worker, family)
    if sys.platform != "win32":  # the process group also has those whose parents have gone
        with contextlib.suppress(OSError):
            os.killpg(worker.pid, signal.SIGKILL)
    for process in family:
        with contextlib.suppress(psutil.Error):
            process.kill()
    worker.wait()
