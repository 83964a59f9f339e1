import json

import pytest

from marl_envs import DataError, make

ROWS = [{"question": "What is 6 times 7, é?", "answer": "42"}, {"question": "Half of\n5?", "answer": "2.5"}]
EXPECTED = [(row["question"], row["answer"]) for row in ROWS]
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)
CSV = 'question,answer\n"What is 6 times 7, é?",42\n"Half of\n5?",2.5\n'


def loaded(data, **options):
    return [(task.question, task.answer) for task in make("math_hier-v0", data=data, **options).tasks]


def write(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", JSONL),
        ("a.jsonl", "\ufeff" + JSONL.replace("\n", "\r\n\r\n")),
        ("a.jsonl", JSONL.replace('"42"', "42.0").replace('"2.5"', "2.5").replace("question", "Problem")),
        ("a.json", JSONL),
        ("a.json", json.dumps(ROWS, indent=2)),
        ("a.JSON", json.dumps({"data": ROWS})),
        ("a.csv", CSV),
        ("a.csv", CSV.replace(" ", "\u00a0").replace("2.5", "\uff12\uff0e\uff15")),
        ("a.csv", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("a.csv", CSV.replace("question,answer", " Question ; Final Answer ").replace('",', '";')),
        ("a.csv", "My homework, week 3\n\n" + CSV + ",\n\n"),
        ("a.csv", "sep=;\n" + CSV.replace("n,a", "n;a").replace('",', '";')),
        ("a.tsv", CSV.replace("n,a", "n\ta").replace('",', '"\t')),
    ],
)
def test_files_as_people_save_them(tmp_path, name, content):
    assert loaded(write(tmp_path, name, content)) == EXPECTED


def test_parquet_datasets_lists_and_the_hub_loader(tmp_path):
    import datasets

    dataset = datasets.Dataset.from_list(ROWS)
    dataset.to_parquet(tmp_path / "test.parquet")
    dataset.select([0]).to_parquet(tmp_path / "train.parquet")
    assert loaded(tmp_path / "test.parquet") == loaded(dataset) == loaded(ROWS) == EXPECTED
    for source in (f"hf:{tmp_path}", tmp_path, datasets.DatasetDict(train=dataset.select([0]), test=dataset)):
        assert (loaded(source, split="test"), loaded(source, split="train")) == (EXPECTED, EXPECTED[:1])
    with pytest.raises(DataError, match="no validation split; it has test and train"):
        loaded(tmp_path, split="validation")


def test_class_labels_and_short_floats_are_read_as_written_at_any_depth(tmp_path):
    import datasets

    label, short = datasets.ClassLabel(names=["odd", "even"]), datasets.Value("float32")
    for feature, value, answer in ((label, 1, "even"), ([label], [1, 0], "even, odd"), ([short], [0.1], "0.1")):
        features = datasets.Features(question=datasets.Value("string"), answer=feature)
        dataset = datasets.Dataset.from_list([{"question": "?", "answer": value}], features=features)
        dataset.to_parquet(path := tmp_path / f"{answer}.parquet")
        for source in (dataset, dataset.with_format("numpy"), dataset.to_iterable_dataset(), path):
            assert loaded(source) == [("?", answer)]


def test_other_column_names_can_be_mapped(tmp_path):
    path = write(tmp_path, "a.csv", CSV.replace("question,answer", "Aufgabe,Lösung"))
    assert loaded(path, columns={"question": "aufgabe", "answer": "Lösung"}) == EXPECTED
    with pytest.raises(DataError, match=r"no 'question' field \(found: aufgabe, lösung\)"):
        loaded(path)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", JSONL + '{"question": "x"\n' + JSONL, "line 3: not valid JSON"),
        ("a.jsonl", JSONL + '{"question": "x"}', "line 3: no 'answer' field"),
        ("a.json", '[{"question": "x", "answer": 1}, 7]', "record 2: a record must be an object"),
        ("a.json", '[{"question": {"a": 1}, "answer": 1}]', "record 1: 'question' must be text"),
        ("a.json", r'{"question": "x", "answer": "\sqrt{2}"}', "write each backslash twice"),
        ("a.jsonl", JSONL + '{"question": "x", "answer": 1, "answer": 2}', "line 3: the key 'answer' is given twice"),
        ("a.csv", "question,answer,options\nx,A,\"{'A': 1, 'A': 2}\"\n", "the key 'A' is given twice"),
        ("a.json", "[" * 10**5, "line 1: JSON nested too deeply"),
        ("a.json", json.dumps([{"question": "x" * 2**18, "answer": 1}]), "record 1: 'question' is longer than"),
        ("a.csv", CSV + "One, two?,3\n", "line 5: more cells than the header"),
        ("a.csv", CSV + '"Open,3\nMore,4\n', "line 5: not valid CSV"),
        ("a.csv", "question;answer\nHalf of 5?;2,5\n", "line 2: the answer '2,5' may have a decimal comma"),
        ("a.csv", "question;answer\nA lot?;2.000\n", "line 2: the answer '2.000' may have a thousands point"),
        ("a.csv", "question,answer\nHalf of 1?,2-Jan\n", "line 2: the answer '2-Jan' may be a fraction"),
        ("a.csv", "question,answer,Answer\nx,1,2\n", "line 1: two columns have the same name"),
        ("a.csv", CSV.encode("cp1252"), "line 2: not UTF-8"),
        ("a.csv", CSV.encode("utf-16"), "not UTF-8"),
        ("a.csv", "", "no usable record"),
        ("a.parquet", "text", "not a readable Parquet file"),
        ("a.xlsx", "", "cannot read .xlsx files"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_file_names_itself_the_record_and_the_cause(tmp_path, name, content, cause):
    with pytest.raises(DataError) as error:
        loaded(write(tmp_path, name, content))
    assert str(error.value).startswith(str(tmp_path / name)) and cause in str(error.value)


@pytest.mark.parametrize("missing", ["", "NaN", "n/a", "#DIV/0!"])
def test_a_record_without_an_answer_is_reported(tmp_path, caplog, missing):
    env = make("math_hier-v0", data=write(tmp_path, "a.csv", CSV + f"Unsolved?,{missing}\n"))
    assert len(env.tasks) == 2 and env.tasks.skipped == (f"{tmp_path / 'a.csv'}, line 5: no answer",)
    assert "skipped 1 of 3 records" in caplog.text


def test_a_file_is_read_once_until_it_changes(tmp_path):
    path = write(tmp_path, "a.jsonl", JSONL)
    assert make("math_hier-v0", data=path).tasks is make("math_hier-v0", data=str(path), split="test").tasks
    assert len(loaded(write(tmp_path, "a.jsonl", JSONL * 2))) == 4
