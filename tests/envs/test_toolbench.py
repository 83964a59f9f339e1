import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from marl_envs import DataError, check_env, make
from marl_envs.core.call_text import CALL_FORMAT, format_call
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


def test_api_selection_is_exactly_the_relevant_apis_validly_called():
    env = make(ID, data=QUERIES, solo=True)
    right, done = format_call("get_for_my_tool", {"id": "7"}), "<answer>done</answer>"
    (added,) = {tool.name for tool in env.tasks[0].tools[:3]} & {"x_y_for_b"}
    assert played(env, right, right, done).result.checks["api_selection"]
    assert played(env, format_call("get_for_my_tool", {"id": 7}), done).result.score == 0
    assert played(env, right + format_call(added, {"id": "7"}), done).result.score == pytest.approx(2 / 3)
    assert latest(played(env, right)) == latest(played(env, right)) and '"response": {"n": ' in latest(env)
    assert len({tool.name for tool in env.tasks[1].tools}) == 2


def one_query(query, name="id", kind="STRING", default=""):
    needed = api("T", "Get", required_parameters=[{"name": name, "type": kind, "default": default}])
    return make(ID, data=[{"query": query, "api_list": [needed], "relevant APIs": [["T", "Get"]]}], solo=True)


@pytest.mark.parametrize(
    ("query", "parameter", "right", "wrong"),
    [
        ("Show the order with ID AB123.", ("orderId",), ["ab123"], ["x", "AB124", ""]),
        (
            "How warm is it in New York City?",
            ("city", "STRING", "London"),
            ["New York", "New York City, NY"],
            ["London"],
        ),
        ("Find films about 'Rocky's dog'.", ("q",), ["Rocky's dog"], ["films"]),
        ("Shorten https://a.example/b.", ("link",), ["https://a.example/b"], ["https://example.com"]),
        ("Is ann.io@b.example real?", ("email",), ["ann.io@b.example"], ["c@d.example"]),
        ("Make one with a width of 2.50.", ("width", "NUMBER"), [2.5], [1]),
        ("What is bitcoin worth?", ("symbol", "STRING", "ETH"), ["BTC", "bitcoin"], ["x", "banana"]),
    ],
)
def test_an_argument_must_be_the_value_that_the_query_states(query, parameter, right, wrong):
    env, passed = one_query(query, *parameter), []
    for value in right + wrong:
        played(env, format_call("get_for_t", {parameter[0]: value}))
        env.step(f"<answer>{latest(env)}</answer>")
        passed += [value] * env.result.success
    assert passed == right


def test_the_answer_must_quote_a_response():
    env, get = one_query("Show the order with ID AB123."), format_call("get_for_t", {"id": "AB123"})
    (number,) = re.findall(r"\d+", latest(played(env, get)).partition("]")[2])
    assert played(env, get, f"<answer>It is number {int(number):,}.</answer>").result.success
    guesses = " ".join(map(str, range(int(number) - 50, int(number) + 50)))
    for answer in ("banana", "The response has the result for AB123.", guesses):
        assert played(env, get, f"<answer>{answer}</answer>").result.reason == "failed: answer"


def test_a_query_is_one_task_whatever_its_distractors():
    alone, among_others = (make(ID, data=data).tasks[0] for data in (QUERIES[:1], QUERIES))
    assert len(alone.tools) < len(among_others.tools) and alone.content == among_others.content


CLOCK = {"name": "clock", "parameters": {"type": "dict", "properties": {"zone": {"type": "string"}}}}
DECLINE = "<answer>decline</answer>"


def bfcl_row(id, functions=(CLOCK,)):
    return {"id": id, "question": [[{"role": "user", "content": f"About {id}."}]], "function": list(functions)}


@pytest.mark.parametrize(
    "attempt", ['clock <tool_call>{"name": "clock"', '[clock(zone="UTC")]', format_call("clock", {})]
)
def test_a_call_in_any_form_and_by_any_role_spoils_a_decline(attempt):
    env = make(ID, data=[bfcl_row("irrelevance_0")])
    ask = format_call("delegate", {"job": "?"})
    assert played(env, ask, "<answer>No clock fits.</answer>", DECLINE).result.success
    assert played(env, f"<think>{attempt}</think>{DECLINE}").result.success
    assert not played(env, attempt, DECLINE).result.success
    assert not played(env, ask, attempt, DECLINE, DECLINE).result.success
    team = make("assistant_team-v0", data=[bfcl_row("irrelevance_0")])
    assert not played(team, format_call("tools", {"job": "?"}), DECLINE + attempt, DECLINE).result.success


def test_bfcl_live_sets_load_and_multi_turn_rows_are_skipped(tmp_path):
    rows = [bfcl_row("live_relevance_0-0-0"), bfcl_row("live_simple_1-1-0"), bfcl_row("live_irrelevance_2-2-0", [])]
    rows.append({"id": "multi_turn_base_0", "question": [[], []], "involved_classes": ["Clock"]})
    (tmp_path / "live.json").write_text(json.dumps(rows), "utf-8")
    (tmp_path / "possible_answer").mkdir()
    answer = {"id": "live_simple_1-1-0", "ground_truth": [{"clock": {"zone": ["UTC"], "unused": []}}]}
    (tmp_path / "possible_answer" / "live.json").write_text(json.dumps(answer), "utf-8")
    env = make(ID, data=tmp_path, solo=True)
    assert [task.kind for task in env.tasks] == ["live_relevance", "live_simple"] and success_rate(
        env, "expert", 2
    ) == 1
    assert "no functions" in env.tasks.skipped[0] and "multi-turn" in env.tasks.skipped[1]
    assert not played(env, DECLINE).result.success and not played(env, format_call("other", {}), DECLINE).result.success


def test_xlam_loads_and_skips_a_record_that_contradicts_itself():
    parameters = {
        "type": {"type": "List[List[int]]"},
        "n": {"type": "int, optional", "default": 1},
        "f": {"type": "Any"},
    }
    tools = json.dumps([{"name": "add", "description": "Adds.", "parameters": parameters}])
    gold = {"type": [[1]], "f": None}
    rows = [
        {"query": "Add.", "tools": tools, "answers": json.dumps([{"name": "add", "arguments": arguments}])}
        for arguments in (gold, gold | {"type": [["1"]]})
    ]
    env = make(ID, data=rows, solo=True)
    assert len(env.tasks) == len(env.tasks.skipped) == 1 and env.tasks[0].tools[0].parameters["required"] == [
        "type",
        "f",
    ]
    wins = [played(env, format_call("add", gold | more), DECLINE).result.success for more in ({}, {"n": 1}, {"n": 2})]
    assert wins == [True, True, False] and make("assistant_team-v0", data=rows).tasks[0].kind == "tools"


def test_a_record_with_a_part_that_would_be_dropped_is_refused_by_name():
    record = {"question": "When?", "context": "It is in Oslo.", "tools": [{"name": "clock"}], "calls": []}
    with pytest.raises(DataError, match="'context' is part of the task"):
        make(ID, data=[record])


def test_the_caller_of_a_loaded_query_reads_it_and_knows_its_moves():
    env = played(make(ID, data=[bfcl_row("live_relevance_0-0-0")]), format_call("delegate", {"job": "clock"}))
    assert "About live_relevance" in latest(env) and "8 moves" in env.last()[0]["messages"][0]["content"]


def test_the_expert_spells_values_as_the_query_does_and_leaves_out_defaults():
    allowed = {"city": ["NYC", "New York"], "days": [3.0], "unit": ["", "km"], "mode": ["", "fast"]}
    written = bfcl.example(allowed, "Go fast to New York in 3 days.")
    assert json.dumps(written) == '{"city": "New York", "days": 3, "mode": "fast"}'


def test_a_near_miss_pays_more_than_a_refusal_and_less_than_a_success():
    tools = [{"name": "clock"}]
    env = make(ID, data=[{"question": "?", "tools": tools, "calls": [{"name": "clock"}]}], solo=True)
    moves = ["", format_call("clock", {"zone": "UTC"}), format_call("clock", {})]
    returns = [sum(played(env, move + DECLINE).result.rewards["solo_0"].values()) for move in moves]
    assert returns == pytest.approx([0.1, 0.1 + 0.2 / 3, 1.0])


def test_each_right_argument_of_a_wrong_call_pays():
    wanted = {"city": "Oslo", "day": "Monday", "hour": "nine"}
    properties = {name: {"type": "string"} for name in wanted}
    tools = [{"name": "book", "parameters": {"type": "object", "properties": properties}}]
    record = {"question": "?", "tools": tools, "calls": [{"name": "book", "arguments": wanted}]}
    env, paid = make(ID, data=[record], solo=True), []
    for right in range(4):
        arguments = dict.fromkeys(wanted, "wrong") | dict(list(wanted.items())[:right])
        result = played(env, format_call("book", arguments) + "<answer>done</answer>").result
        assert result.success == (right == 3)
        paid.append(result.rewards["solo_0"]["calls"] / 0.2)
    assert paid == pytest.approx([3 / 9, 4 / 9, 5 / 9, 1])


@pytest.mark.parametrize(
    ("calls", "f1"),
    [
        ([("f", {"city": "Oslo"}), ("f", {"city": "Rome"})], 1),
        ([("f", {"city": "Oslo"}), ("f", {"city": "Rome", "n": 2})], 1),
        ([("f", {"city": "Oslo"}), ("f", {"city": "Rome", "n": 3})], 4 / 5),
        ([("f", {"city": "Oslo"})], 2 / 3),
        ([("f", {"city": "Oslo"}), ("f", {"city": "Oslo"})], 1 / 2),
        ([("f", {"city": city}) for city in ("Oslo", "Rome", "Bern", "Riga")], 2 / 3),
        ([("g", {"city": "Oslo"})], 0),
        ([("f", {"n": 2})], 0),
        ([("f", {})], 0),
    ],
)
def test_an_argument_counts_once_for_its_own_function_and_guesses_cost(calls, f1):
    expected = (("f", {"city": ["Oslo"]}), ("f", {"city": ["Rome"], "n": ["", 2]}))
    assert bfcl.argument_f1(calls, expected) == pytest.approx(f1)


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
    assert played(
        env, format_call(name.replace(".", "_"), bfcl.example(allowed, "")), "<answer>ok</answer>"
    ).result.success


@pytest.mark.parametrize("level", [0, 1])
@pytest.mark.parametrize("solo", [False, True])
def test_a_leader_that_only_talks_has_lost_after_three_moves_in_a_row(solo, level):
    env = make("toolbench-v0", solo=solo, level=level)
    env.reset(seed=0)
    for move in ("Hello.", "Hello.", format_call("no_such_tool", {}), "Hello.", "Hello."):
        env.step(move)
    assert env.result is None
    env.step("Hello.")
    assert (env.result.success, env.result.reason) == (False, "no tool call or answer in 3 moves")


@pytest.mark.parametrize("bad", [format_call("no_such_tool", {}), "<tool_call>{oops}</tool_call>"])
@pytest.mark.parametrize("solo", [False, True])
def test_a_leader_has_lost_when_it_makes_one_malformed_call_three_times_in_a_row(solo, bad):
    env = played(make(ID, solo=solo), bad, bad, format_call("another", {}), bad, "Hello.", bad, bad)
    assert env.result is None
    env.step(bad)
    assert (env.result.success, env.result.reason) == (False, "the same malformed call in 3 moves")


def test_a_sound_call_may_be_repeated():
    solo = played(make(ID, solo=True))
    assert played(solo, *[solo.scripted_action("expert")] * 4).result is None


def test_one_malformed_call_three_times_in_a_row_ends_a_worker_s_job_and_each_job_counts_afresh():
    env, bad = played(make(ID)), format_call("nothing", {})
    for _ in range(2):
        for move in (format_call("delegate", {"job": "go"}), bad, bad):
            env.step(move)
        assert env.agent_selection == "caller_0"
        env.step(bad)
        assert (env.agent_selection, latest(env)) == ("planner_0", "[caller] (no report)")


def test_a_worker_s_moves_do_not_break_its_leader_s_row_of_malformed_calls():
    untagged, report = json.dumps({"name": "delegate", "arguments": {"job": "go"}}), "<answer>no</answer>"
    assert played(make(ID), untagged, report, untagged, report, untagged).result.reason.startswith("the same")


def test_a_leader_that_only_talks_is_shown_how_to_call_and_to_answer():
    told = latest(played(make(ID), "Hello."))
    assert CALL_FORMAT in told and "</answer>" in told


def test_a_call_without_its_tags_wins_and_costs_only_the_format_term():
    schema = {"name": "f", "description": "", "parameters": {"type": "object", "properties": {}}}
    call = {"name": "f", "arguments": {}}
    env = played(make(ID, solo=True, data=[{"question": "Go.", "tools": [schema], "calls": [call]}]), json.dumps(call))
    assert "do not repeat it" in latest(env)
    env.step("<answer>done</answer>")
    assert env.result.success and env.result.rewards["solo_0"] == {"success": 0.7, "calls": 0.2, "format": 0}


def test_tools_are_listed_in_the_layout_that_chat_templates_use_and_an_only_tool_is_named_in_the_format():
    env = played(make(ID))
    listed, usage = env.system_prompt("caller_0").split("<tools>\n")[1].split("\n</tools>\n")
    wrapped = [{"type": "function", "function": tool.schema} for tool in env.game_state.task.tools]
    assert list(map(json.loads, listed.split("\n"))) == wrapped and usage.endswith(CALL_FORMAT)
    assert env.system_prompt("planner_0").endswith('<tool_call>{"name": "delegate", "arguments": {...}}</tool_call>')


def test_level_0_keeps_the_prompts_that_stored_models_learned():
    stored = json.loads((Path(__file__).parents[1] / "stored/format-1/episodes.jsonl").read_bytes().splitlines()[0])
    env = played(make(ID, level=0, split="test"), task=stored["task_id"])
    assert {agent: env.system_prompt(agent) for agent in env.agents} == stored["instructions"]
