"""What outlasts one forward pass: keys and values."""

from collections.abc import Sequence

import torch

from marl_agents.local.attention import Pair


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

    def keep(self, nodes: Sequence[int]) -> None:
        """Make these the first nodes, in their order. The tensors stay where they are, as a CUDA graph needs."""
        index = torch.tensor(nodes, dtype=torch.long)
        for pair in self._layers.values():
            for half in pair:
                half[: len(nodes)] = half[index]

    def extend(self, layer: int, nodes: torch.Tensor, new: Pair) -> Pair:
        for half, written in zip(self.of_layer(layer, new), new, strict=True):
            half.index_copy_(0, nodes, written)
        return self._layers[layer]

    def of_layer(self, layer: int, like: Pair) -> Pair:
        """All of a layer's room, for keys and values `like` these."""
        if layer not in self._layers:
            self._layers[layer] = self._allocate(like)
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
