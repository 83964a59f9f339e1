"""The files of a run. Whatever stops the process, each is there whole or not at all."""

import json
import os
import shutil
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from marl_agents.records import FORMAT_VERSION
from marl_agents.teams import checkpoints, read_json, write_json
from marl_envs import UsageError

_LOGS = ("metrics.jsonl", "episodes.jsonl")
_OURS = ("config.json", "result.json", "curve.png", "base", "start", "final", "roles", *_LOGS)
_PACKAGES = ("marl-envs", "torch", "transformers", "trl", "peft", "pettingzoo", "math-verify")
# What a resumed run may change: how long it goes on, where it runs, and what it reports.
_FREE = (
    "max_generated_tokens", "ray_", "local_rank", "rollout_server", "server_kwargs", "ddp_",
    "max_steps", "output_dir", "run_name", "disable_tqdm", "report_to", "use_cpu", "micro_batch_tokens", "bf16",
    "eval_steps", "eval_strategy", "do_eval", "logging_", "log_", "save_", "dataloader_", "activation_checkpointing",
    "gradient_checkpointing",
)  # fmt: skip


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.metrics, self.episodes = (self.path / name for name in _LOGS)
        self.start, self.base, self.final = self.path / "start", self.path / "base", self.path / "final"

    def check_unused(self) -> None:
        if self.path.is_file() or checkpoints(self.path) or any((self.path / name).exists() for name in _OURS):
            raise UsageError(f"{self.path} already holds a run or its files; resume it, or choose another folder")

    def read_config(self) -> dict[str, Any]:
        if not (self.path / "config.json").is_file():
            raise UsageError(f"{self.path} holds no run to resume")
        return read_json(self.path / "config.json")

    def check_same(self, config: Mapping[str, Any]) -> None:
        """A resumed run must be the same experiment."""
        stored, now = (_flat(each) for each in (self.read_config(), json.loads(json.dumps(config))))
        for name in stored.keys() & now.keys():
            if stored[name] != now[name] and not name.startswith(_FREE):
                raise UsageError(f"cannot resume {self.path} with {name}={now[name]!r}: it ran with {stored[name]!r}")

    def write_config(self, config: Mapping[str, Any]) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            write_json(self.path / "config.json", {**config, "versions": {name: version(name) for name in _PACKAGES}})
        except OSError as error:
            raise UsageError(f"cannot write to {self.path}: {error.strerror}") from None

    def log(self, metrics: Mapping[str, Any]) -> None:
        with self.metrics.open("a", encoding="utf-8", newline="\n") as file:
            file.write(json.dumps({"format_version": FORMAT_VERSION, **metrics}) + "\n")

    def mark_logs(self, folder: Path, **more: Any) -> None:
        """Note in a checkpoint how long the logs are."""
        sizes = {name: (self.path / name).stat().st_size if (self.path / name).exists() else 0 for name in _LOGS}
        write_json(folder / "progress.json", {"log_bytes": sizes, **more})

    def rewind(self, folder: Path | None) -> None:
        """Cut the logs back to a checkpoint, since the steps after it will be taken again."""
        sizes = read_json(folder / "progress.json")["log_bytes"] if folder else {}
        for name in _LOGS:
            if (log := self.path / name).exists():
                os.truncate(log, min(sizes.get(name, 0), log.stat().st_size))
        for leftover in self.path.glob(".partial-*"):
            shutil.rmtree(leftover)

    def prune(self, keep: int | None) -> None:
        for old in checkpoints(self.path)[:-keep] if keep else ():
            # Renamed first: half a checkpoint must never look like a whole one.
            shutil.rmtree(old.rename(old.with_name(f".partial-{old.name}")))


def _flat(config: Mapping[str, Any]) -> dict[str, Any]:
    return {**config, **config["args"], "args": None}
