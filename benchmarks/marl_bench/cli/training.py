"""`marl train` and `marl demo`."""

import gc
import itertools
import json
import os
import shlex
from pathlib import Path
from typing import Any

from marl_agents import read_episodes
from marl_bench.cli import display
from marl_bench.runner.requests import Request, merged
from marl_bench.runner.training import make_config, make_trainer
from marl_envs import UsageError
from marl_trainers.folder import RunFolder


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
        if folder.config.exists():
            again = ["marl", "train", env_id, "--out", str(folder.path), "--resume"]
            display.note(f"stopped; go on with: {shlex.join(again)}")
        raise
    if trainer.is_world_process_zero():
        from marl_bench.report.figures import save_run_curves

        episodes = read_episodes(folder.episodes) if folder.episodes.exists() else ()
        display.show_training(trainer.result or {}, episodes, folder.path, save_run_curves(folder.path))


def _new_folder(env_id: str) -> Path:
    name = env_id.rpartition(":")[2].replace("/", "-")
    return next(path for n in itertools.count(1) if not (path := Path("runs", f"{name}-{n}")).exists())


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
