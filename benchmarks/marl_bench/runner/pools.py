"""Where a benchmark's cells run: here, in local processes, or on Ray."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from marl_bench.cores import cores

Submit = Callable[..., Future]


@dataclass(frozen=True)
class Workers:
    """How many steps run at once, with how many GPUs each, and on which Ray cluster if any."""

    count: int = 1
    gpus: float = 0
    ray_address: str | None = None


def _here(function: Callable[..., Any], *arguments: Any) -> Future:
    future: Future = Future()
    try:
        future.set_result(function(*arguments))
    except Exception as error:
        future.set_exception(error)
    return future


def _prepare_worker(threads: int, slots: Any) -> None:
    os.environ.setdefault("OMP_NUM_THREADS", str(threads))
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    devices = slots.get()
    if devices is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = devices
    parent = multiprocessing.parent_process()
    assert parent is not None

    def follow_parent() -> None:  # a worker that outlived a killed command would race with its resumption
        parent.join()
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()


def _devices(worker: int, gpus: float) -> str | None:
    """The GPUs of a local worker. With a fraction, neighbours share one."""
    if not gpus:
        return None
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    numbers = range(int(worker * gpus), int(worker * gpus) + max(1, int(gpus)))
    return ",".join(visible[n % len(visible)] if visible[0] else str(n) for n in numbers)


@contextmanager
def pool(workers: Workers) -> Iterator[Submit]:
    jobs, gpus, ray_address = workers.count, workers.gpus, workers.ray_address
    if ray_address is not None:
        from marl_trainers.distributed.cluster import connected

        with connected(None if ray_address == "local" else ray_address) as ray:
            yield lambda function, *arguments: ray.remote(num_gpus=gpus)(function).remote(*arguments).future()
    elif jobs == 1:
        yield _here
    else:
        context = multiprocessing.get_context("spawn")
        slots = context.SimpleQueue()
        for worker in range(jobs):
            slots.put(_devices(worker, gpus))
        threads, earlier = max(1, cores() // jobs), multiprocessing.active_children()
        with ProcessPoolExecutor(jobs, context, _prepare_worker, (threads, slots)) as executor:
            try:
                yield executor.submit
            except BaseException:
                for child in {*multiprocessing.active_children()} - {*earlier}:
                    child.kill()
                raise
