"""The published tables follow from the committed cells, and the recipes still ask for those cells."""

import json
import runpy
from dataclasses import replace

import pytest

import marl_envs
from marl_agents import evaluate, load_policies, rollout
from marl_agents.rollouts import started
from marl_bench.cells import read_cells
from marl_bench.runner.recipe import read_recipe
from marl_trainers.algorithm import find_algorithm
from support import ROOT

FOLDER = ROOT / "benchmarks" / "reference"
CELLS = read_cells(ROOT / "benchmarks" / "results" / "nano")


@pytest.fixture
def publish(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return runpy.run_path(str(FOLDER / "publish.py"))


def test_the_docs_show_the_committed_cells(publish):
    current = publish["tables"](CELLS)
    for page in publish["PAGES"]:
        content = page.read_text(encoding="utf-8")
        assert "<!-- table:" in content and publish["rewritten"](page, current) == content


def test_no_published_table_has_an_empty_entry_or_an_interval_of_everything(publish):
    tables = publish["tables"](CELLS)
    for name in ("summary", "grpo", "methods", "cotraining", "smol", "claims"):
        table = tables[name]
        assert table.count("\n") > 2 and "|  |" not in table and "(0.0 to 100.0)" not in table


def test_a_folder_with_no_results_is_refused(publish, monkeypatch, tmp_path):
    monkeypatch.setattr("sys.argv", ["publish.py", str(tmp_path / "mistyped")])
    with pytest.raises(SystemExit, match="mistyped holds no cells and no audits"):
        runpy.run_path(str(FOLDER / "publish.py"), run_name="__main__")


def test_a_cell_has_the_settings_of_the_recipes_that_name_it(monkeypatch):
    monkeypatch.chdir(ROOT)
    jobs = [job for name in ("nano", str(FOLDER / "claims.yaml")) for job in read_recipe(name).jobs()]
    for cell in CELLS:
        asked = [job.request for job in jobs if str(job) == f"{cell.environment}/{cell.method}/{cell.seed}"]
        flags = {name: value for name, value in cell.request.items() if name not in ("revision", "data_digest")}
        assert asked and all(json.loads(json.dumps(request)) == flags for request in asked)


@pytest.mark.parametrize(
    ("gap", "verdict"),
    [
        (0.2, "**reproduced**"),
        (0, "**not reproduced**: equivalent"),
        (-0.2, "**not reproduced**"),
    ],
)
def test_a_verdict_follows_the_direction_of_the_claim(publish, gap, verdict):
    def cell(method, seed, success):
        final = {"test": replace(CELLS[0].final["test"], success=success)}
        return replace(CELLS[0], environment="math-short", method=method, seed=seed, final=final)

    cells = [cell("rema", n, 0.5) for n in range(5)] + [cell("dr_mamr", n, 0.48 + gap + n / 100) for n in range(5)]
    assert {row[0]: row[1] for row in publish["claim_rows"](cells)}["Dr. MAMR beats ReMA"] == verdict


def test_a_difference_that_never_varies_is_said_so_and_decides_nothing(publish):
    def cell(method, seed, turns):
        final = {"test": replace(CELLS[0].final["test"], turns=turns)}
        curves = {"reasoner/influence": [(1, seed)]}
        return replace(CELLS[0], environment="math-even", method=method, seed=seed, final=final, curves=curves)

    cells = [
        cell(method, n, turns) for method, turns in (("with-1-over-t", 7), ("without-1-over-t", 8)) for n in range(5)
    ]
    rows = {row[0]: row[1:3] for row in publish["claim_rows"](cells)}
    assert rows["1/T shortens episodes, with the even teacher (turns)"] == [
        "undecided, needs about 2 more seeds",  # the sign test, for one of two comparisons
        "+1.00 on every seed",
    ]
    assert rows["Memory helps"] == ["not run", "none"]


def test_the_even_teacher_fails_as_often_in_long_episodes_as_in_short():
    env = marl_envs.make(f"{FOLDER}/even_teacher.py:EvenTeacher", level=0)
    episodes = evaluate(env, load_policies(env, "noisy"), 900).episodes
    for long in (False, True):
        own = [episode.result.success for episode in episodes if (len(episode.turns) > 8) == long]
        assert len(own) > 250 and sum(own) / len(own) == pytest.approx(0.4, abs=0.07)


def test_rl_never_meets_the_withheld_tool_and_the_withheld_split_always_does():
    env = marl_envs.make(f"{FOLDER}/withheld_tool.py:WithheldTool", level=0)
    sampler = find_algorithm(f"{FOLDER}/withheld_tool.py:withholding").sampler
    expert = load_policies(env, "expert")
    trained = [group.episodes[0] for group in sampler(started(env, range(90)), lambda s: rollout(s, expert), 2)]
    withheld = env.sibling(split="withheld")

    def calls_it(episode):
        return any("get_critic" in turn.text for turn in episode.turns)

    assert len(trained) > 15 and not any(map(calls_it, trained))
    assert all(map(calls_it, evaluate(withheld, expert, 100).episodes))
    assert not {task.content for task in withheld.tasks[:100]} & {task.content for task in env.tasks[:3000]}
