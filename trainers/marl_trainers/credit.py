"""What most credit rules are built from."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from marl_agents import Group

_TIE = 1e-12


def tied(values: ArrayLike) -> bool:
    """Whether values are equal but for rounding, as sums of the same terms in another order are."""
    values = np.asarray(values, dtype=float)
    if values.size == 0:
        return True
    lowest, highest = float(values.min()), float(values.max())
    return highest - lowest <= _TIE * max(abs(lowest), abs(highest))


def standardise(values: ArrayLike) -> np.ndarray:
    """(x - mean) / (standard deviation + 1e-6), with the population's deviation. Equal values give exact zeros."""
    centred = centre(values)
    deviation = math.sqrt(np.vdot(centred, centred) / max(1, centred.size))
    return centred / (deviation + 1e-6)


def centre(values: ArrayLike) -> np.ndarray:
    """x - mean. Equal values give exact zeros."""
    values = np.asarray(values, dtype=float)
    return np.zeros_like(values) if tied(values) else values - values.sum() / values.size


def leave_one_out(values: ArrayLike) -> np.ndarray:
    """x - the mean of the others, which is n / (n - 1) times x - mean. Equal values, and a lone one, give zeros."""
    centred = centre(values)
    return centred * len(centred) / max(1, len(centred) - 1)


def standardise_within(
    values: np.ndarray, labels: Sequence[Hashable], rule: Callable[[ArrayLike], np.ndarray] = standardise
) -> np.ndarray:
    """Apply the rule to the values of each label on their own."""
    places, result = defaultdict(list), np.zeros(len(values))
    for place, label in enumerate(labels):
        places[label].append(place)
    for own in places.values():
        result[own] = rule(values[own])
    return result


def team_returns(group: Group) -> np.ndarray:
    """(episodes,): the mean return of the solving team."""
    return np.array([sum(map(episode.total, episode.team)) / len(episode.team) for episode in group.episodes])


def own_returns(group: Group) -> np.ndarray:
    """(turns,): the return of each turn's own agent."""
    return group.spread({agent: group.returns(agent) for agent in group.agents})


def episode_credit(group: Group) -> np.ndarray:
    """Every turn gets its own agent's standardised return. An episode counts once, however many turns it has."""
    return group.spread({agent: standardise(group.returns(agent)) for agent in group.agents})
