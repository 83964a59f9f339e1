"""The samples of docs/data.md, in every form that people save them and with every kind of fault."""

import copy
import csv
import io
import json
import re
import time
import unicodedata
from itertools import islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from marl_envs import DataError, UsageError, make
from marl_envs.core.call_text import format_call
from marl_envs.data.files import json_rows
from marl_envs.limits import MAX_FIELD_CHARS, MAX_NESTING, MAX_RECORD_CHARS
from support import ROOT, finish, public

PAGE = (ROOT / "docs" / "data.md").read_text(encoding="utf-8")
SAMPLES = {name: json.loads(text) for name, text in re.findall(r'```json title="(.+?)"\n(.*?)```', PAGE, re.DOTALL)}
FILES = {
    "math_hier": "math.json",
    "doctor_patient": "cases.json",
    "deep_research": "research/questions.json",
    "ecommerce": "shop/requests.json",
    "toolbench": "queries.json",
    "assistant_team": "team.json",
}
ANSWERS = {
    "math_hier": ["42", "\\sqrt{2}"],
    "doctor_patient": ["otitis externa", "migraine"],
    "deep_research": ["Malmö", "1921"],
    "ecommerce": ["cancel_pending_order(#W1, ordered by mistake)", "no change"],
    "toolbench": ["forecast", "decline"],
}
SPECIALISTS = {"math_hier": "math", "deep_research": "qa", "ecommerce": "ecommerce", "toolbench": "tools"}
ANSWERS["assistant_team"] = [answer for game in SPECIALISTS for answer in ANSWERS[game]]


def write_samples(folder):
    for name, content in SAMPLES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content, ensure_ascii=False), encoding="utf-8")
    return folder


@pytest.fixture
def folder(tmp_path):
    return write_samples(tmp_path)


def sample(game):
    return copy.deepcopy(SAMPLES[FILES[game]])


def contents(game, data, **options):
    """All that a task holds, the fields that it leaves out of its `repr` included."""
    tasks = make(f"{game}-v0", data=data, **options).tasks
    parts = [task.parts[0].task if game == "assistant_team" else task for task in tasks]
    return [(repr(task), [tool.schema for tool in getattr(task, "tools", ())]) for task in parts]


def flat(records, nested=json.dumps):
    names = list(dict.fromkeys(name for record in records for name in record))
    cells = [[record.get(name, "") for name in names] for record in records]
    return names, [[nested(cell) if isinstance(cell, list | dict) else str(cell) for cell in row] for row in cells]


def table(records, nested=json.dumps, header=str, above=(), between=(), **dialect):
    names, rows = flat(records, nested)
    lines = [*above, [header(name) for name in names], *(line for row in rows for line in (row, *between))]
    csv.writer(text := io.StringIO(), **dialect).writerows(lines)
    return text.getvalue().encode()


def parquet(records):
    import pyarrow.parquet

    rows = [{name: record.get(name) for name in flat(records)[0]} for record in records]
    rows = [row | ({"answer": str(row["answer"])} if "answer" in row else {}) for row in rows]  # one type a column
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), data := io.BytesIO())
    return data.getvalue()


def as_cells(records):
    names, rows = flat(records)
    return [dict(zip(names, row, strict=True)) for row in rows]


def spaced(name):
    return f" {name.replace('_', ' ').title()} "


BOM = "\ufeff".encode()
FORMS = {
    "plain.csv": table,
    "excel.csv": lambda records: BOM + table(records, delimiter=";", header=spaced, between=[["", "", ""]]),
    "titled.csv": lambda records: table(records, above=[["Our tasks, week 3"], []], between=[[]], delimiter=";"),
    "pandas.csv": lambda records: table([{"": n, **record} for n, record in enumerate(records)], nested=repr),
    "tabs.tsv": lambda records: table(records, delimiter="\t", lineterminator="\n", header=str.upper),
    "windows.jsonl": lambda records: BOM + "".join(f"{json.dumps(record)}\r\n\r\n" for record in records).encode(),
    "wrapped.json": lambda records: json.dumps({"data": as_cells(records)}, indent=2).encode(),
    "nested.parquet": parquet,
    "cells.parquet": lambda records: parquet(as_cells(records)),
}


def saved(folder, game, records, form="windows.jsonl"):
    (path := (folder / FILES[game]).with_name(form)).write_bytes(FORMS[form](records))
    return path


@pytest.mark.parametrize("game", FILES)
def test_the_documented_sample_is_won_by_the_expert_and_not_by_silence(folder, game):
    for solo in (False, True):
        env = make(f"{game}-v0", data=folder / FILES[game], solo=solo)
        assert [task.answer for task in env.tasks] == ANSWERS[game]
        for position in range(len(env.tasks)):
            for player in ("expert", "idle"):
                env.reset(options={"task": position})
                assert finish(env, player).success == (player == "expert")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("game", FILES)
def test_every_form_gives_the_clean_files_tasks(folder, game, form):
    clean = contents(game, folder / FILES[game])
    assert contents(game, path := saved(folder, game, sample(game), form)) == clean
    if game in SPECIALISTS:
        assert contents("assistant_team", path) == clean


@pytest.mark.parametrize("game", FILES)
def test_every_field_can_be_mapped(folder, game):
    records = [{f"Feld {name[::-1]}": value for name, value in record.items()} for record in sample(game)]
    columns = {name: f"feld {name[::-1]}" for name in flat(sample(game))[0]}
    for form in ("titled.csv", "windows.jsonl"):
        for reader in {game, "assistant_team" if game in SPECIALISTS else game}:
            path = saved(folder, game, records, form)
            assert contents(reader, path, columns=columns) == contents(game, folder / FILES[game])


@pytest.mark.parametrize(
    ("game", "name", "beside"),
    [
        ("math_hier", "math/olympiadbench/test.jsonl", None),
        ("doctor_patient", "medical/mediq/all_craft_md.jsonl", None),
        ("doctor_patient", "medical/agentclinic/agentclinic_medqa.jsonl", None),
        ("deep_research", "research/hotpotqa/hotpot_train_100.json", None),
        ("deep_research", "research/musique/musique_ans_train_100.jsonl", None),
        ("ecommerce", "ecommerce/tau2_retail/tasks.json", "db.json"),
        ("toolbench", "toolbench/toolbench_examples/instruction/G1_query.json", None),
        ("toolbench", "toolbench/bfcl/BFCL_v4_multiple.json", "possible_answer/BFCL_v4_multiple.json"),
    ],
)
def test_a_publishers_records_saved_as_a_table(tmp_path, game, name, beside):
    records = [row.value for row in islice(json_rows(public(name)), 2)]
    if beside:
        (tmp_path / beside).parent.mkdir(exist_ok=True)
        (tmp_path / beside).write_bytes((public(name).parent / beside).read_bytes())
    loaded = []
    for form in ("windows.jsonl", "titled.csv", "pandas.csv"):
        (tmp_path / form).write_bytes(FORMS[form](records))
        loaded.append(contents(game, tmp_path / form))
    assert loaded == [loaded[0]] * 3


def test_parquet_keeps_short_floats_maps_and_structs_of_differing_keys(folder):
    import pyarrow.parquet

    path = folder / "a.parquet"
    pyarrow.parquet.write_table(pyarrow.table({"question": ["?"], "answer": pyarrow.array([0.1], "float32")}), path)
    assert make("math_hier-v0", data=path).tasks[0].answer == "0.1"
    call = pyarrow.struct({"name": "string", "arguments": pyarrow.map_(pyarrow.string(), pyarrow.string())})
    calls = pyarrow.array([[{"name": "f", "arguments": [("a", "b")]}]], pyarrow.list_(call))
    pyarrow.parquet.write_table(pyarrow.table({"query": ["?"], "tools": [[{"name": "f"}]], "calls": calls}), path)
    uneven = {"query": "?", "tools": [{"name": "f"}], "calls": [{"name": "f", "arguments": {"a": "b"}}]}
    assert contents("toolbench", path) == contents("toolbench", [uneven])
    uneven["calls"].append({"name": "f", "arguments": {"c": 1}})
    assert contents("toolbench", saved(folder, "toolbench", [uneven], "nested.parquet")) == contents(
        "toolbench", [uneven]
    )


def test_side_files_in_any_case_and_accents_in_either_form(folder):
    (folder / "shop" / "db.json").rename(folder / "shop" / "DB.JSON")
    (folder / "shop" / "Policy.MD").write_text("Be kind.", encoding="utf-8")
    assert make("ecommerce-v0", data=folder / "shop").tasks[0].policy == "Be kind."
    decomposed = json.loads(unicodedata.normalize("NFD", json.dumps(sample("deep_research"), ensure_ascii=False)))
    path = saved(folder, "deep_research", decomposed)
    assert contents("deep_research", path) == contents("deep_research", folder / FILES["deep_research"])


def test_numbers_as_other_programs_write_them(folder):
    path = saved(folder, "deep_research", [{"question": "When?", "answer": 1921.0}], "pandas.csv")
    env = make("deep_research-v0", data=path)
    env.reset()
    env.step("<answer>1921</answer>")
    assert env.result.success
    path = saved(folder, "deep_research", [{"question": "How long?", "answer": "3,5"}], "excel.csv")
    with pytest.raises(DataError, match="line 2: the answer '3,5' may have a decimal comma"):
        make("deep_research-v0", data=path)
    path = saved(folder, "ecommerce", [sample("ecommerce")[0] | {"facts": "19,5"}], "excel.csv")
    with pytest.raises(DataError, match="line 2: the fact '19,5' may have a decimal comma"):
        make("ecommerce-v0", data=path)


def test_apis_whose_names_collide_all_get_a_tool():
    apis = [{"tool_name": tool, "api_name": api} for tool, api in (("x 2", "a"), ("x", "a"), ("x", "A"))]
    (task,) = make("toolbench-v0", data=[{"query": "?", "api_list": apis, "relevant APIs": [["x", "a"]]}]).tasks
    assert len({tool.name for tool in task.tools}) == 3


def test_a_mapping_that_fits_nothing_is_refused(folder):
    with pytest.raises(DataError, match=r"cases\.json, record 2: no 'rat' field here or before"):
        make("doctor_patient-v0", data=folder / "cases.json", columns={"recommendation": "Rat"})
    with pytest.raises(UsageError, match="unknown field 'advice'"):
        make("doctor_patient-v0", data=folder / "cases.json", columns={"advice": "Rat"})


@pytest.mark.parametrize("form", FORMS)
def test_a_corpus_in_every_form_with_its_own_names(folder, form):
    documents = SAMPLES["research/corpus.json"]
    renamed = [{"id": each["id"], "title": each["title"], "inhalt": each["text"]} for each in documents]
    options = {"data": sample("deep_research"), "corpus": saved(folder, "deep_research", renamed, form)}
    corpus = make("deep_research-v0", corpus_columns={"text": "Inhalt"}, **options).tasks[0].open_corpus()
    assert [document._asdict() for document in corpus.documents] == documents
    with pytest.raises(DataError, match=r"corpus_columns\.text=NAME"):
        make("deep_research-v0", **options)


def test_the_team_maps_columns_by_source_and_knows_research_by_its_corpus(folder):
    listed = [{"role": "Math", "data": [{"q": "1 + 1", "answer": 2}], "columns": {"question": "q"}}]
    assert [task.question for task in make("assistant_team-v0", data=listed).tasks] == ["1 + 1"]
    path = saved(folder, "deep_research", [{"question": "When?", "answer": 1921}])
    env = make("assistant_team-v0", data=path)
    env.reset()
    assert env.tasks[0].kind == "qa" and finish(env).success
    assert len(make("assistant_team-v0", data=iter(sample("math_hier"))).tasks) == 2


def test_a_shop_keeps_the_splits_of_its_file_names(folder):
    (folder / FILES["ecommerce"]).unlink()
    for split, record in zip(("train", "test"), sample("ecommerce"), strict=True):
        (folder / "shop" / f"{split}.csv").write_bytes(table([record]))
    ids = [[task.id for task in make("ecommerce-v0", data=folder / "shop", split=s).tasks] for s in ("train", "test")]
    assert ids == [["r1"], ["r2"]]


@pytest.mark.parametrize(
    ("arguments", "right"),
    [
        ({"size": "1.5", "on": [True, {"note": ""}]}, True),
        ({"on": [True, {"note": " "}], "size": " 1.5"}, True),
        ({"size": "15", "on": [True, {"note": ""}]}, False),
        ({"size": "1.5", "on": [1, {"note": ""}]}, False),
        ({"size": "1.5", "on": [True, {}]}, False),
        ({"size": "1.5"}, False),
    ],
)
def test_a_users_calls_need_equal_arguments(arguments, right):
    gold = json.dumps({"size": "1.5", "on": [True, {"note": ""}]})
    tools = [{"type": "function", "function": {"name": "f"}}]
    calls = [{"type": "function", "function": {"name": "f", "arguments": gold}}]
    env = make("toolbench-v0", data=[{"question": "Set it.", "tools": tools, "tool_calls": calls}], solo=True)
    env.reset()
    env.step(f"{format_call('f', arguments)}<answer>done</answer>")
    assert env.result.success is right


def test_a_list_of_math_answers_is_not_an_interval():
    data = [{"question": "?", "answer": answer} for answer in ("[1, 2]", '["1", "2"]', "['$3$']")]
    assert [task.answer for task in make("math_hier-v0", data=data).tasks] == ["[1, 2]", "1, 2", "$3$"]


def nest(levels):
    return json.loads("[" * levels + "]" * levels)


def cancel(**changes):
    return [{"name": "cancel_pending_order", "arguments": {"order_id": "#W1", "reason": "no longer needed"} | changes}]


def with_schema(**schema):
    return {"tools": [{"name": "f", "parameters": schema}]}


@pytest.mark.parametrize(
    ("game", "changes", "cause"),
    [
        ("math_hier", {"answer": float("inf")}, "'answer' is too large a number"),
        ("math_hier", {"Answer": 41}, "two fields are both named 'answer'"),
        ("doctor_patient", {"facts": '["I swim.", "I'}, "'facts' must be a list, written as JSON"),
        ("doctor_patient", {"facts": "['I swim.'\n 'I cough.']"}, "no comma between two items"),
        ("doctor_patient", {"facts": "[\u201cI swim.\u201d]"}, "'facts' must be a list, written as JSON"),
        ("doctor_patient", {"facts": "['a', print('b')]"}, "'facts' must be a list, written as JSON"),
        ("doctor_patient", {"budget": "9" * 5000}, "the budget must be a whole number"),
        ("doctor_patient", {"answer_idx": "A", "question": "What is the diagnosis?"}, "no 'options' field"),
        ("doctor_patient", {"osce_examination": "{}"}, "AgentClinic's layout ('Patient_Actor' is missing)"),
        ("deep_research", {"supporting": "[7]"}, "the supporting document '7' is not in the corpus"),
        ("deep_research", {"answerable": "maybe"}, "'answerable' must be true or false"),
        ("ecommerce", {"customer": "bob"}, "'bob' is neither a user id nor an email"),
        ("ecommerce", {"calls": "cancel #W1"}, "'calls' must be a list or an object, written as JSON"),
        ("ecommerce", {"calls": cancel(order_id="#W2")}, "the store refuses call 1, cancel_pending_order: order not"),
        ("ecommerce", {"calls": cancel(reason=3)}, "call 1 is not valid: cancel_pending_order.reason"),
        ("toolbench", {"calls": [{"name": "radar"}]}, "there is no tool 'radar'"),
        ("toolbench", {"calls": [{"name": "clock", "args": {"a": 1}}]}, "has 'args'; name it 'arguments'"),
        ("toolbench", {"calls": [{"name": "clock"}] * 32}, "more than 31 calls"),
        ("toolbench", {"tools": ["clock"]}, "item 1 of 'tools' must be an object with a 'name'"),
        ("toolbench", {"tools": [{"name": "f"}] * 2}, "two tools are named 'f'"),
        ("toolbench", with_schema(type="dict"), "the parameters of 'f' are not a JSON schema (at $.type"),
        ("toolbench", with_schema(city="string"), 'must be {"type": "object"'),
        ("toolbench", with_schema(type="object", properties={"a": {"$ref": "#/x"}}), "hold a $ref"),
        ("toolbench", {"api_list": [{"tool_name": "t"}]}, "ToolBench's layout ('api_name' is missing)"),
        ("assistant_team", {"data": "nowhere.csv"}, "nowhere.csv: no such file"),
        ("assistant_team", {"data": ""}, "'data' is empty"),
    ],
)
def test_a_fault_names_the_file_the_record_and_the_cause(folder, game, changes, cause):
    first, second, *_ = sample(game)
    path = saved(folder, game, [first, second | changes])
    with pytest.raises(DataError) as error:
        make(f"{game}-v0", data=path)
    assert str(error.value).startswith(f"{path}, line 3: ") and cause in str(error.value)


@pytest.mark.parametrize(
    ("game", "changes", "reason"),
    [
        ("deep_research", {"answerable": "FALSE"}, "no answer"),
        ("ecommerce", {"calls": ""}, "blank calls (write [] where nothing changes)"),
        ("ecommerce", {"facts": ""}, "no change and no facts to tell"),
        ("toolbench", {"calls": ""}, "blank calls (write [] where no tool fits)"),
    ],
)
def test_a_record_that_makes_no_task_is_listed(folder, game, changes, reason):
    first, second = sample(game)
    path = saved(folder, game, [first, second | changes], "plain.csv")
    assert make(f"{game}-v0", data=path).tasks.skipped == (f"{path}, line 3: {reason}",)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"02139"', "2139", r"users\.zoe\.address\.zip: .* valid string"),
        ('"amount": 19.5', '"amount": "19.5"', r"orders\.#W1\.payment_history\.0\.amount: .* valid number"),
        ('"credit_card"', '"gift_card"', r"users\.zoe: a gift card has no balance"),
        ('"user_id": "zoe", "status"', '"user_id": "bob", "status"', r"orders\.#W1: there is no user 'bob'"),
    ],
)
def test_a_fault_in_the_store_shows_on_loading(folder, old, new, cause):
    store = folder / "shop" / "db.json"
    store.write_text(store.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
    with pytest.raises(DataError, match=rf"db\.json, {cause}"):
        make("ecommerce-v0", data=folder / "shop")


@pytest.mark.parametrize("game", [game for game in FILES if game != "assistant_team"])
def test_a_record_over_a_limit_is_refused_quickly(folder, game):
    record = sample(game)[0]
    text = list(record)[1]
    assert len(contents(game, saved(folder, game, [record | {"notes": nest(MAX_NESTING - 1)}]))) == 1
    for changes, cause in [
        ({"notes": nest(MAX_NESTING)}, "the record is nested more than 64 levels"),
        ({"notes": ["x" * 1024] * (MAX_RECORD_CHARS // 1024)}, "the record is longer than 4194304"),
        ({text: "x" * (MAX_FIELD_CHARS + 1)}, f"'{text}' is longer than 131072"),
    ]:
        path, began = saved(folder, game, [record | changes]), time.process_time()
        with pytest.raises(DataError, match=f"line 1: {cause}"):
            make(f"{game}-v0", data=path)
        assert time.process_time() - began < 0.5


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        (f'["a", {json.dumps(nest(MAX_NESTING))}]', "'facts' is nested more than 64"),
        ('["a", ' + "[" * 10**5, "nested too deeply"),
        ("['a', " + "-" * 10**5 + "1]", "written as JSON"),
        ("x" * (MAX_FIELD_CHARS + 1), "a cell is too long"),
        (";".join(f"pain {n}" for n in range(10_000)), "more than 500 facts"),
    ],
    ids=range(5),
)
def test_a_cell_over_a_limit_is_refused_quickly(folder, facts, cause):
    path = saved(folder, "doctor_patient", [sample("doctor_patient")[0] | {"facts": facts}], "plain.csv")
    began = time.process_time()
    with pytest.raises(DataError, match=f"line 2: .*{cause}"):
        make("doctor_patient-v0", data=path)
    assert time.process_time() - began < 0.5


def places(value, path=()):
    inner = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [place for key, item in inner for place in ((*path, key), *places(item, (*path, key)))]


SCALARS = st.none() | st.booleans() | st.integers(-2, 60) | st.floats() | st.text("a1 [\"',{é\ud800", max_size=4)
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("name"), inner))


@pytest.fixture(scope="module")
def shared_folder(tmp_path_factory):
    return write_samples(tmp_path_factory.mktemp("samples"))


@pytest.mark.parametrize("name", [*FILES.values(), "shop/db.json", "research/corpus.json"])
@settings(max_examples=40)
@given(data=st.data())
def test_a_damaged_file_is_refused_or_can_be_played(shared_folder, name, data):
    game = next(game for game, file in FILES.items() if file.split("/")[0] == name.split("/")[0])
    holder = damaged = copy.deepcopy(SAMPLES[name])
    *parents, last = data.draw(st.sampled_from(places(damaged)))
    for key in parents:
        holder = holder[key]
    if data.draw(st.booleans()):
        del holder[last]
    else:
        holder[last] = data.draw(VALUES)
    # A new folder each time, since loaded tasks are kept by their file's size and time.
    (folder := shared_folder / str(len(list(shared_folder.iterdir())))).mkdir()
    (write_samples(folder) / name).write_text(json.dumps(damaged), encoding="utf-8")
    try:
        env = make(f"{game}-v0", data=folder / FILES[game], solo=True)
    except DataError as error:
        assert str(error).startswith(str(folder))
        return
    for player in ("expert", "random"):
        env.reset(seed=0, options={"task": 0})
        assert 0 <= finish(env, player).score <= 1 and env.transcript().encode()


QUESTIONS = st.text('ab ,;|\t"\n\\é[', max_size=8).map("Q{}?".format)


@settings(max_examples=50)
@given(st.lists(st.tuples(QUESTIONS, st.integers()), min_size=1, max_size=3), st.sampled_from(sorted(FORMS)))
def test_any_text_survives_any_form(shared_folder, pairs, form):
    (folder := shared_folder / str(len(list(shared_folder.iterdir())))).mkdir()
    path = saved(folder, "math_hier", [{"question": question, "answer": answer} for question, answer in pairs], form)
    assert [(task.question, int(task.answer)) for task in make("math_hier-v0", data=path).tasks] == pairs
