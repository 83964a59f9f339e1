"""All that passes between co-trained roles. It holds `size` rollouts and one set of weights for each adapter."""

import asyncio
from collections import Counter, deque
from collections.abc import Sequence
from typing import Any, NamedTuple


class Batch(NamedTuple):
    number: int
    """Of the explorer's rollout."""
    version: int
    """Of the adapter's weights that played it."""
    groups: bytes


class Delivery(NamedTuple):
    batch: Batch | None
    """`None` once the explorer has finished and the queue is empty."""
    depth: int
    """The batches that still wait."""
    dropped: dict[str, int]
    """Since the last delivery: pushed out of a `full` queue, `stale`, or `repeated` by a resumed explorer."""


class Mailbox:
    def __init__(self, adapters: Sequence[str], size: int, max_lag: int) -> None:
        self._queues: dict[str, deque[Batch]] = {role: deque(maxlen=size) for role in adapters}
        self._dropped: dict[str, Counter[str]] = {role: Counter() for role in adapters}
        self._weights: dict[str, tuple[int, Any]] = {}
        self._max_lag, self._closed, self._changed = max_lag, False, asyncio.Condition()
        self._progress = 0, ""

    async def put(self, role: str, batch: Batch) -> None:
        """The explorer never waits for an adapter: the oldest batch gives way."""
        async with self._changed:
            self._dropped[role]["full"] += len(self._queues[role]) == self._queues[role].maxlen
            self._queues[role].append(batch)
            self._changed.notify_all()

    async def take(self, role: str, version: int, after: int) -> Delivery:
        """The oldest batch that an adapter may learn from, now that it has made `version` updates, up to `after`."""
        queue, dropped, found = self._queues[role], self._dropped[role], None
        async with self._changed:
            while found is None and await self._changed.wait_for(lambda: bool(queue) or self._closed) and queue:
                batch = queue.popleft()
                if batch.number <= after:
                    dropped["repeated"] += 1
                elif version - batch.version > self._max_lag:
                    dropped["stale"] += 1
                else:
                    found = batch
        return Delivery(found, len(queue), {why: dropped.pop(why, 0) for why in ("full", "stale", "repeated")})

    async def close(self) -> None:
        async with self._changed:
            self._closed = True
            self._changed.notify_all()

    async def publish(self, role: str, version: int, weights: Any) -> None:
        async with self._changed:
            self._weights[role] = version, weights
            self._changed.notify_all()

    async def latest(self, role: str) -> tuple[int, Any]:
        """It waits for the first, since a resumed adapter's weights are in its own checkpoint."""
        async with self._changed:
            await self._changed.wait_for(lambda: role in self._weights)
        return self._weights[role]

    async def report(self, done: int, note: str) -> None:
        self._progress = done, note

    async def progress(self) -> tuple[int, str]:
        return self._progress
