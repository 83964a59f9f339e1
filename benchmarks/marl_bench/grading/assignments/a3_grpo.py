"""Assignment 3: group advantages, and the clipped loss with its gradient."""

from collections.abc import Iterable, Iterator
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
    spread = [[rng.uniform(-2, 5) for _ in range(size)] for size in range(3, 10)]
    close = [1 + 0.02 * step for step in rng.sample(range(8), 5)]
    rare_win = rng.sample([1.0] + [0.0] * 15, 16)
    for returns in map(np.array, [*spread, close, rare_win, [0.0, 1.0], [1.0, 0.0, 1.0]]):
        size = len(returns)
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
    acts_as: float
    """The ratio that the objective sees."""


class _Batch(NamedTuple):
    tokens: list[_Token]
    epsilon: float

    def arguments(self, rng: Random) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        old_logp = np.array([rng.uniform(-6, -1) for _ in self.tokens])
        logp = old_logp + np.log([token.ratio for token in self.tokens])
        return logp, old_logp, np.array([token.advantage for token in self.tokens]), self.epsilon

    def __str__(self) -> str:
        ratios = _listed(token.ratio for token in self.tokens)
        advantages = _listed(token.advantage for token in self.tokens)
        return f"at the ratios {ratios}, the advantages {advantages} and epsilon {self.epsilon:.2f}"


def _listed(values: Iterable[float]) -> list[float]:
    return [round(float(value), 3) for value in values]


def _tokens(rng: Random, epsilon: float, outside: bool) -> list[_Token]:
    """One token of each case. Some lie close to an edge of the range, which shows where the submission puts it."""
    good, bad = rng.uniform(0.5, 2), rng.uniform(-2, -0.5)
    if not outside:
        ratios = [1 + side * epsilon * rng.choice((0.98, rng.random())) for side in (-1, 1)]
        return [_Token(ratio, advantage, ratio) for ratio in ratios for advantage in (good, bad)]
    low = 1 - epsilon - rng.choice((0.01, rng.uniform(0.05, 0.6)))
    high = 1 + epsilon + rng.choice((0.01, rng.uniform(0.05, 4)))
    clipped = [_Token(high, good, 1 + epsilon), _Token(low, bad, 1 - epsilon)]
    return [*clipped, _Token(high, bad, high), _Token(low, good, low)]


def _batches(rng: Random, outside: bool) -> Iterator[_Batch]:
    """First each case alone, whose fault is easy to read. Then mixed ones, where the order of min and mean matters."""
    for _ in range(10):
        epsilon = rng.uniform(0.1, 0.3)
        tokens = _tokens(rng, epsilon, outside)
        yield from (_Batch([token], epsilon) for token in tokens)
        tokens += [*_tokens(rng, epsilon, outside=False), _Token(1.0, 0.0, 1.0)]
        yield _Batch(rng.sample(tokens, rng.randint(3, 6)), epsilon)


def _check_losses(student: ModuleType, rng: Random, outside: bool) -> None:
    for batch in _batches(rng, outside):
        loss = numbers("clipped_loss", student.clipped_loss(*batch.arguments(rng)))
        wanted = -np.mean([token.acts_as * token.advantage for token in batch.tokens])
        expect(np.isclose(loss, wanted), f"{batch}, the loss is {wanted:.3f} and not {loss:.3f}")


def _check_gradients(student: ModuleType, rng: Random, outside: bool) -> None:
    for batch in _batches(rng, outside):
        count = len(batch.tokens)
        slopes = numbers("clipped_gradient", student.clipped_gradient(*batch.arguments(rng)), count)
        wanted = [-each.ratio * each.advantage / count if each.acts_as == each.ratio else 0 for each in batch.tokens]
        expect(np.allclose(slopes, wanted), f"{batch}, the gradient is {_listed(wanted)} and not {_listed(slopes)}")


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
