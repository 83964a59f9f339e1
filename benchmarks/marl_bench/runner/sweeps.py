"""Sweeps: each point of a method's grid is tried on the validation split, and the best becomes the method's cells.

Trials have seeds of their own. The reported curves then carry none of the luck that made a point win, and the choice
stays the same when seeds are added.
"""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from marl_bench import cells
from marl_bench.cells import Cell, Trial
from marl_bench.measurements import measure
from marl_bench.runner.recipe import Job
from marl_envs import UsageError

FIRST_SEED = 1_000_000
_ON_VALIDATION = {"eval_split": "validation", "eval_strategy": "steps", "eval_samples": 0}


def trials(job: Job, seeds: int) -> list[Job]:
    """The jobs that try each point of `job.grid` on that many `seeds`, point by point."""
    if job.grid and job.seed in range(FIRST_SEED, FIRST_SEED + seeds):
        raise UsageError(f"seeds from {FIRST_SEED} are kept for tuning; choose another --seed")
    found = []
    for point in job.grid:
        digest = hashlib.sha256(json.dumps(point, sort_keys=True, default=str).encode()).hexdigest()[:6]
        trial = replace(job.with_settings(point | _ON_VALIDATION), method=f"{job.method}+{digest}")
        found += [replace(trial, seed=FIRST_SEED + number) for number in range(seeds)]
    return found


def has_begun(job: Job, seeds: int, folder: Path) -> bool:
    """Whether `folder` holds a finished trial of the job's sweep."""
    return any(path.exists() for path in _trial_files(job, seeds, folder))


def _trial_files(job: Job, seeds: int, folder: Path) -> list[Path]:
    return [cells.cell_file(folder, trial.environment, trial.method, trial.seed) for trial in trials(job, seeds)]


def tuned(job: Job, seeds: int, folder: Path) -> Job:
    """The job at the point whose finished trials in `folder` have the largest mean area. The first wins a tie."""
    areas = _areas([cells.load(Cell, path) for path in _trial_files(job, seeds, folder)])
    by_point = [tuple(areas[first : first + seeds]) for first in range(0, len(areas), seeds)]
    best = max(range(len(job.grid)), key=lambda place: fmean(by_point[place]))
    sweep = [Trial(settings=point, areas=by_point[place], chosen=place == best) for place, point in enumerate(job.grid)]
    return replace(job.with_settings(job.grid[best]), sweep=tuple(sweep))


def _areas(finished: Sequence[Cell]) -> list[float]:
    """A run with no RL has no curve, and is judged by its one validation score."""
    rows = measure(finished)
    areas = {(row.method, row.seed): row.value for row in rows if row.measure == "area"}
    return [areas.get((cell.method, cell.seed), cell.final["validation"].success) for cell in finished]


def unequal_grids(jobs: Iterable[Job]) -> list[str]:
    """The environments on which some methods get more tuning than others."""
    sizes: dict[str, set[int]] = {}
    for job in jobs:
        sizes.setdefault(job.environment, set()).add(len(job.grid))
    return [environment for environment, found in sizes.items() if len(found) > 1]
