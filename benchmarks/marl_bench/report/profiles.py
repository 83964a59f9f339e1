"""The profile that `marl probe` stored, as tables and plots."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from marl_bench.cells import load
from marl_bench.comparison import Verdict
from marl_bench.report.plots import Line, Plot
from marl_bench.report.tables import Rate, Table, Value


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One method on one probe game."""

    area: float
    verdict: Verdict | None
    difference: float | None = None
    ci95: tuple[float, float] | None = None
    sentence: str = ""
    uphill: float | None = None
    breaks_at: int | None = None
    sizes: dict[int, float] = field(default_factory=dict)
    """By the game's size, the mean area."""


@dataclass(frozen=True, kw_only=True)
class About:
    difficulty: str
    size_means: str = "size"


@dataclass(frozen=True, kw_only=True)
class Profile:
    """What the report takes from `probes.json`."""

    baseline: str
    seeds: int
    margin: float
    about: dict[str, About]
    games: dict[str, dict[str, Finding]]
    """By game and method."""
    notes: list[str] = field(default_factory=list)

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys([self.baseline, *(method for found in self.games.values() for method in found)]))


def read_profile(folder: Path) -> Profile | None:
    """The profile in `folder`, if it has one."""
    path = folder / "probes.json"
    return load(Profile, path) if path.is_file() else None


def profile_tables(profile: Profile) -> dict[str, Table]:
    """By name, `profile` as the areas with their verdicts, the breaking sizes, and the findings in full."""

    def grid(caption: str, entry: Callable[[Finding], Value], note: str) -> Table:
        rows: list[list[Value]] = [
            [method, *(entry(found[method]) if method in found else None for found in profile.games.values())]
            for method in profile.methods
        ]
        return Table(caption, ["method", *profile.games], rows, note)

    findings: list[list[Value]] = [
        [
            f"{game}: {profile.about[game].difficulty}" if game in profile.about else game, method,
            found.verdict or "baseline",
            None if found.difference is None else Rate(found.difference, found.ci95, signed=True, percent=False),
            found.uphill, found.sentence,
        ]
        for game, by_method in profile.games.items()
        for method, found in by_method.items()
    ]  # fmt: skip
    return {
        "probes": grid(
            "Probe profile",
            lambda found: Rate(found.area, verdict=found.verdict, percent=False),
            f"The area under the learning curve over {profile.seeds} seeds, where 0 is the starting policy and 1 the "
            f"best. Against {profile.baseline}: ▲ better, ▼ worse, ≈ within {profile.margin:g}, ? undecided.",
        ),
        "breaking": grid(
            "The size at which each method breaks",
            lambda found: found.breaks_at,
            "The size of the game from which on the method ends under 0.5. A dash marks a method that held at the "
            "largest size, or was not run.",
        ),
        "findings": Table(
            "What each probe found",
            ["game", "method", "verdict", "difference", "uphill", "meaning"],
            findings,
            f"The difference in area from {profile.baseline}, with its 95% interval. Uphill says how far the first "
            "update points along the exact gradient, from -1 to 1.",
            grouped=1,
        ),
    }


def profile_plots(profile: Profile) -> list[Plot]:
    """For each game of `profile`, the area against the game's size."""
    plots = []
    for game, by_method in profile.games.items():
        points = {method: sorted(found.sizes.items()) for method, found in by_method.items() if found.sizes}
        lines = {method: Line([x for x, _ in xy], [y for _, y in xy]) for method, xy in points.items()}
        size_means = profile.about[game].size_means if game in profile.about else "size"
        if lines:
            plots.append(Plot(game, size_means, "area", lines, covers=(0.0, 1.0)))
    return plots
