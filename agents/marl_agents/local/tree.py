"""Prefix trees of tokens, in which each distinct prefix is one node."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Run(NamedTuple):
    """The tokens `start:stop` of a sequence, whose tokens lie at the nodes `path`."""

    path: np.ndarray
    start: int
    stop: int


def shared_length(a: Sequence[int], b: Sequence[int]) -> int:
    """The length of the longest common prefix."""
    low, high = 0, min(len(a), len(b))
    while low < high:  # comparing slices is many times faster than walking the items
        middle = (low + high + 1) // 2
        low, high = (middle, high) if a[low:middle] == b[low:middle] else (low, middle - 1)
    return low


class TokenTree:
    """Numbers each distinct prefix, in the order first seen. Sequences added in sorted order lie depth first."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self._children: dict[int, int] = {}  # integer keys, which the garbage collector need not track
        self._last: tuple[Sequence[int], np.ndarray] = ((), np.zeros(0, dtype=np.int64))
        self._last_batch: list[tuple[tuple[int, ...], np.ndarray]] = []

    def __len__(self) -> int:
        return len(self.tokens)

    def child(self, node: int, token: int) -> int:
        child = self._children.setdefault(node << 32 | token, len(self.tokens))
        if child == len(self.tokens):
            self.tokens.append(token)
        return child

    def missing(self, ids: Sequence[int]) -> int:
        """How many nodes adding a sequence would create."""
        node: int | None = -1
        for known, token in enumerate(ids):
            if node is None or (node := self._children.get(node << 32 | token)) is None:
                return len(ids) - known
        return 0

    def add(self, ids: Sequence[int]) -> Run:
        """Insert a sequence. The run covers the tokens that were new."""
        known, (last_ids, last_path) = len(self), self._last
        shared = shared_length(ids, last_ids)
        node = int(last_path[shared - 1]) if shared else -1
        rest = np.array([node := self.child(node, token) for token in ids[shared:]], dtype=np.int64)
        self._last = ids, np.concatenate([last_path[:shared], rest])
        return Run(self._last[1], len(ids) - (len(self) - known), len(ids))

    def add_batch(self, sequences: Sequence[tuple[int, ...]]) -> list[Run]:
        """Insert sorted sequences. One that extends a sequence of the last batch is not walked from its start."""
        runs = []
        for ids in sequences:
            if place := bisect_right(self._last_batch, ids, key=lambda added: added[0]):
                earlier = self._last_batch[place - 1]
                self._last = max(self._last, earlier, key=lambda added: shared_length(ids, added[0]))
            runs.append(self.add(ids))
        self._last_batch = [(ids, run.path) for ids, run in zip(sequences, runs, strict=True)]
        return runs
