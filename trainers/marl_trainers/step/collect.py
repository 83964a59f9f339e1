"""One rollout: tasks are drawn and played, signals and memory see the episodes, and turns get their credit."""

import copy
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from random import Random
from typing import Any, Protocol

import torch

from marl_agents import Episode, Group, Policy, rollout
from marl_agents.episodes import Branch
from marl_agents.records import FORMAT_VERSION, check_version
from marl_agents.rollouts import started
from marl_envs import GameEnv
from marl_trainers.algorithm import Algorithm
from marl_trainers.distributed import ranks
from marl_trainers.folder import EXPERIENCE
from marl_trainers.models.roster import Roster
from marl_trainers.models.serving import RolloutServer
from marl_trainers.settings.plan import Plan
from marl_trainers.step.examples import Example, assign_credit, measured
from marl_trainers.step.metrics import rollout_metrics, signal_metrics

Record = Callable[[Mapping[str, float]], None]
"""Adds metrics to the next log entry."""


@lru_cache(maxsize=2)
def _epoch_order(count: int, seed: int, epoch: int) -> list[int]:
    return Random(f"tasks/{seed}/{epoch}").sample(range(count), count)


@dataclass(frozen=True)
class Rollout:
    groups: Sequence[Group]
    """The selected groups of all processes."""
    examples: list[Example]
    """This process's share of the turns to train."""
    metrics: dict[str, float]


class Source(Protocol):
    """Where the RL loop gets its examples."""

    generated_tokens: int

    def begin(self, checkpoint: Path | None) -> None:
        """Get ready to go on from `checkpoint`. The weights are still those at which RL began."""

    def goes_on(self, steps: int, record: Record) -> bool:
        """Whether there is more to learn from, now that the weights have had this many `steps`."""

    def collect(self, number: int) -> Rollout:
        """The `number`-th rollout, counted from 0."""

    def save(self, checkpoint: Path) -> Mapping[str, Any]:
        """Write what `begin` needs into a `checkpoint`, or return it as notes for its `progress.json`."""


class Experience:
    """The source that plays. All processes end each rollout with the same memory, signals and counts."""

    def __init__(self, algorithm: Algorithm, roster: Roster, plan: Plan, server: RolloutServer | None = None) -> None:
        self._algorithm, self._roster, self._server = algorithm, roster, server
        self._rollouts, self._seed, self._reuses = plan.rollouts, plan.start.seed, plan.update.num_iterations
        self.signals = copy.deepcopy(dict(algorithm.signals))
        self.generated_tokens = self._tasks_played = 0

    def begin(self, checkpoint: Path | None) -> None:
        self._align_signals()
        if any(signal.embeds for signal in self.signals.values()):
            self._roster.remember_start()
        if checkpoint is not None:
            state = torch.load(checkpoint / EXPERIENCE, map_location="cpu", weights_only=True)
            check_version(state, checkpoint / EXPERIENCE)
            self.generated_tokens, self._tasks_played = state["generated_tokens"], state["tasks_played"]
            for name, signal in self.signals.items():
                signal.load_state_dict(state["signals"][name])

    def goes_on(self, steps: int, record: Record) -> bool:
        budget = self._rollouts.max_generated_tokens
        return budget is None or self.generated_tokens < budget or steps % self._reuses > 0

    def collect(self, number: int) -> Rollout:
        """It depends only on the seed, the weights and what has been checkpointed."""
        roster, models = self._roster, self._roster.models
        for role in roster.trained:
            roster.local[role].version = number * self._reuses
        with self._server.players() if self._server else nullcontext(roster.sampled) as players, ranks.together():
            played, drawn = self._play(self._draw(number), number, players)
            if self._server:
                self._server.compare(played)
        mine = {turn.id for group in drawn for turn in group.turns}
        played, drawn = _pooled(played, drawn)
        selected = self._algorithm.selection([group for group in drawn if group.judged])
        my_groups = [group for group in selected if any(turn.id in mine for turn in group.turns)]
        with ranks.together():
            my_groups = measured(my_groups, self.signals, models)
        _, groups = _pooled([], my_groups)
        examples = assign_credit(groups, self._algorithm)

        metrics = rollout_metrics(played, drawn) | signal_metrics(groups)
        self.generated_tokens += int(metrics["generated_tokens"])
        for name, signal in self.signals.items():
            metrics |= {f"{name}/{key}": value for key, value in (signal.learn(groups, models) or {}).items()}
        self._align_signals()
        for role, memory in roster.memories.items():
            metrics |= {f"{role}/memory/{key}": value for key, value in memory.update(played, role).items()}
        return Rollout(groups, [example for example in examples if example.turn.id in mine], metrics)

    def save(self, checkpoint: Path) -> Mapping[str, Any]:
        signals = {name: signal.state_dict() for name, signal in self.signals.items()}
        counts = {"generated_tokens": self.generated_tokens, "tasks_played": self._tasks_played}
        torch.save({"format_version": FORMAT_VERSION, "signals": signals, **counts}, checkpoint / EXPERIENCE)
        return {}

    def _align_signals(self) -> None:
        """A signal may start or learn at random, and each process has its own seed. The first one's state counts."""
        for signal in self.signals.values() if ranks.count() > 1 else ():
            signal.load_state_dict(ranks.state_of_first(signal.state_dict()))

    def _draw(self, number: int) -> list[int]:
        """The positions of this process's tasks."""
        rollouts, size = self._rollouts, len(self._roster.env.tasks)
        tasks = wanted = rollouts.per_device_train_batch_size // rollouts.num_generations * ranks.count()
        if rollouts.max_generated_tokens is not None and self.generated_tokens:  # the last rollout takes what is left
            left = rollouts.max_generated_tokens - self.generated_tokens
            wanted = min(tasks, math.ceil(left * self._tasks_played / self.generated_tokens))
        self._tasks_played += wanted
        places = [divmod(number * tasks + drawn, size) for drawn in range(ranks.rank(), wanted, ranks.count())]
        return [_epoch_order(size, self._seed, epoch)[at] if rollouts.shuffle_dataset else at for epoch, at in places]

    def _play(
        self, positions: Sequence[int], number: int, players: Mapping[str, Policy]
    ) -> tuple[list[Episode], list[Group]]:
        roster, calls = self._roster, itertools.count(ranks.rank(), ranks.count())
        played: list[Episode] = []

        def play(starts: Sequence[GameEnv | Branch], moves: int | None = None) -> list[Episode]:
            seed = f"{self._seed}.{number}.{next(calls)}"
            episodes = rollout(starts, players, seed=seed, trained=roster.trained, moves=moves, release=False)
            over = [isinstance(start, Branch) and start.forks[-1].result is not None for start in starts]
            played.extend(episode for episode, already in zip(episodes, over, strict=True) if not already)
            return episodes

        try:  # branches find their trunk's keys and values still cached
            return played, self._algorithm.sampler(started(roster.env, positions), play, self._rollouts.num_generations)
        finally:
            for policy in players.values():
                policy.release()


def _pooled(episodes: list[Episode], groups: list[Group]) -> tuple[list[Episode], list[Group]]:
    """Those of all processes, by rank. Environments are heavy and credit does without them, so they do not travel."""
    if ranks.count() == 1:
        return episodes, groups
    light = {id(e): replace(e, forks=()) for e in itertools.chain(episodes, *(group.episodes for group in groups))}
    light_groups = [replace(group, episodes=tuple(light[id(e)] for e in group.episodes)) for group in groups]
    shares = ranks.gathered(([light[id(episode)] for episode in episodes], light_groups))
    shares[ranks.rank()] = episodes, groups
    return [episode for share in shares for episode in share[0]], [group for share in shares for group in share[1]]
