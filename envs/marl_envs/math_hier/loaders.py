"""Math records: the public sets' layouts, and a user's own questions and answers."""

import re
from typing import Any

from marl_envs.data.records import Record, Unusable
from marl_envs.math_hier import options
from marl_envs.math_hier.steps import MathTask, Step
from marl_envs.verifiers import math_answer
from marl_envs.verifiers.latex import MAX_ANSWER_CHARS, last_box, respell
from marl_envs.verifiers.symbols import restore_backslashes
from marl_envs.verifiers.units import measure

# A worked `solution` comes last: it stands in for the answer only where there is no other field.
COLUMNS = {
    "question": ("problem", "prompt", "query"),
    "answer": ("final_answer", "ground_truth", "target", "gold", "solution"),
}
OPTIONAL_COLUMNS = ("body", "options", "unit")
_BODIES = ("body", "passage", "context", "table")
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_MADE_A_DATE = re.compile(rf"\d\d?-{_MONTH}|{_MONTH}-\d\d")
_GSM8K_ANSWER = re.compile(r"^(?:####|A:) *(.*)\Z", re.MULTILINE)


def read(record: Record) -> MathTask:
    record.refuse_unread(*_BODIES, *options.FIELDS)
    asked, choices = _asked(record), options.read_options(record)
    answer, lines = _answer(record, bool(choices))
    if not asked or not answer:
        raise Unusable("no answer" if asked else "no question")
    if len(answer) > MAX_ANSWER_CHARS:
        raise record.error(
            f"the answer is over {MAX_ANSWER_CHARS} characters; give the result alone, or in \\boxed{{}}"
        )
    if _MADE_A_DATE.fullmatch(answer):
        raise record.error(f"the answer {answer!r} may be a fraction that a spreadsheet made a date; save it as text")
    if choices:
        answer = options.right_letter(record, choices, answer)
    else:
        answer = _with_unit(record.unambiguous(answer, "answer"), record.text("unit", default=""))
    if not answer.isdecimal() and not math_answer(f"\\boxed{{{answer}}}", answer):
        raise Unusable("an answer that cannot be boxed")
    bodies = [_text(record, record.get(name), name) for name in _BODIES if record.has_part(name)]
    listed = [f"({letter}) {text}" for letter, text in choices.items()]
    question = "\n".join([*(body for body in bodies if body and body not in asked), asked, *listed])
    steps = tuple(Step("Work out the next step.", "quote", (line.strip(),)) for line in lines if line.strip())
    as_stored = record.text("question") if isinstance(record.get("question"), str) else asked
    return MathTask(question=question, answer=answer, steps=steps, question_field=as_stored)


def _text(record: Record, value: Any, name: str) -> str:
    if isinstance(value, str):
        value = restore_backslashes(value, is_formula=name == "answer" and value.count("\n") == 1)
    return record.as_text(value, name)


def _asked(record: Record) -> str:
    """The question field, which verl writes as a chat."""
    value = record.get("question")
    if isinstance(value, str) and re.match(r"\s*\[\s*\{\s*['\"](?:role|content)['\"]", value):
        value = record.nested("question", list)
    if not (isinstance(value, list) and value and isinstance(value[0], dict)):
        return _text(record, value[0] if isinstance(value, list) and len(value) == 1 else value, "question")
    with record.layout("verl"):
        if [message["role"] for message in value] not in (["user"], ["system", "user"]):
            raise record.error("the prompt must hold one user's message, and no earlier turns")
        prompt = "\n".join(_text(record, message["content"], "question") for message in value)
        # Where the bare question is kept too, the rest of the prompt asks for another format than our box.
        bare = _text(record, record.nested("extra_info", dict, default={}).get("question"), "question")
        return bare if bare and prompt.startswith(bare) and "####" in prompt else prompt


def _answer(record: Record, has_options: bool) -> tuple[str, list[str]]:
    """The final answer, and the lines of the worked solution if it has GSM8K's form."""
    keyed = [name for name in ("correct", "answerkey", "label") if has_options and record.has(name)]  # AQuA, ARC, SAT
    if record.has("reward_model") and "answer" not in record.fields:
        with record.layout("verl"):
            truth = record.nested("reward_model", dict).get("ground_truth")
        record = Record({"answer": truth}, record.where)
    parts = record.items(*keyed, "answer", numbers=False)  # [1, 2] is an interval
    if any(isinstance(part, bool) for part in parts):
        raise record.error("the answer is true or false; write it as text")
    text = ", ".join(_text(record, part, "answer") for part in parts)
    lines: list[str] = []
    if final := _GSM8K_ANSWER.search(text):
        answer, lines = final[1], re.sub("<<.*?>>", "", text[: final.start()]).splitlines()
    else:
        answer = text if (boxed := last_box(text)) is None else boxed
    return re.sub(r"\bnp\.(?=[a-z])", r"\\", answer).strip(), lines  # Minerva spells one answer as NumPy code


def _with_unit(answer: str, unit: str) -> str:
    """OlympiadBench keeps the unit in a field of its own."""
    unit = unit.strip("$")
    if unit.lstrip("\\") == "%":
        return answer if "%" in answer else f"{answer}\\%"
    if not unit:
        return answer
    with_unit = f"{answer}\\text{{ {unit}}}"
    # A user's `unit` may be a chapter of a course, which is no part of the answer.
    is_unit = measure(respell(with_unit), "", letters_are_units=False).units
    return with_unit if is_unit and not measure(respell(answer), "", letters_are_units=False).units else answer
