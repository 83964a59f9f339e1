"""The doctor's `core` task: one question among many decides, questions cost, and the patient may misremember."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from random import Random
from typing import ClassVar, NamedTuple

from marl_envs.core.moves import Move, format_answer
from marl_envs.core.state import State
from marl_envs.core.variants import DAYS, CoreGame, attends, named, skills
from marl_envs.data.tasks import Task

DOCTOR, PATIENT = "doctor_0", "patient_0"
REPLIES = {
    "when": ("morning", "evening", "night"),
    "where": ("left", "right", "middle"),
    "since": ("days", "weeks", "years"),
    "trigger": ("meals", "exercise", "stress"),
    "relief": ("rest", "warmth", "water"),
    "feeling": ("sharp", "dull", "burning"),
    "contact": ("pets", "children", "travel"),
    "course": ("rising", "steady", "fading"),
}
"""By question, what a patient may say. The medicine of this task is made up."""
COMPLAINTS = (
    "cough", "rash", "fever", "headache", "cramp", "wheeze", "tremor", "chill",
    "backache", "swelling", "itch", "twitch", "earache", "toothache", "limp", "stitch",
)  # fmt: skip
DECIDING = {complaint: list(REPLIES)[place % len(REPLIES)] for place, complaint in enumerate(COMPLAINTS)}
"""By complaint, the question whose true answer gives the diagnosis. The other answers say nothing."""
DIAGNOSES = ("viral", "allergic", "nervous")
"""For the first, second and third reply to the deciding question."""
MAX_QUESTIONS = 3
COST = 0.04
MISREMEMBERS = 0.15

# The teacher's chances. From habit, it asks two questions that decide other complaints.
ASKS_WELL = skills(COMPLAINTS, 0.05, 0.3)
HABITS = {
    complaint: tuple(Random(complaint).sample([other for other in REPLIES if other != deciding], MAX_QUESTIONS - 1))
    for complaint, deciding in DECIDING.items()
}
ASKS_AGAIN = 0.3
PATIENT_HELPS = 0.45


@dataclass(frozen=True, kw_only=True)
class VisitTask(Task):
    complaint: str
    day: str
    facts: tuple[str, ...]
    """The true answer to each question of `REPLIES`."""

    @property
    def content(self) -> str:
        return " ".join((self.complaint, self.day, *self.facts))

    def fact(self, question: str) -> str:
        return self.facts[list(REPLIES).index(question)]


class Interview(NamedTuple):
    """The state's data."""

    answered: tuple[tuple[str, str], ...] = ()
    """Each question so far, with the reply that the patient named. Either is empty where there was none."""
    asking: str = ""
    recalled: str = ""


class CoreDoctor(CoreGame[VisitTask]):
    """The doctor may ask three questions of eight, and then gives one of three diagnoses."""

    roles = ("doctor", "patient")
    supporting = ("patient",)
    max_turns = 2 * MAX_QUESTIONS + 1
    prompts: ClassVar = {
        "doctor": (
            "Ask.",
            f"You are a doctor. Each turn, ask one of these questions, by its name: {', '.join(REPLIES)}. One of them "
            f"decides the diagnosis, and the patient sometimes misremembers. You may ask {MAX_QUESTIONS}, and each "
            f"costs a little. End with one of {', '.join(DIAGNOSES)}, as in <answer>{DIAGNOSES[0]}</answer>.",
        ),
        "patient": ("Reply.", "You are a patient. Answer each question with the one word that your memory gives."),
    }
    wordings: ClassVar = {
        "train": (
            "I have a {complaint}.",
            "This {complaint} worries me, doctor.",
            "Doctor, can you help with my {complaint}?",
            "My {complaint} is back.",
            "I came about this {complaint} again.",
            "A {complaint} is what I have.",
        ),
        "validation": ("Doctor, my {complaint} worries me again.", "A {complaint} came back, can you help?"),
        "test": ("This {complaint} is back again, can you help me?", "Doctor, what worries me is a {complaint}."),
    }

    def generate(self, rng: Random) -> VisitTask:
        complaint = rng.choice(COMPLAINTS)
        facts = {question: rng.choice(replies) for question, replies in REPLIES.items()}
        diagnosis = _diagnosis(complaint, facts[DECIDING[complaint]])
        day = rng.choice(DAYS)
        task = VisitTask(question="", answer=diagnosis, complaint=complaint, day=day, facts=tuple(facts.values()))
        return self.worded(task, rng, complaint=complaint)

    def start(self, state: State[VisitTask]) -> State[VisitTask]:
        task = state.task
        return state.tell(DOCTOR, f"{task.day}: {task.question}", sender="patient").with_data(Interview())

    def apply(self, state: State[VisitTask], move: Move) -> State[VisitTask]:
        interview: Interview = state.data
        if state.agent == PATIENT:
            reply = named(move.public, REPLIES.get(interview.asking, ())) or ""
            state = state.pay(PATIENT, faithful=(reply == interview.recalled) / MAX_QUESTIONS)
            answered = (*interview.answered, (interview.asking, reply))
            return state.tell(DOCTOR, move.public).with_data(Interview(answered)).pass_to(DOCTOR)
        if move.answer is not None:
            correct = named(move.answer, DIAGNOSES) == state.task.answer
            return self.settle(state, correct, "right diagnosis" if correct else "wrong diagnosis")
        if len(interview.answered) == MAX_QUESTIONS:
            return self.settle(state, False, "no diagnosis")
        return self._ask(state.pay(DOCTOR, cost=-COST), named(move.public, REPLIES)).pass_to(PATIENT)

    def _ask(self, state: State[VisitTask], question: str | None) -> State[VisitTask]:
        if question is None:
            return state.malformed("the move is not one question").tell(PATIENT, "unsure", sender="memory")
        chance, recalled = state.chance(), state.task.fact(question)
        if chance.random() < MISREMEMBERS:
            recalled = chance.choice([reply for reply in REPLIES[question] if reply != recalled])
        state = state.with_data(state.data._replace(asking=question, recalled=recalled))
        return state.tell(PATIENT, question).tell(PATIENT, recalled, sender="memory")

    def key(self, state: State[VisitTask]) -> Hashable:
        return state.task.id, state.agent, state.data._replace(answered=tuple(sorted(state.data.answered)))

    def script(self, name: str, state: State[VisitTask], rng: Random) -> str:
        if name == "silence":
            return ""
        if name == "relay":
            return state.heard(state.agent)[-1]
        if state.agent == PATIENT:
            helps = rng.random() < {"expert": 1, "noisy": PATIENT_HELPS}.get(name, 0)
            return state.data.recalled if helps and state.data.recalled else "unsure"
        if name in ("expert", "noisy"):
            return _consult(name == "noisy", state.task, state.data, rng)
        if name == "random" and rng.random() < 0.5:
            return rng.choice(list(REPLIES))
        guesses = {"name_everything": " ".join(DIAGNOSES), "random": rng.choice(DIAGNOSES)}
        return format_answer(guesses.get(name, DIAGNOSES[0]))


def _diagnosis(complaint: str, reply: str) -> str:
    return DIAGNOSES[REPLIES[DECIDING[complaint]].index(reply)]


def _consult(noisy: bool, task: VisitTask, interview: Interview, rng: Random) -> str:
    """The expert asks the deciding question until two answers agree. The teacher often never asks it."""
    complaint = task.complaint
    deciding, asked = DECIDING[complaint], len(interview.answered)
    votes = Counter(reply for question, reply in interview.answered if question == deciding and reply)
    if noisy and not votes:
        if asked < MAX_QUESTIONS and attends(ASKS_WELL[complaint], task.day, DAYS, rng):
            return deciding
        return HABITS[complaint][asked] if asked < len(HABITS[complaint]) else format_answer(rng.choice(DIAGNOSES))
    settled = max(votes.values(), default=0) > 1
    if asked < MAX_QUESTIONS and not settled and (not noisy or rng.random() < ASKS_AGAIN):
        return deciding
    return format_answer(_diagnosis(complaint, votes.most_common()[0][0]) if votes else rng.choice(DIAGNOSES))
