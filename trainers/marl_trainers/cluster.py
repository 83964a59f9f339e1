"""Starting or joining Ray."""

import logging
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from marl_envs import UsageError
from marl_envs.errors import require


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """The `ray` module, connected. With no address and no connection yet, a private Ray runs on loopback meanwhile."""
    require("ray", "ray", "running on Ray")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if address is None:  # Ray reads this as it is imported, and otherwise turns loopback into the machine's address
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    import ray

    for name, module in list(sys.modules.items()):
        if name.startswith("_marl_user_"):  # a worker could not import a user's file.py by this name
            ray.cloudpickle.register_pickle_by_value(module)
    if ray.is_initialized():
        yield ray
        return
    if address is None:
        ray._private.ray_constants.ENABLE_RAY_CLUSTER = False  # in case it was imported earlier
        ray.init("local", include_dashboard=False, logging_level=logging.ERROR)
    else:
        _check_reachable(address)
        try:
            ray.init(address, logging_level=logging.ERROR)
        except ConnectionError as error:
            raise UsageError(f"cannot join Ray at {address}: {error}") from None
    try:
        yield ray
    finally:
        ray.shutdown()


def _check_reachable(address: str) -> None:
    """Ray itself would go on trying for many minutes."""
    if address != "auto":
        try:
            parts = urlsplit(address if "//" in address else f"//{address}")
            if not parts.hostname or not parts.port:
                raise ValueError("write it as HOST:PORT")
            socket.create_connection((parts.hostname, parts.port), timeout=10).close()
        except (OSError, ValueError) as error:
            raise UsageError(f"cannot join Ray at {address}: {error}") from None
