"""PettingZoo AEC environments in which language-model agents work together."""

from marl_envs import verifiers
from marl_envs.core.checker import check_env
from marl_envs.core.env import GameEnv, Result
from marl_envs.core.foreign import from_pettingzoo
from marl_envs.core.game import Game
from marl_envs.core.moves import Move
from marl_envs.core.openai_format import from_openai
from marl_envs.core.single_agent import as_gym
from marl_envs.core.state import State
from marl_envs.data.tasks import Task
from marl_envs.errors import DataError, UsageError
from marl_envs.registry import list_envs, make, register

__all__ = [
    "DataError",
    "Game",
    "GameEnv",
    "Move",
    "Result",
    "State",
    "Task",
    "UsageError",
    "as_gym",
    "check_env",
    "from_openai",
    "from_pettingzoo",
    "list_envs",
    "make",
    "register",
    "verifiers",
]
