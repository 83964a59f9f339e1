"""Which fast paths a model may take. All are on until a check turns one off."""

from typing import Any, Literal

FastPath = Literal[
    "prefix_trees", "flex_attention", "cpu_attention", "tree_decoding", "packed_weights", "cpu_decoder", "cuda_graphs"
]


def turned_off(model: Any) -> set[FastPath]:
    """The set itself, which may be changed. It is kept on a layer, so that the model's wrappers and copies have it."""
    return vars(model.get_input_embeddings()).setdefault("marl_turned_off", set())
