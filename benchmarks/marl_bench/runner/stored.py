"""What a benchmark folder holds under a job's name, and whether it is still the result of that job."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from marl_agents.bases import base_mark
from marl_agents.redaction import without_secrets
from marl_agents.teams import checkpoints, find_team, read_json, write_json
from marl_bench import cells
from marl_bench.cells import Cell
from marl_bench.runner.recipe import Job
from marl_bench.runner.training import make_env
from marl_envs import UsageError
from marl_envs.cache import staged
from marl_envs.core.game import PLAYERS
from marl_envs.data.holdout import hold_out
from marl_envs.data.inputs import digest_of
from marl_trainers.algorithm import setting_names
from marl_trainers.folder import RunFolder
from marl_trainers.settings.plan import part_of
from marl_trainers.settings.request import FROZEN, NANO, TRAIN

_INPUTS = ("revision", "data_digest", "model_digest")
"""What a request records beside its flags. Format 1 did not, so where one is missing it is unknown, not changed."""
_OF_THE_CURVE = ("eval_steps", "eval_strategy")


def with_inputs(job: Job) -> Job:
    """The job, with its game's revision and the digests of its data and its local models in the request."""
    env = make_env(job.request["env"], job.request)
    digest = hold_out(env, job.request.get("eval_data", {})).digest
    inputs = {"revision": env.game.revision, "data_digest": digest}
    model = job.request.get("model", NANO)
    specs = [*(model.values() if isinstance(model, dict) else [model]), *job.request.get("policy", {}).values()]
    marks = [base_mark(str(folder)) or "" for spec in specs for folder in _weight_folders(spec)]
    return replace(job, request=job.request | inputs | ({"model_digest": digest_of(marks)} if marks else {}))


def _weight_folders(spec: str) -> list[Path]:
    """None for what is not a local model or a run."""
    if spec in (NANO, TRAIN, FROZEN, *PLAYERS) or not os.path.isdir(os.path.expanduser(spec)):
        return []
    team = find_team(spec)
    return [Path(spec)] if team is None else [team.folder, *sorted(filter(Path.is_dir, team.folder.iterdir()))]


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait to be the only writer of a file or folder. The lock lies beside it, so that it can be replaced whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")):
        yield


class Slot:
    """The cell file and the run folder that a benchmark `folder` has for a `job`."""

    def __init__(self, folder: Path, job: Job) -> None:
        self.folder, self.job = folder, job
        self.file = cells.cell_file(folder, job.environment, job.method, job.seed)
        self.run = RunFolder(cells.run_folder(folder, job.environment, job.method, job.seed))
        self._request_file = self.run.path / "request.json"

    def request(self) -> dict[str, Any] | None:
        """The request of what is stored, finished or not."""
        if self.file.exists():
            return cells.load(Cell, self.file).request
        return read_json(self._request_file).get("request", {}) if self._request_file.exists() else None

    def may_be_outdated(self) -> bool:
        """Whether what is stored has no record of its inputs, while the game is revised or the tasks are loaded."""
        request = self.request()
        unrecorded = request is not None and "revision" not in request
        return unrecorded and (self.job.request["revision"] > 1 or self.job.request["data_digest"] is not None)

    def _holds_the_job(self, redo: bool) -> bool:
        """Whether what is stored, finished or not, is the job's own. Other work is given up only with `redo`."""
        if self.file.exists() and not cells.load(Cell, self.file).final:  # an outage left it with no score
            return False
        differences = telling_differences(self.request() or {}, self.job.request)
        changed = [name for name in differences if name not in _OF_THE_CURVE]
        if changed and not redo and (self.file.exists() or checkpoints(self.run.path) or self.run.result.exists()):
            raise UsageError(
                f"{self.job} in {self.folder} ran with another {', '.join(changed)}; "
                "choose another --out, or replace it with --redo"
            )
        return not changed and not (redo and (differences or self.may_be_outdated()))

    def finished(self, redo: bool) -> Cell | None:
        """The job's cell, if it has one."""
        return cells.load(Cell, self.file) if self._holds_the_job(redo) and self.file.exists() else None

    def has_begun(self, redo: bool) -> bool:
        """Whether the job's own run has got as far as RL."""
        return self._holds_the_job(redo) and self.run.start.exists()

    def begin_anew(self) -> None:
        """Give up what is stored. In this order, a kill leaves either the old run under its request, or the new."""
        with staged(self.run.path) as fresh:
            write_json(fresh / self._request_file.name, {"request": without_secrets(self.job.request)})
            self.file.unlink(missing_ok=True)


def telling_differences(stored: Mapping[str, Any], asked: Mapping[str, Any]) -> list[str]:
    """The names in which a `stored` request and an `asked` one differ, of those that bear on scores or curves."""
    old, new = _flat(stored), _flat(asked)
    names = [name for name in old | new if name in old or name not in _INPUTS]
    differing = sorted(name for name in names if old.get(name) != new.get(name))
    # A name such as `log_base` looks like one of the trainer's that say where a run logs.
    of_the_algorithm = setting_names(asked["algo"]) if differing else []
    return [name for name in differing if part_of(name) != "place" or name in (*of_the_algorithm, *_OF_THE_CURVE)]


def _flat(request: Mapping[str, Any]) -> dict[str, Any]:
    plain = without_secrets(json.loads(json.dumps(request)))
    settings = plain.pop("set", {})
    return plain | settings
