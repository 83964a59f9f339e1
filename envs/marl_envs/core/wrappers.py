"""Taking PettingZoo's wrappers off an environment, where that changes nothing."""

from typing import Any

from pettingzoo.utils import wrappers

from marl_envs.core.env import GameEnv
from marl_envs.errors import UsageError

_CHANGE_NOTHING = (
    wrappers.BaseWrapper,
    wrappers.OrderEnforcingWrapper,
    wrappers.AssertOutOfBoundsWrapper,
    wrappers.CaptureStdoutWrapper,
)


def bare(env: Any) -> GameEnv:
    """The `GameEnv` itself, for code that plays forks of it. A fork has no wrappers, so one that matters is refused."""
    while type(env) in _CHANGE_NOTHING:
        env = env.env
    if isinstance(env, GameEnv):
        return env
    if isinstance(env, wrappers.BaseWrapper) and isinstance(env.unwrapped, GameEnv):
        raise UsageError(
            f"episodes are played on forks of the environment, which {type(env).__name__} would not wrap; "
            "put its change into a subclass of the game, or pass env.unwrapped to play without it"
        )
    raise UsageError(f"a {type(env).__name__} is not an environment of marl_envs.make; see marl_envs.from_pettingzoo")
