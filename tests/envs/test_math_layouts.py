import json

import pytest

from marl_envs import DataError, make
from marl_envs.data.tasks import Task

ASKED = "Which is a square?"
LISTED = f"{ASKED}\n(A) 15\n(B) 16\n(C) 17\n(D) 18"
VALUES = ["15", "16", "17", "18"]


def load(row, **options):
    return make("math_hier-v0", data=[row], solo=True, **options)


def wins(env, answer):
    env.reset(seed=0)
    env.step(f"\\boxed{{{answer}}}")
    return env.result.success


@pytest.mark.parametrize(
    "fields",
    [
        {"options": "A) 15 B) 16 C) 17 D) 18", "Answer": "B"},
        {"options": "a ) 15 , b ) 16 , c ) 17 , d ) 18", "correct": "b"},
        {"options": ["A)15", "B)16", "C)17", "D)18"], "correct": "B"},
        {"options": ["(A)15", "(B)16", "(C)17", "(D)18"], "label": "B", "passage": None},
        {"options": dict(zip("ABCD", VALUES, strict=True)), "answer": "(B)"},
        {"options": "15; 16; 17; 18", "answer": 16},
        {"choices": VALUES, "answer": 1},
        {"choices": json.dumps(VALUES), "answer": "1", "subject": "algebra"},
        {"choices": {"text": VALUES, "label": list("ABCD")}, "answerKey": "B"},
        {**dict(zip("ABCD", VALUES, strict=True)), "answer": "B"},
    ],
)
def test_options_are_shown_and_can_be_chosen(fields):
    env = load({"question": ASKED, **fields})
    assert (env.tasks[0].question, env.tasks[0].answer) == (LISTED, "B")
    assert [wins(env, answer) for answer in ("B", "16", "(B) 16", "1", "A", "15")] == [True] * 3 + [False] * 3


def test_a_number_that_could_be_an_option_or_its_position_is_not_guessed():
    row = {"question": "1 + 1?", "choices": ["1", "2", "3", "4"], "answer": 1}
    assert load(row | {"subject": "arithmetic"}).tasks[0].answer == "B"
    with pytest.raises(DataError, match="could be an option's text or its position"):
        load(row)
    with pytest.raises(DataError, match="is not one of the options"):
        load(row | {"answer": "E"})


def test_the_body_comes_first_and_is_part_of_what_makes_a_task():
    row = {"Body": "Ida has 7 pens and loses 2.", "Question": "How many are left?", "Answer": "5 (pens)"}
    env = load(row)
    (task,) = env.tasks
    assert task.question == "Ida has 7 pens and loses 2.\nHow many are left?" and wins(env, 5) and not wins(env, 7)
    assert task.content != task.content_in_format_1 == Task(question=row["Question"], answer="").content
    mapped = load({"story": row["Body"], "question": row["Question"], "answer": 5}, columns={"body": "story"})
    assert mapped.tasks[0].question == task.question


def test_a_unit_in_a_field_of_its_own_is_compared():
    env = load({"question": "How far?", "final_answer": ["$7$"], "unit": "km"})
    assert wins(env, 7) and wins(env, "7 km") and not wins(env, "7 m")
    assert load({"question": "How far?", "answer": 7, "unit": "Fractions"}).tasks[0].answer == "7"


def test_verls_rows_load_without_its_own_answer_format():
    chat = [{"role": "user", "content": 'Add 3 and 4. Write the result after "####".'}]
    row = {"prompt": chat, "reward_model": {"ground_truth": "7"}, "extra_info": {"question": "Add 3 and 4."}}
    for form in (row, {name: json.dumps(value) for name, value in row.items()}):
        assert [(task.question, task.answer) for task in load(form).tasks] == [("Add 3 and 4.", "7")]
    with pytest.raises(DataError, match="no earlier turns"):
        load(row | {"prompt": chat * 2})


def test_a_part_that_would_be_dropped_is_refused_by_name_until_it_is_waived():
    row = {"question": "How long is the marked side?", "answer": 5, "Image": "side.png", "images": []}
    with pytest.raises(DataError, match=r"record 1: its 'image' is part of the task.*columns\.image=''"):
        load(row)
    assert wins(load(row, columns={"image": ""}), 5)
    with pytest.raises(DataError, match="its 'choices' is part of the task"):
        make("deep_research-v0", data=[{"question": "Who?", "answer": "A", "choices": ["Ida"]}], corpus=[{"text": "."}])


@pytest.mark.parametrize(
    "latex", [r"\frac{3}{4}", r"2 \times \beta", r"\theta \neq 1", r"\rho\text{ kg}", r"\tan x", r"x \ne 2", r"\nu"]
)
def test_latex_typed_into_json_with_one_backslash_is_read_as_typed(tmp_path, latex):
    (tmp_path / "a.json").write_text(f'{{"question": "Is it ${latex}$?\\nThink.", "answer": "{latex}"}}', "utf-8")
    (task,) = make("math_hier-v0", data=tmp_path / "a.json").tasks
    assert (task.question, task.answer) == (f"Is it ${latex}$?\nThink.", latex)


@pytest.mark.parametrize("text", ["Steps:\nu = 3\ne = 4\nnext", "$$\nu^2\n$$", "Name\tan apple\nequal", "a)\ne) 5"])
def test_real_line_breaks_and_tabs_stay(text):
    assert load({"question": text, "answer": 1}).tasks[0].question == text
