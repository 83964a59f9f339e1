"""One exchange: what a question asks, how the record answers it, and what a reply claims."""

from marl_envs.doctor_patient import checklist, demographics, retrieval
from marl_envs.doctor_patient.cases import Case
from marl_envs.doctor_patient.interview import Interview, Topic, wording
from marl_envs.doctor_patient.matcher import Claim

UNSURE, _NOTHING_MORE, _INEXACT = "I am not sure.", "Nothing that I know of.", "I cannot say exactly."
_LISTS = {True: "I have: ", False: "I do not have: "}
_QUOTES = "What I know:"


def understand(case: Case, interview: Interview, question: str) -> Topic:
    """What a question asks of the patient. Only a loaded case needs the encoder."""
    detail = demographics.asked_for(question) if case.world.loaded else None
    if detail and (said := demographics.reply(case.question, detail)):
        return Topic(detail, again=said)
    if not case.world.conditions:
        return retrieval.understand(case, interview, question)
    if case.world.loaded:
        return checklist.understand(case, question)
    findings = case.world.matcher.asked(question)
    if not findings:
        return Topic(wording(question))
    return Topic(findings[0], findings, "closed" if len(findings) == 1 else "several")


def yes_or_no(case: Case, finding: int, present: bool) -> str:
    """The reply to a closed question."""
    entry = case.world.findings[finding]
    if present and (detail := case.detail(finding)):
        return entry.yes.rstrip(".") + detail
    return entry.yes if present else entry.no


def statement(case: Case, topic: Topic) -> str:
    """The true reply to a question that is not closed. It names its findings, and is never a yes or a no."""
    if not topic.findings:
        return topic.again or (_NOTHING_MORE if topic.kind == "open" else UNSURE)
    entries = [case.record.get(finding, case.world.findings[finding].name) for finding in topic.findings]
    if not case.world.conditions:
        return "\n".join([_QUOTES, *entries])
    listed = f"{_LISTS[topic.findings[0] in case.present]}{'; '.join(entries)}."
    return listed if topic.kind == "open" else f"{_INEXACT}\n{listed}"


def claims(case: Case, topic: Topic, reply: str) -> tuple[Claim, ...]:
    """What a reply affirms and denies. The record's own words are read exactly, and the rest by the matcher."""
    if topic.closed is not None and (detail := case.detail(topic.closed)):
        reply = reply.replace(detail, "")
    if not case.world.loaded:
        return case.world.matcher.claims(reply, topic.closed)
    found: list[Claim] = []
    rest = []
    for line in reply.split("\n"):
        if quoted := _quoted(case, line):
            found += quoted
        elif line not in (UNSURE, _NOTHING_MORE, _INEXACT, _QUOTES, topic.again):
            rest.append(line)
    return (*found, *(case.world.matcher.claims("\n".join(rest), topic.closed) if rest else ()))


def _quoted(case: Case, line: str) -> list[Claim]:
    entries = case.world.by_name | {text: finding for finding, text in case.record.items()}
    if not case.world.conditions:
        return [Claim(entries[line], entries[line] in case.present)] if line in entries else []
    for present, lead in _LISTS.items():
        listed = line.removeprefix(lead).removesuffix(".").split("; ")
        if line.startswith(lead) and all(text in entries for text in listed):
            return [Claim(entries[text], present) for text in listed]
    return []
