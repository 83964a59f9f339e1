"""The tables of the standard benchmark, as Markdown. Verdicts are those of `marl report` on the same cells."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean

from marl_bench.audits.fitness import is_copy
from marl_bench.cells import Cell
from marl_bench.comparison import MEASURES, Comparison, Row, compare
from marl_bench.report.summaries import gain
from marl_bench.report.tables import MARKS, MISSING, Rate, rate, text
from marl_bench.runner.recipe import Recipe

PROBES = {
    "length": "math",
    "late": "doctor",
    "partner": "doctor",
    "calls": "research",
    "signal": "research",
    "rider": "team",
}
"""By probe game, the task that has its difficulty."""
NEITHER = "neither"
_DIFFERENT = ("better", "worse")
_RELATIONS = ("The same difference", "Opposite differences", "Only on the probe", "Only on the task", "On neither")


def table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A Markdown table of `columns` and `rows`, whose entries are Markdown already."""
    return "".join(f"| {' | '.join(row)} |\n" for row in (columns, ["---"] * len(columns), *rows))


def core_tables(recipe: Recipe, cells: Sequence[Cell], probes_page: str) -> dict[str, str]:
    """By marker, the tables on a `recipe`'s `cells`. The probes' verdicts are read from the text of their page."""
    comparison = compare(cells, recipe.baseline)
    tasks = [name for name in recipe.environments if any(cell.environment == name for cell in cells)]
    methods = [name for name in dict.fromkeys([recipe.baseline, *recipe.methods]) if name in comparison.methods]
    copies = list(dict.fromkeys(cell.method for cell in cells if is_copy(cell)))
    return {
        "core": table(["Method", *tasks, "Seeds"], _method_rows(comparison, methods, tasks)),
        "baseline": table(
            ["Task", "Tokens", "Seeds", "Before RL", "After RL", "Gain"], _baseline_rows(comparison, tasks)
        ),
        "counts": table(
            [f"Against `{recipe.baseline}`", "Comparisons", "Better or worse", "On tasks", "Equivalent", "Undecided"],
            _count_rows(comparison, copies),
        ),
        "agreement": table(
            ["Method", *(f"`{probe}`<br>{task}" for probe, task in PROBES.items())],
            _agreement_rows(comparison, methods, probe_verdicts(probes_page)),
        ),
    }


def _method_rows(comparison: Comparison, methods: Sequence[str], tasks: Sequence[str]) -> Iterator[list[str]]:
    """An entry has the area above the final success: the baseline's own, and the others' less the baseline's."""
    for method in methods:
        by_task = [[comparison.find(task, method, measure=name) for name in MEASURES] for task in tasks]
        seeds = [(row.difference or row.score).n for rows in by_task for row in rows if row]
        if seeds:
            entries = [
                "<br>".join(_entry(comparison, row) if row else MISSING for row in rows) if any(rows) else MISSING
                for rows in by_task
            ]
            yield [f"`{method}`", *entries, " to ".join(map(str, sorted({min(seeds), max(seeds)})))]


def _entry(comparison: Comparison, row: Row) -> str:
    is_baseline = row.method == comparison.baseline
    shown = row.score if is_baseline else row.difference
    if shown is None:
        return MISSING
    words = Rate(shown.mean, signed=not is_baseline).number
    if shown.n > 1:
        words += f" ± {100 * max(shown.high - shown.mean, shown.mean - shown.low):.1f}"
    if row.verdict:
        words += f" {MARKS[row.verdict]}"
    return f"**{words}**" if row.verdict in _DIFFERENT else words


def _baseline_rows(comparison: Comparison, tasks: Sequence[str]) -> Iterator[list[str]]:
    for task in tasks:
        if row := comparison.find(task, comparison.baseline):
            tokens = int(round(fmean(comparison.values(row, "tokens")), -3))
            start = Rate(fmean(comparison.values(row, "start")))
            yield [task, *map(text, (tokens, row.score.n, start, rate(row.score), rate(gain(comparison, row), True)))]


def _count_rows(comparison: Comparison, copies: Sequence[str]) -> Iterator[list[str]]:
    judged = [row for row in comparison.rows if row.verdict and comparison.is_headline(row)]
    others = [row for row in judged if row.method not in copies]
    groups = {f"The methods, {name}": [row for row in others if row.measure == name] for name in MEASURES}
    groups["The methods, both"] = others
    groups |= {f"`{name}`, both": [row for row in judged if row.method == name] for name in copies}
    for name, rows in groups.items():
        if rows:
            counts = Counter("different" if row.verdict in _DIFFERENT else row.verdict for row in rows)
            different, equivalent, undecided = (
                f"{counts[verdict]} ({counts[verdict] / len(rows):.0%})"
                for verdict in ("different", "equivalent", "undecided")
            )
            tasks = {row.environment for row in rows if row.verdict in _DIFFERENT}
            yield [name, str(len(rows)), different, str(len(tasks)), equivalent, undecided]


def probe_verdicts(page: str) -> dict[str, dict[str, str]]:
    """By method and game, the verdicts `better` and `worse` in the table of built-in methods on the probes' `page`."""
    lines = page.partition("| Method | Better than `grpo` | Worse than `grpo` |")[2].partition("\n\n")[0]
    verdicts = {}
    for method, *entries in re.findall(r"^\| `(\w+)` \|(.*)\|(.*)\|$", lines, re.MULTILINE):
        games = [re.findall(r"`(\w+)`", entry) for entry in entries]
        verdicts[method] = {game: verdict for verdict, own in zip(_DIFFERENT, games, strict=True) for game in own}
    if not verdicts:
        raise ValueError("the probes' page has no table of the built-in methods")
    return verdicts


def _agreement_rows(
    comparison: Comparison, methods: Sequence[str], probed: Mapping[str, Mapping[str, str]]
) -> Iterator[list[str]]:
    """The probe's verdict and then the task's, both on the area. The counts below leave out an undecided task."""
    counts: Counter[tuple[str, str]] = Counter()
    for method in (name for name in methods if name in probed):
        entries = []
        for probe, task in PROBES.items():
            row, on_probe = comparison.find(task, method, measure="area"), probed[method].get(probe, NEITHER)
            on_task = row.verdict if row else None
            entries.append(f"{MARKS.get(on_probe, '·')} {MARKS.get(on_task or '', MISSING)}")
            if on_task not in (None, "undecided"):
                counts[_relation(on_probe, str(on_task)), probe] += 1
        yield [f"`{method}`", *entries]
    for relation in _RELATIONS:
        yield [relation, *(str(counts[relation, probe]) for probe in PROBES)]


def _relation(on_probe: str, on_task: str) -> str:
    same, opposite, only_probe, only_task, neither = _RELATIONS
    if on_probe == NEITHER:
        return only_task if on_task in _DIFFERENT else neither
    if on_task not in _DIFFERENT:
        return only_probe
    return same if on_probe == on_task else opposite
