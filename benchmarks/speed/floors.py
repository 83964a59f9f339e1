"""The least time that a step could take on this machine, if each distinct token were computed once."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from meter import now
from workloads import Script

from marl_agents.local.forward import key_shape
from marl_agents.local.kernels.products import IntegerProducts
from marl_agents.local.packing import Scored
from marl_agents.local.tree import TokenTree

_ADAMW_BYTES = 28  # for a parameter: it reads the weight, the gradient and two moments, and writes three of them
_TRIES = 40


class Rates(NamedTuple):
    flops: float
    bytes: float


def measure_rates(device: torch.device, dtype: torch.dtype) -> Rates:
    """The best tries of a large matrix product, and of a sum over far more memory than the caches hold.

    A busy machine needs many tries, since a low rate would raise the floors and flatter every arm.
    """

    def best(work: Callable[[], object]) -> float:
        times = []
        for _ in range(_TRIES):
            began = now(device)
            work()
            times.append(now(device) - began)
        return min(times)

    side = 1536 if device.type == "cpu" else 8192
    square, long = torch.randn(side, side, device=device), torch.ones(2**27, device=device)
    multiply, square = (IntegerProducts().multiply, square) if dtype == torch.int16 else (torch.mm, square.to(dtype))
    return Rates(2 * side**3 / best(lambda: multiply(square, square)), long.nbytes / best(long.sum))


def forward_flops(model: Any, turns: Iterable[Scored]) -> int:
    """Matrix products only: the layers for each distinct token, its attention, and the head where it is scored."""
    tree, scored, pairs = TokenTree(), set(), 0
    for turn in turns:
        path, start, stop = tree.add(turn.prompt_ids + turn.token_ids[:-1])
        scored.update(path[len(turn.prompt_ids) - 1 :].tolist())
        pairs += sum(range(start + 1, stop + 1))
    layers = sum(weight.numel() for weight in model.get_decoder().layers.parameters())
    attention = 2 * model.config.num_hidden_layers * model.config.num_attention_heads * key_shape(model)[1]
    return 2 * (layers * len(tree) + attention * pairs + model.get_output_embeddings().weight.numel() * len(scored))


def floors(model: Any, script: Script, dtype: torch.dtype, rates: Rates) -> dict[str, dict[str, float]]:
    """Seconds by phase and limit. A rollout reads the weights once for each token of a batch's longest reply."""
    trained = [turn for group in script.groups for turn in group.judged]
    steps = sum(max(len(reply.token_ids) for reply in batch) for batch in script.batches)
    return {
        "rollout": {
            "compute": forward_flops(model, script.replies) / rates.flops,
            "bandwidth": steps * model.num_parameters() * dtype.itemsize / rates.bytes,
        },
        "update": {
            "compute": 3 * forward_flops(model, trained) / rates.flops,
            "bandwidth": _ADAMW_BYTES * model.num_parameters() / rates.bytes,
        },
    }
