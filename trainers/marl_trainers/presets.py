"""The settings that a user leaves open, chosen by the model's size."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from marl_agents import Episode
from marl_envs.core.state import role_of
from marl_envs.errors import unknown
from marl_trainers.algorithm import GROUP_SIZE
from marl_trainers.config import MultiAgentGRPOConfig
from marl_trainers.loading import Base

TINY, SMALL = 10**7, 10**9
_PRESETS: dict[str, dict[str, Any]] = {
    "tiny": {
        "warm_start_steps": 1000, "warm_start_batch_size": 32, "warm_start_learning_rate": 3e-3,
        "max_steps": 40, "tasks": 32, "learning_rate": 2e-4, "eval_episodes": 500,
    },
    "small": {
        "warm_start_steps": 130, "warm_start_batch_size": 4, "warm_start_learning_rate": 3e-4,
        "max_steps": 10, "tasks": 8, "learning_rate": 2e-5, "eval_episodes": 100,
    },
    # Larger models follow the prompts as they are, and would only learn the teacher's errors from it.
    "large": {
        "warm_start_steps": 0, "warm_start_batch_size": 32, "warm_start_learning_rate": 1e-5,
        "max_steps": 200, "tasks": 32, "learning_rate": 1e-6, "eval_episodes": 500, "max_completion_length": 512,
    },
}  # fmt: skip
ENDLESS = 10**6
"""The steps of a run that something else ends."""
_ADAPTER_RATE = 5
_RECALL_SHARE = 0.25
_SERVER_CAP = 2.0
_LONG_EPISODE = 128  # tokens


def with_presets(
    args: MultiAgentGRPOConfig,
    defaults: Mapping[str, Any],
    bases: Sequence[Base],
    sample: Sequence[Episode],
    *,
    adapters: bool,
) -> MultiAgentGRPOConfig:
    """A copy with open settings filled in: by the algorithm's `defaults`, and then by the largest model's size."""
    for name in defaults:
        if name not in (known := [option.name for option in fields(args)]):
            raise unknown("setting in the algorithm's defaults", name, known)
    defaults = {"weights": "shared", "num_generations": GROUP_SIZE, "memory": False, **defaults}
    if len(bases) > 1 or adapters:
        defaults["weights"] = "separate" if len(bases) > 1 else "shared" if defaults["weights"] == "shared" else "lora"
    args = _filled(args, defaults)
    parameters = max(base.model.num_parameters() for base in bases)
    size = "tiny" if parameters < TINY else "small" if parameters < SMALL else "large"
    preset: dict[str, Any] = _PRESETS[size] | {"warm_start_recall": _RECALL_SHARE if args.memory else 0.0}
    if size == "tiny" and _episode_tokens(bases, sample) > _LONG_EPISODE:  # so that a run still takes minutes
        preset |= {"warm_start_batch_size": 16, "tasks": 16, "max_steps": 20}
    preset["per_device_train_batch_size"] = preset.pop("tasks") * args.num_generations
    preset["max_steps"] = (preset["max_steps"] if args.max_generated_tokens is None else ENDLESS) * args.num_iterations
    if adapters or args.weights == "lora":
        preset["learning_rate"] *= _ADAPTER_RATE
        preset["warm_start_learning_rate"] *= 1 if size == "tiny" else _ADAPTER_RATE
    if args.rollout_server:
        preset["importance_cap"] = _SERVER_CAP
    if all(base.warmed for base in bases):
        preset["warm_start_steps"] = 0
    args = _filled(args, preset)
    if args.max_completion_length is None:
        limits = {role: _longest_move(base, role, sample) for base in bases for role in base.roles}
        args.max_completion_length = max(limits.values())
        own = {role: {"max_completion_length": limit} for role, limit in limits.items() if limit}
        args.roles = {role: own.get(role, {}) | args.roles.get(role, {}) for role in own | args.roles}
    return args


def _filled(args: MultiAgentGRPOConfig, values: Mapping[str, Any]) -> MultiAgentGRPOConfig:
    return replace(args, **{name: value for name, value in values.items() if getattr(args, name) is None})


def _lengths(base: Base, texts: Sequence[str]) -> list[int]:
    return list(map(len, base.tokenizer(texts, add_special_tokens=False)["input_ids"])) if texts else []


def _episode_tokens(bases: Sequence[Base], sample: Sequence[Episode]) -> float:
    """What the models read and write in a mean episode of the teacher's."""
    seen = [(to, event.text) for episode in sample for event in episode.events for to in event.to]
    seen += [item for episode in sample for item in episode.instructions.items()]
    total = sum(sum(_lengths(base, [text for to, text in seen if role_of(to) in base.roles])) for base in bases)
    return total / len(sample)


def _longest_move(base: Base, role: str, sample: Sequence[Episode]) -> int:
    """A quarter over the teacher's longest, or 0 if it never moved in this role."""
    texts = list({turn.text for episode in sample for turn in episode.turns if turn.role == role})
    return max((length + length // 4 + 4 for length in _lengths(base, texts)), default=0)
