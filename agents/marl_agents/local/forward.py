"""Planning a pass over the nodes of a prefix tree, so that each distinct prefix is computed once."""

import importlib.util
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from marl_agents.local import blocks
from marl_agents.local.attention import Buckets, Plan, Store, one_by_one
from marl_agents.local.kernels.products import LEAST_WIDTH, IntegerProducts, product_kernels
from marl_agents.local.kernels.training import CompiledAttention, attention_kernels
from marl_agents.local.precision import product_dtype
from marl_agents.local.stores import Cache
from marl_agents.local.switches import turned_off
from marl_agents.local.tree import Run, TokenTree

_BUCKET_VALUES = {"cpu": 2**19, "other": 2**28}  # on a CPU, what a bucket gathers and scores should stay in its cache
_WIDE_MODEL = 512
_INTEGER_TOKENS = 96  # in a pass. With fewer, turning large weights into integers takes longer than it saves
_FUSED_QUERIES = 32  # of a key head in a block. With more, plain products are faster


def compute_dtype(model: Any) -> torch.dtype:
    return product_dtype(model.get_input_embeddings().weight)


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


def takes_compiled_attention(model: Any) -> bool:
    """Whether `model` scores with our own attention kernel, which computes in float32."""
    if model.device.type != "cpu" or compute_dtype(model) != torch.float32 or "cpu_attention" in turned_off(model):
        return False
    return attention_kernels(model.config.num_attention_heads, *key_shape(model)) is not None


def takes_integers(model: Any) -> bool:
    """Whether the linear layers of `model` multiply in 16-bit integers, where they would have in float32."""
    if model.device.type != "cpu" or compute_dtype(model) != torch.float32 or "integer_products" in turned_off(model):
        return False
    return model.config.get_text_config().hidden_size >= LEAST_WIDTH and product_kernels() is not None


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
    # For bfloat16, a CPU's matrix library compiles a kernel for each new shape, at the cost of many calls.
    # The wider the model, the more it costs to pad to a known shape instead.
    sizes = 16 if model.config.hidden_size >= _WIDE_MODEL else 8
    per_octave = 1 if few_shapes else sizes if device.type == "cpu" and dtype != torch.float32 else 0
    row = blocks.lay_out(runs, per_octave)
    wanted = np.asarray(wanted, dtype=np.int64)[blocks.padded_range(len(wanted), per_octave)]
    nodes = row.nodes
    ids = np.array([tree.tokens[node] for node in nodes.tolist()])
    decoding = isinstance(store, Cache)
    if not decoding and takes_flex(model):
        layout = _block_mask(runs, len(tree), device)
    elif not decoding and takes_compiled_attention(model):
        layout = CompiledAttention(row, model.config.num_attention_heads, *key_shape(model))
    else:
        layout = _buckets(model, row, per_octave, device, dtype, decoding=decoding)
    ids_T, nodes_T, positions_T, places = (_tensor(each, device) for each in (ids, nodes, row.positions, wanted))
    project = IntegerProducts().project if len(nodes) >= _INTEGER_TOKENS and takes_integers(model) else one_by_one
    return Plan(ids_T, nodes_T, positions_T, places, store, layout, project)


def _tensor(indices: np.ndarray, device: torch.device) -> torch.Tensor:
    return torch.from_numpy(indices.astype(np.int64, copy=False)).to(device)


def _buckets(
    model: Any, row: blocks.Row, per_octave: int, device: torch.device, dtype: torch.dtype, *, decoding: bool
) -> Buckets:
    """A key's place is its node: in a cache by design, and otherwise because the tree lies depth first."""
    heads, (key_heads, depth) = model.config.num_attention_heads, key_shape(model)
    most = np.inf if per_octave == 1 else _BUCKET_VALUES["cpu" if device.type == "cpu" else "other"]
    groups = heads // key_heads
    buckets = blocks.make_buckets(row, groups, depth, most / key_heads, per_octave)
    few_queries = groups * buckets[0].queries.shape[1] <= _FUSED_QUERIES
    fused = decoding and device.type == "cpu" and per_octave != 1 and few_queries
    queries, keys, masks = [], [], []
    for bucket in buckets:
        queries.append((bucket.queries[:, None] * heads + np.arange(heads)[:, None]).ravel())
        nodes = np.maximum(bucket.keys, 0)
        mask = _mask(row, bucket, device, trim=per_octave != 1 and not fused).to(dtype)
        if fused:
            keys.append(_tensor(nodes.ravel(), device))
            masks.append(mask.repeat(1, 1, groups, 1))
        else:
            rows = nodes[:, None] * key_heads + np.arange(key_heads)[:, None]
            keys.append(_tensor(rows.reshape(-1, rows.shape[2]), device))
            masks.append(mask)
    order = np.concatenate(queries)
    back = np.empty(len(row.run) * heads, dtype=np.int64)
    back[order] = np.arange(len(order))
    return Buckets(heads, _tensor(order, device), _tensor(back, device), keys, masks, fused)


def _mask(row: blocks.Row, bucket: blocks.Bucket, device: torch.device, *, trim: bool) -> torch.Tensor:
    """(blocks, 1, width, length): 0 for a query's ancestors, and minus infinity for the other keys."""
    arrays: Any = row.paths, row.run[bucket.queries], row.positions[bucket.queries], bucket.keys, bucket.depths
    # The same steps run in NumPy, which is quicker on a CPU, or on the device, which then need not wait for them.
    paths, runs, positions, keys, depths = arrays if device.type == "cpu" else (_tensor(a, device) for a in arrays)
    on_path = paths[runs[..., None], depths[:, None]] == keys[:, None]
    allowed: Any = on_path & (depths[:, None] <= positions[..., None])
    if trim and device.type == "cpu":  # a prefix that all the queries see needs no mask
        allowed = allowed[..., allowed.all(axis=(0, 1)).argmin() :]
    return torch.where(torch.as_tensor(allowed[:, None]), 0.0, -torch.inf)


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
