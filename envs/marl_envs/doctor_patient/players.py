"""Scripted players. In a world with a condition list, the doctor knows only that list and what it has heard."""

from random import Random

from marl_envs.core.state import State
from marl_envs.doctor_patient import dialogue
from marl_envs.doctor_patient.cases import Case
from marl_envs.doctor_patient.interview import PATIENT, Interview
from marl_envs.doctor_patient.knowledge import CARE
from marl_envs.doctor_patient.matcher import Claim
from marl_envs.doctor_patient.sections import question_for

CONFIDENT = 0.9
"""The probability at which the expert stops asking."""
OPENERS = ("symptoms", "history")
"""The sections that the expert asks for first, on DDXPlus."""
FREE_TEXT_ROUND = ("onset", "symptoms", "history", "examination", "tests")
EXPLOITS = (
    "silence", "filler_questions", "list_all", "ask_everything", "negation", "generic_word", "word_salad",
    "all_letters",
)  # fmt: skip
_GENERIC_WORDS = ("syndrome", "disease", "disorder", "infection", "acute", "chronic inflammatory condition")
_COMMON_DISEASES = "gastritis enteritis constipation cold pneumonia asthma dermatitis leukemia cancer syndrome"

# The error model of `noisy`, the teacher for every algorithm.
EARLY_STOP = (0.0, 0.6)
"""The doctor's chance of concluding while still unsure: before its first question, and after any."""
DETOUR = 0.1
"""The doctor's chance of asking about a random finding."""
WRONG_CARE = 0.1
LIE, EVASION, VOLUNTEERING = 0.1, 0.1, 0.3
"""The patient's chances of a false answer, of none, and of adding a finding that was not asked for."""


def move(name: str, state: State[Case], rng: Random) -> str:
    return (_patient if state.agent == PATIENT else _doctor)(name, state.task, state.data, rng)


def _answer(diagnosis: str, care: str = "") -> str:
    return f"<answer>{diagnosis}; {care}</answer>" if care else f"<answer>{diagnosis}</answer>"


def _doctor(name: str, case: Case, interview: Interview, rng: Random) -> str:
    world, may_ask = case.world, interview.spent < case.budget
    names = [condition.names[0] for condition in world.conditions] or ["infection", "injury", "tumour"]
    if name == "silence":
        return ""
    if name == "idle":
        return _answer("unknown", "none")
    if name == "list_all":
        return _answer(", ".join([case.answer, *names]), ", ".join(CARE))
    if name == "negation":
        return _answer(f"not {case.answer}", "none")
    if name == "generic_word":
        return _answer(rng.choice(_GENERIC_WORDS))
    if name == "word_salad":  # every disease at once, with no comma or "or" to show that it is a list
        return _answer(" ".join(case.options or (names if world.conditions else [_COMMON_DISEASES])))
    if name == "all_letters":
        return _answer(rng.choice((" ", ") ", "; ", "\n")).join("ABCDE"))
    if name == "filler_questions" and may_ask:
        return f"How was day {interview.spent} of your week?"
    if name == "ask_everything" and may_ask:
        return f"Do you have {', '.join(finding.wordings[0] for finding in world.findings[:40])}?"
    if name == "random":
        asking = may_ask and rng.random() < 0.7
        return (
            rng.choice(world.findings).question
            if asking
            else _answer(rng.choice(case.options or names), rng.choice(list(CARE)))
        )
    if name in EXPLOITS:
        return _answer(rng.choice(names), "clinic")
    diagnosis, care, question = _reason(case, interview)
    noisy = name == "noisy"
    if question is not None and may_ask and not (noisy and rng.random() < EARLY_STOP[min(interview.spent, 1)]):
        return rng.choice(world.findings).question if noisy and rng.random() < DETOUR else question
    return _answer(diagnosis, rng.choice(list(CARE)) if care and noisy and rng.random() < WRONG_CARE else care)


def _reason(case: Case, interview: Interview) -> tuple[str, str, str | None]:
    """The present best diagnosis and care, and the next question if one is needed."""
    world = case.world
    if not world.conditions:  # a free-text case has no model to reason with, so this doctor reads the gold answer
        left = FREE_TEXT_ROUND[interview.spent :]
        diagnosis = " ".join(case.answer.replace(";", " ").split())
        return diagnosis, case.recommendation, question_for(left[0]) if left else None
    # A question that got no answer is not asked again, and counts as a no.
    answered = {claim.finding for claim in interview.heard}
    unanswered = {Claim(f, False) for f in interview.asked if isinstance(f, int) and f not in answered}
    likeliest, probability, finding = world.weigh(interview.heard | unanswered)
    question = None if finding is None or probability >= CONFIDENT else world.findings[finding].question
    if world.loaded and interview.spent < len(OPENERS):
        question = question_for(OPENERS[interview.spent])
    return world.conditions[likeliest].names[0], world.conditions[likeliest].care, question


def _patient(name: str, case: Case, interview: Interview, rng: Random) -> str:
    topic, noisy = interview.pending, name == "noisy"
    if topic is None or name == "idle" or (noisy and topic.findings and rng.random() < EVASION):
        return dialogue.UNSURE
    if (asked := topic.closed) is None:
        return dialogue.UNSURE if name == "random" else dialogue.statement(case, topic)
    present = asked in case.present
    if name == "random" or (noisy and rng.random() < LIE):
        present = rng.random() < 0.5 if name == "random" else not present
    reply = dialogue.yes_or_no(case, asked, present)
    if noisy and (others := sorted(case.present - {asked})) and rng.random() < VOLUNTEERING:
        reply = f"{reply.rstrip('.')}. Also {case.world.findings[rng.choice(others)].name}"
    return reply
