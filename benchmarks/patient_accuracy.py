"""How often doctor_patient-v0's scripted patient gives the wanted fact on public cases.

python benchmarks/patient_accuracy.py MEDICAL_FOLDER [--questions fresh|development] [--misses]

The folder holds `ddxplus`, `mediq` and `agentclinic`. The questions are model-written and model-labelled. A line of
them is a label, a colon and a question, under a heading that names the set and, for free text, the task's id.

- On DDXPlus the label lists the evidences that the question asks for, any of which will do. `~` marks a question that
  the evidences only bear on, and `-` one that they do not answer: to both, any yes or no is wrong.
- On free text the label lists the positions of the facts that answer it, any of which will do, or is `-`.
"""

import argparse
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import marl_envs
from marl_envs import GameEnv
from marl_envs.doctor_patient import ddxplus

QUESTIONS = Path(__file__).parent / "patient_questions"
_YES_OR_NO = re.compile(r"(yes|no)\b", re.IGNORECASE)


def read_questions(name: str) -> Iterator[tuple[list[str], list[str], str]]:
    """Each question, with the words of its heading and of its label."""
    heading: list[str] = []
    for line in (QUESTIONS / f"{name}.txt").read_text(encoding="utf-8").splitlines():
        if line.startswith("#"):
            heading = line.split()[1:]
        elif line:
            label, _, question = line.partition(": ")
            yield heading, label.split(), question


def ask(env: GameEnv, task: int | str, question: str) -> tuple[str, set[int]]:
    """The patient's reply to a first question, and the findings that it spoke of."""
    env.reset(seed=0, options={"task": task})
    env.step(question)
    if (topic := env.game_state.data.pending) is None:
        return "(refused)", set()
    return env.scripted_action("expert"), set(topic.findings)


def judge_ddxplus(env: GameEnv, codes: list[str], label: list[str], question: str) -> tuple[str, str]:
    """Ask a patient who has the evidence, or the first patient if none has. Return the verdict and the reply."""
    wanted = {codes.index(code) for code in label if code not in ("~", "-")}
    task = next((position for position, case in enumerate(env.tasks) if case.present & wanted), 0)
    reply, spoken = ask(env, task, question)
    if label[0] in ("~", "-"):
        return "wrong yes or no" if _YES_OR_NO.match(reply) else "no yes or no", reply
    if not spoken & wanted:
        # A yes or no about another evidence counts as wrong even where it happens to be true.
        return "wrong yes or no" if _YES_OR_NO.match(reply) else "missed", reply
    return "wanted, hedged" if env.game_state.data.pending.kind == "near" else "wanted", reply


def judge_free_text(env: GameEnv, task: str, label: list[str], question: str) -> tuple[str, str]:
    reply, spoken = ask(env, task, question)
    if spoken & {int(position) for position in label if position != "-"}:
        return "wanted", reply
    if _YES_OR_NO.match(reply):
        return "wrong yes or no", reply
    if label == ["-"]:
        return "other facts" if spoken else "unsure", reply
    return "missed", reply


def measure(folder: Path, name: str, show_misses: bool = False) -> dict[str, Counter[str]]:
    """The count of each verdict, by the kind of record and by whether it answers the question."""
    codes = list(ddxplus.read_release(folder / "ddxplus", ddxplus.EVIDENCES_FILE))
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for (source, *task), label, question in read_questions(name):
        env = marl_envs.make("doctor_patient-v0", data=folder / source)
        if task:
            verdict, reply = judge_free_text(env, task[0], label, question)
        else:
            verdict, reply = judge_ddxplus(env, codes, label, question)
        kind = {"~": "partial", "-": "unanswered"}.get(label[0], "answered")
        counts[f"{'free text' if task else 'DDXPlus'}, {kind}"][verdict] += 1
        if show_misses and verdict not in ("wanted", "unsure", "no yes or no"):
            print(f"{verdict}: {' '.join(task + label)}: {question} -> {reply!r}")
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--questions", default="fresh", choices=sorted(path.stem for path in QUESTIONS.iterdir()))
    parser.add_argument("--misses", action="store_true", help="print each question that went wrong")
    flags = parser.parse_args()
    print(json.dumps(measure(flags.folder, flags.questions, flags.misses), indent=2))
