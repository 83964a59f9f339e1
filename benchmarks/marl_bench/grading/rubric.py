"""What an assignment is to the grader: checks with points, each of which watches the submission's behaviour."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import PurePath
from random import Random
from types import ModuleType

from marl_envs.errors import unknown

ASSIGNMENTS = ("a1_team", "a2_reward", "a3_grpo", "a4_length", "a5_branching", "a6_own")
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


def find_assignment(given: str) -> str:
    """`3`, `a3`, `a3_grpo` and `a3_grpo.py` all name the third."""
    for number, name in enumerate(ASSIGNMENTS, 1):
        if PurePath(given).stem.lower() in (str(number), f"0{number}", f"a{number}", name):
            return name
    raise unknown("assignment", given, [f"{number} ({name})" for number, name in enumerate(ASSIGNMENTS, 1)])


def checks_of(assignment: str) -> list[Check]:
    return importlib.import_module(f"marl_bench.grading.assignments.{assignment}").rubric.checks
