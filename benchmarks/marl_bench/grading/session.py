"""One `marl grade`: find the submissions, grade them side by side, and write the results."""

import os
import secrets
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import NamedTuple

from marl_agents.progress import progress
from marl_bench.cores import default_jobs
from marl_bench.grading.assignments import checks_of, find_assignment
from marl_bench.grading.grades import Grade, Row, as_csv, as_gradescope, as_text
from marl_bench.grading.students import by_student, read_roster
from marl_bench.grading.submission import SUFFIXES, spelled
from marl_bench.grading.supervisor import Limits, grade_file
from marl_envs import UsageError

_FEEDBACK_OPENING = '{\n  "score":'
_KINDS = "a script (.py) or a notebook (.ipynb)"


class Grading(NamedTuple):
    """What one `marl grade` has to say."""

    summary: str
    notes: list[str]
    out: Path


def run_grading(
    name: str,
    path: Path,
    out: Path | None,
    seed: int | None,
    limits: Limits,
    jobs: int | None,
    roster: Path | None = None,
) -> Grading:
    """Grade a file or a folder on the assignment `name`, write the marks to `out`, and return what to tell the user."""
    assignment = find_assignment(name)
    if not path.exists():
        raise UsageError(f"{path}: no such file or folder")
    if not path.is_dir() and path.suffix.lower() not in SUFFIXES:
        raise UsageError(f"{path}: give {_KINDS}, or a folder of them")
    out = out or Path("grades.csv" if path.is_dir() or roster else "results.json")
    for_gradescope = out.suffix.lower() == ".json"
    if roster and for_gradescope:
        raise UsageError(f"--out {out}: with --roster, name a .csv file")
    students = read_roster(roster) if roster else None
    _check_out(out)
    seed = secrets.randbelow(10**6) if seed is None else seed
    files = find_submissions(path)
    if for_gradescope:
        if len(files) == 1:
            (grade,) = grade_all(assignment, files, seed, limits, 1)
        else:  # Gradescope shows the student nothing unless there is a results file
            grade = Grade.nothing(checks_of(assignment), f"hand in one file, {_KINDS}; found {len(files)}")
        out.write_text(as_gradescope(grade, seed), encoding="utf-8", errors="replace")
        return Grading(as_text(grade, seed), [], out)

    if not files:
        raise UsageError(f"{path} holds no script (.py) and no notebook (.ipynb)")
    names = [spelled(file.relative_to(path if path.is_dir() else path.parent).as_posix()) for file in files]
    grades = grade_all(assignment, files, seed, limits, jobs)
    rows = [Row(submission, grade) for submission, grade in zip(names, grades, strict=True)]
    left_out = [spelled(entry.name) for entry in _left_out(path, files, [out, roster or out])]
    notes = [f"not graded, since it is not and does not hold {_KINDS}: {entry}" for entry in left_out]
    if students is not None:
        rows = by_student(rows, left_out, students)
        notes += [f"{row.submission} names no one student of the roster" for row in rows if not row.student]
        notes += [f"{row.student} has no submission" for row in rows if not row.submission]
    out.write_text(as_csv(rows, seed), encoding="utf-8", errors="replace")
    mean = sum(grade.score for grade in grades) / len(grades)
    return Grading(f"Graded {len(grades)}, with a mean of {mean:.1f}/{grades[0].possible} (seed {seed})", notes, out)


def find_submissions(path: Path) -> list[Path]:
    """Every script and notebook at any depth, but for what editors and archivers leave about."""
    if not path.is_dir():
        return [path]
    found = (file for file in path.rglob("*") if file.suffix.lower() in SUFFIXES and file.is_file())
    return sorted(file for file in found if not any(map(_litter, file.relative_to(path).parts)))


def _litter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "__pycache__", "site-packages")


def _left_out(path: Path, files: Sequence[Path], sheets: Sequence[Path]) -> list[Path]:
    """A student who handed in a PDF or an archive has no row, and must not be overlooked."""
    used = {place.absolute() for file in (*files, *sheets) for place in (file, *file.parents)}
    entries = sorted(path.iterdir()) if path.is_dir() else []
    return [entry for entry in entries if entry.absolute() not in used and not _litter(entry.name)]


def grade_all(assignment: str, files: Sequence[Path], seed: int, limits: Limits, jobs: int | None) -> list[Grade]:
    stop = threading.Event()
    pool = ThreadPoolExecutor(jobs or default_jobs())
    try:
        futures = [pool.submit(grade_file, assignment, file, seed, limits, stop) for file in files]
        with progress("grading" if len(files) > 1 else None, len(files)) as advance:
            for _ in as_completed(futures):
                advance(1)
        return [future.result() for future in futures]
    finally:  # after Ctrl-C too, each thread kills its own worker
        stop.set()
        pool.shutdown(cancel_futures=True)


def _check_out(out: Path) -> None:
    """Fail before the grading and not after it. Only the feedback on a single file is ever written over."""
    if out.suffix.lower() not in (".json", ".csv"):
        raise UsageError(f"--out {out}: name a .json file for Gradescope, or a .csv file")
    out.parent.mkdir(parents=True, exist_ok=True)
    held = out.read_text("utf-8-sig", "replace") if out.exists() else ""
    if held and out.suffix.lower() == ".csv":
        raise UsageError(f"{out} exists, and a sheet is never written over; choose another --out")
    if held and not held.startswith(_FEEDBACK_OPENING):
        raise UsageError(f"{out} exists and holds something other than grades; choose another --out")
    if not os.access(out if out.exists() else out.parent, os.W_OK):
        raise UsageError(f"{out} cannot be written; choose another --out")
