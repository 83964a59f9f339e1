"""Math records: the public sets' layouts, and a user's own questions and answers."""

import re

from marl_envs.data.records import Record, Unusable
from marl_envs.math_hier.steps import MathTask, Step
from marl_envs.verifiers import math_answer
from marl_envs.verifiers.latex import MAX_ANSWER_CHARS, last_box

# A worked `solution` comes last: it stands in for the answer only where there is no other field.
COLUMNS = {
    "question": ("problem", "prompt", "query"),
    "answer": ("final_answer", "ground_truth", "target", "gold", "solution"),
}
_GSM8K_ANSWER = re.compile(r"^(?:####|A:) *(.*)\Z", re.MULTILINE)


def read(record: Record) -> MathTask:
    question, parts = record.text("question"), record.items("answer", numbers=False)  # [1, 2] is an interval
    if any(isinstance(part, bool) for part in parts):
        raise record.error("the answer is true or false; write it as text")
    text = ", ".join(record.as_text(part, "answer") for part in parts)
    lines: list[str] = []
    if final := _GSM8K_ANSWER.search(text):
        answer, lines = final[1], re.sub("<<.*?>>", "", text[: final.start()]).splitlines()
    else:
        answer = text if (boxed := last_box(text)) is None else boxed
    answer = re.sub(r"\bnp\.(?=[a-z])", r"\\", answer).strip()  # Minerva spells one answer as NumPy code
    if not question or not answer:
        raise Unusable("no answer" if question else "no question")
    if len(answer) > MAX_ANSWER_CHARS:
        raise record.error(
            f"the answer is over {MAX_ANSWER_CHARS} characters; give the result alone, or in \\boxed{{}}"
        )
    record.unambiguous(answer, "answer")
    if not math_answer(f"\\boxed{{{answer}}}", answer):
        raise Unusable("an answer that cannot be boxed")
    steps = tuple(Step("Work out the next step.", "quote", (line.strip(),)) for line in lines if line.strip())
    return MathTask(question=question, answer=answer, steps=steps)
