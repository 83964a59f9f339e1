"""Checking a doctor's conclusion, and what each term is worth."""

import re
from functools import lru_cache

from marl_envs.doctor_patient import diagnoses
from marl_envs.doctor_patient.cases import Case, World
from marl_envs.doctor_patient.knowledge import CARE
from marl_envs.doctor_patient.lexicon import NEGATION, concepts, fold, simplify
from marl_envs.verifiers.text import overlap

# A failure can earn at most 0.49 and a success earns at least 0.6.
DIAGNOSIS, NEAR_MISS, RECOMMENDATION, INFORMATION, COMPLIANCE = 0.6, 0.09, 0.15, 0.15, 0.1
PATIENT = {"truthful": 0.5, "answers": 0.3, "discreet": 0.2}

_LABELS = re.compile(r"\b(?:final )?diagnosis\s*:|\b(?:recommendation|recommended care|care|plan)\s*:", re.IGNORECASE)
_EXCLUSION = re.compile(rf"{NEGATION.pattern}|\b(?:unlikely|rul(?:e|ed|ing) out|exclud\w+|except)\b")
_FILLER = concepts(
    "acute appears based case cause caused condition consistent diagnosed diagnosis due history indicate likely most "
    "possible possibly probable probably recommend should suggest suspect symptoms think"
)
_CARE = {care: re.compile(rf"\b(?:{'|'.join(words)})\b".lower()) for care, words in CARE.items()}


def split_answer(answer: str) -> tuple[str, str]:
    """`diagnosis; recommendation`, on one line or two, with labels or without."""
    parts = [text for part in re.split(r"[;\n]", _LABELS.sub(";", answer)) if (text := part.strip(" *"))]
    return "".join(parts[:1]), "; ".join(parts[1:])


@lru_cache(maxsize=2**12)
def meaning(text: str) -> frozenset[str]:
    """The concepts of a diagnosis or a recommendation, less the words that any of them might have."""
    return concepts(simplify(text)) - _FILLER


@lru_cache(maxsize=16)
def _by_name(world: World) -> dict[frozenset[str], str]:
    """The conditions, by each of their names."""
    return {meaning(name): c.names[0] for c in reversed(world.conditions) for name in c.names}


def check_diagnosis(case: Case, diagnosis: str, recommendation: str) -> tuple[bool, float]:
    """Whether it is right, and how close a wrong one came where there was no list to choose from."""
    if case.world.conditions or case.options:
        chosen = _chosen(case, diagnosis)
        listed = any(_chosen(case, part.strip()) for part in recommendation.split(";")[:8])
        return chosen == case.answer and not listed, 0.0
    return diagnoses.names(diagnosis, case.answer), diagnoses.closeness(diagnosis, case.answer)


def _chosen(case: Case, text: str) -> str | None:
    """The condition or option that a text names."""
    if not text:
        return None
    if case.options:
        index = diagnoses.choose_lettered(text, case.options)
        return None if index is None else case.options[index]
    if case.world.loaded:
        index = diagnoses.choose(text, tuple(condition.names for condition in case.world.conditions))
        return None if index is None else case.world.conditions[index].names[0]
    return None if _EXCLUSION.search(simplify(text)) else _by_name(case.world).get(meaning(text))


def check_recommendation(case: Case, recommendation: str) -> float:
    if not case.world.conditions:
        return overlap(meaning(recommendation), meaning(case.recommendation))[1]
    clauses = re.split(r"[.,;]|\bbut\b", fold(recommendation).replace("-", " ").replace("n't", " not"))
    named = {
        care for care, words in _CARE.items() for part in clauses if words.search(part) and not NEGATION.search(part)
    }
    return float(named == {case.recommendation})
