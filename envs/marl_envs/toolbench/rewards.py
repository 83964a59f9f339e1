"""Scoring a query by its source, and what each term is worth."""

import re
from typing import NamedTuple

from marl_envs.toolbench import bfcl
from marl_envs.toolbench.queries import Arguments, Query
from marl_envs.verifiers.text import overlap

# No failure earns over 0.3, and no success under 0.7.
TERMS = {"success": 0.7, "calls": 0.2, "format": 0.1}
_DECLINES = re.compile(r"\bdeclin|\bnone of\b|\bno (?:suitable|relevant|matching)\b|\bcan(?:not|'t)\b", re.IGNORECASE)


class Calls(NamedTuple):
    attempted: tuple[tuple[str, Arguments], ...] = ()
    """Every call, valid or not."""
    valid: frozenset[str] = frozenset()
    """The APIs that were called with valid arguments."""


def judge(task: Query, calls: Calls, answer: str) -> tuple[dict[str, bool], float]:
    """The checks, of which the first decides success, and the F1 of the calls."""
    if task.allowed is None:
        f1 = overlap(calls.valid, task.relevant)[1]
        exact = {"answer": answer.replace(",", "").rstrip(".") == task.answer} if task.route else {}
        return exact | {"calls": f1 == 1}, f1
    if not task.allowed:
        declined = not calls.attempted and _DECLINES.search(answer) is not None
        return {"declined": declined}, float(declined)
    f1 = 2 * bfcl.matched(calls.attempted, task.allowed) / (len(calls.attempted) + len(task.allowed))
    return {"calls": f1 == 1}, f1


def calls_credit(task: Query, calls: Calls, f1: float) -> float:
    """The share of the `calls` term. The right function earns half, so that a near miss pays more than a refusal."""
    if not task.allowed:
        return f1
    _, names_f1 = overlap((name for name, _ in calls.attempted), (name for name, _ in task.allowed))
    return (f1 + names_f1) / 2
