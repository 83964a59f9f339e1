"""Guessing how a reply goes on, from what followed its last tokens in its own context or in a like reply.

A pass over a few tokens takes little longer than a pass over one, as both read all the weights. So guessed tokens ride
along. Every token is still drawn from the model: a right guess only means that the next logits are there already.
"""

from collections.abc import Collection, Iterable, Sequence
from itertools import takewhile

from marl_agents.local.drafts import Draft

_MATCHES = (1, 2, 3, 4, 6, 8)  # the lengths of ending that are looked for
_NEIGHBOURS = 4  # on each side


class Guesser:
    """Guesses for a batch of `drafts`, which are sorted by prompt, so that neighbours are alike."""

    def __init__(self, drafts: Sequence[Draft], stop_ids: Collection[int]) -> None:
        self._drafts, self._stop_ids = drafts, stop_ids
        self._prompts: dict[int, str] = {}
        self._replies = [""] * len(drafts)

    def guess(self, place: int, most: int) -> list[int]:
        """Up to `most` tokens that may follow the draft at `place`. A longer match earns a longer guess."""
        if place not in self._prompts:
            self._prompts[place] = _as_text(self._drafts[place].prompt)
        own = self._prompts[place] + self._reply(place)
        near = range(max(0, place - _NEIGHBOURS), min(len(self._drafts), place + _NEIGHBOURS + 1))
        texts, guessed = [*map(self._reply, near), own], ""
        for length in _MATCHES:
            ending = own[-length:]
            texts = [text for text in texts if ending in text[:-1]]  # with something after it
            if not texts:
                break
            sequels = (text[text.rfind(ending, 0, -1) + len(ending) :] for text in texts)
            guessed = max(sequels, key=len)[: min(most, max(1, length - 1))]
        return list(takewhile(lambda token: token not in self._stop_ids, map(ord, guessed)))

    def _reply(self, place: int) -> str:
        known = len(self._replies[place])
        if known < len(self._drafts[place].tokens):
            self._replies[place] += _as_text(self._drafts[place].tokens[known:])
        return self._replies[place]


def _as_text(ids: Iterable[int]) -> str:
    """A character for each token, since Python searches text quickly."""
    return "".join(map(chr, ids))
