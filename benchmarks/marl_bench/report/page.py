"""The HTML file."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path

import jinja2

from marl_bench.cells import Cell
from marl_bench.comparison import compare
from marl_bench.report import figures, viewer
from marl_bench.report.files import MARKER, check_replaceable, encoded, table_files, write_files
from marl_bench.report.sources import read_results
from marl_bench.report.tables import Rate, audit_tables, cautions, comparison_tables, text
from marl_envs.errors import require, unknown

_TITLES = {
    "eval_success": "Validation success, greedy",
    "success": "Training success, sampled",
    "turns": "Turns an episode",
    "influence": "Influence",
    "return": "Return",
    "entropy": "Entropy",
}


def write_report(folders: Sequence[Path], out: Path | None = None, baseline: str | None = None) -> Path:
    """Write one page on benchmark or run folders, and its tables beside it. By default it goes in the first folder."""
    require("matplotlib", "train", "a report")
    folders = [Path(folder) for folder in folders]
    results = read_results(folders)
    out = folders[0] / "report.html" if out is None else Path(out)
    check_replaceable(out)
    names = dict.fromkeys(cell.method for cell in results.cells)
    if baseline is not None and baseline not in names:
        raise unknown("baseline", baseline, names)
    comparison = compare(results.cells, baseline) if results.cells else None
    tables = comparison_tables(comparison) if comparison else {}
    exported = table_files(out, tables)
    library = viewer.collect(results)
    pens = figures.pens(comparison.methods if comparison else ())
    classes: dict[str, str] = {}
    curves = _curves(results.cells, pens, classes)
    style = "\n".join(
        [
            _asset("page.css"),
            *(f".{name} {{ {rules} }}" for rules, name in classes.items()),
            *(f".pen{pen.number} {{ border-top: 3px {pen.dash} {pen.colour} }}" for pen in pens.values()),
        ]
    )
    script = _asset("page.js")
    jinja = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    jinja.filters["text"], jinja.tests["rate"] = text, lambda value: isinstance(value, Rate)
    page = jinja.from_string(_asset("page.html")).render(
        marker=MARKER,
        title=", ".join(dict.fromkeys(folder.resolve().name for folder in folders)),
        style=style,
        style_hash=_digest(style),
        script=script,
        script_hash=_digest(script),
        cells=results.cells,
        comparison=comparison,
        cautions=cautions(results.cells, comparison) if comparison else [],
        tables=tables,
        pens=pens,
        curves=curves,
        audits=[(audit, audit_tables(audit)) for audit in results.audits],
        library=library,
        caps=viewer,
    )
    write_files({out: encoded(page), **exported})
    return out


def _asset(name: str) -> str:
    return (files("marl_bench.report") / name).read_text(encoding="utf-8")


def _digest(content: str) -> str:
    return base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()


def _curves(
    cells: Sequence[Cell], pens: Mapping[str, figures.Pen], classes: dict[str, str]
) -> dict[str, list[tuple[str, str]]]:
    """By heading, the title and SVG of each plot. `ROLE/NAME` goes under the heading of NAME."""
    groups: dict[str, list[tuple[str, str]]] = {title: [] for title in _TITLES.values()}
    pairs = dict.fromkeys((cell.environment, metric) for cell in cells for metric in cell.curves)
    environments = list(dict.fromkeys(cell.environment for cell in cells))
    for number, (environment, metric) in enumerate(sorted(pairs, key=lambda pair: environments.index(pair[0]))):
        if lines := figures.bands(cells, environment, metric):
            role, _, name = metric.rpartition("/")
            svg = figures.panel(lines, metric, pens, classes, salt=str(number))
            groups.setdefault(_TITLES.get(name, name), []).append((environment + (role and f": {role}"), svg))
    return {title: plots for title, plots in groups.items() if plots}
