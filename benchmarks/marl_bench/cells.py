"""The files of a benchmark folder: a result for each cell, the cells' run folders, and audits.

cells/ENVIRONMENT/METHOD/seed-N.json    small, and meant to be committed
runs/ENVIRONMENT/METHOD/seed-N/         the cell's run folder
starts/ENVIRONMENT-KEY/seed-N/          a warm start that cells share
tuning/                                 the trials of sweeps, as a benchmark folder of their own
shipped/                                cells that came with the package, as a benchmark folder of their own
audits/NAME.json
"""

import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from marl_agents.redaction import without_secrets
from marl_agents.teams import read_json, write_json
from marl_envs import DataError

__all__ = ["read_cells"]

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Score:
    """One policy on one held-out set."""

    success: float
    """Greedy."""
    ci95: tuple[float, float]
    episodes: int
    turns: float
    faults: int | None = None
    """Episodes that a server's fault left unscored, which are not among `episodes`. `None` if not recorded."""
    samples: int = 0
    """Episodes a task at the training temperature. 0 if none were drawn."""
    solved: tuple[int, ...] = ()
    """At place c, the number of tasks on which c of those samples succeeded."""


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One point of a method's sweep."""

    settings: dict[str, Any]
    areas: tuple[float, ...]
    """The area under the validation curve, for each tuning seed."""
    chosen: bool


@dataclass(frozen=True, kw_only=True)
class Cell:
    """One method on one environment with one seed."""

    environment: str
    method: str
    seed: int
    request: dict[str, Any]
    """The flags of `marl train` that ran it, by name, and `env`."""
    steps: int
    generated_tokens: int
    seconds: float
    start: dict[str, Score]
    """By evaluation set, as RL found the policy. The first set is the headline."""
    final: dict[str, Score]
    curves: dict[str, list[tuple[int, float]]] = field(default_factory=dict)
    """By metric, points of (tokens generated so far, value)."""
    added_sets: dict[str, str] = field(default_factory=dict)
    """By name, the source of each evaluation set that was scored afterwards."""
    added_digests: dict[str, str | None] = field(default_factory=dict)
    """By name, the digest of each such set's content."""
    revision: int = 1
    """Of the game's rules. Results of different revisions are not comparable."""
    sweep: tuple[Trial, ...] = ()
    """The trials from which the method's settings were chosen, if the recipe has a sweep."""
    shipped: bool = False
    """Whether it is a copy of a published cell, which was not run in this folder."""

    def place(self, folder: Path) -> Path:
        return cell_file(folder, self.environment, self.method, self.seed)


@dataclass(frozen=True, kw_only=True)
class Audit:
    """An audit's findings, as tables and notes."""

    kind: str
    """`credit`, `lazy` or `recipe`."""
    title: str
    tables: dict[str, list[dict[str, Any]]]
    """By caption, rows that share their keys. A value is text, a number or `None`."""
    notes: list[str] = field(default_factory=list)
    request: dict[str, Any] = field(default_factory=dict)


def shown_interval(low: float, high: float) -> str | None:
    """An interval as a value of an audit's table."""
    return f"{low:z.3f} to {high:z.3f}" if math.isfinite(high - low) else None


def cell_file(folder: Path, environment: str, method: str, seed: int | str) -> Path:
    return folder / "cells" / environment / method / f"seed-{seed}.json"


def run_folder(folder: Path, environment: str, method: str, seed: int) -> Path:
    return folder / "runs" / environment / method / f"seed-{seed}"


def shipped_part(folder: Path) -> Path:
    return folder / "shipped"


def save(record: Cell | Audit, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_json(path, without_secrets(asdict(record)), indent=None)


def load(kind: type[T], path: Path) -> T:
    try:
        return TypeAdapter(kind).validate_python(read_json(path))
    except ValidationError as error:
        first = error.errors()[0]
        raise DataError(f"{path}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def read_cells(folder: Path) -> list[Cell]:
    """The finished cells of the benchmark `folder`, by environment, method and seed.

    The shipped cells that it has taken come last, without those that it has also run.
    """
    own = read_matching(folder, "*", "*", "*")
    shipped = read_matching(shipped_part(folder), "*", "*", "*")
    return own + [cell for cell in shipped if not cell.place(folder).exists()]


def read_matching(folder: Path, environment: str, method: str, seed: int | str) -> list[Cell]:
    """The cells under `folder`'s `cells/` with that `environment`, `method` and `seed`, each of which may be `*`."""
    pattern = cell_file(Path(), environment, method, seed).as_posix()
    return [load(Cell, path) for path in sorted(folder.glob(pattern))]


def read_audits(folder: Path) -> list[Audit]:
    return [load(Audit, path) for path in sorted(folder.glob("audits/[!.]*.json"))]
