"""Understanding a question about a loaded case whose record is free text: which facts answer it."""

import re
from functools import lru_cache

import numpy as np

from marl_envs.doctor_patient import encoder, sections
from marl_envs.doctor_patient.cases import Case, World
from marl_envs.doctor_patient.interview import Interview, Topic, wording
from marl_envs.doctor_patient.lexicon import asks_yes_or_no, concepts, gist, last_sentence, simplify
from marl_envs.doctor_patient.record_terms import record_terms

TOLD_IF_VAGUE, TOLD_IF_CLEAR = 2, 3
"""The most facts that a question draws. It is clear when a fact scores `_CLEAR`, unless it asks for any symptom."""
_CLEAR = 0.6
_ENOUGH, _MARGIN = 0.24, 0.25
"""The score that a fact needs, and how far it may be behind the best."""
_SHARED_WORDS, _IN_SECTION, _ALREADY_TOLD = 0.3, 0.4, 0.15
"""What each adds to a fact's cosine or, for the last, takes from it."""
_MAYBE_SECTION, _PLAIN_SECTION = 0.4, 0.7
_SEVERAL_CLAUSES = re.compile(r"[,:]|\b(?:but|and|or)\b")


def understand(case: Case, interview: Interview, question: str) -> Topic:
    """The facts that answer a question. Those not yet told come first, so a follow-up hears more."""
    text = wording(last_sentence(question))
    told = {claim.finding for claim in interview.heard}
    scores = _scores(case.world, text)
    best = [fact for fact in np.argsort(-scores, kind="stable").tolist() if scores[fact] >= _ENOUGH]
    best.sort(key=lambda fact: _ALREADY_TOLD * (fact in told) - scores[fact])
    closeness = sections.closeness(text)
    clear = scores.max() >= _CLEAR and max(closeness, key=closeness.__getitem__) != "symptoms"
    count = TOLD_IF_CLEAR if clear else TOLD_IF_VAGUE
    facts = tuple(fact for fact in best[:count] if scores[fact] >= scores[best[0]] - _MARGIN)
    # Asking again is no repeat while it draws something new.
    subject = f"{text} {interview.spent}" if text in interview.asked and set(facts) - told else text
    if len(facts) == 1 and _settles(case.record[facts[0]], text):
        return Topic(subject, facts, "closed")
    return Topic(subject, facts)


def _settles(fact: str, question: str) -> bool:
    """Whether a fact is a yes or a no to the question."""
    same = concepts(simplify(question)) == concepts(simplify(fact))
    return same and asks_yes_or_no(question) and not _SEVERAL_CLAUSES.search(fact)


@lru_cache(maxsize=2**12)
def _scores(world: World, question: str) -> np.ndarray:
    """By fact: its cosine with the question or its terms, plus credit for shared words and for its section."""
    vectors, words = _index(world)
    terms = record_terms(question)
    scores = np.max([encoder.similarity(vectors, text) for text in (question, *terms)], axis=0)
    asked = sorted(gist(question))
    # A word counts for less the more facts have it.
    rarity = {word: 1 / max(1, sum(word in own for own in words)) ** 0.5 for word in asked}
    closeness = sections.closeness(question)
    for fact, finding in enumerate(world.findings):
        shared = sum(rarity[word] for word in asked if word in words[fact]) / max(1, len(asked))
        nearest = max((closeness[section] for section in finding.sections), default=0)
        certainty = np.clip(
            (nearest - _MAYBE_SECTION) / (max(_PLAIN_SECTION, *closeness.values()) - _MAYBE_SECTION), 0, 1
        )
        scores[fact] += _SHARED_WORDS * shared + _IN_SECTION * certainty
    return scores.round(4)


@lru_cache(maxsize=2**10)
def _index(world: World) -> tuple[np.ndarray, list[frozenset[str]]]:
    texts = [finding.name for finding in world.findings]
    return encoder.encode_all(texts), [concepts(simplify(text)) for text in texts]
