"""Cutting turns into forward passes that fit a token budget."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, Protocol

from marl_agents.local.tree import shared_length

# A pass may exceed the budget up to this multiple of a context in it. Otherwise every turn of an episode that is
# longer than the budget would go alone, and compute all the turns before it again.
_LONG_CONTEXT = 1.5


class Scored(Protocol):
    @property
    def prompt_ids(self) -> tuple[int, ...]: ...
    @property
    def token_ids(self) -> tuple[int, ...]: ...


class Family(NamedTuple):
    trunk: tuple[int, ...]
    """A prefix of all its turns, computed once for all its passes. Often empty."""
    passes: list[list[int]]
    """Positions in the turns."""


def tree_passes(turns: Sequence[Scored], budget: int) -> Iterator[Family]:
    sequences = [turn.prompt_ids + turn.token_ids[:-1] for turn in turns]
    order = sorted(range(len(turns)), key=sequences.__getitem__)  # beside those with which they share most
    # A trunk ends before the first scored position.
    links = [
        min(shared_length(sequences[a], sequences[b]), len(turns[a].prompt_ids) - 1, len(turns[b].prompt_ids) - 1)
        for a, b in pairwise(order)
    ]
    breaks = [0, *(at + 1 for at, link in enumerate(links) if link < max(1, budget // 4)), len(order)]
    loose: list[int] = []
    for first, end in pairwise(breaks):
        members = order[first:end]
        if len(members) > 1 and len(_cut(sequences, members, 0, budget)) > 1:
            trunk = min(links[first : end - 1])
            yield Family(sequences[members[0]][:trunk], _cut(sequences, members, trunk, budget))
        else:
            loose += members
    yield Family((), _cut(sequences, loose, 0, budget))


def _cut(sequences: Sequence[tuple[int, ...]], members: Sequence[int], trunk: int, budget: int) -> list[list[int]]:
    lengths = [len(sequences[index]) - trunk for index in members]
    shared = [0, *(shared_length(sequences[a], sequences[b]) - trunk for a, b in pairwise(members))]
    passes, first = [], 0
    while first < len(members):
        end, used, longest = first + 1, lengths[first], lengths[first]
        while end < len(members):
            used, longest = used + lengths[end] - shared[end], max(longest, lengths[end])
            if used > max(budget, _LONG_CONTEXT * longest):
                # What the turns on both sides of a cut share is computed twice, so go back to where that is least.
                end = min(range(end, first, -1), key=shared.__getitem__)
                break
            end += 1
        passes.append(list(members[first:end]))
        first = end
    return passes


def row_passes(turns: Sequence[Scored], budget: int) -> list[list[int]]:
    """Padded rows, of like length together. A turn over the budget goes alone."""
    lengths = [len(turn.prompt_ids) + len(turn.token_ids) for turn in turns]
    passes: list[list[int]] = []
    for index in sorted(range(len(turns)), key=lengths.__getitem__):
        if not passes or lengths[index] * (len(passes[-1]) + 1) > budget:
            passes.append([])
        passes[-1].append(index)
    return passes
