"""The trainer's settings: TRL's config, with those of teams added."""

import copy
import os
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, Self

import torch
from trl import GRPOConfig

from marl_agents.redaction import without_secrets
from marl_envs import UsageError
from marl_envs.core.game import PLAYERS
from marl_envs.errors import unknown
from marl_trainers.distributed import ranks
from marl_trainers.settings.plan import REFUSED, part_of
from marl_trainers.settings.request import storable

_CORRECTION_SETTINGS = ("correction", "mode", "clip_max", "clip_min", "cap")
_INSTEAD = {
    **dict.fromkeys(("top_p", "top_k", "min_p", "repetition_penalty"), "the loss would not match the sampler"),
    **dict.fromkeys(("scale_rewards", "importance_sampling_level"), "the algorithm decides this"),
    "gradient_accumulation_steps": "raise per_device_train_batch_size; micro_batch_tokens bounds the memory",
    "num_train_epochs": "set max_steps",
    "resume_from_checkpoint": "pass it to train()",
    "disable_dropout": "dropout is always off",
    **{f"vllm_importance_sampling_{end}": "set importance_cap" for end in _CORRECTION_SETTINGS},
    "vllm_max_model_length": "set context_length",
    "vllm_tensor_parallel_size": "processes play unequal numbers of turns; split the model in a vllm_mode=server",
    "fsdp_config": "fsdp has one layout",
}
# What `accelerate launch` may ask for in the environment, with the values that we can honour.
_LAUNCH_OPTIONS = {
    "ACCELERATE_MIXED_PRECISION": ("no", "bf16", "fp16"),
    "ACCELERATE_USE_DEEPSPEED": ("false",),
    "ACCELERATE_USE_MEGATRON_LM": ("false",),
    "ACCELERATE_USE_PARALLELISM_CONFIG": ("false",),
    "FSDP_ACTIVATION_CHECKPOINTING": ("false",),
    "FSDP_AUTO_WRAP_POLICY": ("no_wrap",),
    "FSDP_CPU_RAM_EFFICIENT_LOADING": ("false",),
    "FSDP_OFFLOAD_PARAMS": ("false",),
    "FSDP_RESHARD_AFTER_FORWARD": ("false",),
}
_SERVER_SETTINGS = ("timeout", "retries", "concurrency")
_VLLM_SETTINGS = {
    "colocate": ("vllm_enable_sleep_mode", "vllm_gpu_memory_utilization", "vllm_model_impl"),
    "server": (
        "vllm_server_base_url",
        "vllm_server_host",
        "vllm_server_port",
        "vllm_server_timeout",
        "vllm_group_port",
    ),
}
_WEIGHTS = ("shared", "lora", "separate")
ROLE_SETTINGS = ("temperature", "max_completion_length", "chat_template_kwargs", "learning_rate")
TOKEN_LOSSES = ("dapo", "bnpo", "cispo")
"""The values of `loss_type` that treat each token alone. `TURN_LOSSES` take a turn as one of TRL's sequences."""
TURN_LOSSES = ("grpo", "dr_grpo", "sapo", "luspo", "vespo")


@dataclass
class MultiAgentGRPOConfig(GRPOConfig):
    """`GRPOConfig` for teams. What is not set here comes from the algorithm's defaults and the model's size."""

    max_steps: int | None = None
    learning_rate: float | None = None
    per_device_train_batch_size: int | None = None
    """Episodes a step: the number of tasks times `num_generations`."""
    num_generations: int | None = None
    """The size of a group: 8, unless the algorithm has its own."""
    max_completion_length: int | None = None
    """Tokens a move."""
    temperature: float | None = None
    lr_scheduler_type: str | None = None
    warmup_steps: float | None = None
    logging_steps: float = 1
    save_steps: float = 10
    save_total_limit: int | None = 2
    eval_strategy: str = "steps"
    eval_steps: float | None = 10
    seed: int = 0
    disable_tqdm: bool = False
    disable_dropout: bool = True
    use_bias_correction_kl: bool = False
    ddp_timeout: int = 86400
    """The other processes wait this many seconds while the first warm-starts and evaluates."""
    fsdp: bool | None = None
    """Shard master weights and the optimiser's state over the processes. An FSDP config of `accelerate` sets it."""

    max_generated_tokens: int | None = None
    """End RL when the rollouts have generated this many tokens, which compares samplers at an equal cost."""
    algorithm_kwargs: dict[str, Any] = field(default_factory=dict)
    """The algorithm's own settings."""
    weights: str | None = None
    """`shared`: one model for all roles. `lora`: an adapter a role on one frozen base. `separate`: a model a role."""
    memory: bool | None = None
    """Give every trained role a memory."""
    memory_kwargs: dict[str, Any] = field(default_factory=dict)
    """Fields of `marl_agents.memory.MemorySettings`."""
    importance_cap: float | None = None
    """Weigh each token by min(p_now / p_sampler, cap), for turns that other weights or another engine drew.
    With `use_vllm` or a `rollout_server` it is 2 by default."""
    pool_share: float = 0.0
    """The share of each step's tasks in which one role is played by earlier weights, drawn from a pool."""
    pool_size: int = 4
    pool_interval: int = 5
    """The rollouts between two additions to the pool."""
    lora_rank: int = 16
    trained_depth: float | None = None
    """The share of the layers that learn, counted from the output. Below 1, all other weights stay as they are."""
    roles: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By role, its own `temperature`, `max_completion_length`, `chat_template_kwargs` or `learning_rate`."""
    context_length: int | None = None
    """By default, the model's own."""
    micro_batch_tokens: int = 2048
    """Distinct tokens in one forward and backward pass."""
    eval_episodes: int | None = None
    """Held-out tasks for each score in `result.json`, and half as many for each validation. 0 skips both."""
    eval_samples: int = 1
    """Sampled scores spend their `eval_episodes` on this many episodes a task, for pass@k. 0 skips them."""
    eval_split: str = "test"
    """`validation` leaves the test sets untouched, for tuning."""
    score_base: bool = True
    """Score the model as it is given, before any warm start."""

    ray_address: str | None = None
    """The cluster for co-training. By default, Ray starts on this machine."""
    ray_resources: dict[str, dict[str, float]] = field(default_factory=dict)
    """By role: its actor's `num_gpus`, `num_cpus` and custom resources."""
    rollout_server: str | None = None
    """The address of a vLLM server that draws the training rollouts, on adapters that it reloads."""
    server_kwargs: dict[str, Any] = field(default_factory=dict)
    """`timeout`, `retries` and `concurrency`, for a vLLM server's rollouts and for roles that a server plays."""

    warm_start_steps: int | None = None
    """Supervised steps on scripted play before RL. 0 skips the warm start."""
    warm_start_batch_size: int | None = None
    """Episodes a supervised step."""
    warm_start_learning_rate: float | None = None
    warm_start_teacher: str | None = None
    """The scripted player to learn from: `noisy` for `nano` on generated tasks, and otherwise `expert`."""
    warm_start_successes_only: bool = False
    """Keep only the teacher's successful episodes."""
    warm_start_recall: float | None = None
    """The share of the teacher's episodes that are shown with recalled memory, so that a model learns to read it."""

    def __new__(cls, *values: Any, **named: Any) -> Self:
        self = super().__new__(cls)
        vars(self)["_given"] = dict(zip((option.name for option in fields(cls)), values, strict=False)) | named
        return self

    def asked(self) -> dict[str, Any]:
        """The settings that were named in the constructor, even at their default, or have been assigned since."""
        defaults = {option.name: option.default for option in fields(self) if option.init}
        given = vars(self)["_given"]
        # `dataclasses.replace` and argument parsers name every field. `None` leaves a setting open.
        names_all = given.keys() >= defaults.keys()
        asked = {
            name: value for name, value in given.items() if value != defaults[name] or not (names_all or value is None)
        }
        return asked | {name: getattr(self, name) for name in defaults if getattr(self, name) != self._at_first[name]}

    def to_dict(self) -> dict[str, Any]:
        """The settings as trackers get them, with no key or password."""
        return without_secrets(super().to_dict())

    @property
    def n_gpu(self) -> int:
        """A process trains on one GPU, however many it sees. `transformers` would copy the model to them all."""
        return min(super().n_gpu, 1)

    @property
    def engine(self) -> str | None:
        """The name of the setting by which vLLM draws the rollouts, if one does."""
        return "use_vllm" if self.use_vllm else "rollout_server" if self.rollout_server else None

    def __post_init__(self) -> None:
        self._refuse_unsupported()
        self._check_ranges()
        self._check_vllm()
        self.use_cpu: bool = self.use_cpu or not torch.accelerator.is_available()
        if self.use_cpu and self.ddp_backend in (None, "gloo"):
            ranks.join_on_cpu(self.ddp_timeout)
        self._follow_launcher()
        self.activation_checkpointing: bool = bool(self.activation_checkpointing or self.gradient_checkpointing)
        if self.eval_episodes == 0:
            self.eval_strategy = "no"
        size = self.per_device_train_batch_size or self.generation_batch_size
        if self.generation_batch_size not in (None, size) or self.steps_per_generation not in (None, 1):
            raise UsageError("each rollout is one optimiser step: set only per_device_train_batch_size")
        if size is not None and size % (self.num_generations or 1):
            raise UsageError(f"per_device_train_batch_size ({size}) must be a multiple of num_generations")
        self._validate_in_base_classes(size)
        self._at_first = {option.name: copy.copy(getattr(self, option.name)) for option in fields(self)}

    def _validate_in_base_classes(self, size: int | None) -> None:
        """They need numbers, so they get stand-ins for what is still to be chosen."""
        undecided: dict[str, Any] = {"per_device_train_batch_size": size, "fsdp_config": None}
        undecided |= {name: getattr(self, name) for name in ("max_steps", "bf16", "num_generations", "fsdp")}
        for name, stand_in in {"lr_scheduler_type": "constant", "warmup_steps": 0}.items():
            if getattr(self, name) is None:
                undecided[name] = None
                setattr(self, name, stand_in)
        self.fsdp, self.num_generations = None, max(2, self.num_generations or 2)
        self.per_device_train_batch_size, self.max_steps = self.num_generations, self.max_steps or 1
        undecided["per_device_eval_batch_size"] = self.per_device_eval_batch_size
        self.per_device_eval_batch_size: int = self.num_generations
        self.bf16: bool | None = bool(self.bf16)
        self.generation_batch_size: int | None = None
        self.steps_per_generation: int | None = 1
        try:
            super().__post_init__()
        except ValueError as error:
            raise UsageError(str(error)) from error
        for name, value in (undecided | {"generation_batch_size": None, "pad_to_multiple_of": None}).items():
            setattr(self, name, value)

    def _follow_launcher(self) -> None:
        for name, honoured in _LAUNCH_OPTIONS.items():
            if (value := os.environ.get(name, honoured[0])).lower() not in honoured:
                raise UsageError(f"accelerate's {name}={value} is not supported; it can be {', '.join(honoured)}")
        precision = os.environ.get("ACCELERATE_MIXED_PRECISION")
        sharded = os.environ.get("ACCELERATE_USE_FSDP", "").lower() == "true"
        for name, asked in {"bf16": precision == "bf16", "fsdp": sharded}.items():
            if asked and getattr(self, name) is False:
                raise UsageError(f"{name}=False contradicts accelerate's config")
            if asked:
                setattr(self, name, True)
        self.fp16: bool = self.fp16 or precision == "fp16"

    def _refuse_unsupported(self) -> None:
        inherited = {option.name for option in fields(GRPOConfig)}
        for option in fields(self):
            # An option that a later TRL adds has no part, and is refused too.
            if option.name in inherited and part_of(option.name) in (REFUSED, None) and option.default is not MISSING:
                value = getattr(self, option.name)
                # The base classes turn some defaults into other empty values, and `replace` passes those back in.
                unset = value == option.default or (not value and option.default in (None, "auto"))
                if not unset:
                    why = _INSTEAD.get(option.name, "the multi-agent trainer cannot honour it")
                    raise UsageError(f"{option.name}={value!r} is not supported: {why}")

    def _check_vllm(self) -> None:
        if self.use_vllm and self.rollout_server:
            raise UsageError("set use_vllm or rollout_server, not both")
        if self.vllm_mode not in _VLLM_SETTINGS:
            raise unknown("vllm_mode", self.vllm_mode, _VLLM_SETTINGS)
        if self.vllm_mode != GRPOConfig.vllm_mode and not self.use_vllm:
            raise UsageError("vllm_mode needs use_vllm=true")
        for mode, names in _VLLM_SETTINGS.items():
            for name in names:
                if getattr(self, name) != getattr(GRPOConfig, name) and not (self.use_vllm and self.vllm_mode == mode):
                    raise UsageError(f"{name} needs use_vllm=true and vllm_mode={mode}")
        if not 0 < self.vllm_gpu_memory_utilization <= 1:
            raise UsageError(f"vllm_gpu_memory_utilization is a share of a GPU, not {self.vllm_gpu_memory_utilization}")

    def _check_ranges(self) -> None:
        least = {
            "max_steps": 0, "warm_start_steps": 0, "eval_episodes": 0, "beta": 0, "learning_rate": 0, "seed": 0,
            "warm_start_learning_rate": 0, "epsilon": 0, "num_generations": 1, "per_device_train_batch_size": 1,
            "warm_start_batch_size": 1, "lora_rank": 1, "micro_batch_tokens": 1, "num_iterations": 1,
            "max_generated_tokens": 1, "importance_cap": 1, "eval_samples": 0, "warm_start_recall": 0,
            "pool_share": 0, "pool_size": 1, "pool_interval": 1,
        }  # fmt: skip
        for name, bound in least.items():
            if (value := getattr(self, name)) is not None and not value >= bound:
                raise UsageError(f"{name} must be at least {bound}, not {value}")
        if self.pool_share > 1:
            raise UsageError(f"pool_share must be at most 1, not {self.pool_share}")
        if self.trained_depth is not None and not 0 < self.trained_depth <= 1:
            raise UsageError(f"trained_depth is a share of the layers, above 0 and at most 1, not {self.trained_depth}")
        if self.weights not in (None, *_WEIGHTS):
            raise unknown("weights", self.weights, _WEIGHTS)
        if self.warm_start_teacher not in (None, *PLAYERS):
            raise unknown("teacher", self.warm_start_teacher, PLAYERS)
        if self.loss_type not in TOKEN_LOSSES + TURN_LOSSES:
            raise unknown("loss_type", self.loss_type, TOKEN_LOSSES + TURN_LOSSES)
        if self.eval_split not in ("test", "validation"):
            raise unknown("eval_split", self.eval_split, ("test", "validation"))
        if (self.importance_cap is not None or self.engine) and self.num_iterations > 1:
            raise UsageError(f"{self.engine or 'importance_cap'} needs num_iterations=1")
        for name in self.server_kwargs:
            if name not in _SERVER_SETTINGS:
                raise unknown("server setting", name, _SERVER_SETTINGS)
        for settings in self.roles.values():
            for name in settings:
                if name not in ROLE_SETTINGS:
                    raise unknown("role setting", name, ROLE_SETTINGS)
            rate = settings.get("learning_rate", 0)
            if not isinstance(rate, int | float) or not rate >= 0:
                raise UsageError(f"a role's learning_rate is a number from 0 up, not {rate!r}")
        for name in ("max_steps", "save_steps"):
            # A checkpoint between two uses of one rollout could not be resumed exactly.
            if self.num_iterations > 1 and (getattr(self, name) or 0) % self.num_iterations:
                raise UsageError(f"{name} must be a multiple of num_iterations ({self.num_iterations})")


def settings_to_resume(config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that start again the run whose `config.json` holds `config`."""
    settings = config.get("asked")
    if settings is None:  # format 1 has only the resolved settings
        defaults = storable(MultiAgentGRPOConfig().to_dict())
        settings = {name: value for name, value in config["args"].items() if value != defaults.get(name, value)}
    of_the_machine = ("use_cpu", "dataloader_pin_memory", "do_eval", "ray_address")
    return {name: value for name, value in settings.items() if name not in of_the_machine}
