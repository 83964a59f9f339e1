"""The models that a run starts from."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from marl_agents import Episode
from marl_agents.local.models import load_model
from marl_agents.teams import find_team
from marl_envs import UsageError
from marl_envs.errors import unknown
from marl_trainers import nano
from marl_trainers.config import MultiAgentGRPOConfig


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

    def copies(self) -> dict[str, Any]:
        """A model for each role."""
        return {role: self.model if role == self.roles[0] else copy.deepcopy(self.model) for role in self.roles}


def load_bases(
    model: Any, tokenizer: Any, roles: Sequence[str], sample: Sequence[Episode], args: MultiAgentGRPOConfig
) -> list[Base]:
    """`model` and `tokenizer` are each one for all roles, or a mapping by role. `sample` is what nano is fitted to."""
    for given in (model, tokenizer):
        for role in given if isinstance(given, Mapping) else ():
            if role not in roles:
                raise unknown("trained or frozen role", role, roles)
    families: dict[Any, tuple[Any, Any, bool, list[str]]] = {}
    for role in roles:
        own, own_tokenizer = (given.get(role) if isinstance(given, Mapping) else given for given in (model, tokenizer))
        if own is None:
            raise UsageError(f"no model is named for {role}")
        team = find_team(own) if isinstance(own, str) and own != nano.NAME else None
        if team is not None:
            if any(member.adapter for member in team.members.values()):
                raise UsageError(f"{own} holds adapters; to train them further, resume that run")
            kept = [member.model for member in team.members.values() if member.model]
            where = "." if "." in kept else team.members[role].model if role in team.members else None
            if where is None:
                raise UsageError(f"{own} has no model for {role}")
            own = team.locate(where)
        key = own if isinstance(own, str) else id(own), id(own_tokenizer)
        families.setdefault(key, (own, own_tokenizer, team is not None, []))[-1].append(role)
    return [_load(*family, sample, args) for family in families.values()]


def _load(
    model: Any, tokenizer: Any, warmed: bool, roles: list[str], sample: Sequence[Episode], args: MultiAgentGRPOConfig
) -> Base:
    if not isinstance(model, str):
        if tokenizer is None:
            raise UsageError("pass the model's tokenizer as processing_class")
        return Base(model, tokenizer, roles)
    if model == nano.NAME:
        return Base(*nano.make_nano(sample, args.seed, args.context_length), roles, is_nano=True)
    options = {"trust_remote_code": args.trust_remote_code, **(args.model_init_kwargs or {})}
    loaded, own_tokenizer = load_model(model, **options)
    source = str(Path(model).expanduser().resolve()) if Path(model).expanduser().is_dir() else model
    as_published = tokenizer is None and not args.model_init_kwargs
    return Base(loaded, tokenizer or own_tokenizer, roles, warmed=warmed, source=source if as_published else None)
