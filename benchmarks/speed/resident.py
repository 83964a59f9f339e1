"""A process's resident memory over time."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import psutil


@contextmanager
def resident_sizes(interval: float) -> Iterator[list[int]]:
    """A list that holds the size in bytes at the start, after each `interval` of seconds, and at the end."""
    process, done = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(interval):
            samples.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield samples
    finally:
        done.set()
        samples.append(process.memory_info().rss)
