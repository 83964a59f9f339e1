"""Rosters as course platforms export them, and file names as they write them."""

import csv

import pytest

from marl_bench.grading.session import run_grading
from marl_bench.grading.students import Student, owner_of, read_roster
from marl_bench.grading.supervisor import Limits
from marl_envs import DataError

CLASS = [
    Student("Zoë North", ("zn7@example.edu", "4401")), Student("Ann Lee", ("al2@example.edu",)),
    Student("Ann Lee Park", ("ap9@example.edu",)), Student("Sam Roe", ("sr1",)), Student("Sam Roe", ("sr2",)),
]  # fmt: skip


@pytest.mark.parametrize(
    ("name", "content", "labels"),
    [
        ("a.txt", "\ufeffZoë North\r\n\r\n Ann Lee \r\n", ["Zoë North", "Ann Lee"]),
        (
            "a.csv",
            "Week 3\nFirst name;Last name;E-mail;Group\nAnn;Lee;al2@example.edu;B\n",
            ["Ann Lee (al2@example.edu)"],
        ),
        ("a.csv", 'Student,ID,Section\n    Points Possible,,\n"Lee, Ann",0042,B\n', ["Lee, Ann (0042)"]),
        ("a.tsv", "Username\nal2\nzn7\n", ["al2", "zn7"]),
    ],
)
def test_a_roster_is_read_as_it_is_exported(name, content, labels, tmp_path):
    (tmp_path / name).write_bytes(content.encode())
    assert [student.label for student in read_roster(tmp_path / name)] == labels


@pytest.mark.parametrize(
    ("content", "cause"),
    [("Ann Lee\nSam Roe\n", "column headed name"), ("name\nAnn\nAnn\n", "listed twice"), ("name\n", "no student")],
)
def test_a_roster_that_cannot_serve_says_why(content, cause, tmp_path):
    (tmp_path / "a.csv").write_text(content, "utf-8")
    with pytest.raises(DataError, match=cause):
        read_roster(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("submission", "owner"),
    [
        ("northzoe_4401_77_a3.py", 0), ("Zoe North_12_assignsubmission_file_/a3.ipynb", 0), ("A3_zn7_attempt.py", 0),
        ("lee-ann.py", 1), ("Ann Lee Park/a3.py", 2), ("Sam Roe sr2.py", 4), ("Sam Roe.py", None),
        ("Joann Leeds.py", None), ("a3.py", None),
    ],
)  # fmt: skip
def test_a_submission_goes_to_the_one_student_that_it_names(submission, owner):
    assert owner_of(submission, CLASS) == (None if owner is None else CLASS[owner])


def test_every_student_has_one_row_and_no_submission_is_lost(tmp_path):
    files = {"ann_old.py": "", "ann.py": "advantages = lambda returns: 0 * returns", "bo.pdf": "", "stray.py": ""}
    for name, text in (files | {"roster.csv": "name\nBo\nAnn\nCy\n"}).items():
        (tmp_path / name).write_text(text, "utf-8")
    grading = run_grading("3", tmp_path, tmp_path / "out.csv", 0, Limits(30, 2000), 1, tmp_path / "roster.csv")
    rows = list(csv.DictReader(grading.out.read_text("utf-8-sig").splitlines()))
    assert [(row["student"], row["submission"], row["score"]) for row in rows] == [
        ("Bo", "", "0"), ("Ann", "ann.py", "10"), ("Cy", "", "0"), ("", "stray.py", "0"),
    ]  # fmt: skip
    assert rows[0]["notes"] == "no submission | bo.pdf could not be graded"
    assert rows[1]["notes"].startswith("also handed in ann_old.py, with 0")
    assert len(grading.notes) == 4
