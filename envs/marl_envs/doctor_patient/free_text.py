"""Making a case of a complaint, facts and a diagnosis that are free text."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from marl_envs.data.records import Record, Unusable
from marl_envs.doctor_patient import diagnoses, format_1
from marl_envs.doctor_patient.cases import Case, Finding, World
from marl_envs.doctor_patient.lexicon import NEGATION, concepts, simplify
from marl_envs.doctor_patient.rewards import meaning
from marl_envs.doctor_patient.sections import question_for, sections_of

DEFAULT_BUDGET, MAX_BUDGET, MAX_FACTS, MAX_OPTIONS = 10, 50, 500, 26
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\d\.)\s+|(?<=\d\.)\s+(?=[A-Z])|[;\n]")
_NOT_SYMPTOMS = {"history", "medication", "family", "habits", "work", "vitals", "examination", "tests", "imaging"}


class Fact(NamedTuple):
    text: str
    heading: str = ""
    """Where the record keeps it, such as `Test Results`. It helps to find the fact, and is not said."""


def sentences(text: str) -> list[str]:
    """Each sentence, line or part between semicolons."""
    return [sentence for part in _SENTENCE_END.split(text) if (sentence := part.strip())]


def make_case(
    record: Record,
    complaint: str,
    facts: Iterable[Fact],
    diagnosis: str,
    *,
    texts: Iterable[str],
    options: Sequence[str] = (),
    recommendation: str = "",
    budget: int = DEFAULT_BUDGET,
) -> Case:
    """A case with a world of its own, in which each fact is a finding. `texts` are the facts as the record has them.

    A case that spells out its diagnosis is `Unusable`. A fact that gives it by another name is left out.
    """
    complaint, diagnosis = record.as_text(complaint, "complaint"), _name(record.as_text(diagnosis, "diagnosis"))
    lines = (Fact(" ".join(record.as_text(text, "facts").split()), heading) for text, heading in facts)
    headings = dict(islice((fact for fact in lines if concepts(simplify(fact.text))), MAX_FACTS + 1))
    if len(headings) > MAX_FACTS or next(lines, None) is not None:
        raise record.error(f"more than {MAX_FACTS} facts")
    if len(options) > MAX_OPTIONS:
        raise record.error(f"more than {MAX_OPTIONS} options")
    named, known = meaning(diagnosis), concepts(simplify(complaint))
    if not named:
        raise Unusable("no diagnosis")
    if named <= known:
        raise Unusable("a complaint that shows the diagnosis")
    if any(named <= concepts(simplify(text)) for text in headings):
        raise Unusable("a fact that shows the diagnosis")
    headings = {text: heading for text, heading in headings.items() if not diagnoses.shows(text, diagnosis)}
    if not complaint or not headings:
        raise Unusable("no facts" if complaint else "no complaint")
    return Case(
        question=complaint,
        answer=diagnosis,
        options=tuple(map(_name, options)),
        recommendation=record.as_text(recommendation, "recommendation"),
        world=World(tuple(_finding(text, heading) for text, heading in headings.items()), loaded=True),
        record=dict(enumerate(headings)),
        present=frozenset(index for index, text in enumerate(headings) if not NEGATION.search(simplify(text))),
        opening=frozenset(index for index, text in enumerate(headings) if concepts(simplify(text)) <= known),
        budget=budget,
        former_content=format_1.free_text_content(complaint, (record.as_text(text, "facts") for text in texts)),
    )


def _name(text: str) -> str:
    """A disease on one line. Some of MedQA's options end in a stray quotation mark on a line of its own."""
    return " ".join(text.removesuffix('\n"').split())


def _finding(text: str, heading: str) -> Finding:
    sections = sections_of(f"{heading} {text}")
    if "vitals" in sections:
        sections -= {"examination"}  # so that the signs, which records list first, do not crowd out the rest
    if not sections & _NOT_SYMPTOMS:
        sections |= {"symptoms"}
    yes, no = ("Yes.", text) if NEGATION.search(simplify(text)) else (text, "No.")
    return Finding(text, question_for(min(sections)), yes, no, (text,), sections)
