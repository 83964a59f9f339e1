"""Stores the published cells, and rewrites the docs' tables and figure from what is stored.

python benchmarks/reference/publish.py [BENCHMARK_FOLDER ...] [--show]

Run it from the repository's root. The cells that `core` asks for go into the package, and those that claims.yaml asks
for into benchmarks/results/claims. With --show it only prints the tables on all of the folders' cells.
"""

import argparse
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import learning
from core_tables import core_tables, table
from verdicts import claim_rows, is_decided, read_claims

from marl_bench.cells import Audit, Cell, load, read_cells, read_matching, save
from marl_bench.measurements import VALIDATION_CURVE
from marl_bench.report import markdown, save_curves
from marl_bench.report.tables import Rate, audit_tables, rate, text
from marl_bench.runner.recipe import SHIPPED, Recipe, read_recipe
from marl_bench.runner.stored import telling_differences, with_inputs
from marl_bench.runner.task_checks import CHECKS, audit_recipe
from marl_bench.stats import paired_rates

ROOT = Path(__file__).parents[2]
CORE, CLAIMS = SHIPPED / "core", ROOT / "benchmarks" / "results" / "claims"
RECIPES = {CORE: "core", CLAIMS: str(Path(__file__).with_name("claims.yaml"))}
"""By the folder that keeps its cells. A cell that both ask for is kept in the first."""
CORE_AUDIT, AUDITS = CORE / "audits" / "recipe-core.json", ROOT / "benchmarks" / "results" / "audits"
PAGES = [ROOT / "README.md", *(ROOT / "docs" / f"{name}.md" for name in ("results", "claims", "audits"))]
DRAWN = ("grpo", "rema", "at_grpo", "magrpo")
"""The methods in the figure, which cannot hold all."""
PRETRAINED = {"ddxplus": "DDXPlus", "bfcl": "BFCL", "smol": "Generated math"}
"""By experiment, the name of its tasks."""
_BLOCK = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def asked_for(recipe: Recipe, cells: Sequence[Cell]) -> list[Cell]:
    """Those of the `cells` that `recipe` would run as they are, under today's revision of their game."""
    jobs = {(job.environment, job.method, job.seed): job for job in recipe.jobs()}
    wanted = []
    for cell in cells:
        job = jobs.get((cell.environment, cell.method, cell.seed))
        if job and tuple(trial.settings for trial in cell.sweep) == job.grid:
            chosen = next((trial.settings for trial in cell.sweep if trial.chosen), {})
            if not telling_differences(cell.request, with_inputs(job.with_settings(chosen)).request):
                wanted.append(cell)
    return wanted


def slimmed(cell: Cell, curves: Collection[str | None]) -> Cell:
    """The `cell` with no other curves than these."""
    return replace(cell, curves={name: points for name, points in cell.curves.items() if name in curves})


def store(folder: Path) -> None:
    """Copy the cells that were run in `folder` to where they are published. If core's change, check its tasks again."""
    curves = {VALIDATION_CURVE, "success", *(claim.curve for claim in read_claims().values())}
    left = [slimmed(cell, curves) for cell in read_matching(folder, "*", "*", "*")]
    if not left:
        sys.exit(f"{folder} holds no cells")
    before = read_cells(CORE)
    for place, spec in RECIPES.items():
        wanted = asked_for(read_recipe(spec), left)
        for cell in wanted:
            save(cell, cell.place(place))
        left = [cell for cell in left if cell not in wanted]
        print(f"{len(wanted)} cells go to {place}")
    for name in dict.fromkeys(f"{cell.environment}/{cell.method}" for cell in left):
        print(f"Left out, since no recipe asks for their seeds or settings: cells of {name}")
    core = read_cells(CORE)
    if core and (core != before or not CORE_AUDIT.exists()):
        save(audit_recipe("core", read_recipe("core"), core, folder, show_progress=True), CORE_AUDIT)


def cell_tables(core: Sequence[Cell], further: Sequence[Cell]) -> dict[str, str]:
    """By marker, the tables on the cells of `core`. The claims also take `further` cells, which prevail."""
    if not core:
        return {}
    probes_page = (ROOT / "docs" / "probes.md").read_text(encoding="utf-8")
    cells = {(cell.environment, cell.method, cell.seed): cell for cell in (*core, *further)}
    claims = claim_rows(read_claims(), list(cells.values()))
    decided = f"{sum(is_decided(verdict) for _, verdict, *_ in claims)} of the {len(claims)} claims are decided."
    return core_tables(read_recipe("core"), core, probes_page) | {
        "claims": f"{decided}\n\n{table(['Claim', 'Verdict', 'Difference', 'Compared'], claims)}"
    }


def pretrained_rows() -> Iterator[list[str]]:
    """A row for each run, and one for the means if a set has several. A run's intervals are over its test tasks."""
    stages = ("base", "warm_start", "final")
    for name, label in PRETRAINED.items():
        runs = learning.stored().get(name, {})
        for seed, run in runs.items():
            scores = [Rate(run[s]["success"], tuple(run[s]["ci95"])) if s in run else None for s in stages]
            gain = Rate(run["final"]["success"] - run["warm_start"]["success"], signed=True)
            yield [label, seed, *map(text, (*scores, gain))]
        if len(runs) > 1:
            gains = [run["final"]["success"] - run["warm_start"]["success"] for run in runs.values()]
            gained = paired_rates(gains, min(run["final"]["episodes"] for run in runs.values()))
            means = [Rate(fmean(run[stage]["success"] for run in runs.values())) for stage in stages[1:]]
            yield [f"**{label}**", "mean", *map(text, (None, *means, rate(gained, signed=True)))]


def audit(name: str) -> str:
    stored = load(Audit, AUDITS / f"{name}.json")
    return "\n".join(f"{each.caption}:\n\n{markdown(each)}" for each in audit_tables(stored))


def tables() -> dict[str, str]:
    """By the name in its marker, the text of each table for which results are stored."""
    current = cell_tables(read_cells(CORE), read_cells(CLAIMS))
    if CORE_AUDIT.exists():
        current["checks"] = markdown(next(t for t in audit_tables(load(Audit, CORE_AUDIT)) if t.caption == CHECKS))
    return current | {
        "smol": table(
            ["Tasks", "Seed", "Untrained", "After the warm start", "After RL", "RL's gain"], pretrained_rows()
        ),
        "credit": audit("credit-math_hier-v0"),
        "lazy": audit("lazy-math_hier-v0"),
    }


def rewritten(page: str, current: dict[str, str]) -> str:
    """The text of a `page`, with the `current` tables between their markers."""
    return _BLOCK.sub(
        lambda block: f"{block[1]}\n{current[block[2]]}\n{block[3]}" if block[2] in current else block[0], page
    )


def rewrite_docs() -> None:
    current = tables()
    for page in PAGES:
        content = page.read_text(encoding="utf-8")
        page.write_text(rewritten(content, current), encoding="utf-8", newline="\n")
        for _, name, _ in _BLOCK.findall(content):
            if name not in current:
                print(f"{page.name}: nothing is stored for the table {name}")
    if drawn := [cell for cell in read_cells(CORE) if cell.method in DRAWN]:
        save_curves(drawn, ROOT / "docs" / "curves.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--show", action="store_true")
    flags = parser.parse_args()
    if flags.show:
        found = [cell for folder in flags.folders for cell in read_cells(folder)]
        methods = read_recipe("core").methods
        print(*cell_tables([cell for cell in found if cell.method in methods], found).values(), sep="\n")
    else:
        for folder in flags.folders:
            store(folder)
        rewrite_docs()
