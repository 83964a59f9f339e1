"""Documents, and searching them."""

import hashlib
import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from marl_envs.cache import cache_root, intact, keep
from marl_envs.verifiers.text import UNSPACED

_WORD = re.compile(rf"([{UNSPACED}]+)|([^\W{UNSPACED}]+)")
_STOP = frozenset(
    "a an and are as at be by did do does for from in is it of on or the to was what which who with".split()
)
_STORED_FROM = 5000  # documents; a smaller index is built faster than it is read


class Document(NamedTuple):
    id: str
    title: str
    text: str


Search = Callable[[str, int], Sequence[int]]
"""From a query and a count to the positions of the best documents, best first."""
Indexer = Callable[[Sequence[Document]], Search]


def _terms(text: str) -> list[str]:
    """The words of a text. In a script with no spaces, each character and each pair of neighbours counts as one."""
    terms: list[str] = []
    for run, word in _WORD.findall(unicodedata.normalize("NFKC", text).casefold()):
        if run:
            terms += [*run, *map("".join, pairwise(run))]
        elif word not in _STOP:
            terms.append(word)
    return terms


def bm25(documents: Sequence[Document]) -> Search:
    """The built-in search. A title counts three times, so that an entity's own page comes before its mentions."""
    import bm25s

    folder = None
    if len(documents) >= _STORED_FROM:
        digest = hashlib.sha256(repr((bm25s.__version__, _WORD.pattern, sorted(_STOP), documents)).encode())
        folder = cache_root() / "bm25" / digest.hexdigest()[:16]
    if folder is not None and intact(folder):
        index = bm25s.BM25.load(folder, show_progress=False)
    else:
        index = bm25s.BM25()
        index.index([_terms(d.title) * 3 + _terms(d.text) or ["_"] for d in documents], show_progress=False)
        if folder is not None:
            keep(folder, lambda scratch: index.save(scratch, show_progress=False))

    def search(query: str, count: int) -> list[int]:
        if not (terms := index.get_tokens_ids(list(dict.fromkeys(_terms(query))))):
            return []
        scores = index.get_scores_from_ids(terms)
        least = np.partition(scores, -count)[-count] if count < len(scores) else 0
        found = np.flatnonzero((scores >= least) & (scores > 0))
        return found[np.argsort(-scores[found], kind="stable")][:count].tolist()

    return search


class Corpus:
    """Shared by every task, fork and sibling that uses it. It is indexed when first searched."""

    def __init__(self, documents: Sequence[Document]) -> None:
        self.documents = tuple(documents)
        self._searches: dict[Indexer, Search] = {}

    def __reduce__(self) -> tuple[type, tuple]:
        return Corpus, (self.documents,)

    @cached_property
    def by_id(self) -> dict[str, Document]:
        return {document.id: document for document in self.documents}

    def search(self, indexer: Indexer, query: str, count: int) -> list[Document]:
        if indexer not in self._searches:
            self._searches[indexer] = indexer(self.documents)
        return [self.documents[position] for position in self._searches[indexer](query, count)][:count]
