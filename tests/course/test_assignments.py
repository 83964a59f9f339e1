"""The checks against the starters, the solutions and wrong solutions. They run in this process, for speed."""

import ast
import importlib
import re
import runpy
import sys
import tomllib

import jupytext
import pytest

from marl_bench.grading.assignments import ASSIGNMENTS, checks_of
from marl_bench.grading.worker import work
from support import ROOT

COURSE, INSTRUCTOR = ROOT / "docs" / "course", ROOT / "instructor"
withheld = pytest.mark.skipif(not INSTRUCTOR.is_dir(), reason="the instructor's folder is withheld")
MISTAKES = tomllib.loads((INSTRUCTOR / "mistakes.toml").read_text("utf-8")) if INSTRUCTOR.is_dir() else {}


def solution(assignment):
    return (INSTRUCTOR / "solutions" / f"{assignment}.py").read_text("utf-8")


def faults(assignment, path, seed=0):
    """By step, of those that failed."""
    entries = []
    try:
        work(lambda **entry: entries.append(entry), assignment, str(path), seed, [])
    finally:
        sys.modules.pop("submission", None)
    ended = {entry["end"]: entry["fault"] for entry in entries if "end" in entry}
    assert ended.keys() >= {check.name for check in checks_of(assignment)}
    return {step: fault for step, fault in ended.items() if fault is not None}


@pytest.mark.parametrize("assignment", ASSIGNMENTS)
def test_the_starter_loads_as_a_notebook_and_earns_nothing(assignment, tmp_path):
    jupytext.write(notebook := jupytext.read(COURSE / f"{assignment}.py"), tmp_path / "starter.ipynb")
    assert {cell.cell_type for cell in notebook.cells} == {"markdown", "code"}
    found = faults(assignment, tmp_path / "starter.ipynb")
    assert list(found) == [check.name for check in checks_of(assignment)]
    assert all("not written yet" in fault for fault in found.values())


@withheld
@pytest.mark.parametrize("assignment", ASSIGNMENTS)
def test_the_solution_gets_full_marks(assignment):
    assert faults(assignment, INSTRUCTOR / "solutions" / f"{assignment}.py", seed=1) == {}


@withheld
@pytest.mark.parametrize(
    ("assignment", "number"), [(name, number) for name, listed in MISTAKES.items() for number in range(len(listed))]
)
def test_a_wrong_solution_loses_the_right_points(assignment, number, tmp_path):
    mistake, source = MISTAKES[assignment][number], solution(assignment)
    assert source.count(mistake["old"]) == 1
    (path := tmp_path / "wrong.py").write_text(source.replace(mistake["old"], mistake["new"]), "utf-8")
    assert list(faults(assignment, path, seed=number % 3)) == mistake["loses"]


@withheld
@pytest.mark.parametrize("assignment", ASSIGNMENTS)
def test_the_starter_is_the_solution_less_its_answers_which_nothing_shipped_holds(assignment):
    starter = runpy.run_path(str(INSTRUCTOR / "make_starters.py"))["starter"](solution(assignment))
    assert starter == (COURSE / f"{assignment}.py").read_text("utf-8"), "run python instructor/make_starters.py"
    answers = {line.strip() for line in solution(assignment).splitlines() if len(line.strip()) > 50}
    answers -= {line.strip() for line in starter.splitlines()}
    files = [*(ROOT / "benchmarks" / "marl_bench" / "grading").rglob("*.py"), *COURSE.glob("*.md")]
    shipped = "".join(file.read_text("utf-8") for file in files)
    assert answers and not [line for line in answers if line in shipped]


@pytest.mark.parametrize("assignment", ASSIGNMENTS)
def test_the_starter_uses_public_names_only(assignment):
    nodes = list(ast.walk(ast.parse((COURSE / f"{assignment}.py").read_text("utf-8"))))
    used = [(node.module, alias.name) for node in nodes if isinstance(node, ast.ImportFrom) for alias in node.names]
    used += [(ast.unparse(node.value), node.attr) for node in nodes if isinstance(node, ast.Attribute)]
    ours = [(module, name) for module, name in used if re.fullmatch(r"marl_[\w.]+", module)]
    assert ours and not [pair for pair in ours if pair[1] not in importlib.import_module(pair[0]).__all__]


@pytest.mark.parametrize("assignment", ASSIGNMENTS)
def test_the_handout_lists_the_checks_and_their_hundred_points(assignment):
    listed = re.findall(r"^\| `(\w+)` \| (\d+) \|", (COURSE / f"{assignment}.md").read_text("utf-8"), re.MULTILINE)
    assert listed == [(check.name, str(check.points)) for check in checks_of(assignment)]
    assert sum(check.points for check in checks_of(assignment)) == 100
