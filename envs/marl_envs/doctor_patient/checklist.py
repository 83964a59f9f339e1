"""Understanding a question about a loaded case whose findings come from a fixed list, as in DDXPlus."""

import re
from functools import lru_cache

import numpy as np

from marl_envs.doctor_patient import encoder, sections
from marl_envs.doctor_patient.cases import Case, World
from marl_envs.doctor_patient.interview import Topic, wording
from marl_envs.doctor_patient.lexicon import asks_yes_or_no, content_words, gist, last_sentence
from marl_envs.verifiers.text import overlap

TOLD_AT_ONCE = 2
"""How many findings an open question draws."""
OPEN_SECTIONS = ("symptoms", "history", "family", "medication")
_ABSENT_SECTIONS = ("onset", "recurrence", "vitals", "examination", "tests", "imaging")
_NEAR, _OWN_WORDS, _SECTION = 0.5, 0.55, 0.65
"""The cosine needed to bear on a finding, to ask for it in its own words, and to ask for a section."""
_FEW, _MANY = 0.4, 0.5
_FEW_OTHERS, _MANY_OTHERS = 0.68, 0.76
"""The cosine needed when those shares of a question's words are not the finding's."""
_WHOLE = 0.82
"""The cosine needed by a question that leaves out much of every wording."""
_SAME_WORD = 0.75
"""The cosine at which two words are taken for one."""
_SHARED_WORDS = 0.15
"""What the F1 of two wordings' concepts adds to their cosine. It counts twice when they are the same."""
_LEAST_ASKED = 0.5
"""The share of a wording that a question must have."""
_CANDIDATES, _MARGIN = 8, 0.1
_CLAUSE_END = re.compile(r"[,;/&]|\b(?:and|or|also|plus)\b")
_RELATIVE = re.compile(rf"\b(?:{sections.RELATIVE}|wife|husband|son\b|daughter)")
_DENIAL = re.compile(
    r"(?:(?:so|and),? )?(?:no|not|never|\w+n't|you (?:\w+ (?:no|not|never)|\w+n't|never))\b|.* true .*(?:not|n't)"
)
"""To "No fever?", yes and no are both unclear."""
_FOLLOW_UP = re.compile(r"(?:is|are|was|were|does|do|did|has|have) the (?P<subject>\w+)")
"""In "Is the cough wet?" the cough is taken for granted, so the other words are the question."""
_GRADED = re.compile(r"\b(?:heavy|severe|chronic|very|defect)\b")
# Words that narrow or reverse a question of up to `_SHORT` concepts, while they hardly move its vector.
_SHORT = 5
_NARROWING = re.compile(
    r"\d+|two|three|five|ten|left|right|only|worse|better|reliev\w*|help\w*|stop\w*|low|under\w+|increas\w+|normal"
    r"|dry|morning|evening|night"
)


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


def _clauses(text: str) -> list[str]:
    """The parts of a question that joins several, each as a question. Empty for any other."""
    parts = [f"{part.strip(' ?')}?" for part in _CLAUSE_END.split(text)[:8] if gist(part)]
    return parts if len(parts) > 1 else []


class _Index:
    """Every wording of a world's findings, encoded."""

    def __init__(self, world: World) -> None:
        self._findings = world.findings
        texts = [[each.question, *(f"{text.rstrip('?')}?" for text in each.wordings[1:])] for each in world.findings]
        self._words = [list(dict.fromkeys(content_words(" ".join(own)))) for own in texts]
        self._forms = [[form for text in own if (form := gist(text))] for own in texts]
        self._of_relatives = [bool(_RELATIVE.search(" ".join(own))) for own in texts]
        self._verbatim = {wording(text): finding for finding, own in reversed(list(enumerate(texts))) for text in own}
        self._starts = np.cumsum([0, *map(len, texts)])[:-1]
        self._vectors = encoder.encode_kept([text for own in texts for text in own])

    @lru_cache(maxsize=2**14)  # noqa: B019 - an index lives as long as its world's tasks do
    def topic(self, question: str) -> Topic:
        """What a question asks of any patient."""
        text = wording(last_sentence(question))
        if text in self._verbatim:
            return self._about(self._verbatim[text], text)
        cosines = self._cosines(text)
        closeness = sections.closeness(text)
        section = max((*OPEN_SECTIONS, *_ABSENT_SECTIONS), key=closeness.__getitem__)
        if closeness[section] >= max(_SECTION, cosines.max()):
            return Topic(section, (), "open") if section in OPEN_SECTIONS else Topic(text)
        if (finding := self._asked(text)) is not None:
            return self._about(finding, text)
        if len(set(map(self._asked, _clauses(text))) - {None}) > 1:
            return Topic(text, (), "several")
        if cosines.max() < _NEAR:
            return Topic(text)
        nearest = self._nearest(text)[0]
        return Topic(text, (nearest,), "open" if self._findings[nearest].valued else "near")

    def _about(self, finding: int, text: str) -> Topic:
        if self._findings[finding].valued or not asks_yes_or_no(text):
            return Topic(text, (finding,), "open")
        return Topic(finding, (finding,), "closed")

    def _cosines(self, text: str) -> np.ndarray:
        """By finding, that of its nearest wording."""
        return np.maximum.reduceat(encoder.similarity(self._vectors, text), self._starts)

    def _nearest(self, text: str) -> list[int]:
        """The findings that a question may be about, best first."""
        cosines, asked = self._cosines(text), gist(text)
        scores = {}
        for finding in np.argsort(-cosines, kind="stable")[:_CANDIDATES].tolist():
            shared = max((overlap(asked, form)[1] for form in self._forms[finding]), default=0)
            scores[finding] = cosines[finding] + _SHARED_WORDS * (shared + (shared == 1))
        ranked = sorted(scores, key=lambda finding: -scores[finding])
        return [finding for finding in ranked if scores[finding] >= scores[ranked[0]] - _MARGIN]

    def _asked(self, text: str) -> int | None:
        return next((finding for finding in self._nearest(text) if self._settles(finding, text)), None)

    def _settles(self, finding: int, text: str) -> bool:
        """Whether a finding is all that is asked, and no more: a cough does not settle whether it is a dry one."""
        name = self._findings[finding].name
        if _RELATIVE.search(text) and not self._of_relatives[finding]:
            return False
        if _RELATIVE.search(name) and "you or" not in name and not _RELATIVE.search(text):
            return False
        cosines = self._cosines(text)
        cosine = cosines[finding]
        if cosine < _OWN_WORDS or _DENIAL.match(text):
            return False
        asked, known = gist(text), frozenset().union(*self._forms[finding])
        foreign = [word for word in content_words(text) if gist(word) & (asked - known)]
        if len(asked) <= _SHORT and any(map(_NARROWING.fullmatch, foreign)):
            return False
        if any(
            gist(clause).isdisjoint(known) and self._asked(clause) not in (None, finding) for clause in _clauses(text)
        ):
            return False
        other = foreign[_SHORT:] + [word for word in foreign[:_SHORT] if not self._has_like(finding, word)]
        if other and (follow_up := _FOLLOW_UP.match(text)) and gist(follow_up["subject"]) & known:
            return False
        if other:
            share = len(other) / len(asked)
            return cosine >= max(_FEW_OTHERS if share <= _FEW else _MANY_OTHERS, cosines.max()) and share <= _MANY
        # Nor may the question be the wider one: "Do you drink?" is not "Do you drink heavily?".
        least = 1 if len(asked) == 1 or _GRADED.search(name) else _LEAST_ASKED
        whole = any(len(asked & form) >= least * len(form) for form in self._forms[finding])
        return whole or bool(foreign) or cosine >= _WHOLE

    def _has_like(self, finding: int, word: str) -> bool:
        """Whether a finding's wordings have another form of a word, as "tingling" is of "tingly"."""
        own = self._words[finding]
        return bool(own) and encoder.similarity(encoder.encode_all(own), word).max() >= _SAME_WORD


_index = lru_cache(maxsize=8)(_Index)
