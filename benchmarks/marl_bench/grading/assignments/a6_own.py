"""Assignment 6: a game and an algorithm of the student's own. Any that meet the handout's terms pass."""

from collections.abc import Iterator
from random import Random
from types import ModuleType

import numpy as np

import marl_envs
from marl_agents import Group
from marl_bench.grading.assignments.cases import ScriptedPlay, fresh, math_game, numbers, played, success
from marl_bench.grading.rubric import Rubric, expect
from marl_envs import GameEnv, check_env
from marl_trainers import Algorithm
from marl_trainers.algorithm import find_algorithm
from marl_trainers.credit import centre

rubric = Rubric()


def _game(student: ModuleType) -> GameEnv:
    return marl_envs.make(student.MyGame, level=0)


@rubric.check(25, "Run marl_envs.check_env(marl_envs.make(MyGame, level=0), episodes=24), and read its message.")
def game_keeps_the_contract(student: ModuleType, rng: Random) -> None:
    check_env(_game(student), episodes=24)


@rubric.check(15, "Give each of three roles something that the others cannot see, and make idle leave it unsaid.")
def every_role_is_needed(student: ModuleType, rng: Random) -> None:
    env = _game(student)
    expect(len(env.roles) >= 3, f"the game has {len(env.roles)} roles, and needs three")
    rate = success(played(env, 100, rng, "expert"))
    expect(rate >= 0.9, f"the expert team solves only {rate:.0%}")
    for role in env.roles:
        rate = success(played(env, 100, rng, "expert", **{role: "idle"}))
        expect(rate <= 0.5, f"with an idle {role}, the team still solves {rate:.0%}")


@rubric.check(10, "noisy is the teacher. It must succeed often enough to learn from, and leave RL something to mend.")
def teacher_leaves_room(student: ModuleType, rng: Random) -> None:
    rate = success(played(_game(student), 400, rng, "noisy"))
    expect(0.1 <= rate <= 0.9, f"noisy solves {rate:.0%}, and not 20% to 80%")


@rubric.check(10, "List two cheats in exploits, have script play them, and make sure that the rules do not pay them.")
def cheats_fail(student: ModuleType, rng: Random) -> None:
    env, seed = _game(student), rng.random()
    plays = set()
    for name in env.exploits:
        episodes = played(env, 100, Random(seed), name)
        expect(success(episodes) <= 0.35, f"the exploit {name} solves {success(episodes):.0%}")
        plays.add(tuple(turn.text for episode in episodes for turn in episode.turns))
    expect(len(plays) >= 2, f"the game has {len(plays)} distinct exploits, and needs two")


def _judged(algorithm: Algorithm, player: str, rng: Random) -> Iterator[tuple[Group, np.ndarray, np.ndarray]]:
    """The algorithm's own groups, each with the advantages and weights of the turns that it trains."""
    expect(isinstance(algorithm, Algorithm), "mine must be a marl_trainers.Algorithm")
    env = math_game()
    for group in algorithm.selection(algorithm.sampler(fresh(env, 16, rng), ScriptedPlay(env, rng, player), 8)):
        judged = [turn in group.judged for turn in group.turns]
        credit = numbers("credit", algorithm.credit(group), len(judged))[judged]
        weights = numbers("weighting", algorithm.weighting(group), len(judged))[judged]
        expect((weights >= 0).all(), "a weight is negative")
        yield group, credit, weights


def _own_returns(group: Group) -> np.ndarray:
    """For each judged turn, how far its episodes' returns are above the group's."""
    returns = group.spread({agent: centre(group.returns(agent)) for agent in group.agents})
    return returns[[turn in group.judged for turn in group.turns]]


@rubric.check(15, "On the whole, turns of better episodes must get higher advantages. Check the sign.")
def credit_follows_reward(student: ModuleType, rng: Random) -> None:
    pairs = [(credit, _own_returns(group)) for group, credit, _ in _judged(student.mine, "noisy", rng)]
    credit, returns = map(np.concatenate, zip(*pairs, strict=True))
    agreement = np.corrcoef(credit, returns)[0, 1] if np.ptp(credit) else 0.0
    expect(agreement > 0.3, f"on math_hier-v0, the correlation of advantage and return is {agreement:.2f}")


@rubric.check(15, "Where all episodes are the same, there is nothing to learn. Subtract a baseline, and mind 0 / 0.")
def equal_episodes_teach_nothing(student: ModuleType, rng: Random) -> None:
    for _, credit, _ in _judged(student.mine, "expert", rng):
        expect(np.allclose(credit, 0, atol=1e-6), f"identical episodes got advantages up to {abs(credit).max():.3g}")


@rubric.check(10, "Change the credit, the weighting or the sampler by more than a constant factor.")
def algorithm_is_not_grpo(student: ModuleType, rng: Random) -> None:
    seed = rng.random()
    own, plain = (
        np.concatenate([credit * weights for _, credit, weights in _judged(algorithm, "noisy", Random(seed))])
        for algorithm in (student.mine, find_algorithm("grpo"))
    )
    expect(own.any(), "every advantage is 0")
    same = own.shape == plain.shape and np.allclose(own / abs(own).max(), plain / abs(plain).max(), atol=1e-4)
    expect(not same, "on math_hier-v0, it gives the same gradient as grpo")
