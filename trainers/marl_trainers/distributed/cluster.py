"""Starting or joining Ray."""

import logging
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

from marl_envs import UsageError
from marl_envs.errors import require


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """The `ray` module, connected. With no address and no connection yet, a private Ray runs on loopback meanwhile."""
    check_reachable(address)
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    on_loopback = address is None or address.startswith(("127.", "localhost:", "[::1]"))
    if on_loopback:  # Ray reads this as it is imported, and otherwise turns loopback into the machine's address
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    import ray

    for name, module in list(sys.modules.items()):
        if name.startswith("_marl_user_"):  # a worker could not import a user's file.py by this name
            ray.cloudpickle.register_pickle_by_value(module)
    if ray.is_initialized():
        yield ray
        return
    if on_loopback:
        ray._private.ray_constants.ENABLE_RAY_CLUSTER = False  # in case it was imported earlier
    if address is None:
        with no_api_server():
            ray.init("local", include_dashboard=False, logging_level=logging.ERROR)
    else:
        try:
            ray.init(address, logging_level=logging.ERROR)
        except ConnectionError as error:
            raise UsageError(f"cannot join Ray at {address}: {error}") from None
    try:
        yield ray
    finally:
        ray.shutdown()


def no_api_server() -> AbstractContextManager[Any]:
    """Ray's API server asks cloud metadata services where it runs, even with the dashboard and usage reports off."""
    return patch("ray._private.node.Node.start_api_server")


def check_reachable(address: str | None) -> None:
    """Ray itself would go on trying for many minutes."""
    require("ray", "ray", "running on Ray")
    if address is not None and address != "auto":
        try:
            parts = urlsplit(address if "//" in address else f"//{address}")
            if not parts.hostname or not parts.port:
                raise ValueError("write it as HOST:PORT")
            socket.create_connection((parts.hostname, parts.port), timeout=10).close()
        except (OSError, ValueError) as error:
            raise UsageError(f"cannot join Ray at {address}: {error}") from None
