"""The three trainers that are compared. All keep float32 weights, and use TRL's loss and AdamW."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from engines import Generate, PaddedGenerate, transformers_engine, tree_engine
from meter import Meter
from transformers import PrinterCallback, Trainer
from trl import GRPOConfig, GRPOTrainer
from trl.trainer.utils import selective_log_softmax
from workloads import ROLE, Script, advantages, trained_turns

from marl_agents import Group, Turn
from marl_agents.local import forward
from marl_agents.local.decoding import Decoder
from marl_trainers import Algorithm, MultiAgentGRPOConfig, MultiAgentGRPOTrainer
from marl_trainers.samplers import Play


@dataclass(frozen=True)
class Setup:
    model: Any
    script: Script
    dtype: torch.dtype
    steps: int
    folder: str
    in_integers: bool = False
    """Whether `ours` is left to choose its precision, and takes 16-bit integers. TRL has no such choice."""

    @property
    def options(self) -> dict[str, Any]:
        """What the arms' configs have in common."""
        recompute = "activation_checkpointing" if hasattr(GRPOConfig, "activation_checkpointing") else None
        return {
            recompute or "gradient_checkpointing": False,
            "output_dir": self.folder,
            "max_steps": self.steps,
            "num_generations": self.script.workload.group,
            "max_completion_length": self.script.longest_reply,
            "bf16": self.dtype == torch.bfloat16,
            "use_cpu": self.model.device.type == "cpu",
            "learning_rate": 1e-6,
            "logging_steps": 1,
            "save_strategy": "no",
            "report_to": "none",
            "disable_tqdm": True,
        }

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.model.device.type, self.dtype, enabled=self.dtype != torch.float32)


def _row(turns: Sequence[Turn]) -> dict[str, list[int]]:
    first, ids = len(turns[0].prompt_ids), turns[-1].prompt_ids + turns[-1].token_ids
    mask = [0] * len(ids)
    for turn in turns:
        end = len(turn.prompt_ids) + len(turn.token_ids)
        assert ids[:end] == turn.prompt_ids + turn.token_ids, "an episode is not one row of tokens"
        mask[len(turn.prompt_ids) : end] = [1] * len(turn.token_ids)
    return {"prompt_ids": list(ids[:first]), "completion_ids": list(ids[first:]), "env_mask": mask[first:]}


class _Stock(GRPOTrainer):
    """TRL's own generation and loss. As in its tool loop, each turn is one call on the whole history."""

    def __init__(self, setup: Setup, meter: Meter, options: dict[str, Any]) -> None:
        self._setup, self._meter, script = setup, meter, setup.script
        setup.model.set_attn_implementation(script.workload.attention)
        rows = len(script.groups) * script.workload.group
        size = max(size for size in range(1, script.workload.rows + 1) if rows % size == 0)
        batches = {"per_device_train_batch_size": size, "gradient_accumulation_steps": rows // size}
        super().__init__(
            setup.model,
            lambda advantage, **_: advantage,
            GRPOConfig(**setup.options | batches | {"scale_rewards": "none"} | options),
            Dataset.from_dict({"prompt": [""] * len(script.groups)}),
            processing_class=script.codec.tokenizer,
            callbacks=[meter],
            rollout_func=lambda *_: self._rows(),
        )
        self.remove_callback(PrinterCallback)

    def _generator(self) -> Generate:
        return lambda prompts: self._generate_single_turn(prompts, None, {}, 1)[0]

    def _rows(self) -> dict[str, Any]:
        policy = self._meter.policy(transformers_engine(self.model, self._generator()))
        # Left to itself, TRL enters autocast for each token, and so casts every weight again.
        with self._meter.phase("environment"), self._setup.autocast():
            groups = self._setup.script.play(policy)
        self.model.float()  # continuous batching leaves the weights in bfloat16
        rows = [_row(turns) for group in groups for turns in trained_turns(group)]
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        return columns | {"logprobs": None, "advantage": np.concatenate(list(map(advantages, groups))).tolist()}

    def compute_loss(self, model: Any, inputs: dict[str, Any], **options: Any) -> torch.Tensor:
        self._meter.trained += int((inputs["completion_mask"] * inputs["tool_mask"])[inputs["advantages"] != 0].sum())
        return super().compute_loss(model, inputs, **options)


class _Padded(_Stock):
    """The same rows, but a row's cache lasts from turn to turn, and only completions go through the vocabulary."""

    def _generator(self) -> Generate:
        return PaddedGenerate(self.model, self.generation_config)

    def _get_per_token_logps_and_entropies(
        self, model: Any, ids: torch.Tensor, mask: torch.Tensor, kept: int, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor, None]:
        logits = model(input_ids=ids, attention_mask=mask, logits_to_keep=kept + 1, use_cache=False).logits
        logprobs = selective_log_softmax(logits[:, :-1], ids[:, -kept:])
        return logprobs, torch.zeros_like(logprobs), None  # entropies are only logged


def stock(setup: Setup) -> dict[str, Any]:
    workload = setup.script.workload
    options = workload.stock | {"transformers_continuous_batching_config": workload.batching}
    _Stock(setup, meter := Meter(setup.model, setup.script), options).train()
    return meter.result


def padded(setup: Setup) -> dict[str, Any]:
    _Padded(setup, meter := Meter(setup.model, setup.script), {}).train()
    return meter.result


def ours(setup: Setup, *, tie_half: bool = False) -> dict[str, Any]:
    """With `tie_half`, every second group has no advantage, as when all its episodes earn the same."""
    script, meter = setup.script, Meter(setup.model, setup.script)
    credits: dict[str, float] = {}

    def sampler(_: Any, play: Play, __: int) -> list[Group]:
        local = trainer._roster.local[ROLE]
        play._policies = {**play._policies, ROLE: meter.policy(tree_engine(local))}
        with meter.phase("environment"):
            groups = script.sample(play)
        local.release()
        for number, group in enumerate(groups):
            for turns, value in zip(trained_turns(group), advantages(group), strict=True):
                credits.update((turn.id, 0.0 if tie_half and number % 2 else value) for turn in turns)
        return groups

    class Counting(MultiAgentGRPOTrainer):
        def trl_loss(self, tokens: Any, step_turns: int) -> torch.Tensor:
            meter.trained += len(tokens.logprobs)
            return super().trl_loss(tokens, step_turns)

    algorithm = Algorithm(sampler=sampler, credit=lambda group: [credits.get(turn.id, 0.0) for turn in group.turns])
    size = script.workload.tasks * script.workload.group
    options: dict[str, Any] = setup.options | ({"bf16": None} if setup.in_integers else {})
    args = MultiAgentGRPOConfig(**options, per_device_train_batch_size=size, warm_start_steps=0, eval_episodes=0)
    trainer: Counting = Counting(
        setup.model, script.env, algorithm, args, processing_class=script.codec.tokenizer, callbacks=[meter]
    )
    with setup.autocast():  # a machine compiles these once, and keeps them
        Decoder.takes_kernels(setup.model)
        forward.takes_compiled_attention(setup.model)
    Trainer.train(trainer)  # the steps alone, without the scores and saved weights before and after them
    return meter.result


ARMS = {"stock": stock, "padded": padded, "ours": ours}
TIED = partial(ours, tie_half=True)
