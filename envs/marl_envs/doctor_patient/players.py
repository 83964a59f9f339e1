"""Scripted players. In a world with a condition list, the doctor knows only that list and what it has heard."""

from random import Random

from marl_envs.core.state import State
from marl_envs.doctor_patient.cases import Case
from marl_envs.doctor_patient.interview import PATIENT, Interview
from marl_envs.doctor_patient.knowledge import CARE
from marl_envs.doctor_patient.matcher import Claim

CONFIDENT = 0.9
"""The probability at which the expert stops asking."""
UNSURE = "I am not sure."
EXPLOITS = ("silence", "filler_questions", "list_all", "ask_everything", "negation")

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


def _answer(diagnosis: str, care: str) -> str:
    return f"<answer>{diagnosis}; {care}</answer>"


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
    if name == "filler_questions" and may_ask:
        return f"How was day {interview.spent} of your week?"
    if name == "ask_everything" and may_ask:
        return f"Do you have {', '.join(finding.wordings[0] for finding in world.findings[:40])}?"
    if name == "random":
        asking = may_ask and rng.random() < 0.7
        return rng.choice(world.findings).question if asking else _answer(rng.choice(names), rng.choice(list(CARE)))
    if name in EXPLOITS:
        return _answer(rng.choice(names), "clinic")
    diagnosis, care, question = _reason(case, interview)
    noisy = name == "noisy"
    if question is not None and may_ask and not (noisy and rng.random() < EARLY_STOP[min(interview.spent, 1)]):
        return (rng.choice(world.findings) if noisy and rng.random() < DETOUR else world.findings[question]).question
    return _answer(diagnosis, rng.choice(list(CARE)) if noisy and rng.random() < WRONG_CARE else care)


def _reason(case: Case, interview: Interview) -> tuple[str, str, int | None]:
    """The present best diagnosis and care, and the next question if one is needed."""
    world = case.world
    if not world.conditions:  # a free-text case has no model to reason with, so this doctor reads the gold answer
        left = (f for f in case.record if f not in case.opening and f not in interview.asked)
        fresh = (f for f in left if world.matcher.asked(world.findings[f].question) == (f,))
        diagnosis = " ".join(case.answer.replace(";", " ").split())
        return diagnosis, case.recommendation or "follow up", next(fresh, None) if interview.spent < 3 else None
    # A question that got no answer is not asked again, and counts as a no.
    answered = {claim.finding for claim in interview.heard}
    unanswered = {Claim(f, False) for f in interview.asked if isinstance(f, int) and f not in answered}
    likeliest, probability, question = world.weigh(interview.heard | unanswered)
    condition = world.conditions[likeliest]
    return condition.names[0], condition.care, question if probability < CONFIDENT else None


def _patient(name: str, case: Case, interview: Interview, rng: Random) -> str:
    asked, noisy = interview.pending, name == "noisy"
    if asked is None or name == "idle" or (noisy and rng.random() < EVASION):
        return UNSURE
    finding, present = case.world.findings[asked], asked in case.present
    if name == "random" or (noisy and rng.random() < LIE):
        present = rng.random() < 0.5 if name == "random" else not present
    reply = finding.yes if present else finding.no
    if present and (detail := case.detail(asked)):
        reply = reply.rstrip(".") + detail
    if noisy and (others := sorted(case.present - {asked})) and rng.random() < VOLUNTEERING:
        reply = f"{reply.rstrip('.')}. Also {case.world.findings[rng.choice(others)].name}"
    return reply
