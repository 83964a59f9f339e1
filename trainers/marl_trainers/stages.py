"""What comes before and after RL in a run: the base's scores, the warm start, the final weights and their scores."""

import itertools
import json
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from marl_agents import Evaluation, Policy, evaluate, write_episodes
from marl_agents.evaluation import check_openings, pick_tasks
from marl_agents.policy import ScriptedPolicy
from marl_agents.progress import Advance, progress
from marl_agents.teams import Member, Team, checkpoints, read_json, write_json
from marl_envs import GameEnv, UsageError
from marl_envs.cache import keep, staged
from marl_trainers import ranks
from marl_trainers.config import MultiAgentGRPOConfig
from marl_trainers.holdout import Holdout
from marl_trainers.loading import Base
from marl_trainers.roster import Roster
from marl_trainers.run_folder import RunFolder
from marl_trainers.samplers import batched
from marl_trainers.serving import RolloutServer
from marl_trainers.warm_start import warm_start

_GENERATED_OPENINGS = 256
_STORED_EPISODES = 32


class Stages:
    def __init__(
        self, roster: Roster, holdout: Holdout, args: MultiAgentGRPOConfig, experiment: Mapping[str, Any]
    ) -> None:
        self.roster, self.holdout, self.args = roster, holdout, args
        self.folder = RunFolder(args.output_dir)
        self._config = {**experiment, "args": json.loads(json.dumps(args.to_dict(), default=repr))}
        self._before_rl: dict[str, Any] = {}
        self._began = time.monotonic()
        self.writes = ranks.rank() == 0
        """The first process scores, warm-starts and keeps the run folder."""

    def begin(self, resume: str | bool | None, server: RolloutServer | None) -> Path | None:
        """Bring the weights to where RL starts, and return the checkpoint to go on from, if any."""
        folder, roster = self.folder, self.roster
        with ranks.together():  # all processes look before the first writes
            if resume:
                folder.check_same(self._config)
            else:
                folder.check_unused()
            checkpoint = self._checkpoint(resume)
        if server is not None:
            server.check()
        fresh = False
        with ranks.together():
            if self.writes:
                self._check_inputs()
                folder.write_config(self._config)
                fresh = not folder.start.exists()
                folder.rewind(None if fresh else checkpoint or folder.start)
                if fresh:
                    self._prepare_start()
        if not all(ranks.gathered(folder.start.is_dir())):
            raise UsageError(f"every process must see the run folder {folder.path}; put it on a shared file system")
        if not fresh:
            if roster.keeps_base:
                roster.weights.of(roster.trained[0]).load_base(folder.base)
            roster.load(folder.start)
            self._before_rl = read_json(folder.start / "progress.json")["scores"]
        return checkpoint

    def rl_progress(self, checkpoint: Path | None, tokens: int) -> AbstractContextManager[Advance]:
        if budget := self.args.max_generated_tokens:
            return progress(self._label("RL tokens"), budget, tokens)
        return progress(self._label("RL"), self.args.max_steps or 0, step_of(checkpoint))

    def validate(self) -> dict[str, float]:
        if self.holdout.validation is None or not self.args.eval_episodes or not self.writes:
            return {}
        episodes = max(1, self.args.eval_episodes // 2)
        summary = self._evaluate(self.holdout.validation, self.roster.greedy, episodes, None).summary()
        return {name: summary[name] for name in ("success", "score", "turns", "faults") if summary[name] is not None}

    def finish(self, steps: int, tokens: int) -> dict[str, Any]:
        with ranks.together():
            if self.writes:
                self._write_result(steps, tokens)
        return read_json(self.folder.path / "result.json")

    def _write_result(self, steps: int, tokens: int) -> None:
        with staged(self.folder.final) as final:
            self.roster.save(final, in_run=True)
        earlier = self._before_rl["warm_start"] or self._before_rl["base"]
        scores = {**self._before_rl, "final": earlier if earlier and not steps else self._score("final")}
        result = {
            **scores,
            "steps": steps,
            "generated_tokens": tokens,
            "train_tasks": len(self.holdout.train.tasks),
            "dropped_overlap": self.holdout.dropped,
            "seconds": round(time.monotonic() - self._began, 1),
        }
        write_json(self.folder.path / "result.json", result)

    def _checkpoint(self, resume: str | bool | None) -> Path | None:
        finished = checkpoints(self.folder.path) if resume else []
        if resume not in (None, False, True) and Path(str(resume)).resolve() not in map(Path.resolve, finished[-1:]):
            raise UsageError(f"{resume} is not the latest checkpoint of {self.folder.path}; move later ones away first")
        latest = finished[-1] if finished else None
        if step_of(latest) > (self.args.max_steps or 0):
            raise UsageError(f"{self.folder.path} is already at step {step_of(latest)}; ask for more steps")
        return latest

    def _check_inputs(self) -> None:
        """Before anything is written: every first prompt must fit, and every other role's policy must answer."""
        roster, holdout = self.roster, self.holdout
        for env in (holdout.train, holdout.validation, *holdout.tests.values()):
            if env is not None:
                count = _GENERATED_OPENINGS if env.options["data"] is None else len(env.tasks)
                check_openings(env, pick_tasks(env, count), roster.sampled)
        if len(roster.local) < len(roster.sampled):
            teacher: dict[str, Policy] = {role: ScriptedPolicy("expert") for role in roster.local}
            evaluate(holdout.train, roster.sampled | teacher, 1)

    def _prepare_start(self) -> None:
        self._before_rl = {"base": self._score("base") if self.args.score_base else None, "warm_start": None}
        if self.args.warm_start_steps:
            for origin in self.roster.bases:
                self._warm_start(origin)
            self._before_rl["warm_start"] = self._score("warm_start")
        if self.args.eval_strategy != "no" and (validation := self.validate()):
            self.folder.log({"phase": "rl", "step": 0, **{f"eval_{name}": value for name, value in validation.items()}})
        if self.roster.keeps_base:
            with staged(self.folder.base) as base:
                self.roster.save_base(base)
        with staged(self.folder.start) as start:
            self.roster.save(start, in_run=True)
            self.folder.mark_logs(start, scores=self._before_rl)

    def _warm_start(self, base: Base) -> None:
        """Teach one model all the roles that start from it."""
        roster, cache = self.roster, self.roster.cache
        weights = roster.weights.of(base.roles[0])
        if cache is not None and cache.exists():
            weights.load_base(cache)
        else:
            # Adapters on a random base would learn little, so nano learns in its base.
            learning = weights.training_base() if base.is_nano else nullcontext(weights.trained)
            with learning as parameters, progress(self._label("warm start"), self.args.warm_start_steps or 0) as bar:
                steps = itertools.count(1)

                def on_step(loss: float) -> None:
                    self.folder.log({"phase": "warm_start", "step": next(steps), "loss": loss})
                    bar(1, f"loss {loss:.3f}")

                policies = {role: roster.local[role] for role in base.roles}
                warm_start(weights, parameters, roster.env, policies, self.args, roster.memory_settings, on_step)
            if cache is not None:
                keep(cache, self._save_nano)
        for role in base.roles:
            if (own := roster.weights.of(role)) is not weights:
                own.model.load_state_dict(weights.model.state_dict())

    def _save_nano(self, folder: Path) -> None:
        self.roster.save_base(folder)
        limit = {"max_completion_length": self.args.max_completion_length}
        members = {role: Member(".", sampling=limit) for role in self.roster.local}
        Team(folder, self._config["env_id"], self._config["options"], members).save()

    def _score(self, stage: str) -> dict[str, Any] | None:
        """Greedy scores on each test set. After training, also scores at the temperature of the rollouts."""
        if not self.args.eval_episodes:
            return None
        sets = {}
        for name, env in self._held_out().items():
            label = f"{stage.replace('_', ' ')} on {name}"
            greedy = self._evaluate(env, self.roster.greedy, self.args.eval_episodes, label)
            sets[name] = greedy.summary()
            if self.args.eval_samples and stage != "base":
                sets[name]["sampled"] = self._sampled(env, self.args.eval_episodes, f"{label}, sampled")
            if learned := [role for role in env.game.supporting if role in self.roster.local]:
                # A team must not pass for better because its patient or customer has become easier.
                fixed = self.roster.greedy | dict.fromkeys(learned, ScriptedPolicy("expert"))
                sets[f"{name}-scripted"] = self._evaluate(env, fixed, self.args.eval_episodes, label).summary()
            labels = {"phase": stage, "set": name}
            write_episodes(
                self.folder.episodes, (replace(e, labels=labels) for e in greedy.episodes[:_STORED_EPISODES])
            )
        return {**next(iter(sets.values())), "sets": sets}

    def _held_out(self) -> Mapping[str, GameEnv]:
        if self.args.eval_split == "test":
            return self.holdout.tests
        if self.holdout.validation is None:
            raise UsageError("the data is too small to have a validation split")
        return {"validation": self.holdout.validation}

    def _sampled(self, env: GameEnv, episodes: int, label: str) -> dict[str, Any]:
        """`solved[c]` is the number of tasks on which c of the samples succeeded."""
        samples = self.args.eval_samples
        tasks = min(max(1, episodes // samples), len(env.tasks))
        options: dict[str, Any] = {"samples": samples, "seed": self.args.seed, "label": self._label(label)}
        played = evaluate(env, self.roster.sampled, tasks, **options)
        results = [[episode.result for episode in own] for own in batched(played.episodes, samples)]
        wins = Counter(sum(result.success for result in own if result) for own in results if None not in own)
        return {**played.summary(), "samples": samples, "solved": [wins[count] for count in range(samples + 1)]}

    def _evaluate(self, env: GameEnv, policies: Mapping[str, Policy], limit: int, label: str | None) -> Evaluation:
        episodes = min(limit, len(env.tasks))
        return evaluate(env, policies, episodes, seed=self.args.seed, label=label and self._label(label))

    def _label(self, text: str) -> str | None:
        return None if self.args.disable_tqdm or not self.writes else text


def step_of(checkpoint: Path | None) -> int:
    return read_json(checkpoint / "progress.json")["step"] if checkpoint else 0
