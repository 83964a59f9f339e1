"""What data-parallel processes tell each other. In a single process these do nothing."""

import io
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from marl_envs import UsageError

T = TypeVar("T")


def rank() -> int:
    """This process's number. The first, 0, warm-starts, scores and keeps the run folder."""
    return dist.get_rank() if dist.is_initialized() else 0


def count() -> int:
    """The number of processes."""
    return dist.get_world_size() if dist.is_initialized() else 1


def join_on_cpu(timeout: int) -> None:
    """Join the launcher's processes. On a CPU, `transformers` would do it with no regard to `ddp_timeout`."""
    if "TORCHELASTIC_RUN_ID" in os.environ and not dist.is_initialized():
        dist.init_process_group("gloo", timeout=timedelta(seconds=timeout))


def gathered(value: T) -> list[T]:
    """Every process's value, by rank. It also waits for them all."""
    values: list[Any] = [value] * count()
    if count() > 1:
        dist.all_gather_object(values, value)
    return values


def state_of_first(state: dict[str, Any]) -> dict[str, Any]:
    """The first process's tensors and plain values, on the CPU: a plain pickle would name that process's GPU."""
    file = io.BytesIO()
    if rank() == 0:
        torch.save(state, file)
    return torch.load(io.BytesIO(gathered(file.getvalue())[0]), map_location="cpu", weights_only=True)


@contextmanager
def together() -> Iterator[None]:
    """For work with no collectives in it. All processes leave at once, and a mistake in one is raised in all."""
    try:
        yield
    except UsageError as error:
        gathered(str(error))
        raise
    if mistake := next(filter(None, gathered("")), None):
        raise UsageError(mistake)


def from_first(work: Callable[[], T]) -> T:
    """The result of `work`, which only the first process does."""
    with together():
        result: Any = work() if rank() == 0 else None
    return gathered(result)[0]


def with_gradients(parameters: Sequence[torch.nn.Parameter]) -> Iterator[torch.nn.Parameter]:
    """Those that any process has a gradient for, each with one here too. The optimiser leaves the others alone."""
    used = map(any, zip(*gathered([parameter.grad is not None for parameter in parameters]), strict=True))
    for parameter, anywhere in zip(parameters, used, strict=True):
        if anywhere:
            grad = parameter.grad
            parameter.grad = torch.zeros_like(parameter, dtype=torch.float32) if grad is None else grad.contiguous()
            yield parameter


def sum_gradients(parameters: Sequence[torch.nn.Parameter]) -> None:
    """DDP's own hooks would need every process to run the same parameters, the same number of times."""
    if count() > 1:
        for work in [dist.all_reduce(parameter.grad, async_op=True) for parameter in with_gradients(parameters)]:
            assert work is not None
            work.wait()
