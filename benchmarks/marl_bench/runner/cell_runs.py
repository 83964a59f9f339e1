"""What a benchmark's workers do: a seed's warm start, and a cell."""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from marl_bench import cells
from marl_bench.cells import Cell, Score
from marl_bench.report.runs import run_cell, scores_of
from marl_bench.runner.recipe import Job
from marl_bench.runner.requests import with_flags
from marl_bench.runner.stored import Slot, locked
from marl_bench.runner.training import for_trainer, make_trainer, stored_request
from marl_envs.data.inputs import digest_of
from marl_trainers.folder import RunFolder
from marl_trainers.run.starts import start_key

_QUIET = {"disable_tqdm": True, "score_base": False}
_UNLESS_SET = {"eval_steps": 0.1}
"""A share of the budget, so that all methods' validation curves have their points at about the same tokens."""


def _train_flags(folder: Path, job: Job) -> dict[str, Any]:
    """Those of the `marl train` that the job's cell is."""
    run_name = "/".join(filter(None, [job.request["set"].get("run_name"), str(job)]))
    chosen = {"seed": job.seed, "out": Slot(folder, job).run.path, "set": _QUIET | {"run_name": run_name}}
    return with_flags(with_flags({"set": _UNLESS_SET}, job.request), chosen)


def start_folder(folder: Path, job: Job) -> Path:
    """Where the job's warm start is kept. Another model, or an edit to a game or a player, gives it another place."""
    key = start_key(for_trainer(job.request["env"], _train_flags(folder, job)))
    names = sorted(name for name in job.request if name.endswith(("_file", "model_digest")) and name != "algo_file")
    digest = digest_of([key, *(job.request[name] for name in names)])
    return folder / "starts" / f"{job.environment}-{digest[:8]}" / f"seed-{job.seed}"


def is_ready(start: Path) -> bool:
    return RunFolder(start).start.exists()


@contextmanager
def _frozen_heap() -> Iterator[None]:
    """The libraries' own objects would otherwise be scanned again and again during rollouts."""
    gc.collect()
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def run_start(folder: Path, job: Job) -> None:
    """Make the job's warm start. If another process is at it, wait and keep that one's."""
    start = start_folder(folder, job)
    # The trainer reads its run folder, and the job's may hold what another request left there.
    flags = _train_flags(folder, job) | {"out": start.with_name("unused")}
    trainer = make_trainer(job.request["env"], flags, start)
    with _frozen_heap():
        trainer.prepare_start()


def run_job(folder: Path, job: Job, redo: bool) -> None:
    """Make the job's cell. If another process is at it, wait and keep that one's."""
    slot = Slot(folder, job)
    with locked(slot.run.path):
        cell = slot.finished(redo)
        if cell is None:
            if not slot.has_begun(redo):
                slot.begin_anew()
            cell = _trained(slot)
        cells.save(replace(cell, sweep=job.sweep), slot.file)


def _trained(slot: Slot) -> Cell:
    began, job, run = time.monotonic(), slot.job, slot.run
    # In format 1, a cell took the weights of its warm start as its model, and so did not hold their scores.
    format_1 = run.config.exists() and "asked" not in run.read_config()
    start_scores = _start_scores_in_format_1(slot) if format_1 else None
    if run.read_result() is None:
        flags = stored_request(run) | {"out": run.path} if format_1 else _train_flags(slot.folder, job)
        trainer = make_trainer(job.request["env"], flags, None if format_1 else start_folder(slot.folder, job))
        try:
            with _frozen_heap():
                trainer.train(run.config.exists())
        finally:
            if "wandb" in trainer.args.report_to:  # the trainer leaves its run open, and a worker would never close it
                import wandb  # type: ignore[import-not-found, unused-ignore]

                wandb.finish(exit_code=int(trainer.result is None))
    run.prune(0)  # with their optimiser states, checkpoints are most of a run's size
    cell = run_cell(run.path)
    return replace(
        cell,
        environment=job.environment,
        method=job.method,
        request=slot.request() or job.request,
        start=start_scores or cell.start,
        seconds=round(time.monotonic() - began, 1),
        curves={name: [(tokens, round(value, 4)) for tokens, value in points] for name, points in cell.curves.items()},
    )


def _start_scores_in_format_1(slot: Slot) -> dict[str, Score]:
    config = slot.run.read_config()
    for start in map(RunFolder, slot.folder.glob(f"starts/{slot.job.environment}-*/seed-{slot.job.seed}")):
        result = start.read_result()
        if result is not None:
            made = start.read_config()
            if config["model"] in (str(start.final), made["model"]) and config["options"] == made["options"]:
                return scores_of(result["final"])
    return {}
