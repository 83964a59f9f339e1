"""Wording that a test split has and training never shows, measured from what the agents are told."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from marl_agents import Episode

_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_WORD = re.compile(r"\w+")
_LEAST_SHARE, _LEAST_EPISODES = 0.05, 10


class Novelty(NamedTuple):
    pairs: list[str]
    """The commonest first."""
    share: float
    """Of the test episodes, those that have any."""


def new_wording(training: Iterable[Episode], test: Sequence[Episode]) -> Novelty:
    """The pairs of neighbouring words that recur in the `test` episodes, and that no `training` episode has.

    All numbers count as one word. A pair must recur, since rare names are new by chance in any sample. For that reason
    there should also be several times as many `training` episodes.
    """
    known = {pair for episode in training for pair in _pairs(episode, ("message", "result", "move"))}
    new_by_episode = [_pairs(episode, ("message", "result")) - known for episode in test]
    counts = Counter(pair for pairs in new_by_episode for pair in sorted(pairs))
    least = max(_LEAST_SHARE * len(test), _LEAST_EPISODES)
    recurring = [pair for pair, count in counts.most_common() if count >= least]
    return Novelty(recurring, sum(not pairs.isdisjoint(recurring) for pairs in new_by_episode) / len(test))


def _pairs(episode: Episode, kinds: tuple[str, ...]) -> set[str]:
    texts = [
        *episode.instructions.values(),
        *(event.text for event in episode.events if event.to and event.kind in kinds),
    ]
    words_by_text = (_WORD.findall(_NUMBER.sub("N", text.casefold())) for text in texts)
    return {" ".join(pair) for words in words_by_text for pair in itertools.pairwise(words)}
