"""A patient's age and sex. Loaded cases give them in the complaint and not among the facts, yet doctors ask."""

import re
from typing import NamedTuple

from marl_envs.doctor_patient.lexicon import fold, last_sentence


class _Detail(NamedTuple):
    asked: str
    """A pattern for the end of a question that asks for nothing else, so not "How old were you when it began?"."""
    stated: str


_WHAT_IS = r"(?:^|(?:what is|what's|me|ask|know|confirm|and) )(?:your|his|her|the patient's) (?:current |biological )?"
_ARE_YOU = r"(?:you are|are you|is s?he|is (?:the|your) (?:patient|child|baby|son|daughter))"
_SEX = r"(?:(?:fe)?male|(?:wo)?man|boy|girl)"
_DDXPLUS = r"^\d+, [MF]\b"
DETAILS = {
    "age": _Detail(
        rf"(?:how old|what age) {_ARE_YOU}|{_WHAT_IS}age(?: and (?:sex|gender))?",
        rf"{_DDXPLUS}|\b(?:year|month|week|day)s?[- ]old\b|\baged? \d|\bnewborn",
    ),
    "sex": _Detail(
        rf"{_WHAT_IS}(?:sex|gender)(?: and age)?|(?:^|{_ARE_YOU} )(?:a )?{_SEX} or (?:a )?{_SEX}",
        rf"{_DDXPLUS}|\b{_SEX}\b",
    ),
}
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+")


def asked_for(question: str) -> str | None:
    """The name of the detail that a question asks for, if any."""
    text = fold(last_sentence(question))
    ending = r"(?:,? (?:now|please))?\W*$"
    return next((name for name, detail in DETAILS.items() if re.search(rf"\b(?:{detail.asked}){ending}", text)), None)


def reply(complaint: str, name: str) -> str | None:
    """The complaint's sentence that gives the detail `name`, said again. `None` if it has none."""
    for sentence in _SENTENCE_END.split(complaint):
        if re.search(DETAILS[name].stated, sentence, re.IGNORECASE):
            return f"As I said: {' '.join(sentence.split())}"
    return None
