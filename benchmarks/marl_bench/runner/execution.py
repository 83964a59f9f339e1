"""Carrying out a benchmark's steps, each once the step that it needs is done."""

import errno
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait

from marl_agents.redaction import without_secrets
from marl_bench.runner.agenda import Step
from marl_bench.runner.pools import Workers, pool
from marl_envs import UsageError
from marl_trainers.folder import FullDiskError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def carry_out(steps: Sequence[Step], workers: Workers) -> Iterator[tuple[Step, str | None]]:
    """Yield each step as it ends, with the cause if it failed. One cell's failure does not cost the others."""
    waiting = list(steps)
    done: set[str | None] = {None}
    running: dict[Future, Step] = {}
    with pool(workers) as submit:
        while True:
            ready = [step for step in waiting if step.after in done]
            for step in ready[: workers.count - len(running)]:
                waiting.remove(step)
                running[submit(_attempt, step)] = step
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                step, error = running.pop(future), future.exception()
                if isinstance(error, BrokenExecutor):
                    raise UsageError("a worker died, perhaps out of memory; run the command again to go on")
                if error is not None:
                    cause = getattr(error, "cause", None) or error  # Ray wraps it
                    raise UsageError(f"{step.name} stopped: {cause}")
                if future.result() is None:
                    done.add(step.name)
                yield step, future.result()


def _attempt(step: Step) -> str | None:
    """Why the step failed, in one line, if it did. A full disk is raised, since it would fail every other step too."""
    try:
        step.function(step.folder, step.job)
    except Exception as error:
        if isinstance(error, FullDiskError) or getattr(error, "errno", None) in _NO_ROOM:
            raise
        if isinstance(error, UsageError | OSError):
            return str(error)
        log = step.folder / "errors.log"  # a bug, most likely in the user's algorithm
        step.folder.mkdir(parents=True, exist_ok=True)
        with log.open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(without_secrets(f"{step.name}\n{traceback.format_exc()}\n"))
        return f"{type(error).__name__}: {error} (the traceback is in {log})"
    return None
