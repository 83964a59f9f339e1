"""A team's scores on held-out tasks."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from marl_agents import Evaluation, Policy, against, evaluate, write_episodes
from marl_agents.evaluation import check_openings, pick_tasks
from marl_agents.policy import ScriptedPolicy
from marl_envs import GameEnv, UsageError
from marl_trainers.folder import RunFolder
from marl_trainers.models.teacher import has_teacher, unjudged
from marl_trainers.run.setup import Run
from marl_trainers.step.outages import despite_faults

_GENERATED_OPENINGS = 256
_STORED_EPISODES = 32
_TOLERATED_FAULTS = 0.1


class Scoring:
    """Scores the roster of a `run`, with its weights as they are at each call."""

    def __init__(self, run: Run) -> None:
        self._roster, self._holdout, self._scoring = run.roster, run.holdout, run.plan.scoring
        self._seed, self._quiet = run.plan.start.seed, run.plan.place.disable_tqdm

    def check_inputs(self) -> None:
        """Before anything is written: every first prompt must fit, and every other role's policy must answer."""
        roster, holdout = self._roster, self._holdout
        for env in (holdout.train, holdout.validation, *holdout.tests.values()):
            if env is not None:
                count = _GENERATED_OPENINGS if env.options["data"] is None else len(env.tasks)
                check_openings(env, pick_tasks(env, count), roster.sampled)
        if len(roster.local) < len(roster.sampled):
            stand_ins = dict.fromkeys(roster.local if has_teacher(holdout.train) else (), ScriptedPolicy("expert"))
            evaluate(unjudged(holdout.train), roster.sampled | stand_ins, 1)

    def validate(self) -> dict[str, float]:
        """Greedy scores on the validation split. There are none if it is empty or scoring is off."""
        if self._holdout.validation is None or not self._scoring.eval_episodes:
            return {}
        episodes = max(1, self._scoring.eval_episodes // 2)
        summary = self._evaluate(self._holdout.validation, self._roster.greedy, episodes, None).summary()
        return {name: summary[name] for name in ("success", "score", "turns", "faults") if summary[name] is not None}

    def score(self, stage: str, folder: RunFolder, *, before_warm_start: bool = False) -> dict[str, Any] | None:
        """A `stage` of `result.json`: greedy scores on each test set, or `None` if scoring is off.

        Args:
            folder: Gets some of the episodes.
            before_warm_start: Leave out the sampled scores, and in a competitive game those against the start.
        """
        roster, episodes, sets = self._roster, self._scoring.eval_episodes, {}
        if not episodes:
            return None
        for name, env in self._held_out().items():
            label = f"{stage.replace('_', ' ')} on {name}"
            greedy = self._evaluate(env, roster.greedy, episodes, label)
            sets[name] = greedy.summary()
            if not before_warm_start and self._scoring.eval_samples:
                sets[name]["sampled"] = self._sampled(env, episodes, f"{label}, sampled")
            learned = [role for role in env.game.supporting if role in roster.local]
            if learned and has_teacher(env):
                # A team must not pass for better because its patient or customer has become easier.
                fixed = roster.greedy | dict.fromkeys(learned, ScriptedPolicy("expert"))
                sets[f"{name}-scripted"] = self._evaluate(env, fixed, episodes, label).summary()
            if env.game.competitive and not before_warm_start:
                rivals = {role: roster.at_start[role] for role in roster.trained}
                sets[f"{name}-start"] = self._evaluate(env, roster.greedy, episodes, label, rivals=rivals).summary()
            labels = {"phase": stage, "set": name}
            write_episodes(folder.episodes, (replace(e, labels=labels) for e in greedy.episodes[:_STORED_EPISODES]))
        return {**next(iter(sets.values())), "sets": sets}

    def _held_out(self) -> Mapping[str, GameEnv]:
        if self._scoring.eval_split == "test":
            return self._holdout.tests
        if self._holdout.validation is None:
            raise UsageError("the data is too small to have a validation split")
        return {"validation": self._holdout.validation}

    def _sampled(self, env: GameEnv, episodes: int, label: str) -> dict[str, Any]:
        """`solved[c]` is the number of tasks on which c of the samples succeeded."""
        samples = self._scoring.eval_samples
        played = self._evaluate(env, self._roster.sampled, max(1, episodes // samples), label, samples)
        roles = played.measured or [""] * len(played.episodes)
        successes = [
            episode.result and (episode.win(role) == 1 if role else episode.result.success)
            for episode, role in zip(played.episodes, roles, strict=True)
        ]
        by_task = [successes[first : first + samples] for first in range(0, len(successes), samples)]
        wins = Counter(repeats.count(True) for repeats in by_task if None not in repeats)
        return {**played.summary(), "samples": samples, "solved": [wins[count] for count in range(samples + 1)]}

    def _evaluate(
        self,
        env: GameEnv,
        policies: Mapping[str, Policy],
        limit: int,
        label: str | None,
        samples: int = 1,
        rivals: Mapping[str, Policy] | None = None,
    ) -> Evaluation:
        """In a competitive game each trained role plays in turn, and `rivals` or a scripted player take the others."""
        roster, tasks = self._roster, min(limit, len(env.tasks))
        options: dict[str, Any] = {"samples": samples, "seed": self._seed, "label": None if self._quiet else label}
        play = partial(evaluate, env, policies, tasks, **options)
        if env.game.competitive:
            sides = {role: policies[role] for role in roster.trained if role not in env.game.supporting}
            rivals = rivals or dict.fromkeys(sides, ScriptedPolicy("noisy" if has_teacher(env) else "random"))
            play = partial(against, env, sides, {**policies, **rivals}, tasks, **options)
        return despite_faults(play, lambda played: played.episodes, _TOLERATED_FAULTS)
