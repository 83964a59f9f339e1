"""Cases from DDXPlus, MediQ, AgentClinic, MTMedDialog and a user's own records. A record's fields say which it is."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from typing import Any

from marl_envs.data.records import Record, Unusable
from marl_envs.data.sources import Source
from marl_envs.data.tasks import TaskList, read_tasks
from marl_envs.doctor_patient import ddxplus
from marl_envs.doctor_patient.cases import Case, Finding, World
from marl_envs.doctor_patient.lexicon import NEGATION, concepts, simplify
from marl_envs.doctor_patient.rewards import meaning
from marl_envs.verifiers.latex import plain_number

COLUMNS = {
    "complaint": ("chief_complaint", "opening", "initial_evidence"),
    "facts": ("findings", "evidences"),
    "diagnosis": ("pathology",),
    "osce_examination": (),
    "reward_model": (),
}
OPTIONAL_COLUMNS = ("recommendation", "budget")
SIDE_FILES = (ddxplus.CONDITIONS_FILE, ddxplus.EVIDENCES_FILE)
DEFAULT_BUDGET, MAX_BUDGET, MAX_FACTS = 10, 50, 500
# Not those that ask which test would confirm one.
_ASKS_DIAGNOSIS = re.compile(
    r"(?:likely|correct|best|probable|what is) (?:the |underlying |this patient.s )?"
    r"diagnosis(?:\W*$| (?:for|in|of)\b|\?)"
    r"|a diagnosis of which",
    re.IGNORECASE,
)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|[;\n]")

Fact = tuple[str, str]
"""A statement, and the question that drew it out, if one did."""


def load(source: Source, split: str) -> TaskList:
    release = cache(lambda: ddxplus.Release(source.folder))

    def read(record: Record) -> Case:
        if "pathology" in record.fields and "initial_evidence" in record.fields:
            with record.layout("DDXPlus"):
                return release().read(record)
        for field, name, reader in (
            ("osce_examination", "AgentClinic", _agentclinic),
            ("reward_model", "MTMedDialog", _mtmeddialog),
            ("answer_idx", "MediQ", _mediq),
        ):
            if field in record.fields:
                with record.layout(name):
                    return reader(record)
        return _own(record)

    # MTMedDialog has a row a turn, and a case's first row holds all of it.
    records = (r for r in source.records(split) if "reward_model" not in r.fields or len(r.nested("prompt", list)) <= 2)
    return read_tasks(records, read, source.name)


def _mediq(record: Record) -> Case:
    if not _ASKS_DIAGNOSIS.search(record.text("question")):
        raise Unusable("a question that asks for no diagnosis")
    facts = [(re.sub(r"^\d+\.\s*", "", fact), "") for fact in record.texts("facts")]
    # Where `answer` and the keyed option differ, the option is what MediQ scores.
    diagnosis = record.nested("options", dict)[record.text("answer_idx")]
    return _case(record, "".join(record.texts("context")[:1]), facts, diagnosis)


def _agentclinic(record: Record) -> Case:
    exam = record.nested("osce_examination", dict)
    actor = dict(exam["Patient_Actor"])
    symptoms = actor.get("Symptoms") or {}
    complaint = f"{actor.pop('Demographics', '')}: {symptoms.get('Primary_Symptom') or exam['Objective_for_Doctor']}"
    sections = (actor, exam.get("Physical_Examination_Findings"), exam.get("Test_Results"))
    return _case(
        record, complaint, [fact for part in sections for fact in _leaves(part, ())], exam["Correct_Diagnosis"]
    )


def _leaves(value: Any, path: tuple[str, ...]) -> Iterator[Fact]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _leaves(inner, (*path, key.replace("_", " ")))
    elif isinstance(value, list):
        for inner in value:
            yield from _leaves(inner, path)
    elif value is not None:
        label = next((key for key in reversed(path) if key not in ("Findings", "Result", "Results")), "")
        yield f"{label}: {value}", label


def _mtmeddialog(record: Record) -> Case:
    gold = record.nested("reward_model", dict)
    complaint = record.nested("prompt", list)[1]["content"].partition("\nDecide next action")[0]
    facts = [
        (" ".join(turn.get("patient_response") or ()), " ".join(turn.get("doctor_question") or ()))
        for turn in gold["patient_information"]
    ]
    diagnosis, care = gold["ground_truth"]["diagnosis"], gold["ground_truth"].get("recommendation")
    return _case(record, complaint.removeprefix("Patient's description:"), facts, diagnosis, care)


def _own(record: Record) -> Case:
    complaint, texts = record.text("complaint"), record.texts("facts")
    budget = record.text("budget", default="") or str(DEFAULT_BUDGET)
    if not (len(budget) < 20 and (number := plain_number(budget)) and number.value in range(1, MAX_BUDGET + 1)):
        raise record.error(f"the budget must be a whole number from 1 to {MAX_BUDGET}, not {budget[:20]!r}")
    diagnosis, recommendation = record.text("diagnosis"), record.text("recommendation", default="")
    return _case(record, complaint, [(text, "") for text in texts], diagnosis, recommendation, int(number.value))


def _case(
    record: Record,
    complaint: str,
    facts: Sequence[Fact],
    diagnosis: str,
    recommendation: str = "",
    budget: int = DEFAULT_BUDGET,
) -> Case:
    """A free-text case: every sentence of the facts is a finding."""
    complaint, diagnosis = record.as_text(complaint, "complaint"), record.as_text(diagnosis, "diagnosis")
    said = {
        sentence.strip(): question
        for text, question in facts
        for sentence in _SENTENCE_END.split(record.as_text(text, "facts"))
    }
    sentences = dict(islice(((text, asked) for text, asked in said.items() if concepts(simplify(text))), MAX_FACTS + 1))
    if len(sentences) > MAX_FACTS:
        raise record.error(f"more than {MAX_FACTS} facts")
    for missing, name in (
        (not meaning(diagnosis), "diagnosis"),
        (not complaint, "complaint"),
        (not sentences, "facts"),
    ):
        if missing:
            raise Unusable(f"no {name}")
    if meaning(diagnosis) <= concepts(simplify(complaint)):
        raise Unusable("a complaint that shows the diagnosis")
    if any(meaning(diagnosis) <= concepts(simplify(sentence)) for sentence in sentences):
        raise Unusable("a fact that shows the diagnosis")
    findings, present = [], set()
    for index, (text, asked) in enumerate(sentences.items()):
        denied = NEGATION.search(simplify(text))
        topic = " ".join(re.sub(r"[?.!]", " ", NEGATION.sub("", simplify(text))).split())
        yes, no = ("Yes.", text) if denied else (text, "No.")
        findings.append(Finding(text, f"Tell me: {topic}?", yes, no, (text, asked)))
        present |= set() if denied else {index}
    known = concepts(simplify(complaint))
    return Case(
        question=complaint,
        answer=diagnosis,
        recommendation=record.as_text(recommendation, "recommendation"),
        world=World(tuple(findings)),
        record=dict(enumerate(sentences)),
        present=frozenset(present),
        opening=frozenset(index for index, text in enumerate(sentences) if concepts(simplify(text)) <= known),
        budget=budget,
    )
