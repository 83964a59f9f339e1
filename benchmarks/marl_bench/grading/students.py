"""A class's roster, and whose each submission is."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from marl_bench.grading.grades import Grade, Row
from marl_envs import DataError
from marl_envs.data.files import read_rows, read_text

_COLUMNS = {
    "name": ("name", "student", "studentname", "fullname"),
    "first": ("firstname", "givenname"),
    "last": ("lastname", "surname", "familyname"),
    "email": ("email", "emailaddress"),
    "login": ("login", "username", "sisloginid"),
    "id": ("id", "sid", "studentid", "idnumber"),
}
_MEANING = {heading: column for column, headings in _COLUMNS.items() for heading in headings}


def _words(text: str) -> list[str]:
    """Without case and accents, which course platforms drop from file names."""
    letters = (letter for letter in unicodedata.normalize("NFKD", text) if not unicodedata.combining(letter))
    return re.findall(r"[^\W_]+", "".join(letters).casefold())


@dataclass(frozen=True)
class Student:
    name: str
    identifiers: tuple[str, ...] = ()
    """An email address, a login and an id, as far as the roster has them."""

    @property
    def label(self) -> str:
        """What the sheet calls the student. Two students may share a name."""
        if self.name and self.identifiers:
            return f"{self.name} ({self.identifiers[0]})"
        return self.name or self.identifiers[0]

    def evidence(self, words: Sequence[str]) -> int:
        """How many letters of the student's name and identifiers stand whole among the words of a path."""
        name = _words(self.name)
        forms = [name, *(_words(identifier.partition("@")[0]) for identifier in self.identifiers)]
        forms += [["".join(name[first:] + name[:first])] for first in range(len(name))]  # as in lovelaceada_a3.py
        found = {word for form in forms if set(form) <= set(words) for word in form}
        return sum(map(len, found))


def read_roster(path: Path) -> list[Student]:
    """The students of a table with a header, or of a text file with one name on each line."""
    if path.suffix.lower() == ".txt":
        students = [Student(line.strip()) for line in read_text(path).splitlines() if line.strip()]
    else:
        students = [_student(row.value, row.where) for row in read_rows(path, _header_score)]
        students = [student for student in students if student.name != "Points Possible"]  # a row that Canvas adds
    if not students:
        raise DataError(f"{path}: the roster lists no student")
    seen = set()
    for student in students:
        if student.label in seen:
            raise DataError(f"{path}: {student.label} is listed twice; remove one, or add an id column")
        seen.add(student.label)
    return students


def _header_score(headings: Sequence[str]) -> int:
    return sum("".join(_words(heading)) in _MEANING for heading in headings)


def _student(row: object, where: str) -> Student:
    cells = dict.fromkeys(_COLUMNS, "")
    for heading, value in row.items() if isinstance(row, Mapping) else ():
        column = _MEANING.get("".join(_words(heading)))
        if column is not None and value is not None:
            cells[column] = cells[column] or " ".join(str(value).split())
    name = cells["name"] or f"{cells['first']} {cells['last']}".strip()
    identifiers = tuple(cells[column] for column in ("email", "login", "id") if cells[column])
    if not name and not identifiers:
        raise DataError(f"{where}: no student here; a roster needs a column headed name, email, username or id")
    return Student(name, identifiers)


def owner_of(submission: str, students: Sequence[Student]) -> Student | None:
    """The student whom a submission's path names most fully. `None` if it names nobody, or two equally well."""
    path = PurePosixPath(submission)
    words = _words(f"{path.parent}/{path.stem}")
    evidence = [student.evidence(words) for student in students]
    most = max(evidence)
    return students[evidence.index(most)] if most > 0 and evidence.count(most) == 1 else None


def by_student(rows: Sequence[Row], left_out: Sequence[str], students: Sequence[Student]) -> list[Row]:
    """A row for each student, in the roster's order, and then the submissions that are nobody's.

    Args:
        rows: The graded submissions. A student who has several keeps the best.
        left_out: The names of what was handed in and could not be graded.
        students: The roster.
    """
    checks = [mark.check for mark in rows[0].grade.marks]
    owners = {name: owner_of(name, students) for name in (*(row.submission for row in rows), *left_out)}
    sheet = []
    for student in students:
        handed_in = [row for row in rows if owners[row.submission] == student]
        missing = Row("", Grade.nothing(checks, "no submission"))
        best = max(handed_in, key=lambda row: row.grade.score, default=missing)
        notes = list(best.grade.notes)
        notes += [f"also handed in {row.submission}, with {row.grade.score}" for row in handed_in if row is not best]
        notes += [f"{name} could not be graded" for name in left_out if owners[name] == student]
        sheet.append(Row(best.submission, replace(best.grade, notes=tuple(notes)), student.label))
    return sheet + [row._replace(student="") for row in rows if owners[row.submission] is None]
