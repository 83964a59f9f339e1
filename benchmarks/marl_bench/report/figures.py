"""Curves against generated tokens, with a band over seeds."""

import contextlib
import io
import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from marl_bench.cells import Cell
from marl_bench.comparison import DEFAULT_BASELINE, compare
from marl_bench.report.exports import one_line
from marl_bench.report.files import MARKER, encoded, write_files
from marl_bench.report.runs import run_cell
from marl_envs import UsageError
from marl_envs.errors import require, unknown
from marl_trainers.folder import RunFolder

_POINTS = 120
_FEW_POINTS = 12  # these are marked, or the line between two would pass for a measurement
_COLOURS = "#0072b2 #e69f00 #009e73 #d55e00 #cc79a7 #56b4e9 #7b4fc4 #8c564b #9aa60f".split()
_DASHES = ("solid", "dashed", "dotted")
_STYLE: Any = {
    "text.parse_math": False, "svg.fonttype": "none", "font.size": 9, "axes.grid": True, "grid.color": "#e8eaee",
    "axes.spines.top": False, "axes.spines.right": False, "axes.edgecolor": "#9aa1ad", "axes.axisbelow": True,
    "xtick.color": "#565e6c", "ytick.color": "#565e6c", "axes.labelcolor": "#565e6c", "axes.xmargin": 0.02,
    "xtick.major.size": 0, "ytick.major.size": 0, "axes.formatter.useoffset": False,
}  # fmt: skip


@dataclass(frozen=True)
class Pen:
    number: int
    colour: str
    dash: str


@dataclass(frozen=True)
class Band:
    """Each array is (points,): the mean, least and greatest of the seeds."""

    tokens: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


def pens(methods: Sequence[str]) -> dict[str, Pen]:
    """The first method, which is the baseline, is black. Colours come round again with dashes."""
    styles = [("#1c2230", "solid")]
    styles += [(_COLOURS[n % len(_COLOURS)], _DASHES[n // len(_COLOURS) % len(_DASHES)]) for n in range(len(methods))]
    return {method: Pen(number, *styles[number]) for number, method in enumerate(methods)}


def band(curves: Iterable[Sequence[tuple[int, float]]]) -> Band | None:
    """Seeds spend their tokens at different rates, so each is interpolated, over the range that all of them cover."""
    finite = ({tokens: value for tokens, value in curve if math.isfinite(value)} for curve in curves)
    seeds = [np.array(sorted(points.items()), float).T for points in finite if points]
    if not seeds:
        return None
    first, last = max(x[0] for x, _ in seeds), min(x[-1] for x, _ in seeds)
    grid = np.unique(np.concatenate([x for x, _ in seeds]).clip(first, last))
    if len(grid) > _POINTS:
        grid = np.linspace(first, last, _POINTS)
    values = np.array([np.interp(grid, x, y) for x, y in seeds])
    return Band(grid, values.mean(0), values.min(0), values.max(0))


def bands(cells: Sequence[Cell], environment: str, metric: str) -> dict[str, Band]:
    """By method."""
    curves: dict[str, list[list[tuple[int, float]]]] = {}
    for cell in cells:
        if cell.environment == environment and metric in cell.curves:
            curves.setdefault(cell.method, []).append(cell.curves[metric])
    return {method: found for method, own in curves.items() if (found := band(own))}


def panel(lines: Mapping[str, Band], metric: str, pen_of: Mapping[str, Pen], classes: dict[str, str], salt: str) -> str:
    """One plot as an `<svg>` element, with no user's text in it.

    The page allows no inline style, so each becomes a class, which is added to `classes`.
    """
    with _drawing(**{"svg.hashsalt": salt}) as figure_class:
        figure = figure_class(figsize=(4.2, 2.7))
        _plot(figure.add_axes((0.125, 0.16, 0.845, 0.81)), lines, metric, pen_of)
        figure.savefig(
            file := io.BytesIO(), format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    root = ElementTree.fromstring(file.getvalue())
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element.attrib = {key.rpartition("}")[2]: value for key, value in element.items()}
        element[:] = [child for child in element if not child.tag.endswith("}style")]
        if style := element.attrib.pop("style", None):
            element.set("class", classes.setdefault(style, f"s{len(classes)}"))
        if element.tag == "g" and (name := element.attrib.pop("id", "")).startswith(("band-", "line-")):
            kind, _, number = name.partition("-")
            element.attrib |= {"class": kind, "data-method": number}
    root.attrib = {"viewBox": root.attrib["viewBox"], "role": "img"}
    return ElementTree.tostring(root, encoding="unicode")


def save_curves(
    cells: Iterable[Cell],
    out: Path,
    environments: Sequence[str] | None = None,
    *,
    metric: str = "eval_success",
    baseline: str | None = DEFAULT_BASELINE,
) -> Path:
    """A PNG with a plot for each environment, by default all that have the metric."""
    cells = list(cells)
    pen_of = pens(compare(cells, baseline).methods)
    plots = {name: bands(cells, name, metric) for name in dict.fromkeys(cell.environment for cell in cells)}
    if not (plots := {name: lines for name, lines in plots.items() if lines}):
        raise UsageError(f"no cell has a curve of {metric}")
    for name in (chosen := environments or list(plots)):
        if name not in plots:
            raise unknown("environment", name, plots)
    panels = [(name, metric, plots[name]) for name in chosen]
    write_files({Path(out): _picture(panels, pen_of)})
    return Path(out)


def save_run_curves(folder: Path) -> Path | None:
    """Draw a run's success and turns into its folder. Returns the picture, or `None` if there was no RL to draw."""
    cell, path = run_cell(folder), RunFolder(folder).curve
    metrics = [name for name in cell.curves if name.endswith(("success", "turns"))]
    panels = [(cell.environment, name, lines) for name in metrics if (lines := bands([cell], cell.environment, name))]
    if panels:
        path.write_bytes(_picture(panels, pens([cell.method])))
    return path if panels else None


def _picture(panels: Sequence[tuple[str, str, Mapping[str, Band]]], pen_of: Mapping[str, Pen]) -> bytes:
    """A panel is a title, a metric and the lines by method."""
    columns = 2 if len(panels) == 4 else min(3, len(panels))
    rows = math.ceil(len(panels) / columns)
    with _drawing() as figure_class:
        figure = figure_class(figsize=(4.2 * columns, 2.8 * rows + 0.6), layout="constrained")
        handles: dict[str, Any] = {}
        for place, (title, metric, lines) in enumerate(panels, 1):
            axes = figure.add_subplot(rows, columns, place)
            handles |= _plot(axes, lines, metric, pen_of)
            axes.set(title=_label(title), ylabel="validation success" if metric == "eval_success" else _label(metric))
        drawn = [method for method in pen_of if method in handles]
        legend = figure.legend(
            [handles[method] for method in drawn], [_label(method).lstrip("_") for method in drawn],
            loc="outside lower center", ncols=2 * columns + 1, frameon=False,
        )  # fmt: skip
        for entry, method in zip(legend.get_texts(), drawn, strict=True):
            entry.set_text(_label(method))  # given at first, a leading underscore would hide the entry
        figure.savefig(file := io.BytesIO(), format="png", dpi=150, metadata={"Software": MARKER})
    return file.getvalue()


def _label(name: str) -> str:
    return encoded(one_line(name)).decode()


@contextlib.contextmanager
def _drawing(**settings: str) -> Iterator[Any]:
    """Yields `Figure`. The user's own Matplotlib settings, such as TeX for labels, do not apply."""
    require("matplotlib", "train", "a report")
    import matplotlib.style
    from matplotlib.figure import Figure

    with matplotlib.style.context(["default", _STYLE | settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield Figure


def _plot(axes: Any, lines: Mapping[str, Band], metric: str, pen_of: Mapping[str, Pen]) -> dict[str, Any]:
    """Returns each method's line."""
    from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

    handles = {}
    shade = min(0.18, 0.6 / len(lines))
    for method, line in lines.items():
        pen = pen_of[method]
        x = line.tokens
        axes.fill_between(x, line.low, line.high, color=pen.colour, alpha=shade, linewidth=0, gid=f"band-{pen.number}")
        (handles[method],) = axes.plot(
            x, line.mean, color=pen.colour, linestyle=pen.dash, linewidth=1.3 if pen.number else 1.9,
            zorder=2 if pen.number else 3, gid=f"line-{pen.number}",
            marker="o" if len(x) <= _FEW_POINTS else None, markersize=3.5,
        )  # fmt: skip
    axes.set_xlabel("generated tokens")
    axes.set_xlim(0, 1.02 * max(1, *(line.tokens[-1] for line in lines.values())))
    axes.xaxis.set(major_locator=MaxNLocator(5, integer=True), major_formatter=EngFormatter(sep=""))
    axes.yaxis.set_major_locator(MaxNLocator(7, steps=(1, 2, 5, 10)))
    if metric.endswith("success"):
        low, high = axes.get_ylim()
        axes.set_ylim(max(-0.01, low - 0.02), min(1.01, high + 0.02))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return handles
