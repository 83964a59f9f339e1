"""Decoding steps as CUDA graphs. A step is hundreds of tiny kernels, and launching them takes longer than they run."""

from collections.abc import Callable
from typing import Any

import torch

from marl_agents.local import layers
from marl_agents.local.attention import Plan

Replay = Callable[[], torch.Tensor]


def _capture(step: Replay, pool: Any) -> Replay:
    # Autocast frees its cached casts when the caller leaves it, so a graph must not read them.
    enabled, dtype = torch.is_autocast_enabled("cuda"), torch.get_autocast_dtype("cuda")
    with torch.autocast("cuda", dtype, enabled=enabled, cache_enabled=False):
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            step()  # the libraries set up their workspaces, which they cannot do during a capture
        torch.cuda.current_stream().wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=pool, capture_error_mode="thread_local"):  # others, like NCCL's, go on
            output = step()

    def replay() -> torch.Tensor:
        graph.replay()
        return output

    return replay


class Graphs:
    """One graph for each shape of step. They hold addresses, so make a new set when the cache moves."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._pool = torch.cuda.graph_pool_handle() if model.device.type == "cuda" else None
        self._recorded: dict[tuple[torch.Size, ...], tuple[Plan, Replay]] = {}

    def logits(self, plan: Plan) -> torch.Tensor:
        """Valid until the next call."""
        shapes = tuple(tensor.shape for tensor in plan.tensors)
        if shapes not in self._recorded:
            self._recorded[shapes] = plan, _capture(lambda: layers.logits(self._model, plan), self._pool)
        inputs, replay = self._recorded[shapes]
        for fixed, tensor in zip(inputs.tensors, plan.tensors, strict=True):
            fixed.copy_(tensor)
        return replay()
