"""Planning a pass over the nodes of a prefix tree, so that each distinct prefix is computed once."""

import importlib.util
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from marl_agents.local import blocks
from marl_agents.local.attention import Plan, Store
from marl_agents.local.stores import Cache
from marl_agents.local.switches import turned_off
from marl_agents.local.tree import Run, TokenTree

_BUCKET_VALUES = {"cpu": 2**21, "other": 2**28}  # on a CPU, what a bucket gathers and scores should stay in its cache
_WIDE_MODEL = 512


def compute_dtype(model: Any) -> torch.dtype:
    weight = model.get_input_embeddings().weight
    device = weight.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype


def key_shape(model: Any) -> tuple[int, int]:
    """The number of key heads, and their depth."""
    config = model.config.get_text_config()
    heads = config.num_attention_heads
    depth = getattr(config, "head_dim", None) or config.hidden_size // heads
    return getattr(config, "num_key_value_heads", None) or heads, depth


def longrope_threshold(model: Any) -> int | None:
    """With longrope, the length past which one row switches its whole batch to other rotary frequencies."""
    config = model.config.get_text_config()
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") != "longrope":
        return None
    return rope.get("original_max_position_embeddings") or config.original_max_position_embeddings


def takes_graphs(model: Any) -> bool:
    """Whether `model` decodes by replaying CUDA graphs."""
    return model.device.type == "cuda" and "cuda_graphs" not in turned_off(model)


def takes_flex(model: Any) -> bool:
    """Whether `model` scores with FlexAttention, whose kernels need Triton and heads at least 16 deep."""
    if model.device.type != "cuda" or "flex_attention" in turned_off(model):
        return False
    return key_shape(model)[1] >= 16 and importlib.util.find_spec("triton") is not None


def make_plan(
    model: Any,
    tree: TokenTree,
    runs: Sequence[Run],
    wanted: Sequence[int] | np.ndarray,
    store: Store | None = None,
    *,
    few_shapes: bool = False,
) -> Plan:
    """Plan a pass over the runs, laid end to end, that gives the hidden states at the `wanted` places.

    With a `Cache` the runs may be any nodes. Otherwise they are the whole tree but for a trunk, depth first.
    """
    device, dtype = model.get_input_embeddings().weight.device, compute_dtype(model)
    cached = isinstance(store, Cache)
    # For bfloat16, a CPU's matrix library compiles a kernel for each new shape, at the cost of many calls.
    # The wider the model, the more it costs to pad to a known shape instead.
    sizes = 16 if model.config.hidden_size >= _WIDE_MODEL else 4
    per_octave = 1 if few_shapes else sizes if device.type == "cpu" and dtype != torch.float32 else 0
    row = blocks.lay_out(runs, per_octave)
    nodes, wanted = row.nodes, np.asarray(wanted, dtype=np.int64)
    if len(wanted):
        wanted = wanted[np.arange(blocks.rounded(len(wanted), per_octave)).clip(max=len(wanted) - 1)]

    def tensor(array: Any) -> torch.Tensor:
        return torch.as_tensor(array, dtype=torch.long, device=device)

    def in_order(order: np.ndarray) -> Plan:
        ids = tensor(np.array([tree.tokens[node] for node in nodes[order].tolist()]))
        return Plan(ids, tensor(nodes[order]), tensor(row.positions[order]), tensor(np.argsort(order)[wanted]), store)

    heads, depth = key_shape(model)
    if not cached and takes_flex(model):
        plan = in_order(np.arange(len(nodes)))
        plan.block_mask = _block_mask(runs, len(tree), device)
        return plan
    groups = model.config.num_attention_heads // heads
    most = np.inf if few_shapes else _BUCKET_VALUES["cpu" if device.type == "cpu" else "other"]
    buckets = blocks.make_buckets(row, groups, depth, most / heads, per_octave)
    order = np.concatenate([bucket.queries.ravel() for bucket in buckets])
    plan = in_order(order)
    if not cached:  # keys are found in the row itself, after those of the trunk
        places = np.arange(len(tree))
        places[nodes[order]] = nodes[0] + np.arange(len(order))
    paths = tensor(row.paths)
    for queries, keys, depths in buckets:
        at = tensor(depths)[:, None]
        on_path = paths[tensor(row.run[queries])[..., None], at] == tensor(keys)[:, None]
        allowed = on_path & (at <= tensor(row.positions[queries])[..., None]) & tensor(keys)[:, None].ge(0)
        if device.type == "cpu" and not few_shapes:  # a prefix that all the queries see needs no mask
            allowed = allowed[..., int(allowed.numpy().all(axis=(0, 1)).argmin()) :]
        plan.masks.append(torch.zeros(allowed.shape, dtype=dtype, device=device).masked_fill_(~allowed, -torch.inf))
        found = keys.clip(min=0) if cached else places[keys.clip(min=0)]
        plan.keys.append(tensor(found[:, None] * heads + np.arange(heads)[:, None]).flatten(0, 1))
    return plan


def _block_mask(runs: Sequence[Run], size: int, device: torch.device) -> Any:
    """In a tree laid out depth first, a query sees key k when k <= query <= the end of k's subtree."""
    from torch.nn.attention.flex_attention import create_block_mask

    last = np.zeros(size + 128, dtype=np.int64)  # a kernel may read as far as the end of its block
    for path, _, stop in runs:
        last[path[:stop]] = path[stop - 1]
    ends, trunk = torch.as_tensor(last, device=device), int(runs[0].path[runs[0].start])
    offset = torch.tensor(trunk, device=device)  # a Python number would be compiled in

    def sees(_: Any, __: Any, query: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
        return (key <= query + offset) & (query + offset <= ends[key])

    return create_block_mask(sees, None, None, size - trunk, size, device=device)
