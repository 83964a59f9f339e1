"""What each plot holds, whether the page or Matplotlib then draws it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from marl_bench.cells import Cell
from marl_bench.measurements import VALIDATION_CURVE, Curve, finite_points, has_own_partner

_MOST_POINTS = 120
_COLOURS = "#0072b2 #e69f00 #009e73 #d55e00 #cc79a7 #56b4e9 #9467e0 #a9745f #9aa60f".split()
_DASHES = ((), (6, 3), (1.5, 2.5))
_ONE_METHOD_EACH = ("success", "wins", "return")
"""A sampler that follows its best branches raises these with no better policy, so methods never share their axes."""


@dataclass(frozen=True)
class Pen:
    colour: str | None
    """`None` is the colour of the text."""
    dashes: tuple[float, ...] = ()


@dataclass(frozen=True)
class Line:
    """At each place where it was measured, the mean of the seeds. With several, also their least and greatest."""

    x: list[float]
    mean: list[float]
    low: list[float] | None = None
    high: list[float] | None = None


@dataclass(frozen=True)
class Plot:
    title: str
    x_label: str
    y_label: str
    lines: Mapping[str, Line]
    """By method."""
    percent: bool = False
    covers: tuple[float, ...] = ()
    """Values that the vertical axis always includes, so that a tiny difference looks tiny."""


def pens(methods: Sequence[str]) -> dict[str, Pen]:
    """A pen for each of `methods`. The first, which is the baseline, has no colour. Colours come again with dashes."""
    chosen = {method: Pen(None) for method in methods[:1]}
    for number, method in enumerate(methods[1:]):
        rounds, colour = divmod(number, len(_COLOURS))
        chosen[method] = Pen(_COLOURS[colour], _DASHES[rounds % len(_DASHES)])
    return chosen


def mean_line(curves: Iterable[Curve]) -> Line | None:
    """The seeds' `curves` as one line, over the range that all of them cover.

    Seeds spend their tokens at slightly different rates, so all are read where the one with the fewest points has them.
    """
    seeds = [np.array(points, float).T for curve in curves if (points := finite_points(curve))]
    if not seeds:
        return None
    first, last = max(tokens[0] for tokens, _ in seeds), min(tokens[-1] for tokens, _ in seeds)
    marks = np.unique(min((tokens for tokens, _ in seeds), key=len).clip(first, last))
    if len(marks) > _MOST_POINTS:
        marks = marks[np.linspace(0, len(marks) - 1, _MOST_POINTS).round().astype(int)]
    by_seed = np.array([np.interp(marks, tokens, values) for tokens, values in seeds])
    parts = [marks, by_seed.mean(0), by_seed.min(0), by_seed.max(0)]
    return Line(*(part.round(4).tolist() for part in parts[: 4 if len(seeds) > 1 else 2]))


def curve_plots(cells: Iterable[Cell], metric: str) -> list[Plot]:
    """The plots of `metric` against generated tokens. Only methods that can be compared on it share a plot."""
    role, _, name = metric.rpartition("/")
    curves: dict[str, dict[str, list[Curve]]] = defaultdict(lambda: defaultdict(list))
    for cell in cells:
        title = [cell.environment, role]
        if name in _ONE_METHOD_EACH:
            title.append(cell.method)
        elif has_own_partner(cell):
            title.append("with the method's own partner")
        if metric in cell.curves:
            curves[", ".join(filter(None, title))][cell.method].append(cell.curves[metric])
    label = {VALIDATION_CURVE: "validation success", "success": "training success"}.get(name, name)
    plots = []
    for title_text, by_method in curves.items():
        if lines := {method: line for method, seeds in by_method.items() if (line := mean_line(seeds))}:
            plots.append(Plot(title_text, "generated tokens", label, lines, percent=name.endswith(("success", "wins"))))
    return plots
