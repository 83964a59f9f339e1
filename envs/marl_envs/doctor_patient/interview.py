"""The state of an interview."""

from typing import Literal, NamedTuple

from marl_envs.doctor_patient.matcher import Claim

PATIENT = "patient_0"


class Topic(NamedTuple):
    """What a question was understood to ask."""

    subject: int | str
    """A finding, a section or the question's text. The same subject twice is a repeat."""
    findings: tuple[int, ...] = ()
    """What the patient is to speak of."""
    kind: Literal["closed", "open", "near", "several"] = "near"
    """Yes or no answers a closed question, and the findings an open one. They only bear on a near one."""
    again: str = ""
    """The reply, if the complaint has answered the question already."""

    @property
    def closed(self) -> int | None:
        """The finding that a bare yes or no is about."""
        return self.findings[0] if self.kind == "closed" else None


def wording(question: str) -> str:
    """The subject of a question that has no other."""
    return " ".join(question.casefold().split())


class Interview(NamedTuple):
    """All but `pending` follows from what was said aloud, so a fair doctor may read it."""

    heard: frozenset[Claim]
    """What the patient has claimed, true or not."""
    asked: frozenset[int | str] = frozenset()
    """The subjects of the questions so far."""
    spent: int = 0
    violations: int = 0
    pending: Topic | None = None
    """What the patient is to answer."""
