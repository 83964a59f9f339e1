"""The report: one HTML file, and its exports beside it."""

import base64
import hashlib
import importlib.util
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

from marl_bench.cells import Cell
from marl_bench.comparison import Comparison, compare, ordered_methods
from marl_bench.measurements import VALIDATION_CURVE
from marl_bench.report import viewer
from marl_bench.report.cautions import cautions
from marl_bench.report.figures import picture
from marl_bench.report.files import MARKER, beside, check_replaceable, encoded, table_files, write_files
from marl_bench.report.plots import Pen, Plot, curve_plots, pens
from marl_bench.report.profiles import profile_plots, profile_tables
from marl_bench.report.sources import Results, read_results
from marl_bench.report.summaries import comparison_tables, sweep_table
from marl_bench.report.tables import Rate, Table, audit_tables, text
from marl_envs import UsageError
from marl_envs.errors import unknown

_HEADINGS = {
    VALIDATION_CURVE: "Validation success, greedy",
    "success": "Training success, as each method samples it",
    "wins": "Training wins, as each method samples them",
    "return": "Training return, as each method samples it",
    "turns": "Turns per training episode",
    "influence": "Influence",
    "entropy": "Entropy",
}


@dataclass(frozen=True)
class Report:
    """What `make_report` wrote."""

    page: Path
    exports: Mapping[str, Sequence[Path]]
    """By the name of a table or figure, its files."""
    tables: Mapping[str, Table]
    cautions: Sequence[str]


def write_report(
    folders: Sequence[Path], out: Path | None = None, baseline: str | None = None, margin: float | None = None
) -> Path:
    """Write one page on `folders` to `out`, with its tables and figures beside it, and return the page's path.

    By default it is `report.html` in the first folder. `baseline` and `margin` are those of `compare`.
    """
    return make_report(folders, out, baseline, margin).page


def verdicts(folders: Sequence[Path], baseline: str | None = None, margin: float | None = None) -> dict[str, Any]:
    """The verdicts and cautions of the report on `folders`, as plain values. It writes nothing."""
    cells = read_results([Path(folder) for folder in folders]).cells
    comparison = _comparison(cells, baseline, margin)
    if comparison is None:
        raise UsageError("there is no finished cell or run to compare")
    return comparison.as_json() | {"cautions": cautions(cells, comparison)}


def make_report(
    folders: Sequence[Path], out: Path | None = None, baseline: str | None = None, margin: float | None = None
) -> Report:
    """`write_report`, which also says what it wrote."""
    folders = [Path(folder) for folder in folders]
    results = read_results(folders)
    out = folders[0] / "report.html" if out is None else Path(out)
    check_replaceable(out)
    comparison = _comparison(results.cells, baseline, margin)
    tables = comparison_tables(comparison) if comparison else {}
    if (sweep := sweep_table(results.cells)).rows:
        tables["sweep"] = sweep
    figures = {"curves": curve_plots(results.cells, VALIDATION_CURVE)}
    probes = []
    for number, profile in enumerate(results.profiles, 1):
        suffix = f"-{number}" if number > 1 else ""
        probes.append({"tables": profile_tables(profile), "plots": profile_plots(profile), "notes": profile.notes})
        tables |= {name + suffix: table for name, table in profile_tables(profile).items()}
        figures[f"sizes{suffix}"] = profile_plots(profile)

    names = [*(cell.method for cell in results.cells), *(m for profile in results.profiles for m in profile.methods)]
    pen_of = pens(ordered_methods(names, baseline))
    contents = table_files(out, tables) | _figure_files(out, figures, pen_of)
    exports = defaultdict(list)
    for path in contents:
        exports[path.stem.removeprefix(f"{out.stem}-")].append(path)
    report = Report(out, dict(exports), tables, cautions(results.cells, comparison) if comparison else [])
    title = ", ".join(dict.fromkeys(folder.resolve().name for folder in folders))
    page = _render(report, results, title=title, comparison=comparison, probes=probes, pens=pen_of)
    write_files({out: encoded(page), **contents})
    return report


def _comparison(cells: Sequence[Cell], baseline: str | None, margin: float | None) -> Comparison | None:
    """`None` if nothing has finished."""
    names = dict.fromkeys(cell.method for cell in cells)
    if baseline is not None and baseline not in names:
        raise unknown("baseline", baseline, names)
    finished = [cell for cell in cells if cell.final]
    if baseline is not None and finished and all(cell.method != baseline for cell in finished):
        raise UsageError(f"the baseline {baseline} has no finished run")
    return compare(finished, baseline, margin) if finished else None


def _figure_files(out: Path, figures: Mapping[str, Sequence[Plot]], pen_of: Mapping[str, Pen]) -> dict[Path, bytes]:
    """The page itself needs no Matplotlib, so that an install without it has everything but these."""
    if importlib.util.find_spec("matplotlib") is None:
        return {}
    return {
        beside(out, f"{name}.{kind}"): picture(plots, pen_of, kind)
        for name, plots in figures.items()
        for kind in ("pdf", "png")
        if plots
    }


def _render(report: Report, results: Results, **parts: Any) -> str:
    style = _assets("uplot/uPlot.min.css", "page.css")
    licence = f"/* uPlot:\n{_assets('uplot/LICENSE')}*/\n"
    script = licence + _assets("uplot/uPlot.iife.min.js", "page.js", "plots.js", "viewer.js")
    jinja = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "default": asdict}
    jinja.filters |= {"text": text, "link": lambda path: quote(path.name, errors="surrogateescape")}
    jinja.tests["rate"] = lambda value: isinstance(value, Rate)
    return jinja.from_string(_assets("page.html")).render(
        marker=MARKER,
        style=style,
        style_hash=_digest(style),
        script=script,
        script_hash=_digest(script),
        report=report,
        tables=report.tables,
        cells=results.cells,
        seeds=sorted(set(Counter((cell.environment, cell.method) for cell in results.cells).values())),
        curves=_curves(results.cells),
        audits=[(audit, audit_tables(audit)) for audit in results.audits],
        library=viewer.collect(results),
        **parts,
    )


def _assets(*names: str) -> str:
    return "\n".join((files("marl_bench.report") / name).read_text(encoding="utf-8") for name in names)


def _digest(content: str) -> str:
    return base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()


def _curves(cells: Iterable[Cell]) -> dict[str, list[Plot]]:
    """The plots by heading. The metric `ROLE/NAME` goes under the heading of NAME."""
    by_environment = defaultdict(list)
    for cell in cells:
        by_environment[cell.environment].append(cell)
    plots: dict[str, list[Plot]] = {heading: [] for heading in _HEADINGS.values()}
    for runs in by_environment.values():
        for metric in dict.fromkeys(metric for cell in runs for metric in cell.curves):
            name = metric.rpartition("/")[2]
            plots.setdefault(_HEADINGS.get(name, name), []).extend(curve_plots(runs, metric))
    return {heading: found for heading, found in plots.items() if found}
