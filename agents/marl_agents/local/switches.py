"""Which fast paths a model may take. All that keep its precision are on until a check turns one off."""

from typing import Any, Literal

FastPath = Literal[
    "prefix_trees", "flex_attention", "cpu_attention", "tree_decoding", "packed_weights", "cpu_decoder", "cuda_graphs",
    "integer_products",
]  # fmt: skip


def turned_off(model: Any) -> set[FastPath]:
    """The set itself, which may be changed. It is kept on a layer, so that the model's wrappers and copies have it."""
    return vars(model.get_input_embeddings()).setdefault("marl_turned_off", {"integer_products"})


def allow_integer_products(model: Any, allowed: bool = True) -> None:
    """They are less exact than float32, so they are only for a user who has left the precision open."""
    if allowed:
        turned_off(model).discard("integer_products")
    else:
        turned_off(model).add("integer_products")
