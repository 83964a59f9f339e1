"""What an agenda will cost, for `--dry-run`."""

from dataclasses import dataclass
from pathlib import Path
from statistics import median

from marl_bench import cells
from marl_bench.runner import cell_runs
from marl_bench.runner.agenda import Agenda


@dataclass(frozen=True)
class Cost:
    """The work that is left. An unfinished cell counts whole, and one that a shipped cell may spare not at all."""

    cells: int
    trials: int
    warm_starts: int
    tokens: int | None
    """The sum of the RL budgets, or `None` if some run has no budget of tokens."""
    seconds: float | None
    """Of one worker, without the warm starts, or `None` if no cell of some environment has finished to go by."""


def cost_of(agenda: Agenda, folder: Path) -> Cost:
    """The cost of the `agenda`, with times taken from the cells that `folder` holds."""
    trials = [step.job for step in agenda.tuning if step.kind == "cell"]
    left = [step.job for step in agenda.steps if step.kind == "cell" and step.job not in agenda.spared]
    left += agenda.undecided
    starts = {cell_runs.start_folder(folder, job) for job in agenda.undecided}
    starts |= {
        cell_runs.start_folder(step.folder, step.job)
        for step in (*agenda.tuning, *agenda.steps)
        if step.kind == "warm start"
    }
    budgets = [job.tokens for job in trials + left]
    timed: dict[str, list[float]] = {}
    for cell in cells.read_cells(folder):
        timed.setdefault(cell.environment, []).append(cell.seconds)
    known = all(job.environment in timed for job in trials + left)
    return Cost(
        cells=len(left),
        trials=len(trials),
        warm_starts=sum(not cell_runs.is_ready(start) for start in starts),
        tokens=None if None in budgets else sum(filter(None, budgets)),
        seconds=sum(median(timed[job.environment]) for job in trials + left) if known else None,
    )
