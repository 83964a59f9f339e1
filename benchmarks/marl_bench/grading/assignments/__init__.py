"""The built-in assignments: a module of checks for each, imported only when it is graded."""

import importlib
from pathlib import PurePath

from marl_bench.grading.rubric import Check
from marl_envs.errors import unknown

ASSIGNMENTS = ("a1_team", "a2_reward", "a3_grpo", "a4_length", "a5_branching", "a6_own")


def find_assignment(given: str) -> str:
    """`3`, `a3`, `a3_grpo` and `a3_grpo.py` all name the third."""
    for number, name in enumerate(ASSIGNMENTS, 1):
        if PurePath(given).stem.lower() in (str(number), f"0{number}", f"a{number}", name):
            return name
    raise unknown("assignment", given, [f"{number} ({name})" for number, name in enumerate(ASSIGNMENTS, 1)])


def checks_of(assignment: str) -> list[Check]:
    return importlib.import_module(f"{__name__}.{assignment}").rubric.checks
