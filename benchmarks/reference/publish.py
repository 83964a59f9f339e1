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
import zero_shot
from verdicts import claim_rows

from marl_agents.teams import read_json
from marl_bench.cells import Audit, Cell, load, read_cells
from marl_bench.comparison import Comparison, Row, compare
from marl_bench.report import save_curves
from marl_bench.report.exports import markdown
from marl_bench.report.tables import Rate, audit_tables, gain, text
from marl_bench.runner.recipe import read_recipe
from marl_bench.stats import Interval

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "benchmarks" / "results" / "nano"
PAGES = [ROOT / "README.md", *(ROOT / "docs" / f"{name}.md" for name in ("results", "claims", "audits"))]
_BLOCK = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
_PARTNERS = {"doctor": ("doctor", "patient"), "research": ("lead", "browser")}


def table(columns: str, rows: Iterable[Sequence[str]]) -> str:
    names = columns.split("|")
    return "".join(f"| {' | '.join(row)} |\n" for row in (names, ["---"] * len(names), *rows))


def rate(interval: Interval | None, signed: bool = False) -> str:
    if interval is None:
        return ""
    return text(Rate(interval.mean, (interval.low, interval.high) if interval.n > 1 else None, signed))


def headline(comparison: Comparison, environment: str, method: str) -> Row | None:
    """Every doctor is scored against the scripted patient."""
    return comparison.find(environment, method, "test-scripted") or comparison.find(environment, method, "test")


def outcome(comparison: Comparison, row: Row) -> list[str]:
    gained = gain(comparison, row)
    return [str(row.success.n), text(Rate(start(comparison, row))), rate(row.success), rate(gained, True)]


def start(comparison: Comparison, row: Row) -> float:
    return row.success.mean - fmean(run.value for run in comparison.seeds(row, "gain"))


def returns(cells: Sequence[Cell], row: Row, role: str) -> str:
    """By seed, the role's mean return in the first third of the rollouts, and in the last."""
    runs = [cell for cell in cells if (cell.environment, cell.method) == (row.environment, row.method)]
    curves = [[value for _, value in cell.curves.get(f"{role}/return", ())] for cell in runs]
    return ", ".join(f"{fmean(c[: len(c) // 3]):.3f} → {fmean(c[-(len(c) // 3) :]):.3f}" for c in curves if c)


def briefly(comparison: Comparison, row: Row) -> str:
    """In whole percent: the warm start, and the mean and interval after RL."""
    values = (start(comparison, row), row.success.mean, row.success.low, row.success.high)
    return "{:.0f} → {:.0f} ({:.0f}-{:.0f})".format(*(100 * value for value in values))


def zero_shot_rows() -> Iterator[list[str]]:
    for env_id in zero_shot.SLICES:
        found = [read_json(zero_shot.result_file(env_id, policy)) for policy in zero_shot.POLICIES]
        scores = [text(Rate(each["success"], tuple(each["ci95"]))) for each in found]
        malformed = [text(Rate(each["parse_failures"] / (each["turns"] * each["episodes"]))) for each in found[:2]]
        yield [f"`{env_id}`", *map(str, found[0]["slice"].values()), *scores, ", ".join(malformed)]


def learning_table(names: Iterable[str]) -> str:
    runs = learning.stored()
    rows = (row for name in names for row in learning.rows(name, runs[name]))
    return table("Experiment|Seed|Base|Warm start|After RL|Gain|Sampled: warm start, RL", rows)


def audit(name: str) -> str:
    stored = load(Audit, RESULTS / "audits" / f"{name}.json")
    return "\n".join(f"{each.caption}:\n\n{markdown(each)}" for each in audit_tables(stored))


def tables(cells: Sequence[Cell]) -> dict[str, str]:
    recipe = read_recipe("nano")
    asked = {(job.environment, job.method, job.seed) for job in recipe.jobs()}
    chosen = [cell for cell in cells if (cell.environment, cell.method, cell.seed) in asked]
    comparison = compare(chosen)
    rows = {
        (environment, method): row
        for environment, menu in recipe.menus.items()
        for method in menu
        if (row := headline(comparison, environment, method))
    }
    summary = [
        [
            f"`{method}`",
            *(briefly(comparison, rows[name, method]) if (name, method) in rows else "" for name in recipe.menus),
        ]
        for method in recipe.methods
        if not method.startswith("frozen")
    ]
    partnered = [
        [
            environment,
            method,
            *outcome(comparison, row)[1:3],
            *(returns(chosen, row, role) for role in _PARTNERS[environment]),
        ]
        for (environment, method), row in rows.items()
        if environment in _PARTNERS and method.startswith(("mrlx", "frozen", "solo"))
    ]
    return {
        "summary": table("|".join(["Method", *recipe.menus]), summary),
        "methods": table(
            "Environment|Method|Seeds|Warm start|After RL|Gain|Against grpo",
            ([*key, *outcome(comparison, row), row.verdict if row.difference else ""] for key, row in rows.items()),
        ),
        "cotraining": table("Environment|Method|Warm start|After RL|Explorer's return|Partner's return", partnered),
        "claims": table("Claim|Compared|Seeds|Difference (95% interval)|Verdict", claim_rows(cells)),
        "zero_shot": table("Environment|Set|Moves|Tokens a move|135M|360M|Expert|Malformed moves", zero_shot_rows()),
        "learning": learning_table(name for name in learning.EXPERIMENTS if name != "smol"),
        "smol": learning_table(["smol"]),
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
    methods = read_recipe("nano").methods
    save_curves(
        [cell for cell in cells if cell.method in methods], ROOT / "docs" / "curves.png", ["math-short", "doctor"]
    )
