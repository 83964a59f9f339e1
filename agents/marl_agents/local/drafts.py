"""Replies being written, and the drawing of their next tokens."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from random import Random

import torch

from marl_agents.policy import Sampling

_STRETCH = 128  # a running sum over the whole vocabulary would take longer than its softmax


@dataclass
class Draft:
    """A reply being written."""

    prompt: tuple[int, ...]
    limit: int
    rng: Random
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    done: bool = False

    @property
    def ids(self) -> tuple[int, ...]:
        return (*self.prompt, *self.tokens)


def extend(
    drafts: Sequence[Draft], logits: torch.Tensor, rows: Sequence[int], sampling: Sampling, stop_ids: Collection[int]
) -> None:
    """Add one token to each draft, drawn from its row of `logits` with its own random stream."""
    temperature, top_p = sampling.temperature, sampling.top_p
    used = {row: place for place, row in enumerate(dict.fromkeys(rows))}
    if len(used) < len(logits):
        logits, rows = logits[list(used)], [used[row] for row in rows]
    index = torch.tensor(rows, device=logits.device)
    logprobs = (logits if temperature in (0, 1) else logits / temperature).log_softmax(-1)
    if temperature and top_p < 1:
        ranked, order = logprobs.exp().sort(-1, descending=True)
        beyond = ranked.cumsum(-1) - ranked >= top_p
        logprobs = logprobs.masked_fill(beyond.scatter(-1, order, beyond), -torch.inf).log_softmax(-1)
    tokens = _draw(drafts, logprobs, index) if temperature else logprobs.argmax(-1)[index]
    for draft, token, logprob in zip(drafts, tokens.tolist(), logprobs[index, tokens].tolist(), strict=True):
        draft.tokens.append(token)
        draft.logprobs.append(logprob)
        draft.done = token in stop_ids or len(draft.tokens) == draft.limit


def _draw(drafts: Sequence[Draft], logprobs: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    """By the inverse distribution function: first a stretch of the vocabulary, then a token in it."""
    size = math.gcd(logprobs.shape[1], _STRETCH)
    stretches = logprobs.softmax(-1).unflatten(1, (-1, size))
    points = torch.tensor([[1 - draft.rng.random()] for draft in drafts], device=logprobs.device)
    stretch, points = _locate(stretches.sum(-1)[rows], points)
    return stretch * size + _locate(stretches[rows, stretch], points)[0]


def _locate(masses: torch.Tensor, points: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The entry of each row in which a share in (0, 1] of its mass is reached, and the share of that entry."""
    edges = torch.nn.functional.pad(masses.cumsum(-1), (1, 0))
    points = points * edges[:, -1:]
    after = torch.searchsorted(edges, points)
    low, high = edges.gather(1, after - 1), edges.gather(1, after)
    return after[:, 0] - 1, (points - low) / (high - low)
