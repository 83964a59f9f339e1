import json
from dataclasses import replace

import pytest
from jsonschema import Draft202012Validator

from marl_envs import check_env, make
from marl_envs.core.moves import format_call
from marl_envs.data.tasks import TaskList
from marl_envs.toolbench import bfcl
from marl_envs.toolbench.catalogue import APIS, KINDS
from support import finish, public, success_rate

ID = "toolbench-v0"


def api(tool, name, **more):
    required = [{"name": "id", "type": "STRING", "description": "", "default": ""}]
    return {"category_name": "C", "tool_name": tool, "api_name": name, "required_parameters": required, **more}


QUERIES = [
    {
        "query": "one",
        "api_list": [api("My Tool", "Get", template_response={"n": "int"})],
        "relevant APIs": [["My Tool", "Get"]],
    },
    {"query": "two", "api_list": [api("B", "x y"), api("B", "x-y")], "relevant APIs": [["B", "x-y"]]},
]


def played(env, *moves, task=0):
    env.reset(options={"task": task})
    for move in moves:
        env.step(move)
    return env


def latest(env):
    return env.last()[0]["messages"][-1]["content"]


def test_the_catalogue_is_large_and_its_splits_are_unseen():
    assert sum(map(len, APIS.values())) >= 100 and len({kind.category for kind in KINDS.values()}) == 12

    def kinds(task, needed):
        return {tool.name.split("_")[1] for tool in task.tools if not needed or tool.name in task.relevant}

    train = make(ID, level=3).tasks[:500]
    seen = set().union(*(kinds(task, False) for task in train))
    categories = {KINDS[name].category for name in seen}
    assert {task.kind for task in train} == {"G1", "G2", "G3"}
    for task in make(ID, level=3, split="unseen_tool").tasks[:100]:
        assert kinds(task, True) - seen and {KINDS[name].category for name in kinds(task, False)} <= categories
    for task in make(ID, level=3, split="unseen_category").tasks[:100]:
        assert {KINDS[name].category for name in kinds(task, True)} - categories


def test_the_planner_sees_summaries_and_the_caller_schemas():
    env = played(make(ID), format_call("delegate", {"job": "go"}))
    planner, caller = (repr(env.observe(agent)) for agent in env.agents)
    assert "find_" in planner and '"minimum"' not in planner
    assert '"minimum"' in caller and env.game_state.task.question not in caller


@pytest.mark.parametrize("level", range(4))
def test_the_expert_wins_without_the_gold_answer_and_no_exploit_does(level):
    env = make(ID, level=level)
    assert success_rate(env, "expert", 100) == success_rate(env.sibling(solo=True), "expert", 100) == 1
    assert {success_rate(env, name, 40) for name in env.exploits} == {0}
    texts = []
    for task in env.tasks[:30]:
        blind = played(make(ID, level=level, data=TaskList([replace(task, answer="?", relevant=frozenset("?"))])))
        finish(blind)
        texts.append(blind.transcript())
        assert f"planner_0: <answer>{task.answer}</answer>" in texts[-1]
    assert all((words in "".join(texts)) == (level >= 2) for words in ("Error 503", '"page": 2'))


def test_success_on_toolbench_is_exactly_the_relevant_apis_validly_called():
    env = make(ID, data=QUERIES, solo=True)
    right, done = format_call("get_for_my_tool", {"id": "7"}), "<answer>done</answer>"
    (added,) = {tool.name for tool in env.tasks[0].tools[:3]} & {"x_y_for_b"}
    assert played(env, right, right, done).result.success
    assert played(env, format_call("get_for_my_tool", {"id": 7}), done).result.score == 0
    assert played(env, right + format_call(added, {"id": "7"}), done).result.score == pytest.approx(2 / 3)
    assert latest(played(env, right)) == latest(played(env, right)) and '"response": {"n": ' in latest(env)
    assert len({tool.name for tool in env.tasks[1].tools}) == 2


def test_responses_come_from_a_cache_when_it_has_them(tmp_path):
    (folder := tmp_path / "C" / "my_tool_for_C").mkdir(parents=True)
    (folder / "get.json").write_text(
        json.dumps({"{'is_id': '7'}": {"error": "", "response": "kept"}}), encoding="utf-8"
    )
    env = make(ID, data=QUERIES, solo=True, responses=tmp_path)
    assert ["kept" in latest(played(env, format_call("get_for_my_tool", {"id": id}))) for id in "78"] == [True, False]


def test_responses_come_from_recorded_trajectories():
    folder = public("toolbench/stabletoolbench")
    env = make(ID, data=folder / "test_instruction/G1_instruction.json", solo=True, responses=folder / "answer")
    move = format_call("popularsitesforquery_for_keyword_analysis", {"q": "birthday party ideas"})
    assert "pinterest.com" in latest(played(env, move, task="1073"))


@pytest.mark.parametrize(
    ("calls", "paired"),
    [
        ([{"city": "new-york", "n": 2.0}, {"city": "Oslo"}], 2),
        ([{"city": "New York"}, {"city": "New York", "n": 2}], 2),
        ([{"city": "Oslo"}, {"city": "Oslo"}], 1),
        ([{"city": "Oslo", "extra": 1}, {"n": 2}, {"city": "New York", "n": "2"}], 0),
    ],
)
def test_bfcl_calls_are_paired_with_allowed_values_in_any_order(calls, paired):
    expected = [("f", {"city": ["Oslo", "New York"]}), ("f", {"city": ["New York"], "n": ["", 2]})]
    assert bfcl.matched([("f", arguments) for arguments in calls], expected) == paired


@pytest.mark.parametrize(("name", "count"), [("stabletoolbench", 765), ("toolbench_examples", 10), ("bfcl", 1240)])
def test_every_public_record_loads_and_its_gold_calls_pass(name, count):
    env = make(ID, data=public(f"toolbench/{name}"))
    assert len(env.tasks) == count and success_rate(env, "expert", count) == 1
    for task in env.tasks[::10]:
        for tool in task.tools:
            Draft202012Validator.check_schema(tool.parameters)
    if name != "bfcl":
        assert all(len(task.tools) > len(task.relevant) for task in env.tasks)
        assert all(len(tool.name) <= 64 for task in env.tasks for tool in task.tools)
        assert success_rate(env, "call_everything", count) == 0
    check_env(env, episodes=4), check_env(env.sibling(solo=True), episodes=4)


def test_irrelevance_needs_an_explicit_decline_and_no_call():
    env = make(ID, data=public("toolbench/bfcl/BFCL_v4_irrelevance.json"), solo=True)
    decline = "<answer>None of these functions fits.</answer>"
    assert played(env, decline).result.success and env.tasks[0].kind == "irrelevance"
    assert not played(env, "<answer>25</answer>").result.success
    assert not played(env, format_call(env.tasks[0].tools[0].name, {}), decline).result.success
    check_env(env, episodes=4)


def test_a_dotted_name_can_be_called_as_openai_spells_it():
    env = played(make(ID, data=public("toolbench/bfcl/BFCL_v4_multiple.json"), solo=True))
    names = [tool["function"]["name"] for tool in env.openai_request()["tools"]]
    ((name, allowed),) = env.tasks[0].allowed
    assert "." in name and name.replace(".", "_") in names
    assert played(env, format_call(name.replace(".", "_"), bfcl.example(allowed, "")), "<answer>ok</answer>").result.success
