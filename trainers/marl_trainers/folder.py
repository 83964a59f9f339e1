"""The files of a run: their names, their readers and the lock. Each is there whole or not at all. No torch."""

import json
import logging
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from marl_agents.records import FORMAT_VERSION, check_version
from marl_agents.teams import checkpoints, read_json, write_json
from marl_envs import UsageError, list_envs, make
from marl_envs.data.files import json_log
from marl_envs.data.holdout import fingerprints, hold_out

PROGRESS, EXPERIENCE = "progress.json", "experience.pt"
"""In a checkpoint: how far the run had got, and the state of its rollouts."""
BASE, START = "base", "start"
_PACKAGES = ("marl-envs", "torch", "transformers", "trl", "peft", "pettingzoo", "math-verify")
# The writers of weights and tokenizers each raise their own kind of error, so only the words tell.
_FULL_DISK = re.compile("No space left|not enough space|File too large|Disk quota|file write failed|unexpected pos")


class FullDiskError(UsageError, OSError):
    """A file could not be written for lack of room."""


class RunFolder:
    """The run folder at `path`, which need not exist yet."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.config, self.result = self.path / "config.json", self.path / "result.json"
        self.metrics, self.episodes = self.path / "metrics.jsonl", self.path / "episodes.jsonl"
        self.base, self.start, self.final = self.path / BASE, self.path / START, self.path / "final"
        self.curve, self.roles, self.actor = self.path / "curve.png", self.path / "roles", self.path / "actor.json"
        self.trained = self.path / "trained_tasks.json"
        self.logs = (self.metrics, self.episodes)

    def checkpoint(self, step: int) -> Path:
        """The folder of the checkpoint after that step."""
        return self.path / f"checkpoint-{step}"

    def warm_checkpoint(self, role: str) -> Path:
        """The folder of the checkpoint that the model of that role has during its warm start."""
        return self.path / f"warm-start-{role}"

    def warm_checkpoints(self) -> list[Path]:
        """Those that there are. A run has none once its start is stored."""
        return [progress.parent for progress in self.path.glob(f"warm-start-*/{PROGRESS}")]

    def of_role(self, role: str) -> "RunFolder":
        """The folder of that role's actor in co-training."""
        return RunFolder(self.roles / role)

    def is_run(self) -> bool:
        """Whether a run has written something to report. A model's folder has a `config.json` too."""
        return self.config.is_file() and any(path.exists() for path in (self.result, *self.logs))

    def check_unused(self) -> None:
        """Raise a `UsageError` if a new run here would overwrite anything."""
        ours = (self.config, self.result, self.curve, self.base, self.start, self.final, self.roles, *self.logs)
        saved = checkpoints(self.path) + self.warm_checkpoints()
        if self.path.is_file() or saved or any(path.exists() for path in ours):
            raise UsageError(f"{self.path} already holds a run or its files; resume it, or choose another folder")

    @contextmanager
    def locked(self, *, wait: bool = False) -> Iterator[None]:
        """Be the only writer. A second process is refused, unless it is to `wait`. The holder may enter again."""
        lock = FileLock(self.path.resolve() / ".lock", is_singleton=True)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=wait)
        except Timeout:
            raise UsageError(f"another process is writing to {self.path}; wait for it, or stop it") from None
        except OSError as error:
            raise UsageError(f"cannot write to {self.path}: {error.strerror}") from None
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Turn a full disk, in whichever library meets it, into one line."""
        try:
            yield
        except Exception as error:
            if isinstance(error, UsageError) or not _FULL_DISK.search(str(error)):
                raise
            raise FullDiskError(f"cannot write to {self.path}: the disk is full; make room, then resume") from None

    def read_config(self) -> dict[str, Any]:
        """The content of `config.json`."""
        if not self.config.is_file():
            raise UsageError(f"{self.path} holds no run to resume")
        return read_json(self.config)

    def read_result(self) -> dict[str, Any] | None:
        """The content of `result.json`, or `None` for a run that has not finished."""
        return read_json(self.result) if self.result.exists() else None

    def read_metrics(self) -> list[dict[str, Any]]:
        """The lines of `metrics.jsonl`."""
        return [row for _, row in log_rows(self.metrics)]

    def trained_tasks(self) -> list[str]:
        """The `fingerprints` of the loaded tasks that the run's weights were trained on."""
        if self.trained.exists():
            return read_json(self.trained)["fingerprints"]
        config = self.read_config() if self.start.is_dir() else {}
        # Format 1 kept no list. An id that is not registered may name a file, and a folder must not run code.
        if "split_rule" in config or config.get("env_id") not in list_envs() or "data" not in config["options"]:
            return []
        try:
            sets = {name: source for name, source in config["eval_data"].items() if source}
            return fingerprints(hold_out(make(config["env_id"], **config["options"]), sets, rule=1).train.tasks)
        except UsageError as error:
            logging.getLogger("marl_trainers").warning("cannot tell which tasks %s trained on: %s", self.path, error)
            return []

    def write_config(self, config: Mapping[str, Any]) -> None:
        """Store a run's `config`, with the versions of the packages that run it."""
        write_json(self.config, {**config, "versions": {name: version(name) for name in _PACKAGES}})

    def log(self, metrics: Mapping[str, Any]) -> None:
        """Add a line of `metrics` to `metrics.jsonl`."""
        with self.metrics.open("a", encoding="utf-8", newline="\n") as file:
            file.write(json.dumps({"format_version": FORMAT_VERSION, **metrics}) + "\n")

    def mark(self, checkpoint: Path, **notes: Any) -> None:
        """Write into a finished `checkpoint` which files it has, how long the logs are, and any `notes`."""
        sizes = {log.name: log.stat().st_size if log.exists() else 0 for log in self.logs}
        files = sorted(file.relative_to(checkpoint).as_posix() for file in checkpoint.rglob("*") if file.is_file())
        write_json(checkpoint / PROGRESS, {"log_bytes": sizes, "files": files, **notes})

    def rewind(self, checkpoint: Path | None) -> None:
        """Cut the logs back to a `checkpoint`, or to nothing, since the steps after it will be taken again."""
        sizes = read_progress(checkpoint)["log_bytes"] if checkpoint else {}
        for log in self.logs:
            if log.exists():
                os.truncate(log, min(sizes.get(log.name, 0), log.stat().st_size))
        for leftover in self.path.glob(".partial-*"):
            shutil.rmtree(leftover)

    def set_aside(self, checkpoint: Path) -> Path:
        """Rename a damaged `checkpoint`, so that nothing takes it for a whole one. Returns its new place."""
        place = checkpoint.with_name(f"damaged-{checkpoint.name}")
        shutil.rmtree(place, ignore_errors=True)
        return checkpoint.rename(place)

    def has_checkpoints(self) -> bool:
        """Whether the run, or one of its actors, has kept any."""
        return any(checkpoints(path) for path in (self.path, *self.roles.glob("*")))

    def prune(self, keep: int) -> None:
        """Delete all checkpoints but the last `keep`, those of co-training's actors too."""
        for old in checkpoints(self.path)[::-1][keep:]:
            discard(old)
        for role in self.roles.glob("*"):
            RunFolder(role).prune(keep)


def discard(folder: Path) -> None:
    """Delete a `folder` of a run. It is renamed first: half a checkpoint must never look like a whole one."""
    shutil.rmtree(folder.rename(folder.with_name(f".partial-{folder.name}")))


def memory_file(role: str) -> str:
    """Where a folder of weights holds the memory of a `role`."""
    return f"./memory/{role}.json"


def read_progress(checkpoint: Path) -> dict[str, Any]:
    """What `RunFolder.mark` wrote into a `checkpoint`."""
    return read_json(checkpoint / PROGRESS)


def step_of(checkpoint: Path | None) -> int:
    """The steps taken up to a `checkpoint`, or 0 if there is none."""
    return read_progress(checkpoint)["step"] if checkpoint else 0


def log_rows(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """The place and content of each line of the log at `path`, but for a last line that is still being written."""
    for row in json_log(path) if path.exists() else ():
        check_version(row.value, row.where)
        yield row.where, row.value
