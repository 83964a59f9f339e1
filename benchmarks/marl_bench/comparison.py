"""Methods against a baseline, seed by seed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal

from marl_bench.cells import Cell, Score
from marl_bench.stats import ALPHA, Interval, holm, paired, paired_rates, success_floor
from marl_envs import UsageError
from marl_envs.errors import unknown

DEFAULT_BASELINE = "grpo"
SCRIPTED = "-scripted"
"""Ends the name of a set on which a script replaced a supporting role that the run's model plays."""
Verdict = Literal["baseline", "better", "worse", "no detectable difference", "too few seeds"]


@dataclass(frozen=True, kw_only=True)
class Row:
    """One method's greedy success on one evaluation set of one environment."""

    environment: str
    evaluation_set: str
    method: str
    cells: tuple[Cell, ...]
    """By rising seed."""
    success: Interval
    gain: Interval | None
    """Over the start of RL, if that was scored."""
    difference: Interval | None
    """From the baseline, on the seeds that both have. `None` for the baseline, and when they share none."""
    verdict: Verdict
    adjusted_p: float | None = None
    """The difference's p-value after Holm's correction."""

    @property
    def scores(self) -> list[Score]:
        return [cell.final[self.evaluation_set] for cell in self.cells]


@dataclass(frozen=True)
class Comparison:
    baseline: str
    methods: tuple[str, ...]
    """The baseline, then the others as they first appear."""
    rows: tuple[Row, ...]
    """By environment, evaluation set and method. What was not run has no row."""
    modelled_support: frozenset[tuple[str, str]] = frozenset()
    """The environments and methods in which the run's model played a supporting role."""

    def find(self, environment: str, method: str, evaluation_set: str | None = None) -> Row | None:
        """By default on the environment's first set."""
        own = [row for row in self.rows if row.environment == environment]
        wanted = own[0].evaluation_set if own and evaluation_set is None else evaluation_set
        return next((row for row in own if (row.method, row.evaluation_set) == (method, wanted)), None)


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
    modelled = frozenset((cell.environment, cell.method) for cell in cells if _has_scripted(cell))
    sets_run = {(cell.environment, name) for cell in cells for name in cell.final}
    cells = [_with_scripted(cell, sets_run) if cell.method == baseline else cell for cell in cells]
    rows = [
        _row(environment, name, by_method[method], None if method == baseline else by_method.get(baseline, {}))
        for environment, sets in _arranged(cells, baseline).items()
        for name, by_method in sets.items()
        for method in methods
        if method in by_method
    ]
    tested = {place: row.difference for place, row in enumerate(rows) if row.difference and row.difference.n > 1}
    for (place, difference), p in zip(tested.items(), holm(each.p for each in tested.values()), strict=True):
        verdict: Verdict = "no detectable difference" if p >= ALPHA else "better" if difference.mean > 0 else "worse"
        rows[place] = replace(rows[place], verdict=verdict, adjusted_p=p)
    return Comparison(baseline, tuple(methods), tuple(rows), modelled)


def paired_scores(pairs: Sequence[tuple[Score, Score]]) -> Interval | None:
    """The first score less the second, given a pair a seed. `None` for no pairs."""
    if not pairs:
        return None
    differences = [ours.success - theirs.success for ours, theirs in pairs]
    tasks = min(score.episodes for pair in pairs for score in pair)
    return paired_rates(differences, tasks)


def _has_scripted(cell: Cell) -> bool:
    return any(name.endswith(SCRIPTED) for name in cell.final)


def _with_scripted(cell: Cell, sets_run: set[tuple[str, str]]) -> Cell:
    """A baseline whose supporting roles were scripted all along has those scores too, under the plain name."""
    players = cell.request.get("policy") or cell.request.get("policies") or {}
    if _has_scripted(cell) or any(spec not in ("train", "frozen", "expert") for spec in players.values()):
        return cell

    def extended(scores: dict[str, Score]) -> dict[str, Score]:
        names = [name for name in scores if (cell.environment, name + SCRIPTED) in sets_run]
        return scores | {name + SCRIPTED: scores[name] for name in names}

    return replace(cell, start=extended(cell.start), final=extended(cell.final))


def _arranged(cells: Sequence[Cell], baseline: str) -> dict[str, dict[str, dict[str, dict[int, Cell]]]]:
    """By environment, evaluation set, method and seed. The baseline's order of sets comes first."""
    tree: dict[str, dict[str, dict[str, dict[int, Cell]]]] = {cell.environment: {} for cell in cells}
    for cell in sorted(cells, key=lambda cell: (cell.method != baseline, cell.seed)):
        for name in cell.final:
            seeds = tree[cell.environment].setdefault(name, {}).setdefault(cell.method, {})
            if cell.seed in seeds:
                raise UsageError(f"two results for {cell.method} on {cell.environment} with seed {cell.seed}")
            seeds[cell.seed] = cell
    return tree


def _row(environment: str, name: str, seeds: Mapping[int, Cell], baseline: Mapping[int, Cell] | None) -> Row:
    cells = tuple(seeds.values())
    successes = [cell.final[name].success for cell in cells]
    floor = success_floor(fmean(successes), min(cell.final[name].episodes for cell in cells))
    shared = [(seeds[seed].final[name], cell.final[name]) for seed, cell in (baseline or {}).items() if seed in seeds]
    return Row(
        environment=environment,
        evaluation_set=name,
        method=cells[0].method,
        cells=cells,
        success=paired(successes, floor).within(0.0, 1.0),
        gain=paired_scores([(cell.final[name], cell.start[name]) for cell in cells if name in cell.start]),
        difference=paired_scores(shared),
        verdict="baseline" if baseline is None else "too few seeds",
    )
