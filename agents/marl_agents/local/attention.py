"""Attention over a prefix tree, as an attention function of `transformers`. The rest of the model needs no change."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple, Protocol

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from marl_agents.local.switches import turned_off

_NAME = "marl_tree"
_SERVED = ("llama", "qwen2", "qwen3")
_KEPT_DEPTHS = 8  # the backward pass recomputes the weights of longer paths, so that memory is linear in the tokens


class Pair(NamedTuple):
    keys: torch.Tensor  # (tokens, key heads, depth)
    values: torch.Tensor


class Store(Protocol):
    def extend(self, layer: int, nodes: torch.Tensor, new: Pair) -> Pair:
        """Take in the row's keys and values, and return all that the row may attend to."""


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

    @property
    def tensors(self) -> list[torch.Tensor]:
        return [self.ids, self.nodes, self.positions, self.wanted, *self.keys, *self.masks]


def serves(model: Any) -> bool:
    """Whether trees are exact for this model: plain causal attention, and positions that do not depend on length."""
    config = model.config
    rope = (getattr(config, "rope_parameters", None) or {}).get("rope_type", "default")
    windowed = "sliding_attention" in (getattr(config, "layer_types", None) or ())
    exact = config.model_type in _SERVED and not windowed and rope not in ("dynamic", "longrope")
    return exact and "prefix_trees" not in turned_off(model)


def install(model: Any) -> bool:
    """Teach a model that `serves` to take trees. Its ordinary calls give what they gave with SDPA."""
    if serves(model) and model.config._attn_implementation != _NAME:
        AttentionInterface.register(_NAME, _attention)
        AttentionMaskInterface.register(_NAME, sdpa_mask)
        model.config._attn_implementation = _NAME
    return serves(model)


def _attention(
    module: Any,
    query: torch.Tensor,  # (1, heads, T, depth)
    key: torch.Tensor,  # (1, key heads, T, depth)
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    tree_plan: Plan | None = None,
    **kwargs: Any,
) -> tuple[torch.Tensor, None]:
    if (plan := tree_plan) is None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **kwargs)
    states = query * kwargs["scaling"], key, value
    queries, *new = (each.squeeze(0).transpose(0, 1).to(value.dtype).contiguous() for each in states)
    seen = Pair(*new) if plan.store is None else plan.store.extend(module.layer_idx, plan.nodes, Pair(*new))
    if plan.block_mask is not None:
        return _flex(plan, queries, seen)[None], None
    queries = queries.unflatten(1, (key.shape[1], -1))
    with torch.autocast(queries.device.type, enabled=False):
        offsets = -(queries.detach() * new[0].detach()[:, :, None]).sum(-1, keepdim=True)
        return _Blocks.apply(plan, queries, offsets, *seen).flatten(1, 2)[None], None


class _Blocks(torch.autograd.Function):
    """Attention as plain products, a bucket at a time. In bfloat16 a CPU's fused kernel takes twice as long.

    Queries are (T, key heads, groups, depth). Softmax ignores the offsets, which are minus each query's score for its
    own key. They are added before the scores are rounded, so that large scores stay accurate in 16 bits.
    """

    @staticmethod
    def forward(ctx: Any, plan: Plan, queries: torch.Tensor, offsets: torch.Tensor, *seen: torch.Tensor) -> Any:
        output = torch.empty_like(queries)
        kept: list[torch.Tensor | None] = []
        for rows, mask, (*own, out) in _buckets(plan, queries, offsets, output):
            *_, values, weights = found = _weigh(rows, mask, own, seen)
            out.copy_((weights @ values).view(out.shape))
            short = any(ctx.needs_input_grad) and rows.shape[1] <= _KEPT_DEPTHS * queries.shape[3]
            kept += found if short else [None] * len(found)
        ctx.plan = plan
        ctx.save_for_backward(queries, offsets, *seen, *kept)
        return output

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        queries, offsets, *saved = ctx.saved_tensors
        seen, kept = saved[:2], saved[2:]
        by_query, by_seen = torch.empty_like(queries), [torch.zeros_like(half, dtype=torch.float32) for half in seen]
        for rows, mask, (*own, by_output, out) in _buckets(ctx.plan, queries, offsets, grad, by_query):
            found, kept, by_output = kept[:4], kept[4:], _fold(by_output)
            asked, keys, values, weights = _weigh(rows, mask, own, seen) if found[0] is None else found
            by_score = torch._softmax_backward_data(by_output @ values.mT, weights, -1, weights.dtype)
            out.copy_((by_score @ keys).view(out.shape))
            for total, part in zip(by_seen, (by_score.mT @ asked, weights.mT @ by_output), strict=True):
                total.flatten(0, 1).index_add_(0, rows.flatten(), part.flatten(0, 1).float())
        return None, by_query, None, *(total.to(queries.dtype) for total in by_seen)


def _buckets(plan: Plan, *by_token: torch.Tensor) -> Iterator[tuple[torch.Tensor, torch.Tensor, list[torch.Tensor]]]:
    """Each bucket's keys and mask, and its part of each tensor as a view: (blocks, key heads, groups, width, ...)."""
    first = 0
    for rows, mask in zip(plan.keys, plan.masks, strict=True):
        blocks, width, _ = mask.shape
        parts = (each[first : first + blocks * width].unflatten(0, (blocks, width)) for each in by_token)
        yield rows, mask, [part.permute(0, 2, 3, 1, 4) for part in parts]
        first += blocks * width


def _fold(part: torch.Tensor) -> torch.Tensor:
    """The heads that share a key head become extra queries, so that no key is copied for them."""
    return part.flatten(2, 3).flatten(0, 1).contiguous()


def _weigh(
    rows: torch.Tensor, mask: torch.Tensor, own: Sequence[torch.Tensor], seen: Sequence[torch.Tensor]
) -> list[torch.Tensor]:
    """A bucket's queries, keys, values and attention weights, each (blocks * key heads, ...)."""
    queries, offsets = map(_fold, own)
    keys, values = (half.flatten(0, 1).index_select(0, rows.flatten()).unflatten(0, rows.shape) for half in seen)
    scores = torch.baddbmm(offsets, queries, keys.mT)
    blocks, width, masked = mask.shape
    scores.view(blocks, -1, width, rows.shape[1])[..., -masked:].add_(mask[:, None])
    return [queries, keys, values, scores.softmax(-1)]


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
