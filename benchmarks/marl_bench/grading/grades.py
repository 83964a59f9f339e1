"""A submission's marks, and their three forms: text, Gradescope's results.json, and a row of a CSV file."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from marl_bench.grading.rubric import Check
from marl_bench.sheets import sheet

_NOT_RUN = "not run"


@dataclass(frozen=True)
class Mark:
    check: Check
    fault: str | None

    @property
    def points(self) -> int:
        return self.check.points if self.fault is None else 0

    @property
    def feedback(self) -> str:
        return (self.fault or "") if self.fault in (None, _NOT_RUN) else f"{self.fault}\nHint: {self.check.hint}"


@dataclass(frozen=True)
class Grade:
    marks: tuple[Mark, ...]
    notes: tuple[str, ...]
    """What went wrong while the file was read and run, before any check."""

    @classmethod
    def nothing(cls, checks: Iterable[Check], why: str) -> Self:
        return cls(tuple(Mark(check, _NOT_RUN) for check in checks), (why,))

    @property
    def score(self) -> int:
        return sum(mark.points for mark in self.marks)

    @property
    def possible(self) -> int:
        return sum(mark.check.points for mark in self.marks)


def as_text(grade: Grade, seed: int) -> str:
    lines = [f"note: {note}" for note in grade.notes]
    for mark in grade.marks:
        lines.append(f"{mark.points:>3}/{mark.check.points:<3} {mark.check.name}")
        lines += [f"{'':8}{line}" for line in mark.feedback.splitlines()]
    return "\n".join([*lines, f"Score: {grade.score}/{grade.possible} (seed {seed})"])


def as_gradescope(grade: Grade, seed: int) -> str:
    tests = [
        {
            "name": mark.check.name,
            "score": mark.points,
            "max_score": mark.check.points,
            "status": "passed" if mark.fault is None else "failed",
            "output": mark.feedback,
        }
        for mark in grade.marks
    ]
    output = "\n".join([*grade.notes, f"Graded with seed {seed}."])
    formats = {"output_format": "text", "test_output_format": "text"}  # a student's text must not become HTML
    return json.dumps({"score": grade.score, "output": output, **formats, "tests": tests}, indent=2) + "\n"


class Row(NamedTuple):
    """One line of a class's sheet."""

    submission: str
    grade: Grade
    student: str | None = None
    """`None` without a roster, and empty for a submission that the roster does not explain."""


def as_csv(rows: Sequence[Row], seed: int) -> str:
    """The sheet. It begins with a byte-order mark, without which Excel misreads students' names."""
    checks = [mark.check.name for mark in rows[0].grade.marks]
    columns = ["student", "submission", "score", "max_score", *checks, "seed", "notes"]
    lines: list[Sequence[object]] = [columns]
    for submission, grade, student in rows:
        faults = (f"{mark.check.name}: {mark.fault}" for mark in grade.marks if mark.fault not in (None, _NOT_RUN))
        notes = " | ".join([*grade.notes, *faults])
        points = [mark.points for mark in grade.marks]
        lines.append([student, submission, grade.score, grade.possible, *points, seed, notes])
    first = 1 if rows[0].student is None else 0
    return "\ufeff" + sheet(line[first:] for line in lines)
