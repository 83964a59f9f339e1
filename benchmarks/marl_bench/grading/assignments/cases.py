"""Fresh cases for the checks, and reading what a submission returns."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from random import Random
from typing import Any

import numpy as np

import marl_envs
from marl_agents import Episode, Group, Reply, Request, load_policies, rollout
from marl_agents.episodes import Branch
from marl_agents.policy import ScriptedPolicy
from marl_agents.rollouts import started
from marl_agents.specs import Spec
from marl_bench.grading.rubric import Wrong, expect
from marl_envs import GameEnv
from marl_trainers.play import Play


def math_game(**options: Any) -> GameEnv:
    return marl_envs.make("math_hier-v0", level=0, **options)


def doctor_game() -> GameEnv:
    return marl_envs.make("doctor_patient-v0", level=0)


def fresh(env: GameEnv, count: int, rng: Random) -> list[GameEnv]:
    return started(env, rng.sample(range(len(env.tasks)), count))


def played(env: GameEnv, count: int, rng: Random, default: Spec, **by_role: Spec) -> list[Episode]:
    return rollout(fresh(env, count, rng), load_policies(env, default, by_role), seed=rng.getrandbits(32))


def success(episodes: Collection[Episode]) -> float:
    return sum(bool(episode.result and episode.result.success) for episode in episodes) / len(episodes)


class _Worded(ScriptedPolicy):
    """Its moves have a token a word, so that weightings have something to count."""

    def act(self, requests: Sequence[Request]) -> list[Reply]:
        return [replace(reply, token_ids=(0,) * (len(reply.text.split()) + 1)) for reply in super().act(requests)]


class ScriptedPlay(Play):
    """The `play` that a trainer gives a sampler, with one scripted player in every role. By default all are trained."""

    def __init__(self, env: GameEnv, rng: Random, name: str = "noisy", trained: Collection[str] = ()) -> None:
        seeds = (rng.getrandbits(48) for _ in itertools.count())
        policies = dict.fromkeys(env.roles, _Worded(name))
        super().__init__(policies, trained or env.roles, seeds, lambda count: fresh(env, count, rng))
        self.calls = 0

    def __call__(self, starts: Sequence[GameEnv | Branch], moves: int | None = None, **options: Any) -> list[Episode]:
        self.calls += 1
        return super().__call__(starts, moves, **options)


def varied_groups(env: GameEnv, count: int, rng: Random, trained: Collection[str] = ()) -> Iterator[Group]:
    """Groups of the teacher's play in which every agent moves, and both the lengths and each one's returns differ."""
    play = ScriptedPlay(env, rng, trained=trained)
    while count:
        group = Group(tuple(play(fresh(env, 1, rng) * rng.randint(5, 9))))
        lengths = {len(episode.turns) for episode in group.episodes}
        if (
            len(lengths) > 1
            and min(lengths) > 1
            and all(np.ptp(group.returns(agent)) > 0.05 for agent in env.possible_agents)
        ):
            count -= 1
            yield group


def numbers(name: str, returned: Any, *shape: int) -> np.ndarray:
    """What the submission's function returned, as finite numbers of the right shape."""
    wanted = f"an array of shape {shape}" if shape else "one number"
    expect(returned is not None, f"{name} must return {wanted}, not None")
    try:
        values = np.asarray(returned, dtype=float)
    except (TypeError, ValueError):
        raise Wrong(f"{name} must return {wanted}, not this {type(returned).__name__}") from None
    expect(values.shape == shape, f"{name} must return {wanted}, not shape {values.shape}")
    expect(np.isfinite(values).all(), f"{name} returned NaN or infinity")
    return values


def by_episode(group: Group, values: np.ndarray, agent: str | None = None) -> list[np.ndarray]:
    """From a value a turn, those of each episode's turns, or of one agent's."""
    own = np.array([agent in (None, turn.agent) for turn in group.turns])
    return [values[through & own] for through in group.membership.T]


def rises_with(values: Any, returns: Any) -> bool:
    """Whether the values are a * returns + b for some a > 0."""
    return bool(np.ptp(values) > 0 and np.corrcoef(values, returns)[0, 1] > 1 - 1e-6)
