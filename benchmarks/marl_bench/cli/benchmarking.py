"""`marl bench`: run a recipe's missing cells, then compare them."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from marl_bench import cells
from marl_bench.cli import display
from marl_bench.report.page import make_report
from marl_bench.report.terminal import terminal_report
from marl_bench.runner import shipped
from marl_bench.runner.agenda import Agenda, Step
from marl_bench.runner.costs import cost_of
from marl_bench.runner.execution import carry_out
from marl_bench.runner.pools import Workers
from marl_bench.runner.recipe import Job, Recipe
from marl_bench.runner.stored import locked
from marl_envs import UsageError


def run_cells(recipe: Recipe, survey: Callable[[], Agenda], workers: Workers) -> dict[str, str]:
    """Run the trials of sweeps, and then the cells. `survey` makes the agenda. Returns the failures by step."""
    shown: set[str] = set()

    def show_new(notes: Iterable[str]) -> None:
        for note in notes:
            if note not in shown:
                display.note(note)
                shown.add(note)

    agenda, failures = survey(), {}
    show_new(agenda.notes)
    if agenda.tuning:
        failures = _run(agenda.tuning, workers)
        agenda = survey()
        show_new(agenda.notes)
    try:
        return failures | _run(agenda.steps, workers)
    finally:  # so that a run cut short has the baseline of its finished seeds
        for offered in agenda.offers:
            shipped.take(offered, recipe.methods)
        show_new(shipped.obstacles(offered for offered in agenda.offers if offered.job in agenda.spared))


def _run(steps: Sequence[Step], workers: Workers) -> dict[str, str]:
    failures = {}
    for number, (step, failure) in enumerate(carry_out(steps, workers) if steps else (), 1):
        if failure:
            failures[step.name] = failure
        outcome = f"failed: {failure}" if failure else "done"
        display.note(f"{number}/{len(steps)} {step.name} {outcome}")
    return failures


def show_agenda(agenda: Agenda, folder: Path) -> None:
    """One line for each cell, which starts with its name as `--only` takes it, and then the cost."""
    for note in agenda.notes:
        display.note(note)
    for job in agenda.finished:
        display.show_text(f"{job}  finished")
    unproven = [step.job for step in agenda.steps if step.kind == "cell"]
    for job in agenda.spared:
        display.show_text(f"{job}  shipped" + ", if the warm start here scores alike" * (job in unproven))
    for step in agenda.tuning:
        if step.kind == "cell":
            display.show_text(f"{step.name}  trial, {_budget(step.job)}")
    for step in agenda.steps:
        if step.kind != "warm start" and step.job not in agenda.spared:
            display.show_text(f"{step.name}  to run" + (f", {_budget(step.job)}" if step.kind == "cell" else ""))
    for job in agenda.undecided:
        display.show_text(f"{job}  to run with the best of {len(job.grid)} settings, {_budget(job)}")
    cost = cost_of(agenda, folder)
    display.show_text(f"To run: {cost.cells} cells, {cost.trials} trials and {cost.warm_starts} warm starts.")
    if cost.tokens:
        display.show_text(f"RL generates {cost.tokens:,} tokens in all.")
    if cost.seconds:
        minutes = f"{cost.seconds / 60:,.1f} minutes"
        display.show_text(f"By the finished cells, that takes one worker {minutes}, and the warm starts' time.")


def _budget(job: Job) -> str:
    if job.tokens is None:
        return f"{job.steps or 'the default'} steps"
    return f"{job.tokens:,} tokens" if job.tokens else "no RL"


def conclude(folder: Path, baseline: str, failures: dict[str, str]) -> None:
    methods = {cell.method for cell in cells.read_cells(folder)}
    if methods:
        with locked(folder / "report"):  # the tasks of a job array take turns, so the last report has every cell
            report = make_report([folder], None, baseline if baseline in methods else None, None)
        display.show_text(terminal_report(report, display.width()))
    if failures:
        name, why = next(iter(failures.items()))
        raise UsageError(f"{name} failed: {why}" + (f"; so did {len(failures) - 1} more" if len(failures) > 1 else ""))
