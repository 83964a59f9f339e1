import json
from dataclasses import replace
from pathlib import Path

import pytest

from marl_bench.audits import fitness
from marl_bench.cells import read_audits, save
from marl_bench.cli import app
from marl_bench.runner.recipe import read_recipe
from marl_bench.runner.stored import with_inputs
from marl_envs import UsageError, make
from sample_results import cell

GAME = """
import marl_envs

class Pick(marl_envs.Game):
    '''A scout hears two numbers, and a judge must name the larger. With `sorts`, the judge can find it alone.'''

    roles = ("scout", "judge")
    players = ("expert", "noisy", "idle", "random", "relay")

    def __init__(self, *, level, solo, sorts=False):
        super().__init__(level=level, solo=solo)
        self.sorts = sorts

    def read(self, record):
        question = record.text("question")
        return marl_envs.Task(question=question, answer=str(max(map(int, question.split()[-2:]))))

    def instructions(self, role):
        return role

    def start(self, state):
        return state.tell("scout_0", state.task.question, sender="task")

    def apply(self, state, move):
        if state.role == "scout":
            return state.tell("judge_0", move.public).pass_to("judge_0")
        return state.end(move.public == f"= {state.task.answer}", "done")

    def script(self, name, state, rng):
        heard = state.heard(state.agent)[-1]
        if name in ("idle", "relay"):
            return heard if name == "relay" else ""
        if state.role == "scout":
            return state.task.answer
        return f"= {state.task.answer if self.sorts and heard else heard}"
"""
RECIPE = """
eval_episodes: 20
environments:
  sound: {env: game.py:Pick, data: reworded}
  flawed: {env: game.py:Pick, data: alike, env_arg: {sorts: true}}
methods: [grpo]
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("game.py").write_text(GAME, encoding="utf-8")
    Path("picks.yaml").write_text(RECIPE, encoding="utf-8")
    for folder, opening in {"reworded": "the larger name of", "alike": "name the larger of"}.items():
        Path(folder).mkdir()
        for split, words, first in (("train", "name the larger of", 0), ("test", opening, 100)):
            rows = [{"question": f"{words} {n} {n + 7}", "answer": "a"} for n in range(first, first + 40)]
            Path(folder, f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")


def audit(capsys, *arguments):
    app(["audit", "recipe", "picks.yaml", "--json", *arguments], standalone_mode=False)
    found = json.loads(capsys.readouterr().out)
    return {(row["environment"], row["check"]): row for row in found["checks"]}, found


def seeds(method, finals, environment="sound", **changes):
    return [cell(method, seed, final, environment, **changes) for seed, final in enumerate(finals)]


def near(success):
    return [success + seed / 1000 for seed in range(10)]


def test_a_role_that_may_relay_and_a_test_split_with_no_new_wording_fail(capsys):
    checks, found = audit(capsys)
    assert [row["result"] for row in checks.values()] == [
        *("passed", "not run", "passed", "not run"), *("failed", "not run", "failed", "not run"),
    ]  # fmt: skip
    assert checks["flawed", "roles"]["finding"] == "The least loss is 0.0 points, with relay as scout."
    assert checks["sound", "wording"]["finding"].startswith("100.0% of the test episodes have a new pair")
    (rows,) = found["details"].values()
    assert [row["lost"] for row in rows if row["environment"] == "flawed"] == [1, 0, 1, 1]


def test_level_0_has_no_new_wording_although_its_names_are_new():
    env = make("deep_research-v0", level=0)
    assert fitness.has_new_wording(env, env.sibling(split="test"), 25).result == "failed"


@pytest.mark.parametrize(
    ("finals", "result"),
    [
        ([0.35] * 5 + [0.9] * 4 + [0.2], "passed"),
        ([0.6] * 8 + [0.34] * 2, "failed"),
        ([0.6] * 8 + [0.91] * 2, "failed"),
        ([0.6] * 3, "undecided"),
        ([0.6, 0.2, 0.2], "failed"),
        ([0.6] * 18 + [0.2] * 2, "passed"),
    ],
)
def test_the_baseline_must_gain_and_stay_under_the_expert_on_nine_of_ten_seeds(finals, result):
    assert fitness.leaves_room(seeds("grpo", finals), "test", expert=1.0).result == result


@pytest.mark.parametrize(
    ("raft", "result"), [(near(0.4), "passed"), (near(0.7), "failed"), (near(0.9), "failed"), ([0.2, 0.9], "undecided")]
)
def test_the_best_rl_method_must_be_better_than_both_imitators(raft, result):
    cells = seeds("grpo", near(0.5)) + seeds("mine", near(0.7)) + seeds("raft", raft)
    cells += seeds("sft", near(0.4), steps=0, curves={}) + seeds("solo", near(0.95), request={"solo": True})
    cells += seeds("grpo-copy", near(0.8), request={"set": {"data_seed": 1}})
    check = fitness.beats_imitation(cells, "sound")
    assert check.result == result and check.finding.startswith(
        "The best is mine, with +30.0 points against sft (better)"
    )


def test_a_folders_cells_are_checked_and_the_audit_is_stored(capsys):
    requests = {job.environment: with_inputs(job).request for job in read_recipe("picks.yaml").jobs()}
    revised = seeds("grpo", near(0.6), "flawed", revision=2)
    for each in [*seeds("grpo", [0.6] * 10), *seeds("sft", near(0.3)), *seeds("raft", near(0.3)), *revised]:
        save(replace(each, request=requests[each.environment]), each.place(Path("out")))
    checks, found = audit(capsys, "out", "--out", "out")
    assert checks["sound", "room"]["finding"] == "On 10 of 10 seeds: from 20.0% to 60.0%, where the expert has 100.0%."
    assert (checks["sound", "imitation"]["result"], checks["flawed", "room"]["result"]) == ("passed", "not run")
    assert found["notes"][-1].startswith("10 cells of other")
    assert read_audits(Path("out"))[0].tables["Checks"] == found["checks"]
    with pytest.raises(UsageError, match="mistyped holds no finished cell"):
        audit(capsys, "mistyped")
