"""Assignment 4: two weightings of turns, the push that each gives a move, and a measure of laziness."""

from random import Random
from types import ModuleType
from typing import Any

import numpy as np

import marl_envs
from marl_agents import Group, load_policies
from marl_bench.grading.assignments.cases import by_episode, math_game, numbers, varied_groups
from marl_bench.grading.kit import Shortcut
from marl_bench.grading.rubric import Rubric, expect

rubric = Rubric()


def _weights(student: ModuleType, name: str, group: Group) -> np.ndarray:
    return numbers(name, getattr(student, name)(group), len(group.turns))


def _expect_shared_equally(group: Group, weights: np.ndarray) -> None:
    trained = np.array([turn.trained for turn in group.turns])
    for own, counted in zip(by_episode(group, weights), by_episode(group, trained), strict=True):
        own = own[counted]
        seen = f"an episode's {len(own)} trained turns have the weights {own.round(3).tolist()}"
        expect(np.ptp(own) < 1e-9 and np.isclose(own.sum(), 1), f"{seen}, which are not equal shares of 1")


@rubric.check(20, "T is the number of trained turns in the turn's own episode, by all agents together.")
def every_episode_weighs_one(student: ModuleType, rng: Random) -> None:
    for group in varied_groups(math_game(), 5, rng):
        _expect_shared_equally(group, _weights(student, "per_episode", group))


@rubric.check(15, "A scripted partner's turns have turn.trained false. They weigh 0, and do not count in T.")
def untrained_turns_do_not_count(student: ModuleType, rng: Random) -> None:
    for group in varied_groups(marl_envs.make(Shortcut), 5, rng, trained=["planner"]):
        _expect_shared_equally(group, _weights(student, "per_episode", group))
        for name in ("per_episode", "per_turn"):
            untrained = _weights(student, name, group)[[not turn.trained for turn in group.turns]]
            expect(not untrained.any(), f"{name} gives weight to a turn that is not trained")


@rubric.check(15, "Without 1/T, a trained turn's weight depends on nothing: neither its episode nor its text.")
def every_turn_weighs_the_same(student: ModuleType, rng: Random) -> None:
    for group in varied_groups(math_game(), 5, rng):
        weights = _weights(student, "per_turn", group)
        expect(
            np.ptp(weights) < 1e-9 and weights[0] > 0, f"the weights run from {weights.min():g} to {weights.max():g}"
        )


def _push(student: ModuleType, *arguments: Any) -> float:
    return float(numbers("push", student.push(*arguments)))


@rubric.check(10, "With a weight of 1, the push is the move's expected reward less the baseline.")
def push_is_fair_without_weights(student: ModuleType, rng: Random) -> None:
    for _ in range(10):
        chance, baseline = rng.uniform(0.1, 0.9), rng.random()
        outcomes = [(chance, 1.0, rng.randint(1, 9)), (1 - chance, 0.0, rng.randint(1, 9))]
        found = _push(student, outcomes, baseline, lambda turns: 1.0)
        expect(np.isclose(found, chance - baseline), f"success {chance:.2f}, baseline {baseline:.2f}: got {found:.3f}")


@rubric.check(15, "Weigh each outcome by its own length. The mean length hides the bias.")
def push_favours_quick_wins(student: ModuleType, rng: Random) -> None:
    for _ in range(10):
        short, long = rng.randint(1, 3), rng.randint(4, 9)
        # A coin toss against a baseline of a half has an advantage of +1/2 or -1/2, each half of the time.
        found = _push(student, [(0.5, 1.0, short), (0.5, 0.0, long)], 0.5, lambda turns: 1 / turns)
        seen = f"an even chance of winning in {short} turns or losing in {long} has a push of {found:.3f} under 1/T"
        expect(np.isclose(4 * found * short * long, long - short), seen)


def _contribution(student: ModuleType, role: str, episodes: int, **players: str) -> float:
    policies = load_policies(env := math_game(), "expert", players)
    found = numbers("contribution", student.contribution(env, given := dict(policies), role, episodes))
    expect(given == policies, "contribution changed the dict of policies that it was given")
    return float(found)


@rubric.check(15, "Replace only that role with the scripted idle player, in a copy of the policies.")
def contribution_finds_the_lazy_role(student: ModuleType, rng: Random) -> None:
    for role, wanted in (("meta_thinker", 0), ("reasoner", 1)):
        found = _contribution(student, role, rng.randint(20, 40))
        expect(np.isclose(found, wanted), f"in the expert team, the {role} contributes {wanted} and not {found:.2f}")


@rubric.check(10, "Subtract from this team's own success, which need not be 1. A role can do harm.")
def contribution_can_be_negative(student: ModuleType, rng: Random) -> None:
    found = _contribution(student, "meta_thinker", rng.randint(150, 200), meta_thinker="noisy", reasoner="noisy")
    expect(-0.8 < found < -0.3, f"a meta-thinker that stops the work early was found to contribute {found:.2f}")
