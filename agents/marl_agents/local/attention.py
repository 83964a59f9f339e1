"""Attention over a prefix tree, in which each token sees its ancestors."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple, Protocol

import torch

_KEPT_DEPTHS = 8  # the backward pass recomputes the weights of longer paths, so that memory is linear in the tokens


class Pair(NamedTuple):
    keys: torch.Tensor  # (tokens, key heads, depth)
    values: torch.Tensor


class Store(Protocol):
    def extend(self, layer: int, nodes: torch.Tensor, new: Pair) -> Pair:
        """Take in the row's keys and values, and return all that the row may attend to."""


def _one_by_one(inputs: torch.Tensor, *linears: Any) -> Sequence[torch.Tensor]:
    return [linear(inputs) for linear in linears]


@dataclass
class Plan:
    """One forward pass over a row of T tokens."""

    ids: torch.Tensor  # (T,)
    nodes: torch.Tensor  # (T,)
    positions: torch.Tensor  # (T,)
    wanted: torch.Tensor
    """The places whose hidden states are returned."""
    store: Store | None
    keys: list[torch.Tensor] = field(default_factory=list)
    """For each bucket, (blocks * key heads, length): rows of what the store returns, with its first two axes as one."""
    masks: list[torch.Tensor] = field(default_factory=list)
    """For each bucket, (blocks, width, some length), to add to the scores of its last keys."""
    block_mask: Any = None
    """FlexAttention's, in place of the buckets."""
    project: Callable[..., Sequence[torch.Tensor]] = _one_by_one
    """Given a tensor and some of the model's linear layers, returns each layer's output."""

    @property
    def tensors(self) -> list[torch.Tensor]:
        return [self.ids, self.nodes, self.positions, self.wanted, *self.keys, *self.masks]


def attend(plan: Plan, layer: int, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """(T, heads * depth), from scaled `queries` of (T, heads, depth). The others are (T, key heads, depth)."""
    queries, keys, values = (each.to(values.dtype).contiguous() for each in (queries, keys, values))
    seen = Pair(keys, values) if plan.store is None else plan.store.extend(layer, plan.nodes, Pair(keys, values))
    if plan.block_mask is not None:
        return _flex(plan, queries, seen).flatten(1)
    queries = queries.unflatten(1, (keys.shape[1], -1))
    if queries.dtype == torch.float32:
        return _Blocks.apply(plan, queries, None, *seen).flatten(1)
    with torch.autocast(queries.device.type, enabled=False):
        offsets = -(queries.detach() * keys.detach()[:, :, None]).sum(-1, keepdim=True)
        return _Blocks.apply(plan, queries, offsets, *seen).flatten(1)


class _Blocks(torch.autograd.Function):
    """Attention as plain products, a bucket at a time. In bfloat16 a CPU's fused kernel takes twice as long.

    Queries are (T, key heads, groups, depth). Softmax ignores the offsets, which are minus each query's score for its
    own key. They are added before the scores are rounded, so that large scores stay accurate in 16 bits.
    """

    @staticmethod
    def forward(ctx: Any, plan: Plan, queries: torch.Tensor, offsets: torch.Tensor | None, *seen: torch.Tensor) -> Any:
        output = torch.empty_like(queries)
        kept: list[torch.Tensor | None] = []
        for bucket in _buckets(plan):
            *_, values, weights = found = _weigh(bucket, queries, offsets, seen)
            bucket.write(output, torch.bmm(weights, values))
            short = any(ctx.needs_input_grad) and bucket.rows.shape[1] <= _KEPT_DEPTHS * queries.shape[3]
            kept += found if short else [None] * len(found)
        ctx.plan = plan
        ctx.save_for_backward(queries, offsets, *seen, *kept)
        return output

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        queries, offsets, *saved = ctx.saved_tensors
        seen, kept = saved[:2], saved[2:]
        by_query, by_seen = torch.empty_like(queries), [torch.zeros_like(half, dtype=torch.float32) for half in seen]
        for bucket in _buckets(ctx.plan):
            found, kept, by_output = kept[:4], kept[4:], bucket.read(grad)
            asked, keys, values, weights = _weigh(bucket, queries, offsets, seen) if found[0] is None else found
            by_score = torch._softmax_backward_data(torch.bmm(by_output, values.mT), weights, -1, weights.dtype)
            bucket.write(by_query, torch.bmm(by_score, keys))
            parts = torch.bmm(by_score.mT, asked), torch.bmm(weights.mT, by_output)
            for total, part in zip(by_seen, parts, strict=True):
                total.flatten(0, 1).index_add_(0, bucket.rows.flatten(), part.flatten(0, 1).float())
        return None, by_query, None, *(total.to(queries.dtype) for total in by_seen)


class _Bucket(NamedTuple):
    """One of a plan's buckets, whose queries lie in the row from the place `first` on."""

    rows: torch.Tensor
    mask: torch.Tensor
    first: int

    def _part(self, by_token: torch.Tensor) -> torch.Tensor:
        """A view: (blocks, key heads, groups, width, ...)."""
        blocks, width, _ = self.mask.shape
        own = by_token[self.first : self.first + blocks * width]
        return own.view(blocks, width, *own.shape[1:]).permute(0, 2, 3, 1, 4)

    def read(self, by_token: torch.Tensor) -> torch.Tensor:
        """(blocks * key heads, groups * width, ...). Heads that share a key head become extra queries of it."""
        return self._part(by_token).contiguous().view(len(self.rows), -1, by_token.shape[3])

    def write(self, by_token: torch.Tensor, values: torch.Tensor) -> None:
        """The reverse of `read`."""
        part = self._part(by_token)
        part.copy_(values.view(part.shape))


def _buckets(plan: Plan) -> Iterator[_Bucket]:
    first = 0
    for rows, mask in zip(plan.keys, plan.masks, strict=True):
        yield _Bucket(rows, mask, first)
        first += mask.shape[0] * mask.shape[1]


def _weigh(
    bucket: _Bucket, queries: torch.Tensor, offsets: torch.Tensor | None, seen: Sequence[torch.Tensor]
) -> list[torch.Tensor]:
    """A bucket's queries, keys, values and attention weights, each (blocks * key heads, ...)."""
    rows, mask, _ = bucket
    asked = bucket.read(queries)
    keys, values = (torch.embedding(half.flatten(0, 1), rows) for half in seen)
    scores = torch.bmm(asked, keys.mT) if offsets is None else torch.baddbmm(bucket.read(offsets), asked, keys.mT)
    blocks, width, masked = mask.shape
    scores.view(blocks, -1, width, rows.shape[1])[..., -masked:].add_(mask[:, None])
    return [asked, keys, values, scores.softmax(-1)]


@cache
def _flex_kernel(on_gpu: bool) -> Any:
    from torch.nn.attention.flex_attention import flex_attention

    return torch.compile(flex_attention, dynamic=True) if on_gpu else flex_attention


def _flex(plan: Plan, queries: torch.Tensor, seen: Pair) -> torch.Tensor:
    inputs = (each.transpose(0, 1)[None] for each in (queries, *seen))
    kernel = _flex_kernel(queries.is_cuda)
    # Gradients, trunks and short rows each compile anew. After the default 8 times it would run uncompiled.
    with torch._dynamo.config.patch(recompile_limit=64):
        # Left to choose, torch sends short passes to its decoding kernel, which fits only some shapes.
        options = {"BACKEND": "TRITON"}
        output = kernel(*inputs, block_mask=plan.block_mask, scale=1.0, enable_gqa=True, kernel_options=options)
    return output.squeeze(0).transpose(0, 1)
