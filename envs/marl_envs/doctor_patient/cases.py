"""A case, and the world of findings and conditions that it is set in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from marl_envs.data.tasks import Task
from marl_envs.doctor_patient.matcher import Claim, Matcher


class Finding(NamedTuple):
    name: str
    """As it stands in a patient's record."""
    question: str
    yes: str
    no: str
    wordings: tuple[str, ...]
    sections: frozenset[str] = frozenset()
    """The sections of a loaded record that it belongs to."""
    valued: bool = False
    """Whether it is answered with a value, such as a place, and not with yes or no."""
    parent: int | None = None
    """The finding that it is a detail of."""
    overlaps: tuple[int, ...] = ()
    """Findings so like it that a patient with one of them does not deny it."""


class Condition(NamedTuple):
    names: tuple[str, ...]
    care: str


@dataclass(frozen=True, eq=False)
class World:
    """What is public. A free-text case has a world of its own, with its facts as findings and no conditions."""

    findings: tuple[Finding, ...]
    conditions: tuple[Condition, ...] = ()
    likelihood: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    """(conditions, findings): the chance that a finding is present."""
    loaded: bool = False
    """Whether it was read from data. The encoder then understands the questions."""

    @cached_property
    def by_name(self) -> dict[str, int]:
        return {finding.name: index for index, finding in enumerate(self.findings)}

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher([finding.wordings for finding in self.findings])

    @lru_cache(maxsize=2**14)  # noqa: B019 - worlds live as long as their tasks do
    def weigh(self, known: frozenset[Claim]) -> tuple[int, float, int | None]:
        """By naive Bayes: the likeliest condition, its probability, and the question that would tell most."""
        belief = np.ones(len(self.conditions))
        for finding, present in sorted(known):
            belief = belief * (self.likelihood[:, finding] if present else 1 - self.likelihood[:, finding])
            belief /= belief.sum()
        belief /= belief.sum()
        # The mutual information of an answer and the condition: H(answer) - H(answer | condition).
        gain = _entropy(belief @ self.likelihood) - belief @ self._noise
        gain[[finding for finding, _ in known]] = -1
        best = int(gain.round(9).argmax())
        return int(belief.round(9).argmax()), float(belief.max()), best if gain[best] > 1e-9 else None

    @cached_property
    def _noise(self) -> np.ndarray:
        return _entropy(self.likelihood)


def _entropy(p: np.ndarray) -> np.ndarray:
    return -p * np.log(p) - (1 - p) * np.log(1 - p)


@dataclass(frozen=True, kw_only=True)
class Case(Task):
    """`question` is the opening complaint and `answer` the diagnosis."""

    world: World = field(repr=False, compare=False)
    record: Mapping[int, str]
    """The findings that the record mentions, each with its text there."""
    present: frozenset[int]
    opening: frozenset[int]
    """The findings that the complaint gives away."""
    budget: int
    recommendation: str
    """Empty when there is no gold one."""
    options: tuple[str, ...] = ()
    """The diagnoses that a free-text case offers."""
    withheld: frozenset[int] = frozenset()
    """Findings that would show the patient its diagnosis, and that it is therefore unsure of."""
    former_content: str = field(default="", repr=False)

    def detail(self, finding: int) -> str:
        """What the record adds to a finding's name, such as where the pain is. It is part of a full answer."""
        return self.record.get(finding, "").removeprefix(self.world.findings[finding].name)

    @property
    def content(self) -> str:
        return "|".join([self.question, *self.record.values()]).casefold()

    @property
    def content_in_format_1(self) -> str:
        return self.former_content or self.content
