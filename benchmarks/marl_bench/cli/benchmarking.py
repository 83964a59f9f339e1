"""`marl bench`: run a recipe's missing cells, then compare them."""

from collections.abc import Sequence
from pathlib import Path

from marl_bench import cells
from marl_bench.cli import display
from marl_bench.comparison import compare
from marl_bench.report import show_comparison, write_report
from marl_bench.runner.agenda import make_agenda
from marl_bench.runner.execution import carry_out
from marl_bench.runner.pools import Workers
from marl_bench.runner.recipe import Job
from marl_envs import UsageError


def run_cells(
    jobs: Sequence[Job], folder: Path, more_sets: dict[str, str], redo: bool, workers: Workers
) -> dict[str, str]:
    """Returns the failures by step."""
    agenda = make_agenda(jobs, folder, more_sets, redo)
    for note in agenda.notes:
        display.note(note)
    failures = {}
    endings = carry_out(agenda.steps, folder, workers) if agenda.steps else ()
    for number, (step, failure) in enumerate(endings, 1):
        if failure:
            failures[step.name] = failure
        outcome = f"failed: {failure}" if failure else "done"
        display.note(f"{number}/{len(agenda.steps)} {step.name} {outcome}")
    return failures


def conclude(folder: Path, baseline: str, failures: dict[str, str]) -> None:
    if finished := cells.read_cells(folder):
        known = baseline if any(cell.method == baseline for cell in finished) else None
        show_comparison(compare(finished, known))
        display.show_text(f"Report: {write_report([folder], baseline=known)}")
    if failures:
        name, why = next(iter(failures.items()))
        raise UsageError(f"{name} failed: {why}" + (f"; so did {len(failures) - 1} more" if len(failures) > 1 else ""))
