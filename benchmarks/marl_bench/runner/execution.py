"""Carrying out a benchmark's steps, each once the step that it needs is done."""

import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from pathlib import Path

from marl_bench.runner.agenda import Step
from marl_bench.runner.pools import Workers, pool
from marl_envs import UsageError


def carry_out(steps: Sequence[Step], folder: Path, workers: Workers) -> Iterator[tuple[Step, str | None]]:
    """Yield each step as it ends, with the cause if it failed. One cell's failure does not cost the others."""
    waiting = list(steps)
    done: set[str | None] = {None}
    running: dict[Future, Step] = {}
    with pool(workers) as submit:
        while True:
            ready = [step for step in waiting if step.after in done]
            for step in ready[: workers.count - len(running)]:
                waiting.remove(step)
                running[submit(step.function, folder, step.job)] = step
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                step, error = running.pop(future), future.exception()
                if isinstance(error, BrokenExecutor):
                    raise UsageError("a worker died, perhaps out of memory; run the command again to go on")
                if error is None:
                    done.add(step.name)
                yield step, None if error is None else _failure(step, error, folder)


def _failure(step: Step, error: BaseException, folder: Path) -> str:
    """One line. A bug, most likely in the user's algorithm, also leaves its traceback."""
    cause = getattr(error, "cause", None) or error  # Ray wraps it
    if isinstance(cause, UsageError):
        return str(cause)
    folder.mkdir(parents=True, exist_ok=True)
    with (log := folder / "errors.log").open("a", encoding="utf-8", errors="backslashreplace") as file:
        print(f"{step.name}\n", *traceback.format_exception(error), sep="", file=file)
    return f"{type(cause).__name__}: {cause} (the traceback is in {log})"
