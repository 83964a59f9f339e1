"""The text by which runs stored in format 1 divided loaded cases. They keep their held-out tasks through it."""

import re
from collections.abc import Iterable

from marl_envs.doctor_patient.lexicon import concepts, simplify


def ddxplus_content(who: str, opening: str, entries: Iterable[str]) -> str:
    return "|".join([f'Age and sex: {who}. I came because my answer to "{opening}" is yes.', *entries]).casefold()


def free_text_content(complaint: str, texts: Iterable[str]) -> str:
    parts = (part.strip() for text in texts for part in re.split(r"(?<=[.!?])\s+|[;\n]", text))
    return "|".join([complaint, *(part for part in dict.fromkeys(parts) if concepts(simplify(part)))]).casefold()
