"""What outlasts one forward pass: keys and values, and weights laid out for decoding."""

from collections.abc import Sequence
from typing import Any

import torch

from marl_agents.local.attention import Pair
from marl_agents.local.switches import turned_off

# In parameters. On a CPU smaller models gain nothing, and each role has its own copy.
_PACKED_SIZES = {"cpu": range(10**7, 10**9), "cuda": range(4 * 10**9)}


class Cache:
    """Each layer's keys and values by node, for decoding."""

    def __init__(self) -> None:
        self.capacity = 0
        self._layers: dict[int, Pair] = {}

    def reserve(self, size: int, most: int) -> None:
        """Make room for `size` nodes, and for some more while that stays within `most`."""
        if size > self.capacity:
            self.capacity = max(size, min(size * 3 // 2, most))
            for layer, old in self._layers.items():
                self._layers[layer] = self._allocate(old)
                for half, kept in zip(self._layers[layer], old, strict=True):
                    half[: len(kept)] = kept

    def extend(self, layer: int, nodes: torch.Tensor, new: Pair) -> Pair:
        if layer not in self._layers:
            self._layers[layer] = self._allocate(new)
        for half, written in zip(self._layers[layer], new, strict=True):
            half[nodes] = written
        return self._layers[layer]

    def _allocate(self, like: Pair) -> Pair:
        return Pair(*(half.new_empty(self.capacity, *half.shape[1:]) for half in like))


class Trunk:
    """A long prefix that several training passes share.

    Its own pass runs first, and keeps its graph. The later passes attend to detached copies of its keys and values,
    whose gradients add up and go back through that graph once.
    """

    def __init__(self) -> None:
        self._computed: dict[int, Pair] = {}
        self._copies: dict[int, Pair] = {}

    def extend(self, layer: int, nodes: torch.Tensor, new: Pair) -> Pair:
        self._computed.setdefault(layer, new)  # activation checkpointing runs the layer again
        return new

    def branches(self, length: int) -> "_Branches":
        """The store for the later passes. `length` is the trunk's, without padding."""
        for layer, pair in self._computed.items():
            self._copies[layer] = Pair(*(half.detach().requires_grad_(half.requires_grad) for half in pair))
        return _Branches(self._copies, length)

    def backward(self) -> None:
        halves = [
            (half, copy.grad)
            for layer, pair in self._computed.items()
            for half, copy in zip(pair, self._copies[layer], strict=True)
            if copy.grad is not None
        ]
        if halves:
            torch.autograd.backward([half for half, _ in halves], [grad for _, grad in halves])
        self._computed.clear()


class _Branches:
    def __init__(self, trunk: dict[int, Pair], length: int) -> None:
        self._trunk, self._length = trunk, length

    def extend(self, layer: int, nodes: torch.Tensor, new: Pair) -> Pair:
        return Pair(*(torch.cat([old[: self._length], own]) for old, own in zip(self._trunk[layer], new, strict=True)))


class PackedWeights:
    """16-bit copies of the linear layers, in the form that decodes fastest.

    Without them, for every token, a CPU's matrix library lays each weight out anew and a CUDA graph casts it again.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype = dtype
        self._packed: dict[torch.nn.Linear, tuple[torch.Tensor, torch.Tensor | None]] = {}

    @staticmethod
    def suit(model: Any, dtype: torch.dtype) -> bool:
        device = model.device.type
        if device == "cpu":
            helps = dtype == torch.bfloat16 and torch.cpu._is_avx512_bf16_supported()
        else:
            helps = dtype != model.dtype
        fits = model.num_parameters() in _PACKED_SIZES.get(device, ())
        return helps and fits and "packed_weights" not in turned_off(model)

    def project(self, inputs: torch.Tensor, *linears: Any) -> Sequence[torch.Tensor]:
        return [self._forward(layer, inputs) if type(layer) is torch.nn.Linear else layer(inputs) for layer in linears]

    def _forward(self, layer: torch.nn.Linear, inputs: torch.Tensor) -> torch.Tensor:
        if layer not in self._packed:  # on first use, so that other roles' adapters are left out
            weight, bias = layer.weight.to(self._dtype), None if layer.bias is None else layer.bias.to(self._dtype)
            self._packed[layer] = torch.ops.mkldnn._reorder_linear_weight(weight, 16) if weight.is_cpu else weight, bias
        if inputs.is_cpu:
            return torch.ops.mkldnn._linear_pointwise.default(inputs.bfloat16(), *self._packed[layer], "none", [], "")
        return torch.nn.functional.linear(inputs, *self._packed[layer])
