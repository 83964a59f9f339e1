"""`marl train` and `marl demo`."""

import gc
import itertools
import json
import os
import shlex
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import marl_envs
import marl_trainers
from marl_agents import read_episodes
from marl_agents.settings import converted
from marl_bench import display
from marl_bench.options import ALL_ROLES, merged
from marl_envs import GameEnv, UsageError
from marl_envs.errors import require, unknown
from marl_trainers.algorithm import Algorithm, find_algorithm, setting_names
from marl_trainers.run_folder import RunFolder

Request = Mapping[str, Any]
"""The flags of `marl train` by name."""


def run_training(env_id: str, given: Request, resume: bool = False) -> None:
    request = merged({}, given)
    launched = "WORLD_SIZE" in os.environ  # by torchrun or accelerate
    if (resume or launched) and "out" not in request:
        raise UsageError(f"{'--resume' if resume else 'a run in several processes'} needs the run's folder in --out")
    folder = RunFolder(request.setdefault("out", _new_folder(env_id)))
    if resume:
        request = merged(_stored_request(folder), request)
    else:
        folder.check_unused()
    trainer = make_trainer(env_id, request)
    gc.freeze()  # the libraries' own objects would otherwise be scanned again and again during rollouts
    try:
        trainer.train(resume)
    except KeyboardInterrupt:
        if (folder.path / "config.json").exists():
            again = ["marl", "train", env_id, "--out", str(folder.path), "--resume"]
            display.note(f"stopped; go on with: {shlex.join(again)}")
        raise
    if trainer.is_world_process_zero():
        from marl_bench.curves import draw_curves

        draw_curves(folder.metrics, folder.path / "curve.png")
        episodes = read_episodes(folder.episodes) if folder.episodes.exists() else ()
        display.show_training(trainer.result or {}, episodes, folder.path)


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


def _new_folder(env_id: str) -> Path:
    name = env_id.rpartition(":")[2].replace("/", "-")
    return next(path for n in itertools.count(1) if not (path := Path("runs", f"{name}-{n}")).exists())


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


def _stored_request(folder: RunFolder) -> dict[str, Any]:
    """The flags that would start the stored run again."""
    stored = folder.read_config()
    models = stored["model"].values() if isinstance(stored["model"], dict) else [stored["model"]]
    names = (*models, stored["algorithm"], *stored["policies"].values(), *stored["eval_data"].values())
    if None in names or stored["unstored"]:
        raise UsageError(f"{folder.path} was started with Python objects; resume it with trainer.train(True)")
    defaults = json.loads(json.dumps(make_config({}, []).to_dict(), default=repr))
    changed = {name: value for name, value in stored["args"].items() if name in defaults and value != defaults[name]}
    for name in ("use_cpu", "dataloader_pin_memory", "do_eval", "ray_address"):  # these follow from the machine
        changed.pop(name, None)
    return {
        "model": stored["model"],
        "algo": stored["algorithm"],
        "policy": stored["policies"],
        "eval_data": stored["eval_data"],
        "env_arg": stored["options"],
        "set": changed,
    }
