"""Attention over a prefix tree, in which each token sees its ancestors."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Protocol

import torch

from marl_agents.local.kernels.training import CompiledAttention
from marl_agents.local.norms import normalised

_KEPT_DEPTHS = 8  # the backward pass recomputes the weights of longer paths, so that memory is linear in the tokens


class Pair(NamedTuple):
    keys: torch.Tensor  # (tokens, key heads, depth)
    values: torch.Tensor


class Store(Protocol):
    def extend(self, layer: int, nodes: torch.Tensor, new: Pair) -> Pair:
        """Take in the row's keys and values, and return all that the row may attend to."""


def one_by_one(inputs: torch.Tensor, linears: Sequence[Any], norm: Any = None) -> Sequence[torch.Tensor]:
    """The output of each of the `linears` for `inputs`, after a `norm` if one is given."""
    inputs = inputs if norm is None else normalised(inputs, norm)
    return [linear(inputs) for linear in linears]


class Buckets(NamedTuple):
    """A row's blocks, in batches of one shape. Each index takes a tensor's first two axes as one."""

    heads: int
    queries: torch.Tensor
    """The queries of bucket after bucket, each (blocks, heads, width) but flat."""
    back: torch.Tensor
    """(T * heads,): where each query went."""
    keys: list[torch.Tensor]
    """For each bucket, (blocks * key heads, length): rows of what the store returns."""
    masks: list[torch.Tensor]
    """For each bucket, (blocks, 1, width, some length), to add to the scores of its last keys."""
    fused: bool = False
    """Whether torch's own kernel attends. Then `keys` are flat lists of nodes, and a mask covers all its scores."""


@dataclass
class Plan:
    """One forward pass over a row of T tokens."""

    ids: torch.Tensor  # (T,)
    nodes: torch.Tensor  # (T,)
    positions: torch.Tensor  # (T,)
    wanted: torch.Tensor
    """The places whose hidden states are returned."""
    store: Store | None
    layout: Buckets | CompiledAttention | Any
    """What each token attends to: as buckets, as lists for our own kernel, or as FlexAttention's block mask."""
    project: Callable[..., Sequence[torch.Tensor]] = one_by_one
    """What runs the model's linear layers."""

    @property
    def tensors(self) -> list[torch.Tensor]:
        assert isinstance(self.layout, Buckets)
        _, queries, back, keys, masks, _ = self.layout
        return [self.ids, self.nodes, self.positions, self.wanted, queries, back, *keys, *masks]


def attend(plan: Plan, layer: int, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """(T, heads * depth), from scaled `queries` of (T, heads, depth). The others are (T, key heads, depth)."""
    if queries.dtype != values.dtype:  # under autocast, a norm of the heads leaves float32
        queries, keys = queries.to(values.dtype), keys.to(values.dtype)
    seen = Pair(keys, values) if plan.store is None else plan.store.extend(layer, plan.nodes, Pair(keys, values))
    if isinstance(plan.layout, CompiledAttention):
        return plan.layout(queries, *seen).flatten(1)
    if not isinstance(plan.layout, Buckets):
        return _flex(plan.layout, queries, seen).flatten(1)
    buckets, (tokens, _, depth) = plan.layout, queries.shape
    asked = queries.reshape(-1, depth).index_select(0, buckets.queries)
    if buckets.fused:
        return _fused(buckets, asked, seen).index_select(0, buckets.back).view(tokens, -1)
    offsets = None
    if queries.dtype != torch.float32:
        own_scores = (queries.detach().unflatten(1, (keys.shape[1], -1)) * keys.detach()[:, :, None]).sum(-1)
        offsets = -own_scores.to(queries.dtype).reshape(-1, 1).index_select(0, buckets.queries)
    output = _Blocks.apply(buckets, asked, offsets, seen.keys.reshape(-1, depth), seen.values.reshape(-1, depth))
    return output.index_select(0, buckets.back).view(tokens, -1)


def _fused(buckets: Buckets, queries: torch.Tensor, seen: Pair) -> torch.Tensor:
    """Attention as one operation a bucket. With few queries, the steps of `_Blocks` are mostly overhead."""
    (_, key_heads, depth), outputs, first = seen.keys.shape, [], 0
    for nodes, mask in zip(buckets.keys, buckets.masks, strict=True):
        blocks, _, count, _ = mask.shape
        end = first + blocks * key_heads * count
        asked = queries[first:end].view(blocks, key_heads, count, depth)
        keys, values = (half.index_select(0, nodes).view(blocks, -1, key_heads, depth).transpose(1, 2) for half in seen)
        output = torch.nn.functional.scaled_dot_product_attention(asked, keys, values, mask, scale=1.0)
        outputs.append(output.reshape(-1, depth))
        first = end
    return outputs[0] if len(outputs) == 1 else torch.cat(outputs)


class _Blocks(torch.autograd.Function):
    """Attention as plain products, a bucket at a time. In bfloat16 a CPU's fused kernel takes twice as long.

    Softmax ignores the offsets, which are minus each query's score for its own key. They are added before the scores
    are rounded, so that large scores stay accurate in 16 bits.
    """

    @staticmethod
    def forward(
        ctx: Any, buckets: Buckets, queries: torch.Tensor, offsets: torch.Tensor | None, *seen: torch.Tensor
    ) -> Any:
        output = torch.empty_like(queries)
        kept: list[torch.Tensor | None] = []
        for rows, mask, (asked, offset, out) in _parts(buckets, queries, offsets, output):
            _, values, weights = found = _weigh(rows, mask, asked, offset, seen)
            torch.bmm(weights, values, out=out)
            short = any(ctx.needs_input_grad) and rows.shape[1] <= _KEPT_DEPTHS * queries.shape[1]
            kept += found if short else [None] * len(found)
        ctx.buckets = buckets
        ctx.save_for_backward(queries, offsets, *seen, *kept)
        return output

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        queries, offsets, *saved = ctx.saved_tensors
        seen, kept = saved[:2], saved[2:]
        by_query, by_seen = torch.empty_like(queries), [torch.zeros_like(half, dtype=torch.float32) for half in seen]
        for rows, mask, (asked, offset, by_output, out) in _parts(ctx.buckets, queries, offsets, grad, by_query):
            found, kept = kept[:3], kept[3:]
            keys, values, weights = _weigh(rows, mask, asked, offset, seen) if found[0] is None else found
            by_score = torch._softmax_backward_data(torch.bmm(by_output, values.mT), weights, -1, weights.dtype)
            torch.bmm(by_score, keys, out=out)
            by_key, by_value = torch.bmm(by_score.mT, asked), torch.bmm(weights.mT, by_output)
            for total, part in zip(by_seen, (by_key, by_value), strict=True):
                total.index_add_(0, rows.flatten(), part.flatten(0, 1).float())
        return None, by_query, None, *(total.to(queries.dtype) for total in by_seen)


def _parts(buckets: Buckets, *by_query: Any) -> Iterator[tuple[torch.Tensor, torch.Tensor, list[Any]]]:
    """Each bucket's keys and mask, and its part of each tensor as a view: (blocks * key heads, groups * width, ...).

    So the heads that share a key head become extra queries of it, and no key is copied for them.
    """
    first, heads = 0, buckets.heads
    for rows, mask in zip(buckets.keys, buckets.masks, strict=True):
        end = first + mask.shape[0] * heads * mask.shape[2]
        parts = [None if each is None else each[first:end].view(len(rows), -1, each.shape[1]) for each in by_query]
        yield rows, mask, parts
        first = end


def _weigh(
    rows: torch.Tensor,
    mask: torch.Tensor,
    queries: torch.Tensor,
    offsets: torch.Tensor | None,
    seen: Sequence[torch.Tensor],
) -> list[torch.Tensor]:
    """A bucket's keys, values and attention weights, each (blocks * key heads, ...)."""
    keys, values = (torch.embedding(half, rows) for half in seen)
    scores = torch.bmm(queries, keys.mT) if offsets is None else torch.baddbmm(offsets, queries, keys.mT)
    blocks, _, width, masked = mask.shape
    scores.view(blocks, -1, width, rows.shape[1])[..., -masked:].add_(mask)
    return [keys, values, scores.softmax(-1, scores.dtype)]


@cache
def _flex_kernel(on_gpu: bool) -> Any:
    from torch.nn.attention.flex_attention import flex_attention

    return torch.compile(flex_attention, dynamic=True) if on_gpu else flex_attention


def _flex(block_mask: Any, queries: torch.Tensor, seen: Pair) -> torch.Tensor:
    inputs = (each.contiguous().transpose(0, 1)[None] for each in (queries, *seen))
    kernel = _flex_kernel(queries.is_cuda)
    # Gradients, trunks and short rows each compile anew. After the default 8 times it would run uncompiled.
    with torch._dynamo.config.patch(recompile_limit=64):
        # Left to choose, torch sends short passes to its decoding kernel, which fits only some shapes.
        options = {"BACKEND": "TRITON"}
        output = kernel(*inputs, block_mask=block_mask, scale=1.0, enable_gqa=True, kernel_options=options)
    return output.squeeze(0).transpose(0, 1)
