"""A linear layer and its active adapters as one matrix."""

from typing import Any

import torch
from peft.tuners import lora


def _adapters(linear: Any) -> list[str]:
    """The LoRA adapters that add to a layer's output now."""
    if type(linear) is not lora.Linear or linear.disable_adapters:
        return []
    return [name for name in linear.active_adapters if name in linear.lora_A]


def is_mergeable(linear: Any) -> bool:
    """Whether a layer is a plain one, or plain LoRA on one. Variants such as DoRA are not sums of matrices."""
    if type(linear) is not lora.Linear:
        return type(linear) is torch.nn.Linear
    special = any(name in linear.lora_variant or linear.lora_bias[name] for name in _adapters(linear))
    return type(linear.base_layer) is torch.nn.Linear and not linear.merged and not special


def merged_weight(linear: Any) -> torch.Tensor:
    weight = linear.weight
    for name in _adapters(linear):
        down, up = linear.lora_A[name].weight.float(), linear.lora_B[name].weight.float()
        with torch.autocast(weight.device.type, enabled=False):
            weight = torch.addmm(weight.float(), up, down, alpha=linear.scaling[name])
    return weight
