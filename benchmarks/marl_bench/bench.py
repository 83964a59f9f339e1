"""`marl bench`: run a recipe's missing cells, then compare them."""

import json
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from marl_bench import cell_runs, cells, display
from marl_bench.cells import Cell
from marl_bench.comparison import compare
from marl_bench.pools import Submit
from marl_bench.recipe import Job
from marl_bench.report import show_comparison, write_report
from marl_bench.training import make_config, make_env, split_settings
from marl_envs import UsageError


@dataclass(frozen=True)
class Step:
    name: str
    function: Callable[..., None]
    job: Job
    after: str | None = None


def plan(jobs: Sequence[Job], folder: Path, more_sets: dict[str, str]) -> list[Step]:
    """What is still to do, in order. Mistakes in any cell's settings come out here, before the first is run."""
    if not jobs:
        raise UsageError("no cell matches --only; a pattern is ENVIRONMENT, ENVIRONMENT/METHOD or */METHOD")
    steps: dict[str, Step] = {}
    objections: dict[tuple[str, str], str | None] = {}
    for job in jobs:
        path, key = cells.cell_file(folder, job.environment, job.method, job.seed), (job.environment, job.method)
        if path.exists():
            cell = cells.load(Cell, path)
            if changed := _differences(cell.request, json.loads(json.dumps(job.request))):
                raise UsageError(f"{path} was run with other settings ({', '.join(changed)}); choose another --out")
        else:
            if key not in objections:
                objections[key] = _objection(job)
            if objections[key]:
                continue
            start = cell_runs.start_folder(folder, job)
            name = f"{job.environment}/start-{start.parent.name.rpartition('-')[2]}/{job.seed}"
            if not (start / "result.json").exists():
                steps.setdefault(name, Step(name, cell_runs.run_start, job))
            steps[str(job)] = Step(str(job), cell_runs.run_job, job, name if name in steps else None)
        if more_sets and not (path.exists() and more_sets.keys() <= cell.final.keys()):
            name = f"{job} on {', '.join(more_sets)}"
            adding = partial(cell_runs.add_sets, sets=more_sets)
            steps[name] = Step(name, adding, job, str(job) if str(job) in steps else None)
    for (environment, method), why in objections.items():
        if why:
            display.note(f"skipping {method} on {environment}: {why}")
    return list(steps.values())


def _objection(job: Job) -> str | None:
    try:
        algorithm, settings = split_settings(job.request)
        if make_config(settings, []).eval_episodes == 0:
            raise UsageError("a benchmark needs eval_episodes above 0")
        return algorithm.objection(make_env(job.request["env"], job.request))
    except UsageError as error:
        raise UsageError(f"{job.environment}/{job.method}: {error}") from None


def _differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    old, new = ({**request, **request.get("set", {}), "set": None} for request in (old, new))
    return sorted(name for name in old | new if old.get(name) != new.get(name))


def carry_out(steps: Sequence[Step], folder: Path, submit: Submit, at_once: int) -> dict[str, str]:
    """Returns the failures by step. One cell's failure does not cost the others."""
    waiting = list(steps)
    done: set[str | None] = {None}
    running: dict[Future, Step] = {}
    failures: dict[str, str] = {}
    while True:
        while len(running) < at_once and (step := next((s for s in waiting if s.after in done), None)):
            waiting.remove(step)
            running[submit(step.function, folder, step.job)] = step
        if not running:
            return failures
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            step, error = running.pop(future), future.exception()
            if isinstance(error, BrokenExecutor):
                raise UsageError(f"a worker died in {step.name}, perhaps out of memory; run the command again to go on")
            if error is None:
                done.add(step.name)
            else:
                cause = getattr(error, "cause", None) or error  # Ray wraps it
                failures[step.name] = str(cause) if isinstance(cause, UsageError) else repr(cause)
            outcome = f"failed: {failures[step.name]}" if error else "done"
            display.note(f"{len(done) - 1 + len(failures)}/{len(steps)} {step.name} {outcome}")


def conclude(folder: Path, baseline: str, failures: dict[str, str]) -> None:
    if finished := cells.read_cells(folder):
        known = baseline if any(cell.method == baseline for cell in finished) else None
        show_comparison(compare(finished, known))
        display.show_text(f"Report: {write_report([folder], baseline=known)}")
    if failures:
        name, why = next(iter(failures.items()))
        raise UsageError(f"{len(failures)} steps failed, the first {name}: {why}")
