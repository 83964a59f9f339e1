"""Attention over a prefix tree, as an attention function of `transformers`. The rest of the model needs no change."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple, Protocol

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

_NAME = "marl_tree"
_SERVED = ("llama", "qwen2", "qwen3")
_SHORT_PATH = 512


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
    """For each bucket, (blocks, length): places in what the store returns."""
    masks: list[torch.Tensor] = field(default_factory=list)
    """For each bucket, (blocks, 1, head groups * width, length), to add to the scores."""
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
    return config.model_type in _SERVED and not windowed and rope not in ("dynamic", "longrope")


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
    queries, *new = (each.squeeze(0).transpose(0, 1).to(value.dtype) for each in (query, key, value))
    seen = Pair(*new) if plan.store is None else plan.store.extend(module.layer_idx, plan.nodes, Pair(*new))
    attend = _gathered if plan.block_mask is None else _flex
    return attend(plan, queries, seen, kwargs["scaling"])[None], None


def _gathered(plan: Plan, queries: torch.Tensor, seen: Pair, scale: float) -> torch.Tensor:
    """(T, heads, depth), like `queries`."""
    key_heads, depth = seen.keys.shape[1:]
    groups = queries.shape[1] // key_heads
    if seen.values.requires_grad:  # one gather for all buckets, since the gradient of each is as large as the source
        places, sizes = torch.cat([keys.flatten() for keys in plan.keys]), [keys.numel() for keys in plan.keys]
        pairs: Any = zip(*(half.index_select(0, places).split(sizes) for half in seen), strict=True)
    else:
        pairs = ([half.index_select(0, keys.flatten()) for half in seen] for keys in plan.keys)
    parts = queries.split([len(mask) * mask.shape[2] // groups for mask in plan.masks])
    outputs = []
    for part, pair, mask in zip(parts, pairs, plan.masks, strict=True):
        # The heads that share a key head become extra queries, so that no key is copied for them.
        folded = part.reshape(len(mask), -1, key_heads, groups, depth).permute(0, 2, 3, 1, 4).flatten(2, 3)
        keys, values = (half.view(len(mask), -1, key_heads, depth).transpose(1, 2) for half in pair)
        output = _attend(folded, keys, values, mask, scale)
        outputs.append(output.unflatten(2, (groups, -1)).permute(0, 3, 1, 2, 4).reshape(part.shape))
    return torch.cat(outputs) if len(outputs) > 1 else outputs[0]


def _attend(
    queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, mask: torch.Tensor, scale: float
) -> torch.Tensor:
    if values.is_cpu and values.dtype == torch.bfloat16 and values.requires_grad and keys.shape[2] <= _SHORT_PATH:
        # On short paths, the CPU's fused kernel takes several times as long for its bfloat16 backward pass.
        return ((queries * scale) @ keys.transpose(2, 3) + mask).softmax(-1) @ values
    return torch.nn.functional.scaled_dot_product_attention(queries, keys, values, attn_mask=mask, scale=scale)


@cache
def _flex_kernel(on_gpu: bool) -> Any:
    from torch.nn.attention.flex_attention import flex_attention

    return torch.compile(flex_attention, dynamic=True) if on_gpu else flex_attention


def _flex(plan: Plan, queries: torch.Tensor, seen: Pair, scale: float) -> torch.Tensor:
    inputs = (each.transpose(0, 1)[None] for each in (queries, *seen))
    output = _flex_kernel(queries.is_cuda)(*inputs, block_mask=plan.block_mask, scale=scale, enable_gqa=True)
    return output.squeeze(0).transpose(0, 1)
