"""What a benchmark's workers do: a seed's warm start, a cell, and a further evaluation set for a finished cell."""

import gc
import hashlib
import json
import shutil
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from marl_agents import evaluate, load_policies
from marl_agents.teams import find_team, read_json, write_json
from marl_bench import cells
from marl_bench.cells import Cell, Score
from marl_bench.report.runs import run_cell, scores_of
from marl_bench.runner.recipe import Job
from marl_bench.runner.requests import merged
from marl_bench.runner.training import make_env, make_trainer, split_settings
from marl_envs import UsageError
from marl_trainers.algorithm import scripted_roles

_REQUEST = "request.json"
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
        name: value for name, value in request.items() if name not in ("algo", "algo_file", "steps", "set", "policy")
    }
    return kept | {
        "policy": {role: spec for role, spec in policy.items() if spec != "train" or role in env.game.supporting},
        "set": {name: value for name, value in settings.items() if name.startswith(_BEFORE_RL)},
    }


def start_folder(folder: Path, job: Job) -> Path:
    digest = hashlib.sha256(json.dumps(start_request(job), sort_keys=True).encode()).hexdigest()[:8]
    return folder / "starts" / f"{job.environment}-{digest}" / f"seed-{job.seed}"


def _train(request: dict[str, Any], seed: int, out: Path) -> None:
    if not (out / "result.json").exists():
        trainer = make_trainer(request["env"], merged(request, {"seed": seed, "out": out, "set": _QUIET}))
        gc.collect()
        gc.freeze()
        try:
            trainer.train((out / "config.json").exists())
        finally:
            gc.unfreeze()


def run_start(folder: Path, job: Job) -> None:
    request = merged(start_request(job), {"steps": 0, "set": {"eval_strategy": "no"}})
    _train(request, job.seed, start_folder(folder, job))


def changes(folder: Path, job: Job) -> list[str]:
    """The settings in which a job differs from what the folder holds under its name, finished or not."""
    place = (folder, job.environment, job.method, job.seed)
    if cells.cell_file(*place).exists():
        stored = cells.load(Cell, cells.cell_file(*place)).request
    elif (cells.run_folder(*place) / _REQUEST).exists():
        stored = read_json(cells.run_folder(*place) / _REQUEST).get("request", {})
    else:
        return []
    old, new = ({**own, **own.get("set", {}), "set": None} for own in (stored, json.loads(json.dumps(job.request))))
    return sorted(name for name in old | new if old.get(name) != new.get(name))


def run_job(folder: Path, job: Job) -> None:
    """This replaces what other settings left under the job's name; the plan has decided that it may."""
    began, start = time.monotonic(), start_folder(folder, job)
    out, started = cells.run_folder(folder, job.environment, job.method, job.seed), read_json(start / "result.json")
    request = merged(_with_level(job), {"set": {"warm_start_steps": 0}})
    if started["warm_start"] or request.get("model", "nano") == "nano":
        request["model"] = str(start / "final")
    if changes(folder, job):
        if out.exists():
            shutil.rmtree(out)
        cells.cell_file(folder, job.environment, job.method, job.seed).unlink(missing_ok=True)
    out.mkdir(parents=True, exist_ok=True)
    write_json(out / _REQUEST, {"request": job.request})
    _train(request, job.seed, out)
    names: dict[str, Any] = {"environment": job.environment, "method": job.method, "request": job.request}
    cell = replace(
        run_cell(out), **names, start=scores_of(started["final"]), seconds=round(time.monotonic() - began, 1)
    )
    curves = {name: [(x, round(y, 4)) for x, y in points] for name, points in cell.curves.items()}
    cells.save(replace(cell, curves=curves), cell.place(folder))
    for checkpoint in out.glob("**/checkpoint-*"):  # with their optimiser states, these are most of a run's size
        shutil.rmtree(checkpoint)


def lacking(cell: Cell, sets: dict[str, str]) -> dict[str, str]:
    for name, source in sets.items():
        if name in cell.final and cell.added_sets.get(name) != source:
            raise UsageError(f"the cells have another set named {name!r}; write --eval-data NAME={source}")
    return {name: source for name, source in sets.items() if name not in cell.final}


def add_sets(folder: Path, job: Job, sets: dict[str, str]) -> None:
    """Score a finished cell's stored weights on those of the sets that it lacks."""
    path = cells.cell_file(folder, job.environment, job.method, job.seed)
    cell, out = cells.load(Cell, path), cells.run_folder(folder, job.environment, job.method, job.seed)
    if find_team(str(out / "final")) is None:
        raise UsageError(f"{out} no longer holds the cell's weights")
    config, train = read_json(out / "config.json"), make_env(job.request["env"], _with_level(job))
    others = {role: spec for role, spec in config["policies"].items() if spec not in ("train", "frozen")}
    seen = {task.content for task in train.tasks} if train.options["data"] is not None else set()
    for name, source in lacking(cell, sets).items():
        env = train.sibling(data=source, split="test")
        if overlap := sum(task.content in seen for task in env.tasks):
            raise UsageError(f"{overlap} tasks of {name} are in the training data, so it is not held out")
        for stage, scores in (("start", cell.start), ("final", cell.final)):
            policies = load_policies(env, None, dict.fromkeys(env.roles, str(out / stage)) | others)
            summary = evaluate(env, policies, min(config["args"]["eval_episodes"], len(env.tasks))).summary()
            if summary["success"] is None:
                raise UsageError(f"no episode of {name} could be scored")
            scores[name] = Score(**{key: summary[key] for key in ("success", "ci95", "episodes", "turns")})
        cell.added_sets[name] = source
        cells.save(cell, path)
