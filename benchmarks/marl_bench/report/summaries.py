"""The tables of a comparison."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from marl_bench.cells import Cell
from marl_bench.comparison import Comparison, Row
from marl_bench.measurements import OWN_PARTNER
from marl_bench.report.tables import Rate, Table, Value, rate
from marl_bench.stats import Interval, interquartile_mean, paired_rates


def comparison_tables(comparison: Comparison) -> dict[str, Table]:
    """The tables of `comparison` by name, without those that would be empty.

    `overall` has one verdict for each method. `area` and `summary` are methods by environments, for the area and for
    final success, and `sets` is methods by evaluation sets. `comparison` has every verdict in full, `statistics` the
    descriptions, and `seeds` a row for each seed.
    """
    finals = [row for row in comparison.rows if row.measure == "final"]
    areas = [row for row in comparison.rows if row.measure == "area" and comparison.is_headline(row)]
    headlines = [row for row in finals if comparison.is_headline(row)]
    with_several = {row.environment for row in finals if not comparison.is_headline(row)}
    # Scores that were tuned on must not pass for test scores.
    by_environment = [
        (row.environment + " (validation)" * (row.evaluation_set == "validation"), row) for row in headlines
    ]
    by_set = [(f"{row.environment}: {row.evaluation_set}", row) for row in finals if row.environment in with_several]
    tables = {
        "overall": _overall(comparison),
        "area": _grid("Area under the validation curve", comparison, [(row.environment, row) for row in areas]),
        "summary": _grid("Final success", comparison, by_environment),
        "sets": _grid("Final success by evaluation set", comparison, by_set),
        "comparison": _verdicts(comparison),
        "statistics": _descriptions(comparison, finals),
        "seeds": _seeds(comparison, finals),
    }
    return {name: table for name, table in tables.items() if table.rows}


def sweep_table(cells: Iterable[Cell]) -> Table:
    """The trials of the sweeps of `cells`. It has no rows if nothing was swept."""
    sweeps = {(cell.environment, cell.method): cell.sweep for cell in cells}
    rows: list[list[Value]] = [
        [
            environment, method, ", ".join(f"{name}={value}" for name, value in trial.settings.items()),
            Rate(fmean(trial.areas)) if trial.areas else None, len(trial.areas), "chosen" if trial.chosen else "",
        ]
        for (environment, method), trials in sweeps.items()
        for trial in trials
    ]  # fmt: skip
    note = "The mean area under the validation curve on the tuning seeds, in percent. Only the chosen one was tested."
    return Table("Sweep", ["environment", "method", "settings", "area", "seeds", "choice"], rows, note, 1, keys=2)


def gain(comparison: Comparison, row: Row) -> Interval | None:
    """The final success of `row` less its success at the start of RL, if that was scored."""
    runs = comparison.runs(row, "gain")
    return paired_rates([run.value for run in runs], min(run.tasks for run in runs)) if runs else None


def _how_to_read(comparison: Comparison, rows: Sequence[Row]) -> str:
    """What the numbers are. It speaks only of what these rows have."""
    if all(row.score.n == 1 for row in rows):
        note = "In percent, from one seed."
    else:
        note = "In percent: the mean over seeds and its 95% interval, or the seeds themselves where they are far apart."
    if any(comparison.find(row.environment, row.method, row.evaluation_set + OWN_PARTNER) for row in rows):
        note += (
            f" Scores are with scripted partners, but on a set named {OWN_PARTNER[1:]}, where the method's own model "
            "played the supporting role."
        )
    return note


def _margin(comparison: Comparison) -> str:
    return f"{100 * comparison.margin:g} points"


def _overall(comparison: Comparison) -> Table:
    columns = ["method", "verdict", "difference", "probability of improvement", "measure", "environments", "needs"]
    rows: list[list[Value]] = [
        [method, o.verdict, rate(o.difference, True), rate(o.improvement), o.measure, len(o.environments), o.remark]
        for method, o in comparison.overall.items()
    ]
    note = (
        f"The mean difference from {comparison.baseline} over the environments that both ran on, and the probability "
        f"that a run of the method beats a run of {comparison.baseline}, in percent with 95% intervals where the "
        f"seeds allow one. Equivalent means within {_margin(comparison)}."
    )
    return Table(f"Against {comparison.baseline} over all environments", columns, rows, note)


def _grid(caption: str, comparison: Comparison, placed: Sequence[tuple[str, Row]]) -> Table:
    """Methods by headings, given each row with the heading of its column."""
    entries = {(row.method, heading): rate(row.score, verdict=row.verdict) for heading, row in placed}
    headings = list(dict.fromkeys(heading for heading, _ in placed))
    methods = [method for method in comparison.methods if any(row.method == method for _, row in placed)]
    rows: list[list[Value]] = [[method, *(entries.get((method, name)) for name in headings)] for method in methods]
    note = _how_to_read(comparison, [row for _, row in placed])
    if any(row.verdict for _, row in placed):
        note += f" Against {comparison.baseline}: ▲ better, ▼ worse, ≈ within {_margin(comparison)}, ? undecided."
    if len(entries) < len(methods) * len(headings):
        note += " A dash marks a method with no such score."
    return Table(caption, ["method", *headings], rows, note)


def _verdicts(comparison: Comparison) -> Table:
    columns = "environment|measure|set|method|verdict|difference|success|seeds|faults|Holm p|needs".split("|")
    rows: list[list[Value]] = [
        [
            row.environment, row.measure, row.evaluation_set, row.method,
            "baseline" if row.method == comparison.baseline else row.verdict or "not compared",
            rate(row.difference, True), rate(row.score), row.score.n, _total(comparison, row, "faults"),
            row.adjusted_p, row.remark,
        ]
        for row in comparison.rows
    ]  # fmt: skip
    note = _how_to_read(comparison, comparison.rows) + " Faults are episodes that a server left unscored."
    if any(row.adjusted_p is not None for row in comparison.rows):
        note += (
            f" Equivalent means within {_margin(comparison)}. Verdicts and p are corrected over all comparisons of a "
            "method, and intervals are not, so an undecided interval can exclude 0."
        )
    caption = f"Against {comparison.baseline}" if len(comparison.methods) > 1 else "Scores"
    return Table(caption, columns, rows, note, grouped=3)


def _total(comparison: Comparison, row: Row, measure: str) -> int | None:
    values = comparison.values(row, measure)
    return round(sum(values)) if values else None


def _descriptions(comparison: Comparison, finals: Sequence[Row]) -> Table:
    def describe(row: Row) -> list[Value]:
        def mean_rate(measure: str) -> Rate | None:
            values = comparison.values(row, measure)
            return Rate(fmean(values)) if values else None

        seeds = row.score.values
        return [
            row.environment, row.evaluation_set, row.method,
            mean_rate("start"), _total(comparison, row, "start_faults"), rate(gain(comparison, row), True),
            Rate(interquartile_mean(seeds)), Rate(min(seeds)), Rate(max(seeds)),
            min(comparison.values(row, "k"), default=None), *map(mean_rate, ("avg@k", "pass@k", "pass^k")),
            fmean(comparison.values(row, "turns")), min(run.tasks for run in comparison.runs(row)),
            round(fmean(comparison.values(row, "tokens"))),
        ]  # fmt: skip

    columns = (
        "environment|set|method|start|faults at start|gain over start|IQM|worst seed|best seed|k|avg@k|pass@k|pass^k|"
        "turns|episodes|tokens"
    ).split("|")
    note = (
        "Descriptions, with no test; rates in percent. The start is success before RL. IQM is the interquartile mean "
        "of final success over seeds. Of k samples per task, avg@k is the share that succeed, pass@k the chance that "
        "any does and pass^k that all do. Tokens are those generated in training."
    )
    return Table("Descriptive statistics", columns, [describe(row) for row in finals], note, grouped=2)


def _seeds(comparison: Comparison, finals: Sequence[Row]) -> Table:
    rows: list[list[Value]] = []
    for row in finals:
        validation = "validation" + OWN_PARTNER * row.evaluation_set.endswith(OWN_PARTNER)
        area = comparison.find(row.environment, row.method, validation, "area")
        runs = comparison.runs(area) if area else []
        runs = runs + [run for name in ("start", "final", "faults", "tokens") for run in comparison.runs(row, name)]
        values = {(run.seed, run.measure): run.value for run in runs}
        for seed in (run.seed for run in comparison.runs(row)):
            rates = [
                Rate(values[seed, name]) if (seed, name) in values else None for name in ("area", "start", "final")
            ]
            counts = [values.get((seed, name)) for name in ("faults", "tokens")]
            rows.append([row.environment, row.evaluation_set, row.method, seed, *rates, *counts])
    columns = "environment|set|method|seed|area|start|final|faults|tokens".split("|")
    return Table("Each seed", columns, rows, "Rates in percent. The area is on the validation set.", grouped=2, keys=2)
