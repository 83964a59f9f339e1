"""How agents learn: credit assignment, the warm start, and a multi-agent GRPO trainer on TRL."""

import importlib
from typing import TYPE_CHECKING, Any

from marl_agents import Group, Turn
from marl_envs.errors import require
from marl_trainers.algorithm import Algorithm
from marl_trainers.credit import centre, standardise, tied
from marl_trainers.losses import Tokens
from marl_trainers.play import Play
from marl_trainers.schedules import CoTraining
from marl_trainers.signals import Models, Signal, ValueHead

if TYPE_CHECKING:
    from marl_trainers.settings.config import MultiAgentGRPOConfig
    from marl_trainers.trainer import MultiAgentGRPOTrainer

__all__ = [
    "Algorithm",
    "CoTraining",
    "Group",
    "Models",
    "MultiAgentGRPOConfig",
    "MultiAgentGRPOTrainer",
    "Play",
    "Signal",
    "Tokens",
    "Turn",
    "ValueHead",
    "centre",
    "standardise",
    "tied",
]

# Credit rules are plain NumPy, so torch is imported only with the trainer.
_LAZY = {"MultiAgentGRPOConfig": "settings.config", "MultiAgentGRPOTrainer": "trainer"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    for module in ("torch", "trl", "peft"):
        require(module, "train", "training")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
