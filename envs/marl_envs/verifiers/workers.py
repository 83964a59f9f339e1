"""Processes that compare expressions, and are killed when one takes too much time or memory.

Signals work only in the main thread of a Unix process and cannot interrupt big-integer arithmetic; a kill always does.
"""

import atexit
import json
import os
import queue
import subprocess
import sys
import threading
from functools import lru_cache
from pathlib import Path

import psutil

# Processor time, not the clock's, so that a busy machine gives the same verdicts as an idle one.
MAX_CPU_SECONDS = 0.7
MAX_MEMORY_BYTES = 300 * 2**20
_POLL_SECONDS = 0.01
_WORKERS = 2  # while one is replaced, the other answers


class _Worker:
    def __init__(self) -> None:
        script = Path(__file__).with_name("symbolic.py")
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(script)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "PYTHONHASHSEED": "0", "PYTHONPATH": os.pathsep.join(sys.path)},
        )
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._ready = False
        threading.Thread(target=self._read, daemon=True).start()
        atexit.register(self.stop)

    def ask(self, answer: str, gold: str, only_as_sets: bool) -> bool | None:
        """The verdict, or `None` if the worker went past a limit or died."""
        if not self._ready and not self._lines.get():
            raise RuntimeError("the math verifier's worker did not start; check that `import math_verify` works")
        self._ready = True
        assert self._process.stdin is not None
        usage = psutil.Process(self._process.pid)
        # On Windows, a virtual environment's python is a launcher, and the interpreter is its child.
        usage = (usage.children() or [usage])[0] if sys.platform == "win32" else usage
        allowed = sum(usage.cpu_times()[:2]) + MAX_CPU_SECONDS
        self._process.stdin.write(json.dumps([answer, gold, only_as_sets]).encode() + b"\n")
        self._process.stdin.flush()
        while sum(usage.cpu_times()[:2]) < allowed and usage.memory_info().rss < MAX_MEMORY_BYTES:
            try:
                return json.loads(self._lines.get(timeout=_POLL_SECONDS) or "null")
            except queue.Empty:
                continue
        return None

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def stop(self) -> None:
        atexit.unregister(self.stop)
        self._process.kill()
        self._process.wait()
        assert self._process.stdin is not None
        self._process.stdin.close()

    def _read(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                self._lines.put(line)
        self._lines.put(b"")


_pools: dict[int, queue.SimpleQueue[_Worker]] = {}  # by process id: a forked child must not share its parent's pipes
_pools_lock = threading.Lock()


def _pool() -> queue.SimpleQueue[_Worker]:
    with _pools_lock:
        if os.getpid() not in _pools:
            _pools[os.getpid()] = queue.SimpleQueue()
            for _ in range(_WORKERS):
                _pools[os.getpid()].put(_Worker())
        return _pools[os.getpid()]


@lru_cache(maxsize=2**14)
def equivalent(answer: str, gold: str, only_as_sets: bool = False) -> bool:
    """Whether two LaTeX expressions are equal. One that cannot be decided within the limits is not.

    Inequalities in one variable are equal if they allow the same numbers. With `only_as_sets`, nothing else is.
    """
    pool = _pool()
    worker = pool.get()
    verdict = None
    try:
        if not worker.alive:
            worker = _Worker()
        verdict = worker.ask(answer, gold, only_as_sets)
    finally:
        if verdict is None:
            worker.stop()
            worker = _Worker()
        pool.put(worker)
    return bool(verdict)
