"""The frozen plan of a run, and the one table that gives each setting its part. No torch."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

REFUSED = "refused"
BUDGET = ("max_steps", "max_generated_tokens")
# A name belongs to the first row with a pattern that it matches. The rows hold the fields of the trainer's config, and
# the keys that `config.json` has beside them.
_TABLE = {
    REFUSED: """
        auto_find_batch_size batch_eval_metrics *_full_eval dataloader_drop_last dataloader_num_workers
        deepspeed eval_accumulation_steps fsdp_config gradient_accumulation_steps ignore_data_skip
        include_num_input_tokens_seen label_smoothing_factor load_best_model_at_end metric_for_best_model
        neftune_noise_alpha num_train_epochs parallelism_config per_device_eval_batch_size push_to_hub
        resume_from_checkpoint save_only_model torch_compile* train_sampling_strategy use_liger_kernel
        router_aux_loss_coef disable_dropout cast_lm_head_to_fp32 num_generations_eval ds3_gather_for_generation
        pad_to_multiple_of top_p top_k min_p generation_kwargs repetition_penalty cache_implementation
        vllm_importance_* vllm_structured_* vllm_tensor_parallel_size vllm_max_model_length
        importance_sampling_level reward_weights multi_objective_aggregation scale_rewards
        sync_ref_model ref_model_* top_entropy_quantile use_adaptive_entropy entropy_coef_* entropy_target
        max_tool_calling_iterations
        off_policy_mask_threshold use_bias_correction_kl log_completions_hub_repo log_multimodal
        *transformers_*""",
    "start": """
        env_id revision options unstored data_digest model base_mark policies seed model_init_kwargs trust_remote_code
        weights lora_rank memory memory_kwargs temperature max_completion_length chat_template_kwargs context_length
        roles trained_depth warm_start_*""",
    "rollouts": """
        max_steps max_generated_tokens per_device_train_batch_size generation_batch_size steps_per_generation
        num_generations shuffle_dataset data_seed processes pool_*""",
    "update": """
        algorithm algorithm_kwargs learning_rate lr_scheduler_* warmup_steps optim* adam_* weight_decay max_grad_norm
        beta delta epsilon epsilon_high num_iterations importance_cap fsdp loss_type sapo_* vespo_* entropy_coef
        mask_truncated_completions""",
    "scoring": "eval_data eval_episodes eval_samples eval_split score_base",
    "place": """
        output_dir run_name project report_to trackio_* hub_* disable_tqdm log_* logging_* save_* eval_* do_* debug
        use_cpu bf16 fp16 tf32 full_determinism micro_batch_tokens *_checkpointing* torch_empty_cache_steps use_cache
        rollout_server server_kwargs ray_* ddp_* local_rank accelerator_config dataloader_* enable_jit_checkpoint
        average_tokens_across_devices liger_kernel_config prediction_loss_only include_for_metrics greater_is_better
        restore_callback_states_from_checkpoint remove_unused_columns label_names length_column_name
        skip_memory_metrics num_completions_to_print use_vllm vllm_mode vllm_model_impl vllm_enable_sleep_mode
        vllm_gpu_memory_utilization vllm_server_* vllm_group_port""",
}


@cache
def part_of(name: str) -> str | None:
    """The part that holds the setting `name`: `REFUSED` if none can honour it, and `None` if the table lacks it."""
    for part, patterns in _TABLE.items():
        if any(fnmatchcase(name, pattern) for pattern in patterns.split()):
            return part
    return None


class Part(Mapping[str, Any]):
    """The settings of one part. They are read as keys or as attributes, and cannot be changed."""

    def __init__(self, part: str, settings: Mapping[str, Any]) -> None:
        vars(self).update({name: value for name, value in settings.items() if part_of(name) == part})

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{name} is not in this part of the plan")

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("a plan is frozen")

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))


@dataclass(frozen=True)
class Plan:
    """Every setting of a run, with none left open."""

    start: Part
    """The game, and the team as RL finds it: its models, their warm start and how they sample."""
    rollouts: Part
    """How many episodes are played."""
    update: Part
    """How the weights learn from them."""
    scoring: Part
    """The held-out scores in `result.json`."""
    place: Part
    """Where the run happens, in what precision, and what it logs and keeps."""

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "Plan":
        """The plan of a run whose `config.json` holds `config`."""
        settings = {"revision": 1, "trained_depth": 1.0, **config, **config["args"]}  # format 1 has neither
        return cls(*(Part(part, settings) for part in ("start", "rollouts", "update", "scoring", "place")))

    @property
    def experiment(self) -> dict[str, Any]:
        """All that is set but the seed and the place. Runs in which this is equal are repeats of one experiment."""
        settings = {**self.start, **self.rollouts, **self.update, **self.scoring}
        return {name: value for name, value in settings.items() if name != "seed" and value is not None}

    @property
    def fixed(self) -> dict[str, Any]:
        """The settings that a resume may not change: all but the place and the budget."""
        settings = {**self.start, **self.rollouts, **self.update, **self.scoring}
        return {name: value for name, value in settings.items() if name not in BUDGET}
