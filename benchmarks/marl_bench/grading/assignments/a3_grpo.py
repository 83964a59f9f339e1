"""Assignment 3: group advantages, and the clipped loss with its gradient."""

from collections.abc import Iterator
from random import Random
from types import ModuleType
from typing import NamedTuple

import numpy as np

from marl_agents import Group
from marl_bench.grading.assignments.cases import by_episode, doctor_game, math_game, numbers, rises_with, varied_groups
from marl_bench.grading.rubric import Rubric, expect

rubric = Rubric()


def _expect_standard(values: np.ndarray, returns: np.ndarray) -> None:
    seen = f"the returns {returns.round(2).tolist()} gave {values.round(2).tolist()}"
    expect(rises_with(values, returns), f"{seen}, which do not follow them")
    expect(abs(values.mean()) < 1e-4, f"{seen}, with a mean of {values.mean():.3f}")
    expect(abs(values.std() - 1) < 1e-3, f"{seen}, with a standard deviation of {values.std():.3f}")


@rubric.check(15, "Use the group's own mean and standard deviation, the population's (ddof=0).")
def advantages_are_standardised(student: ModuleType, rng: Random) -> None:
    for size in range(3, 10):
        returns = np.array([rng.uniform(-2, 5) for _ in range(size)])
        _expect_standard(numbers("advantages", student.advantages(returns.copy()), size), returns)


@rubric.check(10, "The mean of equal floats need not equal them. Test for a tie yourself.")
def ties_give_exact_zeros(student: ModuleType, rng: Random) -> None:
    for _ in range(200):
        returns = np.full(size := rng.randint(1, 12), value := rng.randint(0, 99) / 100)
        found = numbers("advantages", student.advantages(returns), size)
        expect(not found.any(), f"{size} returns of {value} gave advantages of {found[0]:.3g}")


def _episode_values(student: ModuleType, group: Group, agent: str) -> np.ndarray:
    parts = by_episode(group, numbers("credit", student.credit(group), len(group.turns)), agent)
    expect(all(np.ptp(part) < 1e-9 for part in parts), f"the turns of {agent} in one episode have different advantages")
    return np.array([part[0] for part in parts])


@rubric.check(15, "Standardise over episodes, then copy to turns. A long episode must not move the baseline more.")
def an_episode_counts_once(student: ModuleType, rng: Random) -> None:
    for group in varied_groups(math_game(), 6, rng):
        for agent in group.agents:
            _expect_standard(_episode_values(student, group, agent), group.returns(agent))


@rubric.check(15, "A doctor and a patient are paid for different things. Use group.returns(turn.agent).")
def agents_use_their_own_returns(student: ModuleType, rng: Random) -> None:
    for group in varied_groups(doctor_game(), 6, rng):
        for agent in group.agents:
            found = _episode_values(student, group, agent)
            expect(rises_with(found, group.returns(agent)), f"the advantages of {agent} do not follow its returns")


class _Token(NamedTuple):
    ratio: float
    advantage: float
    epsilon: float
    acts_as: float
    """The ratio that the objective sees."""

    def arguments(self, rng: Random) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """The token several times over, which leaves a mean as it is."""
        old = np.array([rng.uniform(-6, -1) for _ in range(rng.randint(2, 6))])
        return old + np.log(self.ratio), old, np.full(len(old), self.advantage), self.epsilon

    def __str__(self) -> str:
        return f"at ratio {self.ratio:.2f}, advantage {self.advantage:.2f} and epsilon {self.epsilon:.2f}"


def _tokens(rng: Random, outside: bool) -> Iterator[_Token]:
    for _ in range(10):
        e, good, bad = rng.uniform(0.1, 0.3), rng.uniform(0.5, 2), rng.uniform(-2, -0.5)
        low, near, high = rng.uniform(0.3, 0.65), rng.uniform(0.92, 1.08), rng.uniform(1.35, 2.5)
        if outside:
            yield from (_Token(high, good, e, 1 + e), _Token(low, bad, e, 1 - e))
            yield from (_Token(high, bad, e, high), _Token(low, good, e, low))
        else:
            yield from (_Token(near, good, e, near), _Token(near, bad, e, near))


def _check_losses(student: ModuleType, rng: Random, outside: bool) -> None:
    for token in _tokens(rng, outside):
        loss = numbers("clipped_loss", student.clipped_loss(*token.arguments(rng)))
        wanted = -token.acts_as * token.advantage
        expect(np.isclose(loss, wanted), f"{token}, the loss is {wanted:.3f} and not {loss:.3f}")


def _check_gradients(student: ModuleType, rng: Random, outside: bool) -> None:
    for token in _tokens(rng, outside):
        count = len((arguments := token.arguments(rng))[0])
        slopes = numbers("clipped_gradient", student.clipped_gradient(*arguments), count)
        wanted = -token.ratio * token.advantage / count if token.acts_as == token.ratio else 0.0
        expect(np.allclose(slopes, wanted), f"{token}, each of {count} tokens has {wanted:.3f}, not {slopes[0]:.3f}")


@rubric.check(10, "The loss is minus the objective, and a mean over tokens. The ratio is of probabilities, not logs.")
def loss_inside_the_clip(student: ModuleType, rng: Random) -> None:
    _check_losses(student, rng, outside=False)


@rubric.check(15, "Take the smaller of the clipped and the plain objective: a change for the worse is never clipped.")
def loss_outside_the_clip(student: ModuleType, rng: Random) -> None:
    _check_losses(student, rng, outside=True)


@rubric.check(10, "Differentiate with respect to logp, not the ratio, and remember that the loss is a mean.")
def gradient_inside_the_clip(student: ModuleType, rng: Random) -> None:
    _check_gradients(student, rng, outside=False)


@rubric.check(10, "Of the four cases outside the range, only two are flat. Compare with finite differences.")
def gradient_outside_the_clip(student: ModuleType, rng: Random) -> None:
    _check_gradients(student, rng, outside=True)
