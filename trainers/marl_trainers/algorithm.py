"""An algorithm is a small value, made of parts that the trainer calls without knowing which they are."""

import importlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from numpy.typing import ArrayLike

from marl_agents import Group
from marl_agents.settings import called_with
from marl_envs import GameEnv, UsageError
from marl_envs.errors import unknown
from marl_envs.usercode import is_file_spec, load_object
from marl_trainers.losses import Loss
from marl_trainers.samplers import Sampler, independent
from marl_trainers.schedules import CoTraining
from marl_trainers.signals import Signal
from marl_trainers.weighting import by_token

BUILT_IN = (
    "grpo", "rema", "dr_mamr", "joyagents", "mrlx", "m_grpo", "dr_mas", "at_grpo", "gigpo", "magrpo",
    "rloo", "mappo", "c3", "raft",
)  # fmt: skip
GROUP_SIZE = 8
"""Unless an algorithm's `defaults` or the user say otherwise."""


@dataclass(frozen=True, kw_only=True)
class Algorithm:
    """How episodes are drawn, and what credit and weight each turn gets."""

    credit: Callable[[Group], ArrayLike]
    """An advantage for each of `group.turns`."""
    weighting: Callable[[Group], ArrayLike] = by_token
    """A weight for each of `group.turns`, which its tokens share equally."""
    ratio: Literal["token", "turn"] = "token"
    """Clip each token's probability ratio, or one ratio a turn: the geometric mean of its tokens'."""
    loss: Loss | None = None
    """From `Tokens` to a scalar. It replaces TRL's clipped objective whole, with its KL and entropy terms."""
    sampler: Sampler = independent
    selection: Callable[[Sequence[Group]], Sequence[Group]] = list
    """The groups of a step that are trained."""
    signals: Mapping[str, Signal] = field(default_factory=dict)
    """Measured before credit, which finds them under these names in `group.signals`. Each run takes its own copy."""
    schedule: CoTraining | None = None
    """By default all roles play and learn in step, in one trainer."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Values for trainer settings that the user leaves open, such as `num_generations`."""
    objection: Callable[[GameEnv], str | None] = lambda env: None
    """Why the method does not apply to an environment, if it does not."""

    def __post_init__(self) -> None:
        if self.ratio not in ("token", "turn"):
            raise unknown("ratio", self.ratio, ("token", "turn"))
        if self.loss is not None and self.ratio != "token":
            raise UsageError("a loss of one's own takes its own ratios; leave out ratio")
        if self.schedule is not None and self.sampler is not independent:
            raise UsageError(
                "co-training takes independent episodes: a branching sampler would train only the explorer"
            )
        if not isinstance(self.signals, Mapping) or not all(isinstance(s, Signal) for s in self.signals.values()):
            raise UsageError('signals maps names to Signal objects, as in signals={"value": Critic()}')


AlgorithmSpec = str | Algorithm | Callable[..., Algorithm]


def _resolve(spec: AlgorithmSpec) -> Any:
    if not isinstance(spec, str):
        return spec
    if is_file_spec(spec):
        return load_object(spec)
    if spec not in BUILT_IN:
        raise unknown("algorithm", spec, (*BUILT_IN, "file.py:name"))
    module = importlib.import_module(f"marl_trainers.algorithms.{spec}")
    return getattr(module, "with_settings", None) or getattr(module, spec)  # grpo is both a value and has settings


def setting_names(spec: AlgorithmSpec) -> list[str]:
    """An algorithm with settings is a function of them."""
    return list(inspect.signature(found).parameters) if callable(found := _resolve(spec)) else []


def find_algorithm(spec: AlgorithmSpec, settings: Mapping[str, Any] | None = None) -> Algorithm:
    """A built-in by name, or what `file.py:name` names: an `Algorithm`, or a function from settings to one."""
    found = _resolve(spec)
    if callable(found):
        found = called_with(found, settings or {}, "algorithm setting")
    elif settings:
        raise unknown("algorithm setting", next(iter(settings)), ())
    if not isinstance(found, Algorithm):
        raise UsageError(f"{spec} is not a marl_trainers.Algorithm")
    return found


def scripted_roles(algorithm: Algorithm, env: GameEnv) -> Sequence[str]:
    """The roles that the expert plays unless the user says otherwise. Co-training trains the supporting roles too."""
    return env.game.supporting if algorithm.schedule is None else ()


def needs_a_team_reward(env: GameEnv) -> str | None:
    """An `objection` for a method that credits every role with the team's mean reward."""
    return "it shares one team reward, and the roles of this game oppose each other" if env.game.competitive else None


def check_applies(algorithm: Algorithm, env: GameEnv) -> None:
    if why := algorithm.objection(env):
        raise UsageError(f"the algorithm does not apply to {env.metadata['name']} as it is set up: {why}")
