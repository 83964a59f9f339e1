"""Laying a tree's tokens out for attention.

The tokens form one row, cut into blocks of neighbours. A block attends to the union of its tokens' ancestors, under a
mask that leaves each token its own. So a prefix that a block shares is read once, and other branches not at all.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from marl_agents.local.tree import Run

_WIDTHS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
# Costs in units of one query meeting one key, measured on a CPU.
_KEY_COST, _BLOCK_COST = 24, 600
_LEAST_FILL = 0.75


class Row(NamedTuple):
    """The tokens of some runs, end to end."""

    paths: np.ndarray  # (runs, depth): nodes, then -1
    run: np.ndarray  # (tokens,)
    positions: np.ndarray  # (tokens,)

    @property
    def nodes(self) -> np.ndarray:
        return self.paths[self.run, self.positions]


class Bucket(NamedTuple):
    """Blocks of one width, with their keys padded to one length."""

    queries: np.ndarray  # (blocks, width): places in the row
    keys: np.ndarray  # (blocks, length): nodes, then -1
    depths: np.ndarray  # (blocks, length)


def rounded(size: int, per_octave: int) -> int:
    """The next of `per_octave` sizes between powers of two. With 0, the size itself."""
    step = max(1, 2 ** size.bit_length() // (2 * per_octave)) if per_octave else 1
    return -(-size // step) * step


def lay_out(runs: Sequence[Run], per_octave: int) -> Row:
    """The row, padded to a rounded size with copies of its last token."""
    starts, stops = np.array([run[1:] for run in runs]).T
    paths = np.full((len(runs), stops.max()), -1)
    for line, (path, _, stop) in zip(paths, runs, strict=True):
        line[:stop] = path[:stop]
    lengths = stops - starts
    places = np.arange(rounded(int(lengths.sum()), per_octave)).clip(max=lengths.sum() - 1)
    run = np.repeat(np.arange(len(runs)), lengths)[places]
    return Row(paths, run, places + (stops - np.cumsum(lengths))[run])


def make_buckets(row: Row, groups: int, depth: int, max_values: float, per_octave: int) -> list[Bucket]:
    """Blocks with few keys first. `groups` query heads share a key head of this `depth`.

    For each key head, a bucket's keys, values and scores are about `max_values` numbers.
    With one size an octave all blocks form one bucket, so that a handful of shapes serve a whole rollout.
    """
    fresh = row.paths >= 0  # the nodes of each path that the path before it lacks
    fresh[1:] &= row.paths[1:] != row.paths[:-1]
    width = _cheapest_width(row, fresh, groups)
    block, nodes, depths = _ancestors(row, fresh, width)
    counts = np.bincount(block)
    firsts, whole = np.cumsum(counts) - counts, len(row.run) // width

    def bucket(blocks: np.ndarray, size: int) -> Bucket:
        offsets = np.arange(rounded(int(counts[blocks].max()), per_octave))
        real = offsets < counts[blocks, None]
        at = np.where(real, firsts[blocks, None] + offsets, 0)
        return Bucket(blocks[:, None] * width + np.arange(size), np.where(real, nodes[at], -1), depths[at])

    order = np.argsort(counts[:whole], kind="stable")
    buckets: list[Bucket] = []
    while len(order):
        longest = counts[order[-1]]
        alike = len(order) if per_octave == 1 else int((counts[order] >= _LEAST_FILL * longest).sum())
        taken = int(max(1, min(alike, max_values / (longest * (2 * depth + groups * width)))))
        buckets.insert(0, bucket(order[-taken:], width))
        order = order[:-taken]
    return buckets + ([bucket(np.array([whole]), rest)] if (rest := len(row.run) % width) else [])


def _cheapest_width(row: Row, fresh: np.ndarray, groups: int) -> int:
    """Wide blocks read a shared prefix less often, and narrow ones compute less that the mask then hides."""
    added = np.ones(len(row.run), dtype=np.int64)  # the keys that a token brings to the block of the one before it
    opens = np.flatnonzero(np.diff(row.run, prepend=-1))
    added[opens] = (fresh & (np.arange(fresh.shape[1]) <= row.positions[opens, None])).sum(axis=1)
    total = np.cumsum(added)

    def cost(width: int) -> float:
        first = np.arange(0, len(added), width)
        last = np.minimum(first + width, len(added)) - 1
        keys = row.positions[first] + 1 + total[last] - total[first]
        return float(keys @ (_KEY_COST + groups * (last - first + 1)) + _BLOCK_COST * len(first))

    return min((width for width in _WIDTHS if width < 2 * len(added)), key=cost)


def _ancestors(row: Row, fresh: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every block's keys, block after block: their block, node and depth."""
    opens_block = np.arange(len(row.run)) % width == 0
    first = np.flatnonzero(opens_block | (np.diff(row.run, prepend=-1) != 0))  # of each run's stretch in a block
    runs, ends = row.run[first], row.positions[np.append(first[1:], len(row.run)) - 1]
    reached = np.arange(fresh.shape[1]) <= ends[:, None]
    stretch, depths = np.nonzero(reached & (fresh[runs] | opens_block[first, None]))
    block, nodes = (first // width)[stretch], row.paths[runs[stretch], depths]
    if width == 1:
        return block, nodes, depths
    _, distinct = np.unique(block << 32 | nodes, return_index=True)  # paths that are not neighbours may share too
    return block[distinct], nodes[distinct], depths[distinct]
