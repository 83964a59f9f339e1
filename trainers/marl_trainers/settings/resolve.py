"""Filling in what the user left open: from a resumed run, then the algorithm's defaults, then the model's size."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, TypedDict

from marl_envs import UsageError
from marl_envs.errors import unknown
from marl_trainers.algorithm import GROUP_SIZE, Algorithm
from marl_trainers.settings.config import TURN_LOSSES, MultiAgentGRPOConfig
from marl_trainers.settings.request import Request, merged
from marl_trainers.weighting import by_token

logger = logging.getLogger("marl_trainers")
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
    # Larger models follow the prompts as they are.
    "large": {
        "warm_start_steps": 0, "warm_start_batch_size": 32, "warm_start_learning_rate": 1e-5,
        "max_steps": 200, "tasks": 32, "learning_rate": 1e-6, "eval_episodes": 500,
    },
}  # fmt: skip
_FOR_ALL_SIZES = {
    "trained_depth": 1.0, "temperature": 1.0, "lr_scheduler_type": "constant_with_warmup", "warmup_steps": 0,
}  # fmt: skip
_NANO_WARM_START = {"warm_start_steps": 400, "warm_start_learning_rate": 8e-3}  # its optimiser is Muon
_SMALL_ON_LOADED_DATA = {"warm_start_steps": 100, "warm_start_batch_size": 8}  # real tasks vary more
# Where those episodes would miss some tasks, more are played, and RL goes on for longer. To pay for part of that, half
# the layers learn. The lower temperature spends fewer episodes on slips that greedy play would never make.
_FEW_TASKS = 800
_SMALL_ON_MANY_TASKS = {
    "warm_start_steps": 500, "warm_start_batch_size": 4, "warm_start_learning_rate": 2e-4, "trained_depth": 0.5,
    "max_steps": 60, "learning_rate": 4e-5, "lr_scheduler_type": "linear", "warmup_steps": 3, "temperature": 0.7,
}  # fmt: skip
_KEPT_ON_RESUME = (
    "warm_start_steps", "warm_start_batch_size", "warm_start_learning_rate", "warm_start_recall", "warm_start_teacher",
    "max_steps", "per_device_train_batch_size", "learning_rate", "eval_episodes", "max_completion_length", "roles",
    "temperature", "lr_scheduler_type", "warmup_steps",
)  # fmt: skip
ENDLESS = 10**6
"""The steps of a run that something else ends."""
_ADAPTER_RATE = 5
_STEPS_FOR_ONE_OF_WARMUP = 10
_RECALL_SHARE = 0.25
_SERVER_CAP = 2.0
_LONG_EPISODE, _MOVE_LIMIT, _THINKING_LIMIT = 128, 512, 4096  # tokens


class Lengths(TypedDict):
    """The teacher's play, in tokens: all that is read and written in a mean episode, and each role's longest move."""

    episode: float
    moves: dict[str, int]


@dataclass(frozen=True)
class ModelFacts:
    """What the presets need to know of the loaded models."""

    count: int
    parameters: int
    """Of the largest."""
    warmed: bool
    is_nano: bool
    has_layers: bool
    """Whether each one's layers can be told apart, so that some of them may be frozen."""
    thinks: bool
    """Whether a chat template has a place for thinking."""
    lengths: Callable[[str], Lengths] | None
    """Plays the named teacher, so only a setting that depends on it calls it. `None` if the game has no teacher."""


def with_defaults(
    request: Request, config: type[MultiAgentGRPOConfig], resumed: Mapping[str, Any]
) -> MultiAgentGRPOConfig:
    """A `config` of what `request` asks, over what the `resumed` run chose, over the algorithm's defaults."""
    known = [option.name for option in fields(config)]
    for name in request.defaults:
        if name not in known:
            raise unknown("setting in the algorithm's defaults", name, known)
    # Defaults and presets may have changed since a run began.
    kept = {name: value for name, value in resumed.items() if name in request.defaults or name in _KEPT_ON_RESUME}
    if resumed and "max_steps" not in request.asked:  # or the steps that were kept might never end
        kept["max_generated_tokens"] = resumed["max_generated_tokens"]
    if resumed:
        kept["trained_depth"] = resumed.get("trained_depth", 1.0)  # format 1 trained every layer
    settings = merged(request.defaults | kept, request.asked)
    _round_for_algorithm(settings, request.asked, "num_generations", "per_device_train_batch_size")
    settings.setdefault("save_steps", config.save_steps)
    for name in ("max_steps", "save_steps"):
        _round_for_algorithm(settings, request.asked, "num_iterations", name)
    args = config(**settings)
    _check_loss(args, request.algorithm)
    return args


def _check_loss(args: MultiAgentGRPOConfig, algorithm: Algorithm) -> None:
    """Refuse the settings of TRL's loss that the algorithm would leave without effect."""
    corrected = args.importance_cap is not None or args.engine or algorithm.schedule
    if algorithm.loss is not None:
        for name in ("loss_type", "entropy_coef", "epsilon", "epsilon_high", "delta"):
            if getattr(args, name) != getattr(MultiAgentGRPOConfig, name):
                raise UsageError(f"{name} is a setting of TRL's loss, and the algorithm has a loss of its own")
    elif args.loss_type in TURN_LOSSES and (algorithm.weighting is not by_token or corrected):
        raise UsageError(
            f"loss_type={args.loss_type!r} says how much each turn weighs, so it goes with no other weighting than "
            "by_token, and with no importance weights"
        )


def _round_for_algorithm(settings: dict[str, Any], asked: Mapping[str, Any], unit: str, name: str) -> None:
    """A recipe cannot know the algorithms that it will be given, so its numbers give way to their units."""
    size, value = settings.get(unit), settings.get(name)
    if unit not in asked and size and value and value >= 1 and value % size:
        settings[name] = max(1, int(value) // size) * size
        if name in asked:
            logger.warning("%s is %d, not %d, to be a multiple of %s (%d)", name, settings[name], value, unit, size)


def teacher_for(args: MultiAgentGRPOConfig, request: Request, is_nano: bool) -> str:
    """The scripted player that a model learns from.

    `nano` would learn generated tasks whole from the expert, and leave RL nothing to do. Anywhere else, a teacher that
    errs on purpose only does harm.
    """
    return args.warm_start_teacher or ("noisy" if is_nano and request.env.options["data"] is None else "expert")


def with_presets(args: MultiAgentGRPOConfig, request: Request, models: ModelFacts, tasks: int) -> MultiAgentGRPOConfig:
    """A copy of `args` with the settings that are still `None` chosen for these `models` and training `tasks`."""
    adapters = request.peft_config is not None
    if "weights" not in request.asked and (models.count > 1 or (adapters and args.weights != "shared")):
        args = replace(args, weights="separate" if models.count > 1 else "lora")
    size = "tiny" if models.parameters < TINY else "small" if models.parameters < SMALL else "large"
    teacher = teacher_for(args, request, models.is_nano or (models.warmed and size == "tiny"))
    args = replace(args, warm_start_teacher=teacher)
    preset: dict[str, Any] = _FOR_ALL_SIZES | _PRESETS[size]
    preset["warm_start_recall"] = _RECALL_SHARE if args.memory else 0.0
    if models.is_nano:
        preset |= _NANO_WARM_START
    if size == "small" and request.env.options["data"] is not None:
        preset |= _SMALL_ON_MANY_TASKS if tasks > _FEW_TASKS else _SMALL_ON_LOADED_DATA
    if models.warmed or models.lengths is None:
        preset["warm_start_steps"] = 0
    if size == "tiny" and _has_long_episodes(args, models, teacher):  # so that a run still takes minutes
        preset |= {"warm_start_batch_size": 16, "tasks": 16, "max_steps": 20}
    # With groups of one, a step takes more tasks and has as many episodes.
    episodes_per_task = GROUP_SIZE if args.num_generations == 1 else args.num_generations
    preset["per_device_train_batch_size"] = preset.pop("tasks") * episodes_per_task
    preset["max_steps"] = (preset["max_steps"] if args.max_generated_tokens is None else ENDLESS) * args.num_iterations
    if args.max_steps is not None:  # the first step of a warm-up has a rate of 0, which a short run cannot spare
        preset["warmup_steps"] = min(preset["warmup_steps"], args.max_steps // _STEPS_FOR_ONE_OF_WARMUP)
    if adapters or args.weights == "lora" or not models.has_layers:
        preset["trained_depth"] = 1.0
    if adapters or args.weights == "lora":
        preset["learning_rate"] *= _ADAPTER_RATE
        preset["warm_start_learning_rate"] *= 1 if size == "tiny" else _ADAPTER_RATE
    if args.engine:
        preset["importance_cap"] = _SERVER_CAP
        preset["temperature"] = 1.0  # by default, vLLM's log-probabilities leave out any other
    chosen = {name: value for name, value in preset.items() if getattr(args, name) is None}
    thinks = models.thinks and (args.chat_template_kwargs or {}).get("enable_thinking", True)
    if args.max_completion_length is None and thinks and not chosen.get("warm_start_steps", args.warm_start_steps):
        chosen["max_completion_length"] = _THINKING_LIMIT
    elif args.max_completion_length is None:
        moves = models.lengths(teacher)["moves"] if models.lengths and size != "large" else {}
        limits = {role: longest + longest // 4 + 4 for role, longest in moves.items()}
        chosen["max_completion_length"] = max(limits.values(), default=_MOVE_LIMIT)
        chosen["roles"] = merged({role: {"max_completion_length": limit} for role, limit in limits.items()}, args.roles)
    return replace(args, **chosen)


def _has_long_episodes(args: MultiAgentGRPOConfig, models: ModelFacts, teacher: str) -> bool:
    """False, without a look, if no open setting depends on it."""
    matters = (
        args.per_device_train_batch_size is None
        or (args.max_steps is None and args.max_generated_tokens is None)
        or (args.warm_start_batch_size is None and args.warm_start_steps != 0)
    )
    return matters and models.lengths is not None and models.lengths(teacher)["episode"] > _LONG_EPISODE
