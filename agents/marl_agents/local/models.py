"""Loading models, and choosing their device and precision."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from marl_agents.local.checks import check_on_accelerator
from marl_agents.local.policy import LocalPolicy
from marl_agents.local.switches import allow_integer_products
from marl_agents.policy import Sampling
from marl_envs import UsageError


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def best_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware multiplies it natively. Elsewhere it is emulated, and slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def cast_weights(model: Any, dtype: torch.dtype) -> None:
    """Unlike `model.to`, this leaves alone quantised weights, and buffers such as the rotary frequencies."""
    for parameter in model.parameters():
        packed = not parameter.is_floating_point() or parameter.element_size() == 1 or hasattr(parameter, "quant_state")
        if not packed:
            parameter.data = parameter.data.to(dtype)


def load_model(name: str, kind: Any = AutoModelForCausalLM, /, **options: Any) -> tuple[Any, Any]:
    """A model and its tokenizer, from a hub id or a folder."""
    if Path(name).expanduser().is_dir():
        name = str(Path(name).expanduser())
    elif name.count("/") > 1 or name.startswith((".", "/", "~")) or ("/" in name and Path(name).parent.is_dir()):
        raise UsageError(f"{name}: no such folder")
    shared = {key: options[key] for key in ("revision", "trust_remote_code", "token") if key in options}
    try:
        model = kind.from_pretrained(name, **options)
        return model, AutoTokenizer.from_pretrained(name, **shared)
    except Exception as error:  # the hub client, the network and each weight format raise their own kinds
        cause = str(error).strip().splitlines()[:1]
        raise UsageError(f"cannot load the model {name}: {''.join(cause) or type(error).__name__}") from error


class ModelShelf:
    """Keeps one copy of each model, however many roles and adapters use it."""

    def __init__(self) -> None:
        self._models: dict[tuple[str, str | None], tuple[Any, Any]] = {}
        self._wrapped: dict[tuple[str, str | None], PeftModel] = {}

    def policy(self, source: str, adapter: str | None, sampling: Sampling, revision: str | None = None) -> LocalPolicy:
        """A policy on the model at `source`, at a hub `revision` if one is given, with the adapter in that folder."""
        name = source, revision
        if name not in self._models:
            model, tokenizer = load_model(source, revision=revision)
            cast_weights(model, best_dtype(best_device()))
            allow_integer_products(model)
            self._models[name] = model.to(best_device()), tokenizer
            check_on_accelerator(model)
        model, tokenizer = self._models[name]
        label = None
        if adapter is not None:
            label = f"adapter_{len(getattr(model, 'peft_config', ()))}"
            if name in self._wrapped:
                self._wrapped[name].load_adapter(adapter, label)
            else:
                self._wrapped[name] = PeftModel.from_pretrained(model, adapter, label)

        @contextmanager
        def activate() -> Iterator[None]:
            wrapped = self._wrapped.get(name)
            if wrapped is not None and label is not None:
                wrapped.set_adapter(label)
            with wrapped.disable_adapter() if wrapped is not None and label is None else nullcontext():
                yield

        return LocalPolicy(model, tokenizer, sampling, activate)
