"""One `marl grade`: find the submissions, grade them side by side, and write the results."""

import os
import secrets
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from marl_agents.progress import progress
from marl_bench.cli.display import note, show_text
from marl_bench.grading.grades import Grade, as_csv, as_gradescope, as_text
from marl_bench.grading.rubric import checks_of, find_assignment
from marl_bench.grading.submission import SUFFIXES, spelled
from marl_bench.grading.supervisor import Limits, grade_file
from marl_envs import UsageError

_OPENINGS = {".json": '{\n  "score":', ".csv": "submission,score,max_score,"}
_KINDS = "a script (.py) or a notebook (.ipynb)"


def run_grading(name: str, path: Path, out: Path | None, seed: int | None, limits: Limits, jobs: int | None) -> None:
    assignment = find_assignment(name)
    if not path.exists():
        raise UsageError(f"{path}: no such file or folder")
    if not path.is_dir() and path.suffix.lower() not in SUFFIXES:
        raise UsageError(f"{path}: give {_KINDS}, or a folder of them")
    out = out or Path("grades.csv" if path.is_dir() else "results.json")
    _check_out(out)
    seed = secrets.randbelow(10**6) if seed is None else seed
    files = find_submissions(path)
    if out.suffix.lower() == ".json":
        if len(files) == 1:
            (grade,) = grade_all(assignment, files, seed, limits, 1)
        else:  # Gradescope shows the student nothing unless there is a results file
            grade = Grade.nothing(checks_of(assignment), f"hand in one file, {_KINDS}; found {len(files)}")
        show_text(as_text(grade, seed))
        content = as_gradescope(grade, seed)
    else:
        if not files:
            raise UsageError(f"{path} holds no script (.py) and no notebook (.ipynb)")
        names = [spelled(file.relative_to(path if path.is_dir() else path.parent).as_posix()) for file in files]
        grades = dict(zip(names, grade_all(assignment, files, seed, limits, jobs), strict=True))
        for entry in _left_out(path, files, out):
            note(f"not graded, since it is not and does not hold {_KINDS}: {entry.name}")
        mean = sum(grade.score for grade in grades.values()) / len(grades)
        show_text(f"Graded {len(grades)}, with a mean of {mean:.1f}/{grades[names[0]].possible} (seed {seed})")
        content = as_csv(grades, seed)
    out.write_text(content, encoding="utf-8", errors="replace")
    show_text(f"Wrote {out}")


def find_submissions(path: Path) -> list[Path]:
    """Every script and notebook at any depth, but for what editors and archivers leave about."""
    if not path.is_dir():
        return [path]
    found = (file for file in path.rglob("*") if file.suffix.lower() in SUFFIXES and file.is_file())
    return sorted(file for file in found if not any(map(_litter, file.relative_to(path).parts)))


def _litter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "__pycache__", "site-packages")


def _left_out(path: Path, files: Sequence[Path], out: Path) -> list[Path]:
    """A student who handed in a PDF or an archive has no row, and must not be overlooked."""
    used = {out.absolute(), *(place.absolute() for file in files for place in (file, *file.parents))}
    entries = sorted(path.iterdir()) if path.is_dir() else []
    return [entry for entry in entries if entry.absolute() not in used and not _litter(entry.name)]


def grade_all(assignment: str, files: Sequence[Path], seed: int, limits: Limits, jobs: int | None) -> list[Grade]:
    stop = threading.Event()
    pool = ThreadPoolExecutor(jobs or min(8, os.cpu_count() or 1))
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
    """Fail before the grading and not after it, and write over nothing but earlier results."""
    opening = _OPENINGS.get(out.suffix.lower())
    if opening is None:
        raise UsageError(f"--out {out}: name a .json file for Gradescope, or a .csv file")
    out.parent.mkdir(parents=True, exist_ok=True)
    if out.exists() and (held := out.read_text("utf-8-sig", "replace")) and not held.startswith(opening):
        raise UsageError(f"{out} exists and holds something other than grades; choose another --out")
    if not os.access(out if out.exists() else out.parent, os.W_OK):
        raise UsageError(f"{out} cannot be written; choose another --out")
