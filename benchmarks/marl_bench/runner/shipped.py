"""The published cells that come with the package, and when they may stand in for cells that were run here.

Verdicts are paired by seed, on a warm start that the methods share. Another processor rounds otherwise, and so gives
other weights. A seed's shipped cells are therefore taken only once its warm start has been made here and scored alike.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from marl_bench import cells
from marl_bench.cells import Cell, Score
from marl_bench.comparison import MARGIN
from marl_bench.report.runs import scores_of
from marl_bench.runner import cell_runs
from marl_bench.runner.recipe import Job
from marl_bench.runner.stored import Slot, locked, telling_differences
from marl_trainers.folder import RunFolder, read_progress

TOLERANCE = MARGIN / 2
"""How far two warm starts' success may differ. Even if all seeds erred alike, they would stay within the margin."""


@dataclass(frozen=True)
class Offer:
    """The shipped cells of one environment and seed, by method, for the baseline's `job` in a benchmark `folder`."""

    folder: Path
    job: Job
    cells: Mapping[str, Cell]

    def obstacle(self) -> str | None:
        """Why the cells are not comparable, as far as that is known yet."""
        theirs = self.cells.get(self.job.method)
        if theirs is None:
            return "the package has none for these seeds"
        if changed := telling_differences(theirs.request, self.job.request):
            return f"they ran with another {', '.join(changed)}"
        ours = self._own_start()
        if ours is not None and not _agree(ours, theirs.start):
            return f"the warm start made here scores over {100 * TOLERANCE:g} points apart from theirs"
        return None

    def is_comparable(self) -> bool:
        """Never before the warm start has been made here."""
        return self.obstacle() is None and self._own_start() is not None

    def _own_start(self) -> Mapping[str, Score] | None:
        start = cell_runs.start_folder(self.folder, self.job)
        if cell_runs.is_ready(start):
            scores = read_progress(RunFolder(start).start)["scores"]
            return scores_of(scores["warm_start"] or scores["base"])
        finished = Slot(self.folder, self.job).finished(redo=True)
        return finished.start if finished else None


def _agree(ours: Mapping[str, Score], theirs: Mapping[str, Score]) -> bool:
    if not ours or ours.keys() != theirs.keys():
        return False
    return all(abs(score.success - theirs[name].success) <= TOLERANCE for name, score in ours.items())


def offer(source: Path | None, folder: Path, job: Job) -> Offer:
    """What the shipped benchmark folder `source`, if any, has for the environment and seed of the baseline's `job`."""
    found = cells.read_matching(source, job.environment, "*", job.seed) if source else []
    return Offer(folder, job, {cell.method: cell for cell in found})


def with_shipped_tuning(source: Path, job: Job) -> Job:
    """The `job` with the settings that the same sweep chose in `source`. If there was no such sweep, it is as given."""
    for cell in cells.read_matching(source, job.environment, job.method, "*")[:1]:
        if job.grid and tuple(trial.settings for trial in cell.sweep) == job.grid:
            chosen = next(trial.settings for trial in cell.sweep if trial.chosen)
            tuned = replace(job.with_settings(chosen), sweep=cell.sweep)
            if not telling_differences(cell.request, tuned.request):
                return tuned
    return job


def run_unless_comparable(folder: Path, job: Job, offered: Offer, redo: bool) -> None:
    """Make the baseline's cell, unless the `offered` one will stand in for it."""
    if not offered.is_comparable():
        cell_runs.run_job(folder, job, redo)


def take(offered: Offer, run_here: Iterable[str]) -> None:
    """Leave in the folder the comparable cells of an offer, and no other shipped cells of that environment and seed.

    Args:
        offered: The cells, and the folder.
        run_here: The methods that the command runs. But for the baseline, a method's own cells get no shipped seeds.
    """
    folder, job = offered.folder, offered.job
    place = cells.shipped_part(folder)
    taken = offered.cells if offered.is_comparable() else {}
    if not taken and not place.exists():
        return
    own = {*run_here, *(path.name for path in folder.glob(f"cells/{job.environment}/*"))} - {job.method}
    with locked(place):
        for cell in cells.read_matching(place, job.environment, "*", job.seed):
            cell.place(place).unlink()
        for method, cell in taken.items():
            if method not in own:
                cells.save(replace(cell, shipped=True), cell.place(place))


def obstacles(offers: Iterable[Offer]) -> Iterator[str]:
    """A note for each cause that keeps some of the `offers` from being used."""
    seeds: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for offered in offers:
        if cause := offered.obstacle():
            consequence = f"{cause}. So {offered.job.method} runs here"
            seeds[consequence][offered.job.environment].append(str(offered.job.seed))
    for consequence, by_environment in seeds.items():
        places = "; ".join(f"{name} seed {', '.join(numbers)}" for name, numbers in by_environment.items())
        yield f"the shipped cells are not used, since {consequence} on {places}"
