"""The models that a run starts from."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transformers import GradientCheckpointingLayer

from marl_agents.bases import base_mark
from marl_agents.local.models import load_model
from marl_agents.teams import find_team
from marl_envs import UsageError
from marl_envs.errors import unknown
from marl_trainers.settings.request import NANO


@dataclass(frozen=True)
class Base:
    """A model, and the roles that start from it. They share one warm start."""

    model: Any
    tokenizer: Any
    roles: list[str]
    is_nano: bool = False
    warmed: bool = False
    source: str | None = None
    """Where it can be loaded from, if the run need not keep a copy."""
    mark: str | None = None
    """Identifies the weights that `source` had when it was loaded."""

    @property
    def layers(self) -> list[Any]:
        """From the input to the output. Empty if a repository's own code does not mark them as `transformers` does."""
        modules = self.model.get_decoder().modules()
        return [module for module in modules if isinstance(module, GradientCheckpointingLayer)]

    def copies(self) -> dict[str, Any]:
        """A model for each role."""
        return {role: self.model if role == self.roles[0] else copy.deepcopy(self.model) for role in self.roles}


def load_bases(
    model: Any, tokenizer: Any, roles: Sequence[str], options: Mapping[str, Any], nano: Callable[[str], tuple[Any, Any]]
) -> list[Base]:
    """The distinct models that `roles` start from.

    Args:
        model: One for all roles, or a mapping by role. So is `tokenizer`.
        options: For `from_pretrained`.
        nano: Gives the model and tokenizer for a role whose model is `nano`.
    """
    for given in (model, tokenizer):
        for role in given if isinstance(given, Mapping) else ():
            if role not in roles:
                raise unknown("trained or frozen role", role, roles)
    bases: dict[tuple[object, int], Base] = {}
    for role in roles:
        spec, warmed = _located(_of_role(model, role), role)
        named_tokenizer = _of_role(tokenizer, role)
        key = spec if isinstance(spec, str) else id(spec), id(named_tokenizer)
        if key not in bases and spec == NANO:
            bases[key] = Base(*nano(role), [], is_nano=True)
        elif key not in bases:
            bases[key] = _load(spec, named_tokenizer, warmed, options)
        bases[key].roles.append(role)
    return list(bases.values())


def _of_role(given: Any, role: str) -> Any:
    return given.get(role) if isinstance(given, Mapping) else given


def _located(spec: Any, role: str) -> tuple[Any, bool]:
    """The role's model, and whether it is that of a trained team."""
    if spec is None:
        raise UsageError(f"no model is named for {role}")
    team = find_team(spec) if isinstance(spec, str) and spec != NANO else None
    if team is None:
        return spec, False
    if any(member.adapter for member in team.members.values()):
        raise UsageError(f"{spec} holds adapters; to train them further, resume that run")
    models = {name: member.model for name, member in team.members.items()}
    where = "." if "." in models.values() else models.get(role)
    if where is None:
        raise UsageError(f"{spec} has no model for {role}")
    return team.locate(where), True


def _load(spec: Any, tokenizer: Any, warmed: bool, options: Mapping[str, Any]) -> Base:
    if not isinstance(spec, str):
        if tokenizer is None:
            raise UsageError("pass the model's tokenizer as processing_class")
        return Base(spec, tokenizer, [], source=spec.name_or_path if getattr(spec, "is_quantized", False) else None)
    model, published_tokenizer = load_model(spec, **options)
    source = str(Path(spec).expanduser().resolve()) if Path(spec).expanduser().is_dir() else spec
    # A run may be trained further, and its weights then change.
    as_published = not warmed and tokenizer is None and options.keys() <= {"trust_remote_code", "revision"}
    if not as_published and not getattr(model, "is_quantized", False):  # packed weights cannot be copied plainly
        return Base(model, tokenizer or published_tokenizer, [], warmed=warmed)
    mark = base_mark(source, getattr(model.config, "_commit_hash", None))
    return Base(model, tokenizer or published_tokenizer, [], source=source, mark=mark)
