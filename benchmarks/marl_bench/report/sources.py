"""What a list of folders holds, under names that keep different experiments apart."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from marl_bench.cells import Audit, Cell, read_audits, read_cells, run_folder
from marl_bench.measurements import apart_by_edition, edition
from marl_bench.report.profiles import Profile, read_profile
from marl_bench.report.runs import run_cell
from marl_envs import DataError, UsageError
from marl_trainers.folder import RunFolder
from marl_trainers.settings.plan import part_of


@dataclass(frozen=True)
class Results:
    cells: list[Cell]
    runs: list[Path]
    """Each cell's run folder, which may be gone."""
    audits: list[Audit]
    profiles: list[Profile]


@dataclass(frozen=True)
class _Source:
    folder: Path
    cells: list[Cell]
    plain_run: bool


def read_results(folders: Sequence[Path]) -> Results:
    """What `folders` hold: the cells of benchmarks, plain runs, audits and the profiles of `marl probe`."""
    if not folders:
        raise UsageError("name a benchmark folder or a run folder")
    sources: dict[Path, _Source] = {}
    results = Results([], [], [], [])
    for folder in {folder.resolve(): folder for folder in folders}.values():
        if not folder.is_dir():
            raise UsageError(f"{folder}: {'not a' if folder.exists() else 'no such'} folder")
        found, audits, profile = list(_sources(folder)), read_audits(folder), read_profile(folder)
        if not (found or audits or profile):
            raise UsageError(f"{folder} holds no finished cell, run, audit or probe")
        sources |= {source.folder.resolve(): source for source in found}
        results.audits.extend(audit for audit in audits if audit not in results.audits)
        results.profiles.extend([profile] if profile else [])
    runs = [source.cells[0] for source in sources.values() if source.plain_run]
    for source in sources.values():
        for method in dict.fromkeys(cell.method for cell in source.cells):
            fresh = [cell for cell in source.cells if cell.method == method and cell not in results.cells]
            if source.plain_run:
                fresh = [replace(cell, environment=_environment_name(cell, runs)) for cell in fresh]
            name = _method_name(method, source.folder, fresh, results.cells)
            for cell in fresh:
                _check(cell, source.folder)
                results.cells.append(replace(cell, method=name))
                results.runs.append(
                    source.folder
                    if source.plain_run
                    else run_folder(source.folder, cell.environment, method, cell.seed)
                )
    return replace(results, cells=apart_by_edition(results.cells))


def _sources(folder: Path) -> Iterator[_Source]:
    if cells := read_cells(folder):
        yield _Source(folder, cells, False)
    else:
        candidates = [folder] if RunFolder(folder).is_run() else sorted(folder.iterdir())
        yield from (_Source(run, [run_cell(run)], True) for run in candidates if RunFolder(run).is_run())


def _check(cell: Cell, folder: Path) -> None:
    for name, score in (*cell.start.items(), *cell.final.items()):
        counts = (
            len(score.solved) <= score.samples + 1 and min((0, score.episodes, score.faults or 0, *score.solved)) >= 0
        )
        if not (0 <= score.success <= 1 and counts):
            raise DataError(
                f"{folder}: {cell.method} on {cell.environment}, seed {cell.seed}: an impossible score on {name}"
            )


def _environment_name(cell: Cell, runs: Sequence[Cell]) -> str:
    """Runs at different levels or on different data are not on the same tasks, and must not be paired."""
    ours = cell.request["env_arg"]
    all_options = [run.request["env_arg"] for run in runs if run.environment == cell.environment]
    differing = [f"{key}={value}" for key, value in ours.items() if any(o.get(key) != value for o in all_options)]
    return f"{cell.environment} ({', '.join(differing)})" if differing else cell.environment


def _method_name(method: str, folder: Path, new: Sequence[Cell], known: Sequence[Cell]) -> str:
    """Further seeds of an experiment join it. Anything else of the same name is named after its folder too."""

    def fits(name: str) -> bool:
        namesakes = [cell for cell in known if cell.method == name]
        pairs = ((a, b) for a in namesakes for b in new if (a.environment, edition(a)) == (b.environment, edition(b)))
        return all(a.seed != b.seed and _settings(a) == _settings(b) for a, b in pairs)

    variants = dict.fromkeys(cell.method for cell in known if cell.method.startswith(f"{method} ("))
    label = folder.resolve().name
    numbered = (f"{method} ({label} {number})" for number in itertools.count(2))
    return next(filter(fits, itertools.chain([method], variants, [f"{method} ({label})"], numbered)))


def _settings(cell: Cell) -> dict[str, Any]:
    """What makes two cells of one edition different experiments."""
    settings = cell.request | cell.request.get("set", {})
    incidental = ("set", "seed", "out", "revision", "data_digest")
    kept = {name: value for name, value in settings.items() if name not in incidental}
    return {name: value for name, value in kept.items() if part_of(name) != "place"}
