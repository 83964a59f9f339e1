"""Plots as PNG or PDF, for papers."""

import io
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from marl_bench.cells import Cell
from marl_bench.comparison import DEFAULT_BASELINE, ordered_methods
from marl_bench.measurements import VALIDATION_CURVE, apart_by_edition
from marl_bench.report.files import MARKER, encoded, write_files
from marl_bench.report.plots import Pen, Plot, curve_plots, pens
from marl_bench.report.runs import run_cell
from marl_bench.sheets import one_line
from marl_envs import UsageError
from marl_envs.errors import require, unknown
from marl_trainers.folder import RunFolder

_FEW_POINTS = 25  # these are marked, or the line between two would pass for a measurement
_METADATA: dict[str, Any] = {"png": {"Software": MARKER}, "pdf": {"Creator": MARKER, "CreationDate": None}}
_STYLE: Any = {
    "text.parse_math": False, "pdf.fonttype": 42, "font.size": 9, "axes.grid": True, "grid.color": "#e8eaee",
    "axes.spines.top": False, "axes.spines.right": False, "axes.edgecolor": "#9aa1ad", "axes.axisbelow": True,
    "xtick.color": "#565e6c", "ytick.color": "#565e6c", "axes.labelcolor": "#565e6c", "axes.xmargin": 0.02,
    "xtick.major.size": 0, "ytick.major.size": 0, "axes.formatter.useoffset": False, "axes.titlesize": 10,
}  # fmt: skip


def save_curves(
    cells: Iterable[Cell],
    out: Path,
    environments: Sequence[str] | None = None,
    *,
    metric: str = VALIDATION_CURVE,
    baseline: str | None = DEFAULT_BASELINE,
) -> Path:
    """Draw `metric` of `cells` for each of `environments`, by default all that have it, with `baseline` in black.

    It writes and returns `out`, which is a PDF if its name ends in `.pdf`, and otherwise a PNG.
    """
    cells, out = apart_by_edition(list(cells)), Path(out)
    plots = {
        name: found
        for name in dict.fromkeys(cell.environment for cell in cells)
        if (found := curve_plots([cell for cell in cells if cell.environment == name], metric))
    }
    if not plots:
        raise UsageError(f"no cell has a curve of {metric}")
    for name in environments or ():
        if name not in plots:
            raise unknown("environment", name, plots)
    chosen = [plot for name in environments or plots for plot in plots[name]]
    pen_of = pens(ordered_methods((cell.method for cell in cells), baseline))
    write_files({out: picture(chosen, pen_of, "pdf" if out.suffix.lower() == ".pdf" else "png")})
    return out


def save_run_curves(folder: Path) -> Path | None:
    """Draw the success and turns of the run in `folder`. Returns the picture, or `None` if there was no RL to draw."""
    cell, path = run_cell(folder), RunFolder(folder).curve
    metrics = [name for name in cell.curves if name.endswith(("success", "wins", "turns"))]
    plots = [plot for metric in metrics for plot in curve_plots([cell], metric)]
    if not plots:
        return None
    path.write_bytes(picture(plots, pens([cell.method]), "png"))
    return path


def picture(plots: Sequence[Plot], pen_of: Mapping[str, Pen], kind: str) -> bytes:
    """The content of a `png` or `pdf` file, as `kind` says, with `plots` in a grid over one legend."""
    require("matplotlib", "train", "a figure")
    import matplotlib.style
    from matplotlib.figure import Figure

    columns = min(len(plots), 2 if len(plots) <= 4 else 3)
    rows = math.ceil(len(plots) / columns)
    # The user's own Matplotlib settings, such as TeX for labels, do not apply.
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(max(5.6, 3.6 * columns), max(3.4, 2.5 * rows + 0.6)), layout="constrained")
        handles: dict[str, Any] = {}
        for place, plot in enumerate(plots, 1):
            handles |= _draw(figure.add_subplot(rows, columns, place), plot, pen_of)
        drawn = [method for method in pen_of if method in handles]
        legend = figure.legend(
            [handles[method] for method in drawn], [_label(method).lstrip("_") for method in drawn],
            loc="outside lower center", ncols=2 * columns + 2, frameon=False,
        )  # fmt: skip
        for entry, method in zip(legend.get_texts(), drawn, strict=True):
            entry.set_text(_label(method))  # given at first, a leading underscore would hide the entry
        file = io.BytesIO()
        figure.savefig(file, format=kind, dpi=150, metadata=_METADATA[kind])
    return file.getvalue()


def _label(name: str) -> str:
    return encoded(one_line(name)).decode()


def _draw(axes: Any, plot: Plot, pen_of: Mapping[str, Pen]) -> dict[str, Any]:
    """Returns each method's line."""
    from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

    handles = {}
    for method, line in plot.lines.items():
        pen = pen_of[method]
        colour = pen.colour or "#1c2230"
        if line.low:
            shade = min(0.18, 0.6 / len(plot.lines))
            axes.fill_between(line.x, line.low, line.high, color=colour, alpha=shade, linewidth=0)
        (handles[method],) = axes.plot(
            line.x, line.mean, color=colour, dashes=pen.dashes, linewidth=1.3 if pen.colour else 2.6,
            zorder=3 if pen.colour else 2, marker="o" if len(line.x) <= _FEW_POINTS else None, markersize=3,
        )  # fmt: skip
    axes.update_datalim([(0, value) for value in plot.covers], updatex=False)
    axes.autoscale_view()
    axes.set(title=_label(plot.title), xlabel=_label(plot.x_label), ylabel=_label(plot.y_label))
    axes.xaxis.set(major_locator=MaxNLocator(5, integer=True), major_formatter=EngFormatter(sep=""))
    axes.yaxis.set_major_locator(MaxNLocator(7, steps=(1, 2, 5, 10)))
    if plot.percent:
        low, high = axes.get_ylim()
        axes.set_ylim(max(-0.01, low - 0.02), min(1.01, high + 0.02))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return handles
