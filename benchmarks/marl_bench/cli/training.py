"""`marl train` and `marl demo`."""

import gc
import itertools
import os
import shlex
from pathlib import Path

from marl_agents import read_episodes
from marl_bench.cli import display
from marl_bench.runner.requests import Request, with_flags
from marl_bench.runner.training import make_trainer, stored_request
from marl_envs import UsageError
from marl_trainers.folder import RunFolder


def run_training(env_id: str, given: Request, resume: bool = False) -> None:
    request = with_flags({}, given)
    launched = "WORLD_SIZE" in os.environ  # by torchrun or accelerate
    if (resume or launched) and "out" not in request:
        raise UsageError(f"{'--resume' if resume else 'a run in several processes'} needs the run's folder in --out")
    folder = RunFolder(request.setdefault("out", _new_folder(env_id)))
    if resume:
        request = with_flags(stored_request(folder), request)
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
    paths = (Path("runs", f"{name}-{number}") for number in itertools.count(1))
    return next(path for path in paths if not path.exists())
