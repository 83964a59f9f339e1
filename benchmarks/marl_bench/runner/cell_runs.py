"""What a benchmark's workers do: a seed's warm start, and a cell."""

import gc
import hashlib
import json
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from marl_agents.teams import read_json
from marl_bench import cells
from marl_bench.cells import Cell
from marl_bench.report.runs import run_cell, scores_of
from marl_bench.runner.recipe import Job
from marl_bench.runner.requests import merged
from marl_bench.runner.stored import Slot, locked
from marl_bench.runner.training import make_env, make_trainer, split_settings
from marl_trainers.algorithm import scripted_roles
from marl_trainers.folder import RunFolder

_QUIET = {"disable_tqdm": True, "score_base": False}
# The settings that bear on the policy before RL, or on how it is scored.
_BEFORE_RL = (
    "warm_start_", "eval_episodes", "eval_samples", "eval_split", "temperature", "roles", "max_completion_length",
    "chat_template_kwargs", "context_length", "model_init_kwargs", "trust_remote_code", "bf16", "fp16", "use_cpu",
    "memory_kwargs", "micro_batch_tokens", "activation_checkpointing", "gradient_checkpointing",
)  # fmt: skip


def _with_level(job: Job) -> dict[str, Any]:
    """A cell starts from a folder, so the level must no longer follow from the model's being nano."""
    return job.request | {"level": make_env(job.request["env"], job.request).options["level"]}


def start_request(job: Job) -> dict[str, Any]:
    """The run with no RL that a cell starts from. Methods that differ only in their RL share it."""
    env = make_env(job.request["env"], job.request)
    request = job.request | {"level": env.options["level"]}
    algorithm, settings = split_settings(request)
    learning = [role for role in env.game.supporting if role not in scripted_roles(algorithm, env)]
    named = dict.fromkeys(learning, "train") | request.get("policy", {})
    policy = {role: "train" if spec == "frozen" else spec for role, spec in named.items()}
    kept = {
        name: value
        for name, value in request.items()
        if name not in ("algo", "algo_file", "steps", "set", "policy", "revision")
    }
    return kept | {
        "policy": {role: spec for role, spec in policy.items() if spec != "train" or role in env.game.supporting},
        "set": {name: value for name, value in settings.items() if name.startswith(_BEFORE_RL)},
    }


def start_folder(folder: Path, job: Job) -> Path:
    digest = hashlib.sha256(json.dumps(start_request(job), sort_keys=True).encode()).hexdigest()[:8]
    return folder / "starts" / f"{job.environment}-{digest}" / f"seed-{job.seed}"


def is_ready(start: Path) -> bool:
    return RunFolder(start).result.exists()


def _train(request: dict[str, Any], seed: int, run: RunFolder) -> None:
    with run.locked(wait=True):
        if run.read_result() is None:
            trainer = make_trainer(request["env"], merged(request, {"seed": seed, "out": run.path, "set": _QUIET}))
            gc.collect()
            gc.freeze()
            try:
                trainer.train(run.config.exists())
            finally:
                gc.unfreeze()


def run_start(folder: Path, job: Job) -> None:
    request = merged(start_request(job), {"steps": 0, "set": {"eval_strategy": "no"}})
    _train(request, job.seed, RunFolder(start_folder(folder, job)))


def run_job(folder: Path, job: Job, redo: bool) -> None:
    """Make the job's cell. If another process is at it, wait and keep that one's."""
    slot = Slot(folder, job)
    with locked(slot.run.path):
        if not slot.holds_the_job(redo):
            slot.begin_anew()
        cell = slot.finished(redo) or _trained(slot)
        cells.save(replace(cell, sweep=job.sweep), slot.file)


def _trained(slot: Slot) -> Cell:
    began, job = time.monotonic(), slot.job
    start = RunFolder(start_folder(slot.folder, job))
    started = read_json(start.result)
    name = "/".join(filter(None, [job.request["set"].get("run_name"), str(job)]))
    request = merged(_with_level(job), {"set": {"warm_start_steps": 0, "run_name": name}})
    if started["warm_start"] or request.get("model", "nano") == "nano":
        request["model"] = str(start.final)
    _train(request, job.seed, slot.run)
    slot.run.prune(0)  # with their optimiser states, checkpoints are most of a run's size
    cell = run_cell(slot.run.path)
    return replace(
        cell,
        environment=job.environment,
        method=job.method,
        request=slot.request() or job.request,
        start=scores_of(started["final"]),
        seconds=round(time.monotonic() - began, 1),
        curves={name: [(tokens, round(value, 4)) for tokens, value in points] for name, points in cell.curves.items()},
    )
