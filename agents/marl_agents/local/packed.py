"""A model's linear layers in the form that decodes fastest: a packed copy, if there is room for one."""

from collections.abc import Sequence
from typing import Any

import torch

from marl_agents.local.attention import one_by_one
from marl_agents.local.merging import is_mergeable, merged_weight
from marl_agents.local.norms import is_rms_norm, normalised
from marl_agents.local.precision import product_dtype
from marl_agents.local.switches import turned_off

_LARGE_MATRIX = 2**18  # for a smaller one, oneDNN takes longer to start than it saves


class PackedWeights:
    """Runs a model's linear layers in `dtype`, as its weights and its active adapter were at their first use.

    A decoding step has few rows, so it costs more to start an operation, or to cast or lay out a weight, than to do
    the arithmetic. So layers that read one input become one matrix, with their adapters and their norm merged in.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype = dtype
        self._fused: dict[tuple[Any, ...], _Fused | None] = {}

    @staticmethod
    def size(model: Any, dtype: torch.dtype, room: int) -> int:
        """The bytes of a copy of `model`, or 0 if it should have none, or one would take more than `room`."""
        size = model.num_parameters() * dtype.itemsize
        wanted = model.device.type in ("cpu", "cuda") and not getattr(model, "is_quantized", False)
        return size if wanted and size <= room and "packed_weights" not in turned_off(model) else 0

    def project(self, inputs: torch.Tensor, linears: tuple[Any, ...], norm: Any = None) -> Sequence[torch.Tensor]:
        """What `one_by_one` returns."""
        if linears not in self._fused:
            plain = all(map(is_mergeable, linears)) and (norm is None or is_rms_norm(norm))
            self._fused[linears] = _Fused(linears, norm, self._dtype) if plain else None
        fused = self._fused[linears]
        return one_by_one(inputs, linears, norm) if fused is None else fused(inputs)


def without_copy(inputs: torch.Tensor, linears: Sequence[Any], norm: Any = None) -> Sequence[torch.Tensor]:
    """What `one_by_one` returns, with no gradient. For a few rows in float32, oneDNN takes half the time of torch."""
    if product_dtype(inputs) != torch.float32 or not all(map(_suits_onednn, linears)):
        return one_by_one(inputs, linears, norm)
    inputs = inputs if norm is None else normalised(inputs, norm)
    return [_onednn_linear(inputs, linear.weight, linear.bias) for linear in linears]


def _suits_onednn(linear: Any) -> bool:
    plain = type(linear) is torch.nn.Linear and type(linear.weight) is torch.nn.Parameter
    return plain and linear.weight.dtype == torch.float32 and _gains_from_blocks(linear.weight)


def _onednn_linear(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(inputs, weight, bias, "none", [], "")


class _Fused:
    """Some linear layers side by side, after an RMS norm or none."""

    def __init__(self, linears: Sequence[Any], norm: Any, dtype: torch.dtype) -> None:
        self._sizes = [linear.out_features for linear in linears]
        weights, width = [merged_weight(linear) for linear in linears], linears[0].in_features
        weight = weights[0] if len(weights) == 1 and norm is None else torch.cat(weights)
        self._floor = None
        if norm is not None:  # x / sqrt(mean(x^2) + epsilon) = sqrt(width) x / hypot(|x|, sqrt(width epsilon))
            weight = weight.float().mul_(norm.weight.float() * width**0.5)
            self._floor = weight.new_tensor((width * norm.variance_epsilon) ** 0.5)
        self._dtype, self._weight = dtype, weight.to(dtype)
        biases = [linear.bias for linear in linears]
        self._bias = None if biases[0] is None else torch.cat(biases).to(dtype)
        if _gains_from_blocks(self._weight):
            self._weight = torch.ops.mkldnn._reorder_linear_weight(self._weight, 16)

    def __call__(self, inputs: torch.Tensor) -> Sequence[torch.Tensor]:
        if self._floor is not None:
            length = torch.linalg.vector_norm(inputs, dim=-1, keepdim=True, dtype=torch.float32)
            inputs = inputs / torch.hypot(length, self._floor)
        if inputs.dtype != self._dtype:
            inputs = inputs.to(self._dtype)
        if self._weight.is_mkldnn:
            outputs = _onednn_linear(inputs, self._weight, self._bias)
        else:
            outputs = torch.nn.functional.linear(inputs, self._weight, self._bias)
        return [outputs] if len(self._sizes) == 1 else outputs.split_with_sizes(self._sizes, -1)


def _gains_from_blocks(weight: torch.Tensor) -> bool:
    """Whether to lay a matrix out for oneDNN, once. A plain product does that on every call, however few its rows."""
    if not weight.is_cpu or not torch.backends.mkldnn.is_available():
        return False
    if weight.dtype == torch.bfloat16:
        return torch.cpu._is_avx512_bf16_supported()
    return weight.dtype == torch.float32 and torch.cpu._is_avx2_supported() and weight.numel() >= _LARGE_MATRIX
