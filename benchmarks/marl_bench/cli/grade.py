"""`marl grade`: its flags. It imports the grader only when it runs."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from marl_bench.cli.display import note, show_text


def grade(
    assignment: Annotated[str, Argument(metavar="ASSIGNMENT", help="1 to 6, or a starter's name such as a3_grpo.")],
    file: Annotated[Path, Argument(metavar="FILE", help="A script, a notebook, or a folder of them.")],
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="A .json for Gradescope, or a .csv. By default results.json, or grades.csv."),
    ] = None,
    roster: Annotated[
        Path | None, Option(metavar="FILE", help="The class's students, each of whom then has one row.")
    ] = None,
    seed: Annotated[int | None, Option(min=0, help="Repeats a grading. By default, a fresh one.")] = None,
    timeout: Annotated[float, Option(min=0.1, help="Seconds for each check and each top-level statement.")] = 20,
    memory: Annotated[int, Option(min=200, help="Megabytes for a submission and all that it starts.")] = 2000,
    jobs: Annotated[int | None, Option(min=1, help="Submissions at once. By default, one a core up to 8.")] = None,
) -> None:
    """Grade a course assignment. This runs the submission's code, and is not a security sandbox."""
    from marl_bench.grading.session import run_grading
    from marl_bench.grading.supervisor import Limits

    grading = run_grading(assignment, file, out, seed, Limits(timeout, memory), jobs, roster)
    for text in grading.notes:
        note(text)
    show_text(f"{grading.summary}\nWrote {grading.out}")
