"""Cases from DDXPlus, MediQ, AgentClinic, MTMedDialog and a user's own records. A record's fields say which it is."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from marl_envs.data.records import Record, Unusable
from marl_envs.data.sources import Source
from marl_envs.data.tasks import TaskList, read_tasks
from marl_envs.doctor_patient import ddxplus, diagnoses, encoder
from marl_envs.doctor_patient.cases import Case
from marl_envs.doctor_patient.free_text import DEFAULT_BUDGET, MAX_BUDGET, Fact, make_case, sentences
from marl_envs.verifiers.latex import plain_number

COLUMNS = {
    "complaint": ("chief_complaint", "opening", "initial_evidence"),
    "facts": ("findings", "evidences"),
    "diagnosis": ("pathology",),
    "osce_examination": (),
    "reward_model": (),
    "patient_info": (),
}
OPTIONAL_COLUMNS = ("recommendation", "budget", "options")
SIDE_FILES = (ddxplus.CONDITIONS_FILE, ddxplus.EVIDENCES_FILE)
# Not those that ask which test would confirm one.
_ASKS_DIAGNOSIS = re.compile(
    r"(?:likely|correct|best|probable|what is) (?:the |underlying |this patient.s )?"
    r"diagnosis(?:\W*$| (?:for|in|of)\b|\?)"
    r"|a diagnosis of which",
    re.IGNORECASE,
)
_ASKS_CAUSE = re.compile(r"diagnosis|cause|a?etiolog|condition", re.IGNORECASE)
_LIST_MARK = re.compile(r"(?:^|(?<=[:.)\w]) )(?:-|\d\.)(?= [A-Z*])")
_STAGE_DIRECTION = re.compile(r"^(?:For your role|As a patient actor)[^,:]*[,:](?:.*:$)?|^Remember\b.*|^.*:$")
_BEFORE_NAME = re.compile(
    r"^.*?\b(?:diagnosis is|diagnosed with|suffering from|experiencing|have(?! been)|(?:could|may|might) be(?! \w+ing)"
    r"|is likely(?! \w+ing))\b(?: (?:likely|caught|an?)\b)*"
)
_AFTER_NAME = re.compile(r"[,.(].*| (?:along with|rather than|due to|caused by|which)\b.*")


def load(source: Source, split: str) -> TaskList:
    release = cache(lambda: ddxplus.Release(source.folder))

    def read(record: Record) -> Case:
        if "pathology" in record.fields and "initial_evidence" in record.fields:
            with record.layout("DDXPlus"):
                return release().read(record)
        for field, name, reader in (
            ("osce_examination", "AgentClinic", _agentclinic),
            ("patient_info", "AgentClinic", _nejm),
            ("reward_model", "MTMedDialog", _mtmeddialog),
            ("answer_idx", "MediQ", _mediq),
        ):
            if field in record.fields and not (field == "patient_info" and "diagnosis" in record.fields):
                with record.layout(name):
                    return reader(record)
        return _own(record)

    # MTMedDialog has a row per turn, and a case's first row holds all of it.
    records = (r for r in source.records(split) if "reward_model" not in r.fields or len(r.nested("prompt", list)) <= 2)
    tasks = read_tasks(records, read, source.name)
    encoder.fetch()  # now, so that a run does not fail at its first question
    return tasks


def _mediq(record: Record) -> Case:
    if not _ASKS_DIAGNOSIS.search(record.text("question")):
        raise Unusable("a question that asks for no diagnosis")
    options = _keyed_options(record)
    texts = [re.sub(r"^\d+\.\s*", "", fact) for fact in record.texts("facts")]
    # Where `answer` and the keyed option differ, the option is what MediQ scores.
    complaint, diagnosis = "".join(record.texts("context")[:1]), options[record.text("answer_idx")]
    return make_case(record, complaint, map(Fact, texts), diagnosis, texts=texts, options=list(options.values()))


def _agentclinic(record: Record) -> Case:
    exam = record.nested("osce_examination", dict)
    actor = dict(exam["Patient_Actor"])
    symptoms = actor.get("Symptoms") or {}
    complaint = f"{actor.pop('Demographics', '')}: {symptoms.get('Primary_Symptom') or exam['Objective_for_Doctor']}"
    facts = [
        Fact(sentence if label == "History" else f"{label}: {sentence}", label)
        for label, text in _leaves(actor)
        for sentence in sentences(text)
    ]
    # Results are told by the panel: all the vital signs, or all of a blood count.
    for part, heading in (("Physical_Examination_Findings", "Examination"), ("Test_Results", "Tests")):
        facts += [Fact(text, heading) for text in _panels(exam.get(part), heading)]
    parts = [actor, exam.get("Physical_Examination_Findings"), exam.get("Test_Results")]
    texts = (f"{label}: {text}" for label, text in _leaves(parts))
    return make_case(record, complaint, facts, exam["Correct_Diagnosis"], texts=texts)


def _leaves(value: Any, label: str = "") -> Iterator[tuple[str, str]]:
    """Each text in a nested record, with the nearest key above it that says what it is."""
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _leaves(inner, label if key in ("Findings", "Result", "Results") else key.replace("_", " "))
    elif isinstance(value, list):
        for inner in value:
            yield from _leaves(inner, label)
    elif value is not None:
        yield label, str(value)


def _panels(value: Any, title: str) -> Iterator[str]:
    """One text for each innermost object of a nested record."""
    entries = value if isinstance(value, Mapping) else {"Findings": value}
    plain = {key: inner for key, inner in entries.items() if not isinstance(inner, Mapping)}
    if parts := [f"{label} - {text}" if label else text for label, text in _leaves(plain)]:
        yield f"{title}: {', '.join(part.rstrip('.') for part in parts)}"
    for key, inner in entries.items():
        if key not in plain:
            yield from _panels(inner, title if key == "Findings" else key.replace("_", " "))


def _nejm(record: Record) -> Case:
    """AgentClinic's NEJM cases, without their images. `question` tells the whole case, so only its start is shown."""
    complaint, *told = sentences(record.text("question")) or [""]
    if any(sentence.endswith("?") and not _ASKS_CAUSE.search(sentence) for sentence in told):
        raise Unusable("a question that asks for no diagnosis")
    answers = record.nested("answers", list)
    right = [answer["text"] for answer in answers if record.as_flag(answer["correct"], "correct", False)]
    if len(right) != 1:
        raise record.error(f"exactly one of 'answers' must be correct, and {len(right)} are")
    facts = [Fact(sentence) for sentence in told if not sentence.endswith("?")]
    for field, heading in (("patient_info", ""), ("physical_exams", "Examination and tests")):
        lines = sentences(_LIST_MARK.sub("\n", record.text(field)).replace("**", ""))
        facts += [Fact(_STAGE_DIRECTION.sub("", line), heading) for line in lines]
    options = [record.as_text(answer["text"], "answers") for answer in answers]
    return make_case(record, complaint, facts, right[0], texts=(), options=options)


def _mtmeddialog(record: Record) -> Case:
    gold = record.nested("reward_model", dict)
    complaint = record.nested("prompt", list)[1]["content"].partition("\nDecide next action")[0]
    # The gold diagnosis is a sentence to the patient, such as "You likely have a cold, caused by ...".
    sentence = "".join(sentences(gold["ground_truth"]["diagnosis"])[:1])
    diagnosis = _AFTER_NAME.sub("", _BEFORE_NAME.sub("", sentence)).strip()
    facts, replies = [], []
    for turn in gold["patient_information"]:
        # A reply such as "No, never" means nothing without its question. Real doctors also think aloud.
        said = sentences(" ".join(turn.get("doctor_question") or ()))
        asked = " ".join(text for text in said if text.endswith("?") and not diagnoses.shows(text, diagnosis))
        replies.append(" ".join(turn.get("patient_response") or ()))
        if reply := " ".join(text for text in sentences(replies[-1]) if not diagnoses.shows(text, diagnosis)):
            facts.append(Fact(f'Asked "{asked}" I said: {reply}' if asked else reply))
    complaint, care = complaint.removeprefix("Patient's description:"), gold["ground_truth"].get("recommendation")
    return make_case(record, complaint, facts, diagnosis, texts=replies, recommendation=care)


def _own(record: Record) -> Case:
    record.refuse_unread("options")
    complaint, texts = record.text("complaint"), record.texts("facts")
    budget = record.text("budget", default="") or str(DEFAULT_BUDGET)
    if not (len(budget) < 20 and (number := plain_number(budget)) and number.value in range(1, MAX_BUDGET + 1)):
        raise record.error(f"the budget must be a whole number from 1 to {MAX_BUDGET}, not {budget[:20]!r}")
    diagnosis, options = record.text("diagnosis"), _own_options(record)
    if options and diagnosis:
        if (keyed := diagnoses.choose_lettered(diagnosis, options)) is None:
            raise record.error(f"the diagnosis {diagnosis[:60]!r} is not one of the options")
        diagnosis = options[keyed]
    facts = (Fact(sentence) for text in texts for sentence in sentences(text))
    care = record.text("recommendation", default="")
    return make_case(
        record, complaint, facts, diagnosis, texts=texts, options=options, recommendation=care, budget=int(number.value)
    )


def _own_options(record: Record) -> list[str]:
    """A list, one text with `;` or `|` between the options, or an object from letters to options."""
    given = record.get("options", default=None)
    if isinstance(given, Mapping) or (isinstance(given, str) and given.lstrip().startswith("{")):
        return list(_keyed_options(record).values())
    return [re.sub(r"^\(?[A-Z]\) ", "", option) for option in record.parts("options")]


def _keyed_options(record: Record) -> dict[str, str]:
    """In the order of their letters, whatever order the file has them in."""
    return {key: record.as_text(text, "options") for key, text in sorted(record.nested("options", dict).items())}
