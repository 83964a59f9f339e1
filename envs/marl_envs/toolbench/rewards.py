"""Scoring a query by its source, and what each term is worth."""

import re
from typing import NamedTuple

from marl_envs.toolbench import bfcl, grounding
from marl_envs.toolbench.grounding import Served
from marl_envs.toolbench.queries import Arguments, Query
from marl_envs.verifiers.text import overlap

# No failure earns over 0.3, and no success under 0.7.
TERMS = {"success": 0.7, "calls": 0.2, "format": 0.1}
_DECLINES = re.compile(
    r"\bdeclin|\bnone of\b|\bno (?:suitable|relevant|matching|apis?|tools?|functions?)\b"
    r"|\bcan(?:not|['\u2019]t)\b|\b(?:unable|not able) to\b",
    re.IGNORECASE,
)


class Calls(NamedTuple):
    attempted: tuple[tuple[str, Arguments], ...] = ()
    """Every call that could be read, valid or not."""
    served: tuple[Served, ...] = ()
    """The valid ones."""
    tried: bool = False
    """Whether anyone tried to call an API, in any form."""

    @property
    def valid(self) -> set[str]:
        return {call.name for call in self.served}


class Verdict(NamedTuple):
    success: bool
    checks: dict[str, bool]
    f1: float
    """Of the calls made against those wanted."""


def judge(task: Query, calls: Calls, answer: str) -> Verdict:
    if task.allowed is None:
        f1 = overlap(calls.valid, task.relevant)[1]
        if task.route:
            right = answer.replace(",", "").rstrip(".") == task.answer
            return Verdict(right, {"answer": right, "calls": f1 == 1}, f1)
        checks = {
            "api_selection": f1 == 1,
            "arguments": grounding.arguments_hold(task, calls.served),
            "answer": grounding.answer_holds(task, calls.served, answer),
        }
        return Verdict(all(checks.values()), checks, f1)
    if task.any_call:
        f1 = float(any(name == tool.name for name, _ in calls.attempted for tool in task.tools))
    elif task.allowed:
        f1 = 2 * bfcl.matched(calls.attempted, task.allowed) / (len(calls.attempted) + len(task.allowed))
    else:
        declined = not calls.tried and _DECLINES.search(answer) is not None
        return Verdict(declined, {"declined": declined}, float(declined))
    return Verdict(f1 == 1, {"calls": f1 == 1}, f1)


def calls_credit(task: Query, calls: Calls, f1: float) -> float:
    """The share of the `calls` term. A near miss pays more than a refusal, and more for each right argument."""
    if not task.allowed:
        return f1
    _, names_f1 = overlap((name for name, _ in calls.attempted), (name for name, _ in task.allowed))
    arguments_f1 = bfcl.argument_f1(calls.attempted, task.allowed) if names_f1 else 0.0
    return (names_f1 + arguments_f1 + f1) / 3
