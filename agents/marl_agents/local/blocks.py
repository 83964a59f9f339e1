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
_KEY_COST, _BLOCK_COST, _BUCKET_COST = 24, 600, 15_000
NO_KEY = -2  # no path has it, not even as padding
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

    queries: np.ndarray  # (blocks, width): places in the row, whose last may repeat
    keys: np.ndarray  # (blocks, length): nodes, then NO_KEY
    depths: np.ndarray  # (blocks, length)


def rounded(size: int, per_octave: int) -> int:
    """The next of `per_octave` sizes between powers of two. With 0, the size itself."""
    step = max(1, 2 ** size.bit_length() // (2 * per_octave)) if per_octave else 1
    return -(-size // step) * step


def padded_range(size: int, per_octave: int) -> np.ndarray:
    """0, 1, ... up to `size` - 1, which repeats until the length is rounded."""
    return np.minimum(np.arange(rounded(size, per_octave)), size - 1)


def lay_out(runs: Sequence[Run], per_octave: int) -> Row:
    """The row, padded to a rounded size with copies of its last token."""
    starts, stops = np.array([run[1:] for run in runs]).T
    paths = np.full((len(runs), stops.max()), -1)
    for line, (path, _, stop) in zip(paths, runs, strict=True):
        line[:stop] = path[:stop]
    lengths = stops - starts
    places = padded_range(int(lengths.sum()), per_octave)
    run = np.repeat(np.arange(len(runs)), lengths)[places]
    return Row(paths, run, places + (stops - np.cumsum(lengths))[run])


def make_buckets(row: Row, groups: int, depth: int, max_values: float, per_octave: int) -> list[Bucket]:
    """Blocks with many keys first. `groups` query heads share a key head of this `depth`.

    For each key head, a bucket's keys, values and scores are about `max_values` numbers.
    With one size an octave all blocks form one bucket, so that a handful of shapes serve a whole rollout.
    """
    fresh = row.paths >= 0  # the nodes of each path that the path before it lacks
    fresh[1:] &= row.paths[1:] != row.paths[:-1]
    width = _cheapest_width(row, fresh, groups)
    block, nodes, depths = _ancestors(row, fresh, width)
    counts = np.bincount(block)
    firsts = np.cumsum(counts) - counts

    def bucket(blocks: np.ndarray) -> Bucket:
        offsets = np.arange(rounded(int(counts[blocks[0]]), per_octave))
        real = offsets < counts[blocks, None]
        at = (firsts[blocks, None] + offsets) * real
        queries = np.minimum(blocks[:, None] * width + np.arange(width), len(row.run) - 1)
        return Bucket(queries, np.where(real, nodes[at], NO_KEY), depths[at])

    order = np.argsort(-counts, kind="stable")
    buckets: list[Bucket] = []
    while len(order):
        lengths = counts[order]
        longest = int(lengths[0])
        padding_cost = np.cumsum(longest - lengths) * (_KEY_COST + groups * width)
        joins = (lengths >= _LEAST_FILL * longest) | (padding_cost <= _BUCKET_COST)
        alike = len(order) if per_octave == 1 else int(joins.sum())
        taken = int(max(1, min(alike, max_values / (longest * (2 * depth + groups * width)))))
        buckets.append(bucket(order[:taken]))
        order = order[taken:]
    return buckets


def _cheapest_width(row: Row, fresh: np.ndarray, groups: int) -> int:
    """Wide blocks read a shared prefix less often, and narrow ones compute less that the mask then hides."""
    tokens = len(row.run)
    first_keys = float(row.positions.sum()) / tokens + 1  # those of a block's first token, on average
    more_keys = (np.count_nonzero(fresh) - int(row.positions[0]) - 1) / max(1, tokens - 1)  # of each further token

    def cost(width: int) -> float:
        keys = first_keys + (width - 1) * more_keys
        return -(-tokens // width) * (keys * (_KEY_COST + groups * width) + _BLOCK_COST)

    return min((min(width, tokens) for width in _WIDTHS), key=cost)


def _ancestors(row: Row, fresh: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every block's keys, block after block: their block, node and depth."""
    opens_block = np.arange(len(row.run)) % width == 0
    opens_stretch = opens_block.copy()  # a stretch is the part of one run that lies in one block
    opens_stretch[1:] |= row.run[1:] != row.run[:-1]
    (first,) = opens_stretch.nonzero()
    runs, ends = row.run[first], row.positions[np.append(first[1:], len(row.run)) - 1]
    reached = np.arange(fresh.shape[1]) <= ends[:, None]
    stretch, depths = np.nonzero(reached & (fresh[runs] | opens_block[first, None]))
    block, nodes = (first // width)[stretch], row.paths[runs[stretch], depths]
    if width == 1:
        return block, nodes, depths
    _, distinct = np.unique(block << 32 | nodes, return_index=True)  # paths that are not neighbours may share too
    return block[distinct], nodes[distinct], depths[distinct]
