"""Environment ids, kept in PettingZoo's own registry."""

import pkgutil
from dataclasses import dataclass
from typing import Any

import pettingzoo

from marl_envs.core.env import GameEnv
from marl_envs.core.game import Game
from marl_envs.errors import UsageError, unknown
from marl_envs.usercode import is_file_spec, load_object

_CORE_VARIANTS = {
    "math_hier-v0": "marl_envs.math_hier.core_task:CoreMath",
    "doctor_patient-v0": "marl_envs.doctor_patient.core_task:CoreDoctor",
    "deep_research-v0": "marl_envs.deep_research.core_task:CoreResearch",
    "assistant_team-v0": "marl_envs.assistant_team.core_task:CoreTeam",
}


@dataclass(frozen=True)
class _EntryPoint:
    id: str
    game: type[Game] | str

    def __call__(self, /, **options: Any) -> GameEnv:
        wanted = _CORE_VARIANTS[self.id] if self.id in _CORE_VARIANTS and "variant" in options else self.game
        game = pkgutil.resolve_name(wanted) if isinstance(wanted, str) else wanted
        if not (isinstance(game, type) and issubclass(game, Game)):
            raise UsageError(f"{self.id} is not a subclass of marl_envs.Game")
        return GameEnv(game, self.id, **options)


def register(id: str, game: type[Game] | str, **defaults: Any) -> None:
    """Give a `Game` subclass (or `"module:Class"`) an id such as `"my_game-v0"`, with defaults for `make`."""
    pettingzoo.register("aec", id, _EntryPoint(id, game), kwargs=defaults)


def list_envs() -> list[str]:
    """The ids that `make` accepts."""
    return sorted(id for id, spec in pettingzoo.aec_registry.items() if isinstance(spec.entry_point, _EntryPoint))


def make(id: str | type[Game], /, **options: Any) -> GameEnv:
    """Build an environment from an id, a `Game` subclass or `"file.py:Class"`. See `GameEnv` for the options."""
    if not isinstance(id, str):
        return _EntryPoint(getattr(id, "__name__", repr(id)), id)(**options)
    if is_file_spec(id):
        return _EntryPoint(id, load_object(id))(**options)
    if id not in list_envs():
        raise unknown("environment", id, list_envs())
    return pettingzoo.spec("aec", id).make(**options)


register("math_hier-v0", "marl_envs.math_hier.rules:MathHier")
register("doctor_patient-v0", "marl_envs.doctor_patient.rules:DoctorPatient")
register("deep_research-v0", "marl_envs.deep_research.rules:DeepResearch")
register("ecommerce-v0", "marl_envs.ecommerce.rules:Ecommerce")
register("toolbench-v0", "marl_envs.toolbench.rules:ToolBench")
register("assistant_team-v0", "marl_envs.assistant_team.rules:AssistantTeam")
