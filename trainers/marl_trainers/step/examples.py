"""From groups to the weighted turns that the loss sees."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from marl_agents import Group, Turn
from marl_envs import UsageError
from marl_trainers.algorithm import Algorithm
from marl_trainers.signals import Models, Signal


class Example(NamedTuple):
    """A turn to train."""

    turn: Turn
    advantage: float
    weight: float
    """The turn's share of the whole batch's loss."""


def measured(groups: Sequence[Group], signals: Mapping[str, Signal], models: Models) -> list[Group]:
    """The `groups`, each with what the `signals` measure on `models`, beside what its sampler gave it."""
    found: list[dict[str, np.ndarray]] = [{} for _ in groups]
    for name, signal in signals.items() if groups else ():
        by_group = [np.asarray(values, dtype=float) for values in signal.measure(groups, models)]
        if [values.shape for values in by_group] != [(len(group.turns),) for group in groups]:
            raise UsageError(f"the signal {name} must give, for each group, one number for each of its turns")
        for by_name, values in zip(found, by_group, strict=True):
            by_name[name] = values
    return [
        replace(group, signals={**group.signals, **by_name}) if by_name else group
        for group, by_name in zip(groups, found, strict=True)
    ]


def _per_turn(part: Callable[[Group], ArrayLike], group: Group, name: str) -> np.ndarray:
    values = np.asarray(part(group), dtype=float)
    if values.shape != (len(group.turns),) or not np.isfinite(values).all():
        raise UsageError(f"the algorithm's {name} must give one finite number for each of the {len(group.turns)} turns")
    return values


def assign_credit(groups: Sequence[Group], algorithm: Algorithm, *, drop_cut_off: bool = False) -> list[Example]:
    """The trained turns of `groups`, with the `algorithm`'s advantages and weights that sum to 1 over all roles.

    With `drop_cut_off`, moves that reached the limit on their length are left out.
    """
    found = []
    for group in groups:
        judged = {turn.id for turn in group.judged if not (drop_cut_off and turn.finish_reason == "length")}
        if judged:
            advantages = _per_turn(algorithm.credit, group, "credit").tolist()
            weights = _per_turn(algorithm.weighting, group, "weighting").tolist()
            credited = zip(group.turns, advantages, weights, strict=True)
            found += [
                (turn, advantage, weight) for turn, advantage, weight in credited if turn.id in judged and weight > 0
            ]
    total = sum(weight for _, _, weight in found)
    return [Example(turn, advantage, weight / total) for turn, advantage, weight in found]
