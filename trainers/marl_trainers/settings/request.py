"""What the user asked for, as they gave it. No torch."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, is_dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from marl_agents.redaction import without_secrets
from marl_agents.rollouts import plain_options
from marl_agents.specs import Spec, check_roles
from marl_agents.teams import Team, find_team
from marl_envs import GameEnv, UsageError
from marl_envs.data.holdout import SPLIT_RULE
from marl_trainers.algorithm import GROUP_SIZE, Algorithm, AlgorithmSpec, check_applies, find_algorithm, scripted_roles

TRAIN, FROZEN, NANO = "train", "frozen", "nano"
EvalData = Mapping[str, Any] | Sequence[str] | str | None


@dataclass(frozen=True)
class Request:
    """The arguments of `MultiAgentGRPOTrainer`. `asked` holds the fields of its config that the user set."""

    model: Any
    env: GameEnv
    algorithm_spec: AlgorithmSpec
    asked: Mapping[str, Any]
    policies: Mapping[str, Spec] | None = None
    eval_data: EvalData = None
    tokenizer: Any = None
    peft_config: Any = None
    split_rule: int = SPLIT_RULE

    @cached_property
    def algorithm(self) -> Algorithm:
        """The algorithm with its own settings, if it applies to the environment."""
        algorithm = find_algorithm(self.algorithm_spec, self.asked.get("algorithm_kwargs"))
        check_applies(algorithm, self.env)
        return algorithm

    @property
    def defaults(self) -> dict[str, Any]:
        """The settings that hold unless the user asks otherwise, whatever the model."""
        memory = bool(self.asked.get("memory_kwargs"))
        return {"weights": "shared", "num_generations": GROUP_SIZE, "memory": memory, **self.algorithm.defaults}

    @cached_property
    def specs(self) -> dict[str, Spec]:
        """For every role: `TRAIN`, `FROZEN` or the policy that plays it."""
        named, scripted = self.policies or {}, scripted_roles(self.algorithm, self.env)
        check_roles(self.env, named)
        specs = {role: named.get(role, "expert" if role in scripted else TRAIN) for role in self.env.roles}
        if TRAIN not in specs.values():
            raise UsageError("no role is left to train")
        return specs

    def describe(self) -> dict[str, Any]:
        """What `config.json` says of the request. A Python object has no name there."""
        options = plain_options(self.env)
        by_role = isinstance(self.model, Mapping)
        return {
            "env_id": self.env.metadata["name"],
            "revision": self.env.game.revision,
            "options": options,
            # Data in memory and functions cannot be stored, so only a program can resume such a run.
            "unstored": sorted({key for key, value in self.env.options.items() if value is not None} - {*options}),
            "algorithm": _name(self.algorithm_spec),
            "model": {role: _name(model) for role, model in self.model.items()} if by_role else _name(self.model),
            "policies": {role: _name(spec) for role, spec in self.specs.items()},
            "eval_data": {name: _name(source) for name, source in name_sets(self.eval_data).items()},
            "split_rule": self.split_rule,
            "asked": dict(self.asked),
        }


def _name(thing: object) -> str | None:
    return str(thing) if isinstance(thing, str | Path) else None


def storable(settings: Mapping[str, Any]) -> dict[str, Any]:
    """`settings` as they are stored: in JSON's types, and with no key or password."""
    return without_secrets(json.loads(json.dumps(settings, default=_plain)))


def _plain(value: Any) -> Any:
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else repr(value)


def merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """The settings `over` laid on `base`, mapping within mapping."""
    result = dict(base)
    for name, value in over.items():
        nested = isinstance(value, Mapping) and isinstance(result.get(name), Mapping)
        result[name] = merged(result[name], value) if nested else value
    return result


def name_sets(eval_data: EvalData) -> dict[str, Any]:
    """`eval_data` by name. A set with none is named after its file, or after its folder if the file is just `test`."""
    if isinstance(eval_data, Mapping):
        return dict(eval_data)
    named: dict[str, Any] = {}
    for source in [eval_data] if isinstance(eval_data, str | Path) else eval_data or ():
        if not isinstance(source, str | Path):
            raise UsageError('give evaluation data in memory a name: eval_data={"name": data}')
        path = Path(source)
        name = path.resolve().parent.name if path.stem == "test" else path.stem
        named[str(source) if name in named else name] = source
    return named


def teams_of(model: Any) -> list[Team]:
    """The trained teams that `model` names. It is one model, or a mapping by role."""
    specs = model.values() if isinstance(model, Mapping) else [model]
    teams = [find_team(spec) for spec in specs if isinstance(spec, str) and spec != NANO]
    return [team for team in teams if team is not None]


def level_of(model: Any, env_id: object) -> int | None:
    """The level at which `model` was trained, if it names a run on `env_id`."""
    return next((team.options.get("level") for team in teams_of(model) if team.env_id == env_id), None)
