"""All contact with the internals of TRL and of the `transformers` trainer.

TRL's own rollout computes one advantage a prompt, so it cannot carry credit by turn. The subclass of this bridge takes
over `training_step`, and hands TRL's loss one flat row of tokens at a time, with a weight and an advantage for each.
"""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar

import torch
from accelerate import PartialState  # type: ignore[import-untyped]
from accelerate.utils import patch_environment  # type: ignore[import-untyped]
from datasets import Dataset
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader
from transformers import PrinterCallback, ProgressCallback, Trainer
from trl import GRPOTrainer
from trl.generation import vllm_generation
from trl.trainer.utils import disable_dropout_in_model

from marl_agents import Episode
from marl_trainers.distributed import ranks
from marl_trainers.distributed.sharding import Shards
from marl_trainers.losses import Tokens
from marl_trainers.settings.config import TURN_LOSSES, MultiAgentGRPOConfig


def _unused_reward(**_: Any) -> list[float]:
    raise AssertionError("TRL requires a reward function, but rewards come from the environment")


class _Alone:
    """The accelerator as TRL's loss sees it. Processes make unequal numbers of passes, so none may wait for another."""

    num_processes = 1

    def __init__(self, accelerator: Any) -> None:
        self._accelerator = accelerator

    def gather(self, tensor: torch.Tensor) -> torch.Tensor:
        return torch.atleast_1d(tensor)

    def reduce(self, tensor: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        return tensor

    def __getattr__(self, name: str) -> Any:
        return getattr(self._accelerator, name)


class TRLBridge(GRPOTrainer):
    """TRL's trainer without its rollouts. A subclass writes `training_step`, `_keep_checkpoint` and `_save_weights`."""

    def __init__(self, model: Any, tokenizer: Any, args: MultiAgentGRPOConfig, **kwargs: Any) -> None:
        rows = Dataset.from_dict({"prompt": [""]})
        # With a KL term TRL would load the bare base as its reference. Ours is the warm-started policy.
        stock = copy.copy(args)
        stock.beta, stock.model_init_kwargs, stock.generation_batch_size = 0.0, None, args.per_device_train_batch_size
        stock.generation_batch_size *= args.world_size
        first, *others = getattr(model, "members", [model])
        stock.fsdp = None  # `Shards` does it: the stock wrapping would run collectives in every pass
        stock.use_vllm = False  # `VLLM` does it: TRL's own use of it knows one role and one turn
        with patch_environment(accelerate_use_fsdp="false"):
            super().__init__(first, _unused_reward, stock, rows, rows, tokenizer, **kwargs)
        for other in others:
            disable_dropout_in_model(other.to(stock.device))
        self.model = self.model_wrapped = model
        self.beta = stock.beta = args.beta
        stock.use_vllm = args.use_vllm
        stock.model_init_kwargs, stock.generation_batch_size, stock.fsdp = args.model_init_kwargs, None, args.fsdp
        self.aux_loss_enabled = False  # a mixture of experts trains without its router's balancing loss
        self._rates: Sequence[tuple[Sequence[torch.nn.Parameter], float]] = ()
        """Parameters with a learning rate of their own."""
        self._staging: Path | None = None
        self._shards: Shards | None = None
        self.remove_callback(PrinterCallback)
        self.remove_callback(ProgressCallback)

    def _send_telemetry(self) -> None:
        """TRL would report each new trainer to Hugging Face. A run on local files opens no connection."""

    def get_train_dataloader(self) -> DataLoader:
        """One empty batch a step. Tasks are a function of the seed and the step, which makes resuming exact."""
        steps: Any = range(self.args.max_steps)
        return DataLoader(steps, collate_fn=lambda _: {})

    def record(self, metrics: Mapping[str, float]) -> None:
        """Add values to the next log entry, which also goes to every `report_to`."""
        for name, value in metrics.items():
            self._metrics["train"][name].append(float(value))

    def show_turns(self, episodes: Sequence[Episode]) -> None:
        """Give `log_completions` the turns of `episodes` that have an advantage."""
        shown = [(episode, turn) for episode in episodes for turn in episode.turns if turn.advantage is not None]
        self._logs["prompt"] = [list(episode.view(turn)) for episode, turn in shown]
        self._logs["completion"] = [turn.text for _, turn in shown]
        self._logs["rewards"] = {"return": [episode.total(turn.agent) for episode, turn in shown]}
        self._logs["advantages"] = [turn.advantage for _, turn in shown]

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        """Every process logs the means over all of them."""
        if ranks.count() > 1 and self.model.training:
            shares = ranks.gathered(dict(self._metrics["train"]))
            self._metrics["train"].clear()
            for name, values in (item for share in shares for item in share.items()):
                self._metrics["train"][name] += values
        super().log(logs, start_time)

    def _wrap_model(self, model: Any, *args: Any, **kwargs: Any) -> Any:
        """What the loop clips and zeroes. Given the model itself, it would add DDP, and with it a second gradient."""
        if ranks.count() == 1:
            return model
        return torch.nn.ParameterList(self._shards.masters if self._shards else self.model.parameters())

    def create_optimizer(self, *args: Any, **kwargs: Any) -> Any:
        new = self.optimizer is None
        optimizer = super().create_optimizer(*args, **kwargs)
        for parameters, rate in self._rates if new else ():
            chosen = set(parameters)
            for group in list(optimizer.param_groups):
                moved = [parameter for parameter in group["params"] if parameter in chosen]
                group["params"] = [parameter for parameter in group["params"] if parameter not in chosen]
                optimizer.param_groups += [{**group, "params": moved, "lr": rate}] if moved else []
        if self._shards and new:
            self._shards.take_over(optimizer)
        return optimizer

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        if self._shards:
            self._shards.save(Path(output_dir), optimizer=self.optimizer, scheduler=self.lr_scheduler)
        else:
            super()._save_optimizer_and_scheduler(output_dir)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        if self._shards and checkpoint:
            self._shards.load(Path(checkpoint), optimizer=self.optimizer, scheduler=self.lr_scheduler)
        else:
            super()._load_optimizer_and_scheduler(checkpoint)
        if checkpoint and isinstance(self.lr_scheduler, torch.optim.lr_scheduler.LambdaLR):
            # The stored rate is for the budget that the run had. If it had fallen to 0, the next step would be lost.
            self.lr_scheduler.last_epoch -= 1
            self.lr_scheduler.step()

    def trl_loss(self, tokens: Tokens, step_turns: int) -> torch.Tensor:
        """The part of a step's loss that these `tokens` make, as a scalar. The step trains `step_turns` turns."""
        share: Any
        if self.loss_type in TURN_LOSSES:
            # Each turn is a row, and TRL weighs the rows.
            lengths = [len(turn.token_ids) for turn in tokens.turns]
            mask_T = torch.ones_like(tokens.weights)
            share = tokens.weights.sum() if self.loss_type == "vespo" else len(lengths) / step_turns
            divisor = mask_T.sum()
        else:
            # All tokens are one row. TRL clamps both the mask's sum and the divisor to at least 1, so both are scaled.
            lengths = [len(tokens.weights)]
            scale = len(tokens.weights) / tokens.weights.sum().clamp(max=1.0)
            share = tokens.weights.sum() if self.entropy_coef or self.loss_type == "bnpo" else 1
            mask_T, divisor = tokens.weights * scale, scale * share
        # TRL takes means over a pass, and divides them by this: one over the pass's share of the step.
        self.current_gradient_accumulation_steps = 1 / share

        def rows(values_T: torch.Tensor) -> torch.Tensor:
            return pad_sequence(list(values_T.split(lengths)), batch_first=True)

        ids_RT = rows(torch.ones_like(tokens.turn_index))
        inputs = {
            "prompt_ids": ids_RT[:, :0],
            "prompt_mask": ids_RT[:, :0],
            "completion_ids": ids_RT,
            "completion_mask": ids_RT,
            "tool_mask": rows(mask_T),
            "num_items_in_batch": divisor,
            "advantages": rows(tokens.advantages),
            "old_per_token_logps": rows(tokens.old_logprobs),
            "ref_per_token_logps": None if tokens.reference_logprobs is None else rows(tokens.reference_logprobs),
        }
        shared: Any = self.accelerator  # type: ignore[has-type]
        self.accelerator = _Alone(shared)
        try:
            return self.compute_loss((rows(tokens.logprobs), rows(tokens.entropies)), inputs)
        finally:
            self.accelerator = shared

    def scale_loss(self, on: bool) -> None:
        """Switch float16's loss scaler, which fails on a step that has no gradient."""
        if self.accelerator.scaler is not None:
            self.accelerator.scaler._enabled = on

    def _get_per_token_logps_and_entropies(self, model: Any, *args: Any, **kwargs: Any) -> tuple[Any, Any, None]:
        logprobs, entropies = model  # `trl_loss` passes the finished forward pass in the model's place
        return logprobs, entropies, None

    def _get_output_dir(self, trial: Any) -> str:
        return str(self._staging or self.args.output_dir)

    def write_checkpoint(self, folder: Path) -> None:
        """Save weights, optimiser, scheduler and state into `folder`, which is named `checkpoint-<step>`."""
        self._staging = folder.parent
        try:
            Trainer._save_checkpoint(self, self.model, None)
        finally:
            self._staging = None

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        self._keep_checkpoint()

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        if ranks.rank() == 0:  # all processes are called, and would write the same files at once
            self._save_weights(Path(output_dir or self.args.output_dir))

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        """The subclass has loaded the weights already."""

    def _keep_checkpoint(self) -> None:
        raise NotImplementedError

    def _save_weights(self, folder: Path) -> None:
        raise NotImplementedError


class _Process(PartialState):
    """The accelerator as TRL's vLLM code sees it. Every process has whole weights, and this holds on to none."""

    state = SimpleNamespace(deepspeed_plugin=None)


class VLLM:
    """TRL's link to vLLM, in this process or on a server. Here it sleeps between rollouts, not between turns."""

    _started: ClassVar[dict[object, "VLLM"]] = {}

    def __init__(self, model: Any, options: Mapping[str, Any]) -> None:
        self._link = vllm_generation.VLLMGeneration(model, _Process(), None, **options)
        self._sleeps, self._link.enable_sleep_mode = self._link.enable_sleep_mode, False
        self.served_model: str = ""
        """A server's name for its model."""
        if options["mode"] == "server":
            self.served_model = ranks.from_first(lambda: self._link.vllm_client.model)

    @classmethod
    def started(cls, model: Any, options: Mapping[str, Any]) -> "VLLM":
        """For this `model`, with these `options` of `VLLMGeneration`. It never stops, so later runs share it."""
        key = model.name_or_path, *options.items()
        if key not in cls._started:
            cls._started[key] = cls(model, options)
        return cls._started[key]

    @contextmanager
    def awake(self) -> Iterator[None]:
        """Hold vLLM's share of the GPU. Sleep discards the weights, so `load` must come first."""
        if self._sleeps:
            vllm_generation.empty_cache()
            self._link.llm.wake_up()
        try:
            yield
        finally:
            self._link.model = None
            if self._sleeps:
                self._link.llm.sleep(level=2)

    def load(self, model: Any) -> None:
        """Send the weights of `model`, with its active adapter merged in, and drop the keys and values of others."""
        self._link.model = model
        self._link.sync_weights()

    def generate(
        self, prompts: Sequence[Sequence[int]], settings: Sequence[dict[str, Any]]
    ) -> list[tuple[tuple[int, ...], tuple[float, ...]]]:
        """The ids and log-probabilities of a reply to each of the `prompts`, drawn here by its `settings`."""
        inputs = [{"prompt_token_ids": list(prompt)} for prompt in prompts]
        parameters = [vllm_generation.SamplingParams(**fields, detokenize=False) for fields in settings]
        drawn = []
        for output in self._link.llm.generate(inputs, sampling_params=parameters, use_tqdm=False):
            (reply,) = output.outputs
            logprobs = tuple(row[token].logprob for token, row in zip(reply.token_ids, reply.logprobs, strict=True))
            drawn.append((tuple(reply.token_ids), logprobs))
        return drawn
