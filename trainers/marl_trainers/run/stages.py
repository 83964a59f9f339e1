"""What comes before and after RL, in order: the checks, the base's scores, the warm start, and the final scores."""

import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from marl_agents.local.checks import check_on_accelerator
from marl_agents.teams import write_json
from marl_envs import UsageError
from marl_envs.cache import staged
from marl_envs.data.holdout import fingerprints
from marl_trainers.distributed import ranks
from marl_trainers.folder import RunFolder, discard, read_progress, step_of
from marl_trainers.models.saving import keep_base, load_start, load_team, save_start, save_team
from marl_trainers.models.serving import Engine
from marl_trainers.run.checkpoints import latest_whole
from marl_trainers.run.scoring import Scoring
from marl_trainers.run.setup import Run
from marl_trainers.run.starts import start_key, trained_before
from marl_trainers.run.warm_start import warm_start
from marl_trainers.settings.plan import Plan

logger = logging.getLogger("marl_trainers")


class Standing(NamedTuple):
    """How far a run has got."""

    checkpoint: Path | None = None
    result: dict[str, Any] | None = None
    """Of a run that has spent its budget, and has nothing left to do."""


class Stages:
    """The first process scores, warm-starts and keeps the folder of the `run`. The others wait for it."""

    def __init__(self, run: Run) -> None:
        self._run, self._folder, self.scoring = run, run.folder, Scoring(run)
        self._began = time.monotonic()
        self._unchecked = {run.roster.weights.of(role) for role in run.roster.local}

    @contextmanager
    def begun(self, resume: str | bool | None, engine: Engine | None = None) -> Iterator[Standing]:
        """Hold the run folder, with the weights at which RL begins, or the final ones if the run is finished.

        Args:
            resume: Whether to go on with the run in the folder, or its latest checkpoint.
            engine: Is checked before anything is written.
        """
        folder, roster = self._folder, self._run.roster
        ranks.from_first(lambda: self._check_folder(resume))
        self._check_fast_paths()
        with folder.writing(), ExitStack() as lock:
            if engine is not None:
                engine.check()
            standing, fresh = ranks.from_first(lambda: self._open(resume, lock))
            if not all(ranks.gathered(folder.start.is_dir())):
                raise UsageError(f"every process must see the run folder {folder.path}; put it on a shared file system")
            if not fresh or ranks.rank() > 0:
                load_start(roster, folder)
            # A frozen role with weights of its own needs no copy to stay as it is.
            if roster.env.game.competitive or (roster.frozen and self._run.plan.start.weights == "shared"):
                roster.remember_start()
            if standing.result is not None:
                load_team(roster, folder.final)
            yield standing

    def finish(self, steps: int, tokens: int) -> dict[str, Any]:
        """Store and score the weights after this many `steps` and generated `tokens`. Returns `result.json`."""
        return ranks.from_first(lambda: self._write_result(steps, tokens))

    def prepare_shared_start(self) -> None:
        """Fill the shared start, unless another run has. If one is doing so, wait for it."""
        run, shared = self._run, self._run.shared_start
        if shared is None:
            raise UsageError("the trainer was given no folder as its start")
        self._check_fast_paths()
        key = start_key(run.request, run.holdout)
        with shared.writing(), shared.locked(wait=True):
            if not shared.config.exists():
                shared.check_unused()
                shared.write_config(run.config | {"start_key": key})
            stored = shared.read_config()
            theirs = stored.get("start_key"), stored["args"]["seed"], stored.get("base_mark")
            if theirs != (key, run.plan.start.seed, run.plan.start.base_mark):
                raise UsageError(f"{shared.path} was prepared with other settings; choose another folder as the start")
            if not shared.start.exists():
                shared.rewind(None)
                save_start(run.roster, shared, self._warm_up(shared))

    def _check_fast_paths(self) -> None:
        """Once for each model, now that it is on its device."""
        while self._unchecked:
            weights = self._unchecked.pop()
            with weights.autocast():
                check_on_accelerator(weights.model)

    def _check_folder(self, resume: str | bool | None) -> None:
        folder = self._folder
        if not resume:
            folder.check_unused()
            if self._run.continues:
                raise UsageError(f"{folder.path} held a run when this trainer was made; make the trainer again")
            return
        config = folder.read_config()
        stored, now = Plan.of(config).fixed, Plan.of(self._run.config).fixed
        if "revision" not in config:  # a run stored in format 1 must go on, under the only rules that there are
            del stored["revision"]
        for name, what in {"data_digest": "its data", "base_mark": "the model under its adapters"}.items():
            if stored.get(name) and now[name] and stored[name] != now[name]:
                raise UsageError(f"cannot resume {folder.path}: {what} has changed since it began")
        for name, value in now.items():
            if stored.get(name, value) != value:
                raise UsageError(f"cannot resume {folder.path} with {name}={value!r}: it ran with {stored[name]!r}")

    def _open(self, resume: str | bool | None, lock: ExitStack) -> tuple[Standing, bool]:
        """How far the run has got, and whether its start has just been made."""
        folder = self._folder
        self.scoring.check_inputs()
        lock.enter_context(folder.locked())
        self._check_folder(resume)  # another process may have written meanwhile
        result = folder.read_result()
        if result is not None and self._is_finished(result):
            return Standing(result=result), False
        checkpoint, fresh = self._checkpoint(resume), not folder.start.exists()
        if not fresh and Plan.of(folder.read_config()).start.revision != self._run.plan.start.revision:
            logger.warning(
                "the game has been revised since %s began; its earlier scores are by the old rules", folder.path
            )
        folder.write_config(self._run.config)
        if result is not None:  # it goes further, and must not pass for finished meanwhile
            folder.result.unlink()
            kept_elsewhere = step_of(checkpoint) >= result["steps"] or folder.roles.exists()
            if kept_elsewhere and folder.final.exists():
                discard(folder.final)
        folder.rewind(None if fresh else checkpoint or folder.start)
        if fresh:
            self._make_start()
        elif not folder.base.exists():  # format 1 kept no copy of a base that was another run's
            keep_base(self._run.roster, folder)
        return Standing(checkpoint), fresh

    def _is_finished(self, result: dict[str, Any]) -> bool:
        """Whether a stored `result` has spent the budget. If not, the run must be able to go on from it."""
        rollouts, path = self._run.plan.rollouts, self._folder.path
        if result["steps"] > rollouts.max_steps:
            raise UsageError(f"{path} is already at step {result['steps']}; ask for more steps")
        budget = rollouts.max_generated_tokens
        spent = result["steps"] == rollouts.max_steps or (budget is not None and result["generated_tokens"] >= budget)
        if spent and self._folder.final.exists():
            return True
        if result["steps"] and not self._folder.has_checkpoints():
            raise UsageError(
                f"{path} is finished and has no checkpoint to go on from; start a run with it as the model"
            )
        return False

    def _checkpoint(self, resume: str | bool | None) -> Path | None:
        path, latest = self._folder.path, latest_whole(self._folder)
        if not isinstance(resume, bool | None) and (latest is None or Path(resume).resolve() != latest.resolve()):
            raise UsageError(f"{resume} is not the latest checkpoint of {path}; move later ones away first")
        if step_of(latest) > self._run.plan.rollouts.max_steps:
            raise UsageError(f"{path} is already at step {step_of(latest)}; ask for more steps")
        return latest

    def _make_start(self) -> None:
        run, folder, shared = self._run, self._folder, self._run.shared_start
        if run.holdout.digest is not None:
            logger.warning("%s", run.holdout.describe())
        loaded = run.holdout.train.tasks if run.holdout.train.options["data"] is not None else ()
        trained = trained_before(run.request) + fingerprints(loaded)
        if trained:
            write_json(folder.trained, {"fingerprints": trained}, indent=None)
        if shared is None:
            scores = self._warm_up(folder)
        else:
            self.prepare_shared_start()
            load_start(run.roster, shared)
            scores = read_progress(shared.start)["scores"]
            for log in shared.logs:
                if log.exists():
                    shutil.copyfile(log, folder.path / log.name)
        validation = self.scoring.validate() if run.plan.place.eval_strategy != "no" else {}
        if validation:
            folder.log({"phase": "rl", "step": 0, **{f"eval_{name}": value for name, value in validation.items()}})
        save_start(run.roster, folder, scores)

    def _warm_up(self, folder: RunFolder) -> dict[str, Any]:
        """Score the base, warm-start it and score it again, with the logs in `folder`. Returns both scores."""
        run, warms = self._run, bool(self._run.plan.start.warm_start_steps)
        scores: dict[str, Any] = {"base": None, "warm_start": None}
        if run.plan.scoring.score_base or (run.shared_start and not warms):
            scores["base"] = self.scoring.score("base", folder, before_warm_start=warms)
        if warms:
            warm_start(run.roster, run.plan, folder)
            scores["warm_start"] = self.scoring.score("warm_start", folder)
        return scores

    def _write_result(self, steps: int, tokens: int) -> dict[str, Any]:
        run, folder = self._run, self._folder
        with staged(folder.final) as final:
            save_team(run.roster, final, in_run=True)
        scores = read_progress(folder.start)["scores"]
        before_rl = scores["warm_start"] or scores["base"]
        result = {
            **scores,
            "final": before_rl if before_rl and not steps else self.scoring.score("final", folder),
            "revision": run.plan.start.revision,
            "steps": steps,
            "generated_tokens": tokens,
            "train_tasks": len(run.holdout.train.tasks),
            "test_tasks": {name: len(env.tasks) for name, env in run.holdout.tests.items()},
            "dropped_overlap": run.holdout.dropped,
            "seconds": round(time.monotonic() - self._began, 1),
        }
        write_json(folder.result, result)
        return folder.read_result() or {}
