"""What a loss of one's own is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from marl_agents import Turn

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class Tokens:
    """The sampled tokens of some whole turns of one role, turn after turn. Every tensor has the shape (tokens,).

    A step's turns are split over several calls of the loss, and the results are added. So a loss is a sum over tokens
    that are multiplied by their `weights`, and not a mean.
    """

    logprobs: "Tensor"
    """Under the present weights, with a gradient."""
    old_logprobs: "Tensor"
    """Under the weights that drew the tokens."""
    reference_logprobs: "Tensor | None"
    """Under the warm-started policy. It is `None` unless the setting `beta` is above 0."""
    entropies: "Tensor"
    """Of the distribution at each token, with a gradient."""
    advantages: "Tensor"
    """Each token has its turn's."""
    weights: "Tensor"
    """Each token's share of its turn's weight. Those of a whole step sum to 1."""
    turn_index: "Tensor"
    """The place in `turns` of each token's turn."""
    turns: Sequence[Turn]


Loss = Callable[[Tokens], "Tensor"]
"""From tokens to a scalar to minimise."""
