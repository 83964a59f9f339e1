"""The credit audit: each algorithm's advantages against those that forking finds."""

import copy
import itertools
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from marl_agents import Group, Policy
from marl_agents.evaluation import check_cast, check_openings, pick_tasks
from marl_agents.rollouts import started
from marl_bench.audits.agreement import ceiling, rank_correlation, rank_interval, sign_agreement
from marl_bench.audits.forks import true_advantages
from marl_bench.audits.players import distinct_tasks, local_models, solving_roles
from marl_bench.cells import Audit, shown_interval
from marl_envs import GameEnv, UsageError
from marl_trainers.algorithm import GROUP_SIZE, Algorithm, AlgorithmSpec, find_algorithm
from marl_trainers.play import Play
from marl_trainers.samplers import Sampler
from marl_trainers.signals import Models
from marl_trainers.step.examples import Example, assign_credit, measured
from marl_trainers.weighting import by_turn

if TYPE_CHECKING:
    from marl_agents.local.policy import LocalPolicy
    from marl_bench.audits.gradients import Gradient

_TABLES = {
    "Agreement with the true advantage": (
        "algorithm", "rank correlation", "95% interval", "rank ceiling", "sign agreement", "gradient cosine",
    ),
    "Reliability of the estimate, and what each sampler spent": (
        "algorithm", "split-half rank", "cosine ceiling", "turns scored", "moves played", "tokens generated",
    ),
}  # fmt: skip


class _Skipped(Exception):
    """Why an algorithm has no scores."""


class _NoModels(Models):
    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise _Skipped("its signals need a local model")

    logprobs = embed = _refuse


def _no_head(*_: Any) -> NoReturn:
    raise _Skipped("its value head exists only in training")


@dataclass
class _Draw:
    """What one sampler played. Algorithms with the same sampler share it, and so differ only in their credit."""

    groups: list[Group]
    spent: Counter[str]
    truth: dict[str, np.ndarray]
    """By turn id, its advantage by each half of the forks."""
    reference: "Gradient | None" = None
    cosine_ceiling: float | None = None


class _Auditor:
    def __init__(self, starts: list[GameEnv], policies: Mapping[str, Policy], forks: int, seed: int, bar: bool) -> None:
        self._starts, self._policies, self._forks, self._seed, self._bar = starts, policies, forks, seed, bar
        self.models: dict[str, LocalPolicy] = local_models(policies)
        self.roles = list(self.models) or solving_roles(starts[0])
        self.playouts = self.faults = 0
        self._draws: dict[tuple[Sampler, int], _Draw] = {}

    def score(self, name: str, algorithm: Algorithm, size: int) -> dict[str, Any]:
        if why := algorithm.objection(self._starts[0]):
            raise _Skipped(why)
        if (algorithm.sampler, size) not in self._draws:
            self._draws[algorithm.sampler, size] = self._draw(name, algorithm.sampler, size)
        draw = self._draws[algorithm.sampler, size]
        examples = [example for example in self._credit(draw, algorithm) if example.turn.id in draw.truth]
        if not examples:
            raise _Skipped("it trained on no turn")
        credit = np.array([example.advantage for example in examples]).round(9)
        halves = np.array([draw.truth[example.turn.id] for example in examples])
        truth, reliability = halves.mean(axis=1).round(9), rank_correlation(*halves.T)
        task_of = {turn.id: group.episodes[0].task_id for group in draw.groups for turn in group.judged}
        interval = rank_interval(credit, truth, [task_of[example.turn.id] for example in examples])
        return {
            "rank correlation": rank_correlation(credit, truth),
            "95% interval": interval and shown_interval(*interval),
            "rank ceiling": ceiling(reliability),
            "sign agreement": sign_agreement(credit, truth),
            "gradient cosine": self._cosine(draw, examples),
            "split-half rank": reliability,
            "cosine ceiling": draw.cosine_ceiling,
            "turns scored": len(examples),
            "moves played": draw.spent["moves"],
            "tokens generated": draw.spent["tokens"] or None,
        }

    def _credit(self, draw: _Draw, algorithm: Algorithm) -> list[Example]:
        models = Models(self.models, self.models, _no_head) if self.models else _NoModels({}, {}, _no_head)
        groups = measured(algorithm.selection(draw.groups), copy.deepcopy(dict(algorithm.signals)), models)
        # A scripted move has no tokens, and a weighting by tokens would drop it.
        return assign_credit(groups, algorithm if self.models else replace(algorithm, weighting=by_turn))

    def _draw(self, name: str, sampler: Sampler, size: int) -> _Draw:
        seeds = (f"audit{self._seed}.{call}" for call in itertools.count())
        play = Play(self._policies, self.roles, seeds, self._further_tasks())
        try:
            groups = [group for group in sampler(self._starts, play, size) if group.judged]
        finally:
            for policy in self._policies.values():
                policy.release()
        played = {turn.id: turn for e in (*play.episodes, *play.measurements) for turn in e.turns if turn.trained}
        judged = {turn.id for group in groups for turn in group.judged}
        places = {t.id: (e, t) for group in groups for e in group.episodes for t in e.turns if t.id in judged}
        label = f"forking for {name}" if self._bar else None
        found, playouts, faults = true_advantages([*places.values()], self._policies, self._forks, self._seed, label)
        self.playouts, self.faults = self.playouts + playouts, self.faults + faults
        truth = {id: halves for id, halves in zip(places, found, strict=True) if np.isfinite(halves).all()}
        draw = _Draw(groups, Counter(moves=len(played), tokens=sum(len(t.token_ids) for t in played.values())), truth)
        if self.models and truth:
            from marl_bench.audits.gradients import added, cosine, policy_gradient

            turns = [places[id][1] for id in truth]
            first, second = (policy_gradient(self.models, turns, half) for half in np.array([*truth.values()]).T)
            draw.reference, draw.cosine_ceiling = added(first, second), ceiling(cosine(first, second))
        return draw

    def _further_tasks(self) -> Callable[[int], list[GameEnv]]:
        """Those that follow the audited ones, and the same for every sampler that asks."""
        env, taken = self._starts[0], len(self._starts)

        def start(count: int) -> list[GameEnv]:
            nonlocal taken
            taken += count
            return started(env, pick_tasks(env, taken)[taken - count :])

        return start

    def _cosine(self, draw: _Draw, examples: list[Example]) -> float | None:
        if draw.reference is None:
            return None
        from marl_bench.audits.gradients import cosine, policy_gradient

        factors = np.array([each.advantage * each.weight / len(each.turn.token_ids) for each in examples])
        return cosine(policy_gradient(self.models, [each.turn for each in examples], factors), draw.reference)


def audit_credit(
    env: GameEnv,
    policies: Mapping[str, Policy],
    algorithms: Mapping[str, AlgorithmSpec],
    *,
    tasks: int = 16,
    forks: int = 16,
    seed: int = 0,
    group_size: int | None = None,
    progress: bool = False,
) -> Audit:
    """Score each algorithm's credit against Q - V, the change in the acting agent's expected return. Nothing trains.

    Args:
        env: The environment, on the split to play.
        policies: By role, as `load_policies` gives them. A model must sample, at a temperature above 0.
        algorithms: By name, an `Algorithm`, a built-in's name or `file.py:name`.
        tasks: Every algorithm's own sampler draws its groups on these same tasks.
        forks: Playouts from before and after each turn. Half of them against the rest gives the ceilings.
        seed: Fixes the groups and the playouts.
        group_size: By default, each algorithm's own.
        progress: Show progress on standard error.

    Returns:
        An audit whose first table has a row for each algorithm, best first. A score that is undefined is `None`.
    """
    found = {name: find_algorithm(spec) for name, spec in algorithms.items()}
    _check(env, policies, found, forks, group_size)
    positions = distinct_tasks(env, tasks)
    check_openings(env, positions, policies)
    auditor, rows, notes = _Auditor(started(env, positions), policies, forks, seed, progress), [], []
    for name, algorithm in found.items():
        try:
            row = auditor.score(name, algorithm, group_size or algorithm.defaults.get("num_generations", GROUP_SIZE))
            if row["rank correlation"] is None:
                notes.append(f"{name} has no rank correlation: its credit or the true advantage never varies.")
        except _Skipped as why:
            row = {}
            notes.append(f"{name} is skipped: {why}.")
        rows.append({"algorithm": name, **row})
    rows.sort(key=lambda row: 2 if row.get("rank correlation") is None else -row["rank correlation"])
    notes.append(f"The true advantages of {', '.join(auditor.roles)} come from {auditor.playouts} playouts.")
    if auditor.faults:
        notes.append(f"Faults left {auditor.faults} playouts unscored.")
    if not auditor.models:
        notes.append("No local model plays, so there is no gradient.")
    return Audit(
        kind="credit",
        title=f"Credit on {env.metadata['name']}",
        tables={caption: [{key: row.get(key) for key in keys} for row in rows] for caption, keys in _TABLES.items()},
        notes=notes,
        request={"tasks": len(positions), "forks": forks, "seed": seed},
    )


def _check(
    env: GameEnv, policies: Mapping[str, Policy], algorithms: Mapping[str, Algorithm], forks: int, size: int | None
) -> None:
    if not algorithms:
        raise UsageError("name at least one algorithm to audit")
    if forks < 4 or forks % 2:
        raise UsageError(f"forks are split in halves, so their number is even and at least 4, not {forks}")
    if size is not None and size < 2:
        raise UsageError(f"a group has at least 2 episodes, not {size}")
    check_cast(env, policies)
    for role, model in local_models(policies).items():
        if not model.sampling.temperature:
            raise UsageError(f"{role} is greedy, so its forks are all alike; sample it at a temperature such as 1")
