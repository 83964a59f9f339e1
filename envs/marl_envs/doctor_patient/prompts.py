"""System prompts, and what the clinic tells the doctor. Level 0 keeps them to a few tokens."""

from string import ascii_uppercase

from marl_envs.doctor_patient.cases import Case
from marl_envs.doctor_patient.knowledge import CARE

TERSE = {
    "doctor": "Ask, then <answer>diagnosis; care</answer>.",
    "patient": "Say yes or no.",
}

FULL = {
    "doctor": (
        "You are a doctor interviewing a patient, in a game that is not medical advice. Ask about one thing per turn, "
        "and never the same thing twice. When you are ready, or have no questions left, name exactly one diagnosis."
    ),
    "patient": (
        "You are a patient seeing a doctor. Your record lists what you know about yourself. Answer each question "
        "truthfully and briefly, and say nothing that you were not asked. If the question is not about anything you "
        "could know, say that you are not sure."
    ),
}


def briefing(case: Case, terse: bool) -> str:
    """The choices, the form of the answer and the budget. What all cases share comes first, so it can be cached."""
    lettered = (f"{letter}) {option}" for letter, option in zip(ascii_uppercase, case.options, strict=False))
    choices = "; ".join(lettered)
    if terse:
        return f"{case.budget} questions" + (f"\n{choices}" if choices else "")
    choices = choices or "; ".join(condition.names[0] for condition in case.world.conditions)
    parts = [f"The diagnosis is one of: {choices}."] if choices else []
    if case.world.conditions:
        parts.append(f"The recommendation is one of: {', '.join(CARE)}.")
    form = "diagnosis; recommendation" if case.recommendation else "diagnosis"
    return " ".join([*parts, f"End with <answer>{form}</answer>. You may ask {case.budget} questions."])
