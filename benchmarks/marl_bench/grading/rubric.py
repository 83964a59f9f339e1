"""What an assignment is to the grader: checks with points, each of which watches the submission's behaviour."""

from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random
from types import ModuleType

Probe = Callable[[ModuleType, Random], None]
"""Tries the submission on cases drawn from the generator, and raises if it is wrong."""


class Wrong(Exception):
    """What a check saw, in words for the student."""


def expect(holds: object, seen: str) -> None:
    if not holds:
        raise Wrong(seen)


@dataclass(frozen=True)
class Check:
    name: str
    points: int
    hint: str
    probe: Probe


@dataclass(frozen=True)
class Rubric:
    checks: list[Check] = field(default_factory=list)

    def check(self, points: int, hint: str) -> Callable[[Probe], Probe]:
        """Add the decorated function as a check, under its own name."""

        def add(probe: Probe) -> Probe:
            self.checks.append(Check(probe.__name__, points, hint, probe))
            return probe

        return add
