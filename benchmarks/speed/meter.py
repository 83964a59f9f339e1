"""Measuring a trainer's last step: time and tokens by phase, and memory."""

import ctypes
import gc
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from resident import resident_sizes
from transformers import TrainerCallback
from workloads import Engine, Forced, Script

from marl_agents import Reply, Request


def now(device: torch.device) -> float:
    if device.type != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter()


def free_memory() -> None:
    """So that an arm's peak owes nothing to the arm before it."""
    gc.collect()
    torch.cuda.empty_cache()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


class Meter(TrainerCallback):
    """All of a step that is not inside `phase` counts as the update, the optimiser included."""

    def __init__(self, model: Any, script: Script) -> None:
        self._model, self._script, self._watch = model, script, ExitStack()
        model.get_input_embeddings().register_forward_hook(self._count)
        self.result: dict[str, Any] = {}
        self._reset()

    def _reset(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self.computed: Counter[str] = Counter()
        self.trained = 0
        """The tokens that reached the loss. The arm counts them."""
        self._phase, self._since = "update", now(self._model.device)

    def _count(self, _: Any, inputs: Sequence[torch.Tensor], __: Any) -> None:
        self.computed[self._phase] += inputs[0].numel()

    def _enter(self, phase: str) -> None:
        moment = now(self._model.device)
        self.seconds[self._phase] += moment - self._since
        self._phase, self._since = phase, moment

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        outer = self._phase
        self._enter(name)
        yield
        self._enter(outer)

    def policy(self, engine: Engine) -> Forced:
        """A policy for one step, whose time counts as the rollout."""
        meter = self

        class Timed(Forced):
            def act(self, requests: Sequence[Request]) -> list[Reply]:
                with meter.phase("rollout"):
                    return super().act(requests)

        self._policy = Timed(self._script, engine)
        return self._policy

    def generated(self) -> int:
        said, wanted = (
            [(reply.prompt_ids, reply.token_ids) for batch in batches for reply in batch]
            for batches in (self._policy.batches, self._script.batches)
        )
        assert said == wanted, "the transcripts differ from the script's"
        return sum(len(reply) for _, reply in said)

    def on_train_begin(self, *_: Any, optimizer: Any, **__: Any) -> None:
        """A step with no gradient allocates the optimiser's state, which a run does only once."""
        for parameter in self._model.parameters():
            parameter.grad = torch.zeros_like(parameter)
        optimizer.step()
        optimizer.zero_grad()

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._sizes = self._watch.enter_context(resident_sizes(0.05))
        if self._model.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats()
        self._reset()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self._enter("update")
        self._watch.close()
        peak = torch.cuda.max_memory_allocated() if self._model.device.type == "cuda" else max(self._sizes)
        self.result = {
            "seconds": {"step": sum(self.seconds.values()), **self.seconds},
            "tokens": {"generated": self.generated(), "trained": self.trained},
            "tokens_computed": dict(self.computed),
            "peak_gb": peak / 1e9,
        }

    def on_log(self, *_: Any, logs: dict[str, Any], **__: Any) -> None:
        if "grad_norm" in logs:
            self.result["grad_norm"] = logs["grad_norm"]
