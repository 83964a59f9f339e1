"""Understanding a question about a loaded case whose findings come from a fixed list, as in DDXPlus."""

import re
from functools import lru_cache

import numpy as np

from marl_envs.doctor_patient import encoder, sections
from marl_envs.doctor_patient.cases import Case, World
from marl_envs.doctor_patient.interview import Topic, wording
from marl_envs.doctor_patient.lexicon import NEGATION, asks_yes_or_no, concepts, content_words, simplify

TOLD_AT_ONCE = 2
"""How many findings an open question draws."""
OPEN_SECTIONS = ("symptoms", "history", "family", "medication")
_ABSENT_SECTIONS = ("onset", "recurrence", "vitals", "examination", "tests", "imaging")
# Cosines: to bear on a finding at all, to ask for it, and to ask for a section.
_NEAR, _SAME, _SECTION = 0.45, 0.55, 0.65
_SAME_WORD = 0.6
_DISTRACTION = 0.04
"""Words ask for something more when the question is this much nearer to the finding without them."""
_CANDIDATES, _MARGIN = 4, 0.12
_CLAUSE_END = re.compile(r"[,;/&]|\b(?:and|or|also|plus)\b")
_RELATIVE = re.compile(rf"\b{sections.RELATIVE}")
_PRECISE = re.compile(r"\b(?:\d+|left|right)\b")


def understand(case: Case, question: str) -> Topic:
    """What a question asks of this patient."""
    topic = _index(case.world).topic(question)
    if topic.kind == "open" and not topic.findings:
        unsaid = sorted(case.present - case.opening)
        listed = [finding for finding in unsaid if topic.subject in case.world.findings[finding].sections]
        return topic._replace(findings=tuple(listed[:TOLD_AT_ONCE]))
    if not topic.findings or topic.findings[0] in case.present:
        return topic
    if topic.findings[0] in case.withheld:
        return Topic(topic.subject)
    finding = case.world.findings[topic.findings[0]]
    if finding.parent is not None and finding.parent not in case.present:
        return Topic(topic.subject, (finding.parent,), "open")
    if overlapping := [other for other in finding.overlaps if other in case.present]:
        return Topic(topic.subject, (overlapping[0],), "near")
    return topic


class _Index:
    """Every wording of a world's findings, encoded."""

    def __init__(self, world: World) -> None:
        self._findings = world.findings
        texts = [[each.question, *(f"{text.rstrip('?')}?" for text in each.wordings[1:])] for each in world.findings]
        self._texts = texts
        self._verbatim = {wording(text): finding for finding, own in reversed(list(enumerate(texts))) for text in own}
        self._starts = np.cumsum([0, *map(len, texts)])[:-1]
        self._vectors = encoder.encode_kept([text for own in texts for text in own])

    @lru_cache(maxsize=2**14)  # noqa: B019 - an index lives as long as its world's tasks do
    def topic(self, question: str) -> Topic:
        """What a question asks of any patient."""
        text = wording(question)
        if text in self._verbatim:
            return self._about(self._verbatim[text], text)
        scores = self._scores(text)
        closeness = sections.closeness(text)
        section = max((*OPEN_SECTIONS, *_ABSENT_SECTIONS), key=closeness.__getitem__)
        if closeness[section] >= max(_SECTION, scores.max()):
            return Topic(section, (), "open") if section in OPEN_SECTIONS else Topic(text)
        if (finding := self._asked(text)) is not None:
            return self._about(finding, text)
        clauses = [f"{clause.strip(' ?')}?" for clause in _CLAUSE_END.split(text)[:8] if content_words(clause)]
        if len(clauses) > 1 and len(set(map(self._asked, clauses)) - {None}) > 1:
            return Topic(text, (), "several")
        return Topic(text, (int(scores.argmax()),) if scores.max() >= _NEAR else ())

    def _about(self, finding: int, text: str) -> Topic:
        if self._findings[finding].valued or not asks_yes_or_no(text):
            return Topic(text, (finding,), "open")
        return Topic(finding, (finding,), "closed")

    def _scores(self, text: str) -> np.ndarray:
        """By finding, the cosine of its nearest wording."""
        return np.maximum.reduceat(encoder.similarity(self._vectors, text), self._starts)

    def _asked(self, text: str) -> int | None:
        """The nearest finding that is all of what is asked."""
        scores = self._scores(text)
        for finding in np.argsort(-scores, kind="stable")[:_CANDIDATES].tolist():
            if scores[finding] >= max(_SAME, scores.max() - _MARGIN) and self._is_all(text, finding):
                return finding
        return None

    def _is_all(self, text: str, finding: int) -> bool:
        """Whether the finding settles the question: a cough does not settle whether it sounds like a bark."""
        own = simplify(" ".join(self._texts[finding]))
        asked = simplify(text)
        if _RELATIVE.search(asked) and not _RELATIVE.search(own):
            return False
        if NEGATION.search(asked) and not NEGATION.search(own):
            return False
        extra = [word for word in content_words(text) if not self._covers(finding, word)]
        if not extra:
            return True
        rest = re.sub(rf"\b(?:{'|'.join(extra)})\b", "", text)
        return self._scores(rest)[finding] - self._scores(text)[finding] < _DISTRACTION

    def _covers(self, finding: int, word: str) -> bool:
        own = " ".join(self._texts[finding])
        if concepts(simplify(word)) <= concepts(simplify(own)):
            return True
        return encoder.similarity(encoder.encode_all(content_words(own) or [own]), word).max() >= _SAME_WORD


_index = lru_cache(maxsize=8)(_Index)
