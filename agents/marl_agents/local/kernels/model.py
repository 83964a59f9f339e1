"""A copy of a model that `decoder.c` runs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from marl_agents.local import blocks
from marl_agents.local.attention import Pair
from marl_agents.local.forward import compute_dtype, key_shape, takes_integers
from marl_agents.local.kernels.build import call, library
from marl_agents.local.kernels.keys import QUERIES, list_keys
from marl_agents.local.merging import is_mergeable, merged_weight
from marl_agents.local.norms import is_rms_norm
from marl_agents.local.stores import Cache
from marl_agents.local.switches import turned_off
from marl_agents.local.tree import Run, TokenTree

_BIAS_AND_UNIT_BYTES = 8


class Shape(NamedTuple):
    """The constants that `decoder.c` is compiled with."""

    width: int
    inner: int
    heads: int
    key_heads: int
    depth: int
    epsilon: float

    @property
    def groups(self) -> int:
        """How many query heads share a key head."""
        return self.heads // self.key_heads


def serves(model: Any) -> bool:
    """For a model that `layers` serves: whether it has only parts that the kernels know, and they can be built."""
    if model.device.type != "cpu" or "cpu_decoder" in turned_off(model) or model.config.hidden_act != "silu":
        return False
    decoder, shape = model.get_decoder(), _shape(model)
    known = is_rms_norm(decoder.norm) and _is_plain(model.get_output_embeddings(), shape.width, model.config.vocab_size)
    fits = shape.width % 2 == shape.inner % 2 == shape.depth % 2 == 0 and shape.groups <= QUERIES
    if not (known and fits and all(_is_usual(layer, shape) for layer in decoder.layers)):
        return False
    return library("decoder.c", shape._asdict(), weight_dtype(model)) is not None


def weight_dtype(model: Any) -> torch.dtype:
    """That of the copy's matrices."""
    return torch.int16 if takes_integers(model) else compute_dtype(model)


def _shape(model: Any) -> Shape:
    config = model.config
    sizes = config.hidden_size, config.intermediate_size, config.num_attention_heads, *key_shape(model)
    return Shape._make([*map(int, sizes), float(config.rms_norm_eps)])


def _is_usual(layer: Any, shape: Shape) -> bool:
    """Whether a `layer` has plain parts of the `shape`. C would read past the end of smaller ones."""
    attention, mlp = layer.self_attn, layer.mlp
    queries, keys = shape.heads * shape.depth, shape.key_heads * shape.depth
    sizes = {
        attention.q_proj: (shape.width, queries),
        attention.k_proj: (shape.width, keys),
        attention.v_proj: (shape.width, keys),
        attention.o_proj: (queries, shape.width),
        mlp.gate_proj: (shape.width, shape.inner),
        mlp.up_proj: (shape.width, shape.inner),
        mlp.down_proj: (shape.inner, shape.width),
    }
    norms = [layer.input_layernorm, layer.post_attention_layernorm, *_head_norms(attention)]
    return all(map(is_rms_norm, norms)) and all(_is_plain(linear, *size) for linear, size in sizes.items())


def _is_plain(linear: Any, inputs: int, outputs: int) -> bool:
    return is_mergeable(linear) and linear.weight.shape == (outputs, inputs) and linear.weight.is_cpu


def _head_norms(attention: Any) -> list[Any]:
    """Qwen3 has one for the queries and one for the keys."""
    return [attention.q_norm, attention.k_norm] if hasattr(attention, "q_norm") else []


class _Layer(NamedTuple):
    before_attention: tuple[torch.Tensor, torch.Tensor | None, torch.Tensor | None]
    """The panels of the queries, keys and values, and the gains of Qwen3's norms of the first two."""
    after_attention: tuple[torch.Tensor, torch.Tensor, torch.Tensor]


class CompiledModel:
    """Computes logits as the weights and the active adapter of a `model` were when this was made."""

    def __init__(self, model: Any) -> None:
        self._decoder, self._shape, self._dtype = model.get_decoder(), _shape(model), compute_dtype(model)
        self._weight_dtype = weight_dtype(model)
        kernels = library("decoder.c", self._shape._asdict(), self._weight_dtype)
        assert kernels is not None
        self._kernels = kernels
        self._scratch = torch.empty(self._kernels.scratch_bytes(), dtype=torch.uint8)
        self._layers = [self._pack_layer(layer) for layer in self._decoder.layers]
        self._head = self._pack([model.get_output_embeddings()], self._decoder.norm)
        self._vocabulary: int = model.config.vocab_size
        self._query_scale: float = self._decoder.layers[0].self_attn.scaling

    def logits(self, tree: TokenTree, runs: Sequence[Run], wanted: Sequence[int], cache: Cache) -> torch.Tensor:
        """(wanted, vocabulary), for places in the `runs` laid end to end. Their keys and values go in the `cache`."""
        assert len(tree) <= cache.capacity
        row = blocks.lay_out(runs, 0)
        ids = torch.tensor([tree.tokens[node] for node in row.nodes.tolist()])
        hidden = self._through_layers(self._decoder.embed_tokens(ids).float().contiguous(), row, wanted, cache)
        logits = hidden.new_empty(len(hidden), self._vocabulary)
        sizes = self._vocabulary, len(hidden), torch.get_num_threads()
        call(self._kernels.write_logits, hidden, self._head, logits, self._scratch, *sizes)
        return logits

    def _through_layers(
        self, hidden: torch.Tensor, row: blocks.Row, wanted: Sequence[int], cache: Cache
    ) -> torch.Tensor:
        """The `wanted` tokens' last hidden states. `hidden` is overwritten on the way."""
        kernels, shape, scratch, threads = self._kernels, self._shape, self._scratch, torch.get_num_threads()
        tokens, nodes = len(hidden), torch.from_numpy(row.nodes)
        cos, sin = (table.contiguous() for table in self._decoder.rotary_emb(hidden, torch.tensor(row.positions[None])))
        queries, attended = torch.empty(2, tokens, shape.heads, shape.depth, dtype=self._dtype)
        no_keys = queries.new_empty(0, shape.key_heads, shape.depth)
        lists = list_keys(kernels, row, shape.groups)
        for number, layer in enumerate(self._layers):
            keys, values = cache.of_layer(number, like=Pair(no_keys, no_keys))
            inputs, outputs = (*layer.before_attention, cos, sin, nodes), (queries, keys, values)
            call(kernels.begin_layer, hidden, *inputs, *outputs, scratch, self._query_scale, tokens, threads)
            if layer is self._layers[-1] and len(wanted) < tokens:  # the others were needed only for their keys
                hidden, queries, tokens = hidden[wanted], queries[wanted], len(wanted)
                if not tokens:
                    break
                lists = list_keys(kernels, blocks.Row(row.paths, row.run[wanted], row.positions[wanted]), shape.groups)
            call(kernels.attend, queries, keys, values, attended, None, *lists, threads)
            call(kernels.end_layer, hidden, attended, *layer.after_attention, scratch, tokens, threads)
        return hidden

    def _pack_layer(self, layer: Any) -> _Layer:
        attention, mlp = layer.self_attn, layer.mlp
        heads = self._pack([attention.q_proj, attention.k_proj, attention.v_proj], layer.input_layernorm)
        query_gains = key_gains = None
        if norms := _head_norms(attention):
            query_gains, key_gains = (_floats(norm.weight) for norm in norms)
        gate_and_up = self._pack([mlp.gate_proj, mlp.up_proj], layer.post_attention_layernorm, gated=True)
        mixing, down = self._pack([attention.o_proj]), self._pack([mlp.down_proj])
        return _Layer((heads, query_gains, key_gains), (mixing, gate_and_up, down))

    def _pack(self, linears: Sequence[Any], norm: Any = None, *, gated: bool = False) -> torch.Tensor:
        """The panels of `linears` side by side, with the gains of the `norm` before them."""
        weights, width = [_floats(merged_weight(linear)) for linear in linears], linears[0].weight.shape[1]
        rows = np.concatenate([weight.data_ptr() + np.arange(len(weight)) * weight[0].nbytes for weight in weights])
        biases = torch.cat([torch.zeros(len(each.weight)) if each.bias is None else each.bias for each in linears])
        order = _panel_order(len(rows), self._kernels.panel_size(), parts=2 if gated else 1)
        gains = torch.ones(width) if norm is None else norm.weight
        output_bytes = _BIAS_AND_UNIT_BYTES + width * self._weight_dtype.itemsize
        panels = torch.empty(len(order), output_bytes, dtype=torch.uint8)
        arrays = rows[order], _floats(biases[order]), _floats(gains), panels
        call(self._kernels.pack, *arrays, len(order), width, torch.get_num_threads())
        return panels


def _panel_order(outputs: int, size: int, parts: int) -> np.ndarray:
    """The output in each column of each panel. A panel has an equal share of each part, whose last output repeats."""
    share, by_part = size // parts, np.arange(outputs).reshape(parts, -1)
    by_part = np.pad(by_part, [(0, 0), (0, -by_part.shape[1] % share)], mode="edge")
    return by_part.reshape(parts, -1, share).swapaxes(0, 1).ravel()


def _floats(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().float().contiguous()
