"""Rewrites the tables and the figure of the docs from the committed results in benchmarks/results.

python benchmarks/reference/publish.py [BENCHMARK_FOLDER]

A folder's cells and audits are first copied there.
"""

import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean

import learning
from verdicts import claim_rows

from marl_bench.cells import Audit, Cell, load, read_cells
from marl_bench.comparison import Comparison, Row, compare
from marl_bench.report import markdown, save_curves
from marl_bench.report.summaries import gain
from marl_bench.report.tables import Rate, audit_tables, rate, text
from marl_bench.runner.recipe import read_recipe
from marl_bench.stats import paired_rates

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "benchmarks" / "results" / "nano"
PAGES = [ROOT / "README.md", *(ROOT / "docs" / f"{name}.md" for name in ("results", "claims", "audits"))]
SHORT, SHORT_METHODS = "math-short", ("grpo", "rema", "dr_mamr", "solo")
_BLOCK = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
_PARTNERS = {"doctor": ("doctor", "patient"), "research": ("lead", "browser")}


def table(columns: str, rows: Iterable[Sequence[str]]) -> str:
    names = columns.split("|")
    return "".join(f"| {' | '.join(row)} |\n" for row in (names, ["---"] * len(names), *rows))


def verdict(row: Row) -> str:
    return f"undecided, needs {row.remark}" if row.verdict == "undecided" else f"**{row.verdict}**"


def baseline_rows(comparison: Comparison, cells: Sequence[Cell], environments: Iterable[str]) -> Iterator[list[str]]:
    for name in environments:
        if row := comparison.find(name, comparison.baseline):
            revision = next(cell.revision for cell in cells if cell.environment == name)
            start = Rate(fmean(comparison.values(row, "start")))
            yield [name, *map(text, (revision, row.score.n, start, rate(row.score), rate(gain(comparison, row), True)))]


def short_rows(comparison: Comparison) -> Iterator[list[str]]:
    for method in SHORT_METHODS[1:]:
        area, final = (comparison.find(SHORT, method, measure=name) for name in ("area", "final"))
        if area and final:
            differences = [text(rate(row.difference, signed=True)) for row in (area, final)]
            yield [f"`{method}`", verdict(area), *differences, verdict(final)]


def method_rows(comparison: Comparison, environments: Iterable[str]) -> Iterator[list[str]]:
    for name in environments:
        for method in comparison.methods[1:]:
            if (row := comparison.find(name, method)) and row.difference:
                difference = text(rate(row.difference, signed=True))
                yield [name, f"`{method}`", verdict(row), difference, str(row.difference.n), text(Rate(row.score.mean))]


def return_rows(cells: Sequence[Cell]) -> Iterator[list[str]]:
    """Each role's mean return over all seeds, in the first third of the rollouts and in the last."""

    def change(runs: Sequence[Cell], role: str) -> str:
        curves = [[value for _, value in cell.curves[f"{role}/return"]] for cell in runs]
        first = fmean(fmean(curve[: len(curve) // 3]) for curve in curves)
        last = fmean(fmean(curve[-(len(curve) // 3) :]) for curve in curves)
        return f"{first:.3f} → {last:.3f}"

    for name, roles in _PARTNERS.items():
        for method in ("mrlx", f"frozen-{roles[1]}"):
            if runs := [cell for cell in cells if (cell.environment, cell.method) == (name, method)]:
                yield [name, f"`{method}`", *(change(runs, role) for role in roles)]


def pretrained_rows() -> Iterator[list[str]]:
    runs = learning.stored()["smol"].values()
    gains = [run["final"]["success"] - run["warm_start"]["success"] for run in runs]
    gained = paired_rates(gains, min(run["final"]["episodes"] for run in runs))
    means = [Rate(fmean(run[stage]["success"] for run in runs)) for stage in ("warm_start", "final")]
    yield [*map(text, (len(runs), *means, rate(gained, signed=True)))]


def audit(name: str) -> str:
    stored = load(Audit, RESULTS / "audits" / f"{name}.json")
    return "\n".join(f"{each.caption}:\n\n{markdown(each)}" for each in audit_tables(stored))


def tables(cells: Sequence[Cell]) -> dict[str, str]:
    """By the name in its marker, the text of each table. Verdicts are those of `marl report` on the same cells."""
    comparison, environments = compare(cells), read_recipe("nano").environments
    short = table(
        "Method|Verdict on the area|Area against `grpo`|Final against `grpo`|Verdict on the final",
        short_rows(comparison),
    )
    return {
        "summary": short,
        "grpo": table(
            "Environment|Revision|Seeds|Before RL|After RL|Gain", baseline_rows(comparison, cells, environments)
        ),
        "methods": table(
            "Environment|Method|Verdict|Against `grpo`|Seeds|Success", method_rows(comparison, environments)
        ),
        "cotraining": table("Environment|Method|Main agent's return|Partner's return", return_rows(cells)),
        "smol": table("Seeds|Before RL|After RL|Gain", pretrained_rows()),
        "claims": table("Claim|Verdict|Difference|Compared", claim_rows(cells)),
        "credit": audit("credit-math_hier-v0"),
        "lazy": audit("lazy-math_hier-v0"),
    }


def rewritten(page: Path, current: dict[str, str]) -> str:
    return _BLOCK.sub(lambda block: f"{block[1]}\n{current[block[2]]}\n{block[3]}", page.read_text(encoding="utf-8"))


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        if not (parts := [part for part in ("cells", "audits") if Path(folder, part).exists()]):
            sys.exit(f"{folder} holds no cells and no audits")
        for part in parts:
            shutil.copytree(Path(folder, part), RESULTS / part, dirs_exist_ok=True)
    cells = read_cells(RESULTS)
    current = tables(cells)
    for page in PAGES:
        page.write_text(rewritten(page, current), encoding="utf-8", newline="\n")
    save_curves([cell for cell in cells if cell.method in SHORT_METHODS], ROOT / "docs" / "curves.png", [SHORT])
