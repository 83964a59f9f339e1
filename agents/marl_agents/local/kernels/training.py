"""Attention over a prefix tree with its gradient, as `training.c` computes them."""

import ctypes
import math
from typing import Any

import torch

from marl_agents.local.blocks import Row
from marl_agents.local.kernels.build import call, library
from marl_agents.local.kernels.keys import QUERIES, KeyLists, list_keys

_MOST_SHARES = 8  # each has a gradient of its own for all keys and values


def attention_kernels(heads: int, key_heads: int, depth: int) -> ctypes.CDLL | None:
    """The compiled functions for heads of this shape, or `None` where they cannot be had."""
    if heads % key_heads or heads // key_heads > QUERIES:
        return None
    return library("training.c", {"heads": heads, "key_heads": key_heads, "depth": depth}, torch.float32)


class CompiledAttention:
    """The attention of one row of tokens, in any layer. A key's place is its node."""

    def __init__(self, row: Row, heads: int, key_heads: int, depth: int) -> None:
        self._kernels = attention_kernels(heads, key_heads, depth)
        self._lists = list_keys(self._kernels, row, heads // key_heads)
        self._shapes = (len(row.run), heads, depth), (key_heads, depth), (key_heads, depth)
        self._last_node = row.paths.max()

    def __call__(self, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        """(T, heads, depth), like the scaled `queries`. The others are (nodes, key heads, depth)."""
        # C checks none of this.
        assert (queries.shape, keys.shape[1:], values.shape[1:]) == self._shapes
        assert len(keys) == len(values) > self._last_node
        inputs = (each.to("cpu", torch.float32).contiguous() for each in (queries, keys, values))
        return _Attention.apply(self._kernels, self._lists, *inputs)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernels: Any, lists: KeyLists, queries: torch.Tensor, *seen: torch.Tensor) -> Any:
        output, log_totals = torch.empty_like(queries), queries.new_empty(queries.shape[:2])
        call(kernels.attend, queries, *seen, output, log_totals, *lists, torch.get_num_threads())
        ctx.kernels, ctx.lists = kernels, lists
        ctx.save_for_backward(queries, *seen, output, log_totals)
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        queries, keys, *_ = saved = ctx.saved_tensors
        (nodes, key_heads, _), threads = keys.shape, torch.get_num_threads()
        shares = min(threads // math.gcd(threads, key_heads), _MOST_SHARES)  # so that each thread has equal work
        by_query, (by_key, by_value) = torch.empty_like(queries), keys.new_zeros(2, shares, *keys.shape)
        gradients = grad.contiguous(), by_query, by_key, by_value
        call(ctx.kernels.attend_backward, *saved, *gradients, *ctx.lists, nodes, shares, threads)
        return None, None, by_query, by_key.sum(0), by_value.sum(0)
