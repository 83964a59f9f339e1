"""Methods against a baseline, seed by seed."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from marl_bench.cells import Cell
from marl_bench.measurements import SCRIPTED, Measurement, measure
from marl_bench.stats import ALPHA, Interval, holm, paired, paired_rates, success_floor
from marl_envs import UsageError
from marl_envs.errors import unknown

DEFAULT_BASELINE = "grpo"


@dataclass(frozen=True, kw_only=True)
class Row:
    """One method's greedy success on one evaluation set of one environment."""

    environment: str
    evaluation_set: str
    method: str
    success: Interval
    difference: Interval | None
    """From the baseline, on the seeds that both have. `None` for the baseline, and when they share none."""
    verdict: str
    adjusted_p: float | None = None
    """The difference's p-value after Holm's correction."""


@dataclass(frozen=True)
class Comparison:
    baseline: str
    methods: tuple[str, ...]
    """The baseline, then the others as they first appear."""
    rows: tuple[Row, ...]
    """By environment, evaluation set and method. What was not run has no row."""
    measurements: tuple[Measurement, ...]

    def find(self, environment: str, method: str, evaluation_set: str | None = None) -> Row | None:
        """By default on the environment's first set."""
        rows = [row for row in self.rows if row.environment == environment]
        wanted = rows[0].evaluation_set if rows and evaluation_set is None else evaluation_set
        return next((row for row in rows if (row.method, row.evaluation_set) == (method, wanted)), None)

    def seeds(self, row: Row, name: str = "final") -> list[Measurement]:
        """A measure of the runs behind a row."""
        wanted = (row.environment, row.evaluation_set, row.method, name)
        return [m for m in self.measurements if (m.environment, m.evaluation_set, m.method, m.measure) == wanted]


def compare(cells: Iterable[Cell], baseline: str | None = DEFAULT_BASELINE) -> Comparison:
    """Every verdict of one table, corrected together. With no method named `grpo`, the first is the default."""
    cells = list(cells)
    if not cells:
        raise UsageError("there is no finished cell to compare")
    methods = list(dict.fromkeys(cell.method for cell in cells))
    if baseline is None or baseline == DEFAULT_BASELINE:
        baseline = DEFAULT_BASELINE if DEFAULT_BASELINE in methods else methods[0]
    if baseline not in methods:
        raise unknown("baseline", baseline, methods)
    methods.sort(key=lambda method: method != baseline)
    sets_run = {(cell.environment, name) for cell in cells for name in cell.final}
    table = measure(_with_scripted(cell, sets_run) if cell.method == baseline else cell for cell in cells)
    finals = defaultdict(list)
    for found in sorted(table, key=lambda found: (found.method != baseline, found.seed)):
        if found.measure == "final":
            finals[found.environment, found.evaluation_set, found.method].append(found)
    environments = list(dict.fromkeys(cell.environment for cell in cells))
    places = sorted(dict.fromkeys(key[:2] for key in finals), key=lambda place: environments.index(place[0]))
    rows = [
        _row(finals[*place, method], None if method == baseline else finals[*place, baseline])
        for place in places
        for method in methods
        if finals[*place, method]
    ]
    tested = {place: row.difference for place, row in enumerate(rows) if row.difference and row.difference.n > 1}
    for (place, difference), p in zip(tested.items(), holm(each.p for each in tested.values()), strict=True):
        verdict = "no detectable difference" if p >= ALPHA else "better" if difference.mean > 0 else "worse"
        rows[place] = replace(rows[place], verdict=verdict, adjusted_p=p)
    return Comparison(baseline, tuple(methods), tuple(rows), tuple(table))


def has_scripted(cell: Cell) -> bool:
    return any(name.endswith(SCRIPTED) for name in cell.final)


def _with_scripted(cell: Cell, sets_run: set[tuple[str, str]]) -> Cell:
    """A baseline whose supporting roles were scripted all along has those scores too, under the plain name."""
    players = cell.request.get("policy") or cell.request.get("policies") or {}
    if has_scripted(cell) or any(spec not in ("train", "frozen", "expert") for spec in players.values()):
        return cell
    names = [name for name in cell.final if (cell.environment, name + SCRIPTED) in sets_run]
    start = cell.start | {name + SCRIPTED: cell.start[name] for name in names if name in cell.start}
    return replace(cell, start=start, final=cell.final | {name + SCRIPTED: cell.final[name] for name in names})


def _row(runs: Sequence[Measurement], baseline: Sequence[Measurement] | None) -> Row:
    first, values = runs[0], {run.seed: run.value for run in runs}
    if len(values) < len(runs):
        raise UsageError(f"two results for {first.method} on {first.environment} with one seed")
    differences = [values[run.seed] - run.value for run in baseline or () if run.seed in values]
    floor = success_floor(fmean(values.values()), min(run.tasks for run in runs))
    tasks = min(run.tasks for run in (*runs, *(baseline or ())))
    return Row(
        environment=first.environment,
        evaluation_set=first.evaluation_set,
        method=first.method,
        success=paired(values.values(), floor).within(0.0, 1.0),
        difference=paired_rates(differences, tasks) if differences else None,
        verdict="baseline" if baseline is None else "too few seeds",
    )
