import json

import pytest

from marl_agents import evaluate, load_policies
from marl_envs import DataError, check_env, make
from marl_envs.core.call_text import format_call
from support import DATA, finish, public, success_rate

ID = "assistant_team-v0"
SETS = {
    "math/gsm8k": "math", "math/math500": "math", "research/hotpotqa": "qa", "research/2wikimultihopqa": "qa",
    "research/musique": "qa", "ecommerce/tau2_retail": "ecommerce", "ecommerce/tau2_retail_runs": "ecommerce",
    "toolbench/stabletoolbench": "tools", "toolbench/bfcl": "tools",
}  # fmt: skip


def started(kind, **options):
    env = make(ID, **options)
    env.reset(options={"task": next(task for task in env.tasks if task.kind == kind).id})
    return env


@pytest.mark.parametrize("level", range(4))
def test_the_expert_wins_every_kind_and_no_exploit_wins_any(level):
    env = make(ID, level=level)
    for each in (env, env.sibling(solo=True)):
        kinds = evaluate(each, load_policies(each, "expert"), 80).summary()["kinds"]
        assert {"math", "qa", "ecommerce", "tools", "tools+math"} <= kinds.keys()
        assert {scores["success"] for scores in kinds.values()} == {1}
    assert {success_rate(env, name, 40) for name in env.exploits} == {0}


def test_an_idle_specialist_loses_its_own_kinds_only():
    env = make(ID)
    kinds = evaluate(env, load_policies(env, "expert", {"tools": "idle"}), 80).summary()["kinds"]
    assert all(scores["success"] == ("tools" not in kind) for kind, scores in kinds.items())


def test_one_specialists_result_feeds_the_next():
    env = started("tools+math", level=0)
    env.step(env.scripted_action("expert"))
    env.step("<answer>900</answer>")
    assert not finish(env).success and abs(int(env.game_state.events[-1].text.strip("<answer>/")) - 900) <= 3


def test_the_master_sees_reports_and_not_the_work():
    env = started("ecommerce")
    result = finish(env)
    assert result.success and result.checks["policy"]
    assert "@example.com" in repr(env.observe("ecommerce_0")) and "@example.com" not in repr(env.observe("master_0"))


def test_the_wrong_specialist_has_no_tools_and_a_detour_costs_efficiency():
    direct, detour = started("qa"), started("qa")
    detour.step(format_call("tools", {"job": "?"}))
    assert detour.infos["tools_0"]["tools"] == []
    fast, slow = (finish(env).rewards["master_0"] for env in (direct, detour))
    assert (fast["accuracy"], fast["format"]) == (slow["accuracy"], slow["format"]) == (1, 0.1)
    assert fast["efficiency"] - slow["efficiency"] == pytest.approx(0.1 * 2 / 80)


def test_failing_quickly_pays_no_more_and_skipping_the_customer_fails():
    env = started("qa")
    quick, slow = finish(env.fork(), "idle"), finish(env.fork(), qa="idle")
    assert quick.rewards["master_0"] == slow.rewards["master_0"] == {"accuracy": 0, "format": 0.1, "efficiency": 0}
    env.reset(options={"task": next(t for t in env.tasks if t.kind == "ecommerce" and t.parts[0].task.writes).id})
    result = finish(env, "unasked_change")
    assert result.checks["database"] and not result.success


def test_a_source_with_no_split_leaves_the_others_their_splits():
    def sums(start):
        return [{"question": f"{n} + 1", "answer": n + 1} for n in range(start, start + 12)]

    data = [{"role": "math", "data": {"train": sums(0), "test": sums(100)}}, {"role": "math", "data": sums(200)}]
    train, test = ({int(task.answer) for task in make(ID, data=data, split=split).tasks} for split in ("train", "test"))
    assert set(range(1, 13)) < train and set(range(101, 113)) < test
    assert not train & test and len(train | test) == 36


@pytest.mark.parametrize("name", SETS)
def test_the_other_environments_data_goes_to_its_specialist(name):
    env = make(ID, data=public(name), split="test")
    assert {task.kind for task in env.tasks} == {SETS[name]} and success_rate(env, "expert", 40) == 1
    # Each specialist has two sets or more, so it is checked both in the team and alone.
    check_env(env.sibling(solo=list(SETS).index(name) % 2 == 1), episodes=2)


def test_a_list_mixes_sources_and_keeps_their_splits(tmp_path):
    names = ("math/gsm8k", "research/hotpotqa", "ecommerce/tau2_retail")
    path = tmp_path / "mix.json"
    path.write_text(json.dumps([{"role": SETS[name], "data": str(public(name))} for name in names]), encoding="utf-8")
    assert [len(make(ID, data=path, split=split).tasks) for split in ("train", "test")] == [
        7473 + 100 + 74,
        1319 + 200 + 40,
    ]
    with pytest.raises(DataError, match="record 1: the role 'law'"):
        make(ID, data=[{"role": "law", "data": str(DATA)}])
