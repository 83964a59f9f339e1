"""What each token of a pass attends to, in the form that `attention.h` reads."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from marl_agents.local.blocks import Row
from marl_agents.local.kernels.build import call

QUERIES = 64
"""The most that a block has for one key head: a bit each in a key's mask."""
_FEW_SEERS = 2  # as in `attention.h`


class KeyLists(NamedTuple):
    firsts: np.ndarray
    """The token at which each block begins, and then the number of tokens."""
    keys: np.ndarray
    """The nodes that each block sees, in order, block after block, each with a mask of the queries that see it."""
    ends: np.ndarray
    """Where each block's keys end."""
    blocks: int


def list_keys(kernels: Any, row: Row, groups: int) -> KeyLists:
    """`groups` query heads share a key head."""
    firsts = _cut(row, groups)
    blocks, longest = len(firsts) - 1, row.paths.shape[1]
    paths = blocks + np.count_nonzero(np.diff(row.run))  # a block has one, and one more for each change of run
    keys, ends = np.empty((paths * longest, 2), dtype=np.int64), np.empty(blocks, dtype=np.int64)
    nodes = int(row.paths.max()) + 1
    seers, seen = np.zeros(nodes, dtype=np.uint64), np.zeros(nodes // 64 + 1, dtype=np.uint64)
    call(kernels.list_keys, row.paths, row.run, row.positions, firsts, seers, seen, keys, ends, blocks, longest, nodes)
    return KeyLists(firsts, keys, ends, blocks)


def _cut(row: Row, groups: int) -> np.ndarray:
    """Blocks of neighbours, each of which shares at least half its path with the one before.

    Neighbours that would be left to take their keys alone form a block too, since its keys are read in order.
    """
    halfway = row.positions[1:] // 2
    strangers = row.paths[row.run[1:], halfway] != row.paths[row.run[:-1], halfway]
    cuts = [0, *(np.flatnonzero(strangers) + 1).tolist(), len(row.run)]
    between = zip(cuts, cuts[1:], cuts[2:], strict=False)
    kept = [cut for before, cut, after in between if max(cut - before, after - cut) * groups > _FEW_SEERS]
    edges, most = [0, *kept, len(row.run)], QUERIES // groups
    return np.array([first for start, end in pairwise(edges) for first in range(start, end, most)] + edges[-1:])
