"""One rollout: tasks are drawn and played, signals and memory see the episodes, and turns get their credit."""

import copy
import itertools
import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from random import Random

import torch

from marl_agents import Episode, Group, Policy, rollout
from marl_agents.episodes import Branch
from marl_agents.records import FORMAT_VERSION, check_version
from marl_agents.rollouts import started
from marl_envs import GameEnv
from marl_trainers import ranks
from marl_trainers.algorithm import Algorithm
from marl_trainers.batches import Example, assign_credit, measured
from marl_trainers.metrics import rollout_metrics, signal_metrics
from marl_trainers.roster import Roster
from marl_trainers.serving import RolloutServer

_STATE_FILE = "experience.pt"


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


class Experience:
    """All processes end each rollout with the same memory, signals and counts."""

    def __init__(self, algorithm: Algorithm, roster: Roster, server: RolloutServer | None = None) -> None:
        self.algorithm, self._roster, self._server = algorithm, roster, server
        self.signals = copy.deepcopy(dict(algorithm.signals))
        self.generated_tokens = self._tasks_played = 0

    @property
    def spent(self) -> bool:
        budget = self._roster.args.max_generated_tokens
        return budget is not None and self.generated_tokens >= budget

    def collect(self, number: int) -> Rollout:
        """The `number`-th rollout, which depends only on the seed, the weights and what has been checkpointed."""
        roster, models = self._roster, self._roster.models
        with self._server.players() if self._server else nullcontext(roster.sampled) as players, ranks.together():
            played, drawn = self._play(self._draw(number), number, players)
            if self._server:
                self._server.compare(played)
        mine = {turn.id for group in drawn for turn in group.turns}
        played, drawn = _pooled(played, drawn)
        selected = self.algorithm.selection([group for group in drawn if group.judged])
        with ranks.together():
            own = measured([g for g in selected if any(turn.id in mine for turn in g.turns)], self.signals, models)
        _, groups = _pooled([], own)
        metrics = rollout_metrics(played, drawn) | signal_metrics(groups)
        self.generated_tokens += int(metrics["generated_tokens"])
        credited = assign_credit(groups, self.algorithm)
        for name, signal in self.signals.items():
            metrics |= {f"{name}/{key}": value for key, value in (signal.learn(groups, models) or {}).items()}
        self.align_signals()
        for role, memory in roster.memories.items():
            metrics |= {f"{role}/memory/{key}": value for key, value in memory.update(played, role).items()}
        return Rollout(groups, [example for example in credited if example.turn.id in mine], metrics)

    def align_signals(self) -> None:
        """A signal may start or learn at random, and each process has its own seed. The first one's state counts."""
        for signal in self.signals.values() if ranks.count() > 1 else ():
            signal.load_state_dict(ranks.state_of_first(signal.state_dict()))

    def save(self, folder: Path) -> None:
        signals = {name: signal.state_dict() for name, signal in self.signals.items()}
        counts = {"generated_tokens": self.generated_tokens, "tasks_played": self._tasks_played}
        torch.save({"format_version": FORMAT_VERSION, "signals": signals, **counts}, folder / _STATE_FILE)

    def load(self, folder: Path) -> None:
        if not (folder / _STATE_FILE).exists():  # a run with no signal and no budget needs none
            return
        state = torch.load(folder / _STATE_FILE, map_location="cpu", weights_only=True)
        check_version(state, folder / _STATE_FILE)
        self.generated_tokens, self._tasks_played = state["generated_tokens"], state["tasks_played"]
        for name, signal in self.signals.items():
            signal.load_state_dict(state["signals"][name])

    def _draw(self, number: int) -> list[int]:
        """The positions of this process's tasks."""
        args, size = self._roster.args, len(self._roster.env.tasks)
        assert args.per_device_train_batch_size and args.num_generations
        tasks = wanted = args.per_device_train_batch_size // args.num_generations * ranks.count()
        if args.max_generated_tokens is not None and self.generated_tokens:  # the last rollout takes what is left
            left = args.max_generated_tokens - self.generated_tokens
            wanted = min(tasks, math.ceil(left * self._tasks_played / self.generated_tokens))
        self._tasks_played += wanted
        places = [divmod(number * tasks + drawn, size) for drawn in range(ranks.rank(), wanted, ranks.count())]
        return [_epoch_order(size, args.seed, epoch)[at] if args.shuffle_dataset else at for epoch, at in places]

    def _play(
        self, positions: Sequence[int], number: int, players: Mapping[str, Policy]
    ) -> tuple[list[Episode], list[Group]]:
        roster, calls = self._roster, itertools.count(ranks.rank(), ranks.count())
        played: list[Episode] = []

        def play(starts: Sequence[GameEnv | Branch], moves: int | None = None) -> list[Episode]:
            seed = f"{roster.args.seed}.{number}.{next(calls)}"
            episodes = rollout(starts, players, seed=seed, trained=roster.trained, moves=moves, release=False)
            over = [isinstance(start, Branch) and start.forks[-1].result is not None for start in starts]
            played.extend(episode for episode, already in zip(episodes, over, strict=True) if not already)
            return episodes

        try:  # branches find their trunk's keys and values still cached
            assert roster.args.num_generations
            return played, self.algorithm.sampler(started(roster.env, positions), play, roster.args.num_generations)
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
    return [episode for own, _ in shares for episode in own], [group for _, own in shares for group in own]
