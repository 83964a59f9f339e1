"""The decoder that Llama, Qwen2 and Qwen3 have in common, written for the one row of tokens that a plan lays out."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.utils.checkpoint import checkpoint

from marl_agents.local.attention import Plan, attend
from marl_agents.local.forward import compute_dtype, key_shape
from marl_agents.local.switches import turned_off

_SERVED = ("llama", "qwen2", "qwen3")


def serves(model: Any) -> bool:
    """Whether trees are exact for this model: plain causal attention, and positions that do not depend on length."""
    config = model.config
    if config.model_type not in _SERVED or "prefix_trees" in turned_off(model):
        return False
    windowed = "sliding_attention" in (getattr(config, "layer_types", None) or ())
    if windowed or config.rope_parameters.get("rope_type") in ("dynamic", "longrope"):
        return False
    # A repository's own code, or an adapter that wraps a whole block, may compute anything.
    blocks = (block for layer in model.get_decoder().layers for block in (layer, layer.self_attn, layer.mlp))
    return all(type(block).__module__.startswith("transformers.models.") for block in blocks)


class _Rotation(NamedTuple):
    """Rotary position embedding: each entry of a head turns together with the entry half a head away."""

    cos: torch.Tensor  # (T, heads, depth)
    sin: torch.Tensor
    """With its first half negated."""

    def __call__(self, heads: torch.Tensor) -> torch.Tensor:
        return torch.addcmul(heads * self.cos, heads.roll(heads.shape[-1] // 2, -1), self.sin)


def _rotations(model: Any, hidden: torch.Tensor, positions: torch.Tensor) -> tuple[_Rotation, _Rotation]:
    """That of the queries, which also scales them, and that of the keys."""
    decoder, dtype = model.get_decoder(), compute_dtype(model)
    cos, sin = (table.transpose(0, 1) for table in decoder.rotary_emb(hidden, positions[None]))
    first_half, second_half = sin.chunk(2, -1)
    sin = torch.cat([-first_half, second_half], -1)

    def rotation(heads: int, scale: float) -> _Rotation:
        """Each head gets a copy, since broadcasting over a short axis is several times slower."""
        return _Rotation(*((table * scale).to(dtype).repeat(1, heads, 1) for table in (cos, sin)))

    query_scale = decoder.layers[0].self_attn.scaling
    return rotation(model.config.num_attention_heads, query_scale), rotation(key_shape(model)[0], 1.0)


def hidden_states(model: Any, plan: Plan) -> torch.Tensor:
    """(wanted, width). The plan may have padded `wanted` with copies of its last place."""
    decoder = model.get_decoder()
    hidden = decoder.embed_tokens(plan.ids)
    rotations = _rotations(model, hidden, plan.positions)
    for number, layer in enumerate(decoder.layers, 1):
        run = partial(_layer, layer, plan, rotations, number == len(decoder.layers))
        recomputed = layer.gradient_checkpointing and layer.training and torch.is_grad_enabled()
        hidden = layer._gradient_checkpointing_func(run, hidden) if recomputed else run(hidden)
    return decoder.norm(hidden)


def logits(model: Any, plan: Plan) -> torch.Tensor:
    """(wanted, vocabulary)."""
    (projected,) = plan.project(hidden_states(model, plan), (model.get_output_embeddings(),))
    return projected.float()


def _layer(layer: Any, plan: Plan, rotations: Sequence[_Rotation], last: bool, hidden: torch.Tensor) -> torch.Tensor:
    attention, mlp, (rotate_query, rotate_key) = layer.self_attn, layer.mlp, rotations
    projected = plan.project(hidden, (attention.q_proj, attention.k_proj, attention.v_proj), layer.input_layernorm)
    queries, keys, values = (each.view(hidden.shape[0], -1, attention.head_dim) for each in projected)
    if hasattr(attention, "q_norm"):  # Qwen3
        queries, keys = attention.q_norm(queries), attention.k_norm(keys)
    attended = attend(plan, attention.layer_idx, rotate_query(queries), rotate_key(keys), values)
    if last:  # the other places were needed only for their keys and values
        hidden, attended = hidden.index_select(0, plan.wanted), attended.index_select(0, plan.wanted)
    (mixed,) = plan.project(attended, (attention.o_proj,))
    hidden = hidden + mixed
    gate, up = plan.project(hidden, (mlp.gate_proj, mlp.up_proj), layer.post_attention_layernorm)
    finish = partial(_finish_mlp, mlp, plan)
    if gate.requires_grad and gate.is_cpu and gate.dtype == torch.float32 and type(mlp.down_proj) is torch.nn.Linear:
        # The gated values are a third of what a layer keeps, and quicker to compute again than fresh memory is to get.
        # Recomputing stops once it has the inputs of the last product. With an adapter, that would come too late.
        return hidden + checkpoint(finish, gate, up, use_reentrant=False, preserve_rng_state=False)
    return hidden + finish(gate, up)


def _finish_mlp(mlp: Any, plan: Plan, gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    (down,) = plan.project(mlp.act_fn(gate) * up, (mlp.down_proj,))
    return down
