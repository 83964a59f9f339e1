"""One rollout: tasks are drawn and played, signals and memory see the episodes, and turns get their credit."""

import copy
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from random import Random
from typing import Any, NamedTuple, Protocol

import torch

from marl_agents import Episode, Group, Policy
from marl_agents.records import FORMAT_VERSION, check_version
from marl_agents.rollouts import started
from marl_envs import GameEnv
from marl_trainers.algorithm import Algorithm
from marl_trainers.distributed import ranks
from marl_trainers.folder import EXPERIENCE
from marl_trainers.models.roster import Roster
from marl_trainers.models.serving import Engine
from marl_trainers.play import Play
from marl_trainers.settings.plan import Plan
from marl_trainers.step.examples import Example, assign_credit, measured
from marl_trainers.step.metrics import rollout_metrics, signal_metrics
from marl_trainers.step.outages import ATTEMPTS, despite_faults
from marl_trainers.step.pool import Pool

_TOLERATED_FAULTS = 0.5
Record = Callable[[Mapping[str, float]], None]
"""Adds metrics to the next log entry."""


@lru_cache(maxsize=2)
def _epoch_order(count: int, seed: int | str, epoch: int) -> list[int]:
    return Random(f"tasks/{seed}/{epoch}").sample(range(count), count)


@dataclass(frozen=True)
class Rollout:
    groups: Sequence[Group]
    """The selected groups of all processes."""
    examples: list[Example]
    """This process's share of the turns to train."""
    metrics: dict[str, float]


class Played(NamedTuple):
    """What a sampler played and returned."""

    episodes: list[Episode]
    groups: list[Group]
    measurements: list[Episode]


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

    def __init__(self, algorithm: Algorithm, roster: Roster, plan: Plan, engine: Engine | None = None) -> None:
        self._algorithm, self._roster, self._engine = algorithm, roster, engine
        self._rollouts, self._reuses = plan.rollouts, plan.update.num_iterations
        data_seed = plan.rollouts.get("data_seed")
        self._seed = plan.start.seed if data_seed is None else f"{plan.start.seed}+{data_seed}"
        self._drop_cut_off = plan.update.mask_truncated_completions
        self.signals = copy.deepcopy(dict(algorithm.signals))
        self.generated_tokens = self._tasks_played = 0
        self._pool, self._attempts = Pool(roster, plan.rollouts, self._seed), ATTEMPTS

    def begin(self, checkpoint: Path | None) -> None:
        self._align_signals()
        if any(signal.embeds for signal in self.signals.values()):
            self._roster.remember_start()
        state: dict[str, Any] = {}
        if checkpoint is not None:
            state = torch.load(checkpoint / EXPERIENCE, map_location="cpu", weights_only=True)
            check_version(state, checkpoint / EXPERIENCE)
            self.generated_tokens, self._tasks_played = state["generated_tokens"], state["tasks_played"]
            for name, signal in self.signals.items():
                signal.load_state_dict(state["signals"][name])
        self._roster.load_value_heads(state.get("value_heads", {}))
        self._pool.load(state.get("pool", []))

    def goes_on(self, steps: int, record: Record) -> bool:
        budget = self._rollouts.max_generated_tokens
        return budget is None or self.generated_tokens < budget or steps % self._reuses > 0

    def collect(self, number: int) -> Rollout:
        """It depends only on the seed, the weights and what has been checkpointed."""
        roster, models = self._roster, self._roster.models
        for role in roster.trained:
            roster.local[role].version = number * self._reuses
        self._pool.add_if_due(number)
        with self._engine.players() if self._engine else nullcontext(roster.sampled) as players, ranks.together():
            play = partial(self._play, self._draw(number), number, players)
            played = despite_faults(play, _all_episodes, _TOLERATED_FAULTS, self._attempts)
            if any(episode.fault for episode in _all_episodes(played)):
                self._attempts = 1  # these faults are here to stay, and playing again only costs
            if self._engine:
                self._engine.compare(played.episodes)
        mine = {turn.id for group in played.groups for turn in group.turns}
        played = _pooled(played)
        selected = self._algorithm.selection([group for group in played.groups if group.judged])
        my_groups = [group for group in selected if any(turn.id in mine for turn in group.turns)]
        of_step = {name: signal for name, signal in self.signals.items() if signal.whole_step}
        of_groups = {name: signal for name, signal in self.signals.items() if not signal.whole_step}
        with ranks.together():
            my_groups = measured(my_groups, of_groups, models)
        groups = measured(_pooled(Played([], my_groups, [])).groups, of_step, models)
        examples = assign_credit(groups, self._algorithm, drop_cut_off=self._drop_cut_off)

        metrics = rollout_metrics(*played) | signal_metrics(groups)
        self.generated_tokens += int(metrics["generated_tokens"])
        for name, signal in self.signals.items():
            metrics |= {f"{name}/{key}": value for key, value in (signal.learn(groups, models) or {}).items()}
        self._align_signals()
        for role, memory in roster.memories.items():
            metrics |= {f"{role}/memory/{key}": value for key, value in memory.update(played.episodes, role).items()}
        return Rollout(groups, [example for example in examples if example.turn.id in mine], metrics)

    def save(self, checkpoint: Path) -> Mapping[str, Any]:
        signals = {name: signal.state_dict() for name, signal in self.signals.items()}
        learned = {"signals": signals, "value_heads": self._roster.value_heads_state(), "pool": self._pool.members}
        counts = {"generated_tokens": self.generated_tokens, "tasks_played": self._tasks_played}
        torch.save({"format_version": FORMAT_VERSION, **learned, **counts}, checkpoint / EXPERIENCE)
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

    def _play(self, positions: Sequence[int], number: int, players: Mapping[str, Policy]) -> Played:
        env, used = self._roster.env, set(positions)
        seeds = (f"{self._seed}.{number}.{call}" for call in itertools.count(ranks.rank(), ranks.count()))
        rng = Random(f"fresh/{self._seed}/{number}/{ranks.rank()}")

        def more_tasks(count: int) -> list[GameEnv]:
            """Tasks that this step has not had, while there are any."""
            unused = [position for position in range(len(env.tasks)) if position not in used]
            chosen = rng.sample(unused, min(count, len(unused)))
            used.update(chosen)
            return started(env, chosen + rng.choices(range(len(env.tasks)), k=count - len(chosen)))

        def sample(tasks: Sequence[int], opponents: Mapping[str, Policy]) -> Played:
            cast, trained = {**players, **opponents}, [role for role in self._roster.trained if role not in opponents]
            play = Play(cast, trained, seeds, more_tasks)
            try:  # branches find their trunk's keys and values still cached
                groups = self._algorithm.sampler(started(env, tasks), play, self._rollouts.num_generations)
            finally:
                for policy in cast.values():
                    policy.release()
            return Played(play.episodes, groups, play.measurements)

        against_pool = math.ceil(self._rollouts.pool_share * len(positions))
        played = sample(positions[against_pool:], {})
        return _joined([played, sample(positions[:against_pool], self._pool.draw(number))]) if against_pool else played


def _joined(shares: Sequence[Played]) -> Played:
    return Played(*(list(itertools.chain(*parts)) for parts in zip(*shares, strict=True)))


def _all_episodes(played: Played) -> list[Episode]:
    return played.episodes + played.measurements


def _pooled(played: Played) -> Played:
    """That of all processes, by rank. Environments are heavy and credit does without them, so they do not travel."""
    if ranks.count() == 1:
        return played
    episodes = itertools.chain(played.episodes, played.measurements, *(group.episodes for group in played.groups))
    light = {id(episode): replace(episode, forks=()) for episode in episodes}

    def lightened(episodes: Sequence[Episode]) -> list[Episode]:
        return [light[id(episode)] for episode in episodes]

    groups = [replace(group, episodes=tuple(lightened(group.episodes))) for group in played.groups]
    shares = ranks.gathered(Played(lightened(played.episodes), groups, lightened(played.measurements)))
    shares[ranks.rank()] = played
    return _joined(shares)
