"""From a request to its environment and its trainer."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import marl_envs
import marl_trainers
from marl_agents.settings import converted
from marl_bench.runner.requests import ALL_ROLES, Request, with_flags
from marl_envs import GameEnv, UsageError
from marl_envs.errors import require, unknown
from marl_trainers.algorithm import find_algorithm, setting_names
from marl_trainers.folder import RunFolder
from marl_trainers.settings.request import NANO, level_of
from marl_trainers.settings.request import Request as TrainerRequest


def make_env(env_id: str, request: Request) -> GameEnv:
    """By default at the level of a trained model, or at 0 for nano on generated tasks, or else at 1."""
    model = request.get("model", NANO)
    level = level_of(model, env_id)
    if level is None:
        level = 0 if model == NANO and "data" not in request else 1
    flags = {name: request[name] for name in ("data", "level", "solo") if name in request}
    return marl_envs.make(env_id, **{"level": level} | request.get("env_arg", {}) | flags)


def for_trainer(env_id: str, request: Request) -> TrainerRequest:
    """The flags as the trainer takes them. The algorithm's own settings are gathered under `algorithm_kwargs`."""
    if ALL_ROLES in request.get("policy", {}):
        raise UsageError("in training, write --policy ROLE=SPEC")
    algorithm = request.get("algo", "grpo")
    flags = {"max_steps": request.get("steps"), "seed": request.get("seed")}
    settings = with_flags(request.get("set", {}), flags)
    named = {name: settings.pop(name) for name in setting_names(algorithm) if name in settings}
    gathered = converted("algorithm_kwargs", settings.get("algorithm_kwargs", {}), dict[str, Any])
    settings["algorithm_kwargs"] = gathered | named
    model, env = request.get("model", NANO), make_env(env_id, request)
    return TrainerRequest(model, env, algorithm, settings, request.get("policy"), request.get("eval_data"))


def make_trainer(env_id: str, request: Request, start: Path | None = None) -> Any:
    """The trainer of `marl train`. That of a benchmark's cell differs only in sharing the folder `start`."""
    wanted = for_trainer(env_id, request)
    find_algorithm(wanted.algorithm_spec, wanted.asked["algorithm_kwargs"])  # a mistake need not wait for torch
    require("matplotlib", "train", "training")
    args = make_config({**wanted.asked, "output_dir": str(request["out"])}, setting_names(wanted.algorithm_spec))
    return marl_trainers.MultiAgentGRPOTrainer(
        wanted.model, wanted.env, wanted.algorithm_spec, args,
        policies=wanted.policies, eval_data=wanted.eval_data, start=start,
    )  # fmt: skip


def stored_request(folder: RunFolder) -> dict[str, Any]:
    """The flags that would start the stored run again."""
    stored = folder.read_config()
    models = stored["model"].values() if isinstance(stored["model"], dict) else [stored["model"]]
    names = (*models, stored["algorithm"], *stored["policies"].values(), *stored["eval_data"].values())
    if None in names or stored["unstored"]:
        raise UsageError(f"{folder.path} was started with Python objects; resume it with trainer.train(True)")
    require("trl", "train", "training")
    from marl_trainers.settings.config import settings_to_resume

    return {
        "model": stored["model"],
        "algo": stored["algorithm"],
        "policy": stored["policies"],
        "eval_data": stored["eval_data"],
        "env_arg": stored["options"],
        "set": settings_to_resume(stored),
    }


def make_config(settings: Mapping[str, Any], other_names: list[str]) -> Any:
    """The trainer's config, with each value checked against its field's type."""
    config = marl_trainers.MultiAgentGRPOConfig
    import transformers

    transformers.logging.disable_progress_bar()
    types: dict[str, Any] = {field.name: field.type for field in fields(config) if field.init}
    checked = {}
    for name, value in settings.items():
        if name not in types:
            raise unknown("setting", name, [*types, *other_names])
        # Structured options of transformers validate themselves.
        plain = "transformers." not in str(types[name]) and "ParallelismConfig" not in str(types[name])
        checked[name] = converted(name, value, types[name]) if plain and value is not None else value
    return config(**checked)
