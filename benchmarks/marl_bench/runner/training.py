"""From a request to its environment and its trainer."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import marl_envs
import marl_trainers
from marl_agents.settings import converted
from marl_bench.runner.requests import ALL_ROLES, Request, merged
from marl_envs import GameEnv, UsageError
from marl_envs.errors import require, unknown
from marl_trainers.algorithm import Algorithm, find_algorithm, setting_names


def make_env(env_id: str, request: Request) -> GameEnv:
    nano = request.get("model", "nano") == "nano" and "data" not in request
    flags = {name: request[name] for name in ("data", "level", "solo") if name in request}
    return marl_envs.make(env_id, **{"level": 0 if nano else 1} | request.get("env_arg", {}) | flags)


def split_settings(request: Request) -> tuple[Algorithm, dict[str, Any]]:
    """The algorithm, and the trainer's settings with the algorithm's own gathered under `algorithm_kwargs`."""
    spec, settings = request.get("algo", "grpo"), dict(request.get("set", {}))
    own = {name: settings.pop(name) for name in setting_names(spec) if name in settings}
    stored = converted("algorithm_kwargs", settings.get("algorithm_kwargs", {}), dict[str, Any])
    return find_algorithm(spec, stored | own), settings | {"algorithm_kwargs": stored | own}


def make_trainer(env_id: str, request: Request) -> Any:
    if ALL_ROLES in request.get("policy", {}):
        raise UsageError("in training, write --policy ROLE=SPEC")
    _, settings = split_settings(request)
    env, algorithm = make_env(env_id, request), request.get("algo", "grpo")
    require("matplotlib", "train", "training")
    flags = {"output_dir": str(request["out"]), "max_steps": request.get("steps"), "seed": request.get("seed")}
    args = make_config(merged(settings, flags), setting_names(algorithm))
    return marl_trainers.MultiAgentGRPOTrainer(
        request.get("model", "nano"), env, algorithm, args,
        policies=request.get("policy"), eval_data=request.get("eval_data"),
    )  # fmt: skip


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
