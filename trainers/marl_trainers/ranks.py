"""What data-parallel processes tell each other. In a single process these do nothing."""

from collections.abc import Sequence
from typing import Any, TypeVar

import torch
import torch.distributed as dist

T = TypeVar("T")


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def gathered(value: T) -> list[T]:
    """Every process's value, by rank. It also waits for them all."""
    values: list[Any] = [value] * count()
    if count() > 1:
        dist.all_gather_object(values, value)
    return values


def sum_gradients(parameters: Sequence[torch.nn.Parameter]) -> None:
    """A parameter that no process has a gradient for keeps none, so that the optimiser leaves it alone.

    DDP's own hooks would need every process to run the same parameters, the same number of times.
    """
    if count() == 1:
        return
    used = map(any, zip(*gathered([parameter.grad is not None for parameter in parameters]), strict=True))
    pending = []
    for parameter, anywhere in zip(parameters, used, strict=True):
        if anywhere:
            parameter.grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad.contiguous()
            pending.append(dist.all_reduce(parameter.grad, async_op=True))
    for work in filter(None, pending):
        work.wait()
