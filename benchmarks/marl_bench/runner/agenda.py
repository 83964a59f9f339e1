"""What a benchmark folder still lacks, as steps in order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from marl_agents.specs import check_roles
from marl_agents.teams import checkpoints
from marl_bench import cells
from marl_bench.cells import Cell
from marl_bench.runner import cell_runs
from marl_bench.runner.recipe import Job
from marl_bench.runner.requests import merged
from marl_bench.runner.training import make_config, make_env, split_settings
from marl_envs import UsageError


@dataclass(frozen=True)
class Step:
    name: str
    function: Callable[..., None]
    job: Job
    after: str | None = None


@dataclass(frozen=True)
class Agenda:
    steps: list[Step]
    notes: list[str]


def make_agenda(jobs: Sequence[Job], folder: Path, more_sets: dict[str, str], redo: bool = False) -> Agenda:
    """What is still to do, in order. Mistakes in any cell's settings come out here, before the first is run."""
    if not jobs:
        raise UsageError("no cell matches --only; a pattern is ENVIRONMENT, ENVIRONMENT/METHOD or */METHOD")
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is not a folder")
    steps: dict[str, Step] = {}
    objections: dict[tuple[str, str], str | None] = {}
    for job in jobs:
        cell, key = _finished(job, folder, redo), (job.environment, job.method)
        adds = cell_runs.lacking(cell, more_sets) if cell else more_sets
        if cell and not adds:
            continue
        if key not in objections:
            objections[key] = _objection(job, adds)
        if objections[key]:
            continue
        if cell is None:
            start = cell_runs.start_folder(folder, job)
            name = f"{job.environment}/start-{start.parent.name.rpartition('-')[2]}/{job.seed}"
            if not (start / "result.json").exists():
                steps.setdefault(name, Step(name, cell_runs.run_start, job))
            steps[str(job)] = Step(str(job), cell_runs.run_job, job, name if name in steps else None)
        if adds:
            name = f"{job} on {', '.join(adds)}"
            steps[name] = Step(name, partial(cell_runs.add_sets, sets=adds), job, None if cell else str(job))
    notes = []
    for (environment, method), why in objections.items():
        if why:
            notes.append(f"skipping {method} on {environment}: {why}")
    if objections and all(objections.values()) and not cells.read_cells(folder):
        raise UsageError("no method applies to its environment")
    if any(not step.job.request.get("set", {}).get("max_generated_tokens") for step in steps.values()):
        notes.append("without max_generated_tokens, methods get equal steps, and a branching sampler more tokens")
    starting = (step.job for step in steps.values() if step.function is cell_runs.run_start)
    if lost := dict.fromkeys(f"{job.environment} seed {job.seed}" for job in starting if _start_is_lost(job, folder)):
        notes.append(
            f"{folder} has finished cells of {', '.join(lost)}, but not their warm starts. These are trained again, "
            "and differ on another processor or thread count"
        )
    return Agenda(list(steps.values()), notes)


def _start_is_lost(job: Job, folder: Path) -> bool:
    """As in a folder restored from its committed cells."""
    finished = cells.cell_file(Path(), job.environment, "*", job.seed)
    start = f"starts/{job.environment}-{'?' * 8}/seed-{job.seed}/result.json"
    return any(folder.glob(finished.as_posix())) and not any(folder.glob(start))


def _finished(job: Job, folder: Path, redo: bool) -> Cell | None:
    """The job's result, if it has one. What was trained with other settings is given up only with `redo`."""
    place = (folder, job.environment, job.method, job.seed)
    path, run = cells.cell_file(*place), cells.run_folder(*place)
    if not (changed := cell_runs.changes(folder, job)):
        return cells.load(Cell, path) if path.exists() else None
    if not redo and (path.exists() or checkpoints(run) or (run / "result.json").exists()):
        what = ", ".join(changed)
        raise UsageError(f"{job} in {folder} ran with another {what}; choose another --out, or replace it with --redo")
    return None


def _objection(job: Job, more_sets: dict[str, str]) -> str | None:
    try:
        algorithm, settings = split_settings(job.request)
        config = make_config(merged(settings, {"max_steps": job.request.get("steps")}), [])
        env = make_env(job.request["env"], job.request)
        check_roles(env, job.request.get("policy", {}) | config.roles)
        if config.eval_episodes == 0:
            raise UsageError("a benchmark needs eval_episodes above 0")
        if more_sets and config.eval_split == "validation":
            raise UsageError("a validation run leaves test sets untouched; leave out --eval-data")
        for source in (*more_sets.values(), *job.request.get("eval_data", {}).values()):
            env.sibling(data=source, split="test")
        return algorithm.objection(env)
    except UsageError as error:
        raise UsageError(f"{job.environment}/{job.method}: {error}") from None
