"""The published tables follow from the committed cells, and the recipes still ask for those cells."""

import importlib
from dataclasses import replace

import pytest

import marl_envs
from marl_agents import evaluate, load_policies, rollout
from marl_agents.rollouts import started
from marl_bench.cells import Audit, read_cells, save
from marl_bench.runner.recipe import Recipe, read_recipe
from marl_bench.runner.stored import with_inputs
from marl_envs import UsageError
from marl_trainers.algorithm import find_algorithm
from sample_results import cell
from support import ROOT

FOLDER = ROOT / "benchmarks" / "reference"
PROBES_PAGE = (ROOT / "docs" / "probes.md").read_text(encoding="utf-8")


@pytest.fixture
def publish(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.chdir(ROOT)
    return importlib.import_module("publish")


def seeds(method, success, environment="math", count=10, **changes):
    return [cell(method, seed, success + seed / 1000, environment, **changes) for seed in range(count)]


def rows_of(table):
    return {row[0]: row[1:] for row in (line[2:-2].split(" | ") for line in table.splitlines())}


def test_the_docs_show_the_committed_cells(publish):
    current = publish.tables()
    for page in publish.PAGES:
        content = page.read_text(encoding="utf-8")
        assert publish.rewritten(content, current) == content


def test_the_recipes_still_ask_for_the_committed_cells(publish):
    for place, spec in publish.RECIPES.items():
        assert publish.asked_for(read_recipe(spec), read_cells(place)) == read_cells(place)


def test_only_the_cells_that_a_recipe_asks_for_are_published_and_with_few_curves(publish, monkeypatch, tmp_path):
    job = with_inputs(next(read_recipe("quick").jobs()))
    wanted = cell("grpo", 0, 0.5, "doctor", request=job.request)
    wanted.curves["entropy"] = [(1, 0.5)]
    others = [
        replace(wanted, seed=77),
        replace(wanted, seed=1, request=job.with_settings({"beta": 0.5}).request),
        replace(wanted, seed=2, request=job.request | {"revision": 0}),
    ]
    for each in (wanted, *others):
        save(each, each.place(tmp_path / "runs"))
    monkeypatch.setattr(publish, "CORE", tmp_path / "core")
    monkeypatch.setattr(publish, "CORE_AUDIT", tmp_path / "audit.json")
    monkeypatch.setattr(publish, "RECIPES", {tmp_path / "core": "quick"})
    monkeypatch.setattr(publish, "audit_recipe", lambda *_, **__: Audit(kind="recipe", title="", tables={}))
    publish.store(tmp_path / "runs")
    (stored,) = read_cells(tmp_path / "core")
    assert (stored.seed, list(stored.curves)) == (0, ["eval_success", "success"]) and (tmp_path / "audit.json").exists()
    with pytest.raises(SystemExit, match="mistyped holds no cells"):
        publish.store(tmp_path / "mistyped")


def test_the_tables_of_core_cope_with_missing_cells_and_count_the_verdicts(publish):
    cells = seeds("grpo", 0.5) + seeds("grpo", 0.5, "team") + seeds("rema", 0.3) + seeds("rema", 0.7, "team", 4)
    cells += seeds("gigpo", 0.5) + seeds("gigpo", 0.9, "team", 1) + seeds("sft", 0.3, curves={})
    cells += seeds("grpo-copy", 0.5, request={"set": {"data_seed": 1}})
    methods = {name: {} for name in ("grpo", "rema", "gigpo", "c3", "sft", "grpo-copy")}
    recipe = Recipe(10, {}, {name: {} for name in ("math", "doctor", "team")}, methods)
    tables = {name: rows_of(table) for name, table in publish.core_tables(recipe, cells, PROBES_PAGE).items()}
    core, counts, agreement = tables["core"], tables["counts"], tables["agreement"]
    assert core["Method"] == ["math", "team", "Seeds"] and "`c3`" not in core
    assert core["`rema`"][0] == "**-17.5 ± 3.3 ▼**<br>**-20.0 ± 3.5 ▼**" and core["`rema`"][2] == "4 to 10"
    assert core["`sft`"] == ["-<br>**-20.0 ± 3.5 ▼**", "-", "10"] and core["`gigpo`"][1] == "+35.0 ?<br>+40.0 ?"
    assert counts["The methods, both"] == ["9", "5 (56%)", "2", "2 (22%)", "2 (22%)"]
    assert counts["`grpo-copy`, both"] == ["2", "0 (0%)", "0", "2 (100%)", "0 (0%)"]
    assert agreement["`rema`"] == ["▼ ▼", "· -", "· -", "▲ -", "· -", "· ▲"]
    totals = [agreement[name] for name in ("The same difference", "Only on the task", "On neither")]
    assert ["".join(row) for row in totals] == ["100000", "000001", "100000"]


@pytest.mark.parametrize(
    ("fields", "gap", "verdict"),
    [
        ("rival: b", 0.2, "**reproduced**"),
        ("rival: b", 0, "**not reproduced**: equivalent"),
        ("rival: b", -0.2, "**not reproduced**"),
        ("rival: b, says: lower, measure: area", -0.2, "**reproduced**"),
        ("rival: b, says: same", 0, "**reproduced**"),
        ("rival: b, says: same, measure: 'set:hard'", 0.4, "**not reproduced**"),
        ("rival: b, says: same", 0.06, "undecided: there is a difference, which may be a small one"),
        ("rival: b, measure: 'late:success'", 0.2, "**reproduced**"),
        ("rival: b, measure: 'mean:entropy', reason: It is not logged.", 0.2, "not run. It is not logged."),
        ("rival: c", 0.2, "not run"),
        ("says: higher", -0.1, "**reproduced**"),
    ],
)
def test_a_verdict_follows_the_claims_measure_and_direction(publish, tmp_path, fields, gap, verdict):
    (path := tmp_path / "claims.yaml").write_text(f"It helps: {{environment: math, method: a, {fields}}}", "utf-8")
    (row,) = publish.claim_rows(publish.read_claims(path), seeds("a", 0.5 + gap) + seeds("b", 0.5))
    assert row[:2] == ["It helps", verdict]


def test_a_difference_that_never_varies_is_said_so_and_decides_nothing(publish, tmp_path):
    (path := tmp_path / "claims.yaml").write_text(
        "x: {environment: math, method: a, rival: b, measure: turns}", "utf-8"
    )
    (row,) = publish.claim_rows(publish.read_claims(path), seeds("a", 0.5, count=5) + seeds("b", 0.5))
    assert row[1:3] == ["undecided, needs about 1 more seed", "+0.00 on every seed, 5 seeds"]


@pytest.mark.parametrize("fields", ["measure: aera", "rivel: b", "says: more"])
def test_a_mistyped_claim_is_refused(publish, tmp_path, fields):
    (path := tmp_path / "claims.yaml").write_text(f"It helps: {{environment: math, method: a, {fields}}}", "utf-8")
    with pytest.raises(UsageError, match="It helps"):
        publish.read_claims(path)


def test_the_claims_cells_have_the_settings_of_the_core_cells_that_they_meet(publish):
    core, claims = (read_recipe(spec) for spec in publish.RECIPES.values())
    assert (claims.seeds, claims.first_seed) == (core.seeds, core.first_seed)
    as_grpo = replace(claims, methods={"grpo": core.methods["grpo"]})
    for task in core.environments:
        assert as_grpo.job(task, "grpo", 100).request == core.job(task, "grpo", 100).request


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
