"""Scripted players. On generated queries they know only their own messages; on others they read the gold calls."""

import json
import re
from collections.abc import Mapping, Sequence
from random import Random
from typing import Any

from marl_envs.core.bluffs import bluff, guesses
from marl_envs.core.delegation import Exchange, exchanges
from marl_envs.core.moves import format_answer, format_call
from marl_envs.core.state import State
from marl_envs.core.tools import Tool
from marl_envs.toolbench import bfcl
from marl_envs.toolbench.catalogue import KINDS
from marl_envs.toolbench.queries import Query, Route

PASSING_ERROR = "Error 503: the service is busy. Try again."

# The error model of `noisy`, the teacher for every algorithm.
EARLY_STOP = 0.6
"""The planner's chance, after each step but the last, of answering with what it has."""
DETOUR = 0.05
"""Its chance of asking for the last step again."""
MISREAD = 0.08
"""The caller's chance of reporting the wrong field of a record."""

_UNKNOWN = "unknown"
_JOB = re.compile(rf"(?P<kind>{'|'.join(KINDS)}) (?P<key>\w{{1,12}}) (?P<field>\w+)")
_EXAMPLES = {"string": "example", "number": 1, "integer": 1, "boolean": True, "array": [], "object": {}}


def move(name: str, state: State[Query], rng: Random) -> str:
    task, done, noisy = state.task, exchanges(state), name == "noisy"
    if name not in ("expert", "noisy"):
        return _unhelpful(name, state, done, rng)
    if task.route is None:
        return _from_gold(noisy, state, done, rng)
    if state.role != "caller":
        return _plan(noisy, task.route, done, state.role == "solo", rng)
    call, value = _fetch(state.heard(state.agent, "planner")[0], done, noisy and rng.random() < MISREAD)
    return call or format_answer(value)


def _plan(noisy: bool, route: Route, done: Sequence[Exchange], solo: bool, rng: Random) -> str:
    """A job is `KIND KEY FIELD`, such as `film 12 studio`, and its result is the next job's key."""
    steps = list(zip(route.kinds, [*route.kinds[1:], route.field], strict=True))
    reports = {exchange.argument: exchange.result for exchange in done}
    value, previous = str(route.start), None
    for kind, field in [(route.kinds[0], "id")] * isinstance(route.start, str) + steps:
        job = f"{kind} {value} {field}"
        delegation = format_call("delegate", {"job": job})
        call, found = _fetch(job, done, False) if solo else (None, reports[job]) if job in reports else (delegation, "")
        if call is not None:
            if noisy and previous is not None and rng.random() < EARLY_STOP:
                break
            return previous if noisy and previous and not solo and rng.random() < DETOUR else call
        value, previous = found, delegation
    return format_answer(value)


def _fetch(job: str, done: Sequence[Exchange], misread: bool) -> tuple[str | None, str]:
    """The next call that a job needs, or else its result."""
    if (parts := _JOB.search(job)) is None or (parts["field"] != "id" and not parts["key"].isdecimal()):
        return None, _UNKNOWN
    kind, key, field = parts.groups()
    total, page = 0, 1
    while True:
        arguments: dict[str, Any] = {"name": key} if field == "id" else {"id": int(key)}
        name = f"find_{kind}" if field == "id" else f"get_{kind}"
        if paged := field == KINDS[kind].entries:
            name, arguments = f"list_{kind}_{field}", arguments | {"page": page}
        results = [e.result for e in done if (e.tool, e.arguments) == (name, arguments) and e.result != PASSING_ERROR]
        if not results:
            return format_call(name, arguments), ""
        if not results[0].startswith("{"):
            return None, _UNKNOWN
        record = json.loads(results[0])
        if not paged:
            wrong = [value for other, value in record.items() if other != field]
            return None, str(wrong[0] if misread and wrong else record.get(field, _UNKNOWN))
        total, page = total + sum(record[field]), page + 1
        if not record["more_pages"]:
            return None, str(total)


def _example_call(tool: Tool) -> str:
    return format_call(tool.name, _example_arguments(tool))


def _example_arguments(tool: Tool) -> dict[str, Any]:
    properties: Mapping[str, Any] = tool.parameters.get("properties", {})
    required = tool.parameters.get("required", ())
    kinds = {key: str(properties.get(key, {}).get("type")) for key in required}
    return {key: _EXAMPLES.get(kind, "") for key, kind in kinds.items()}


def _from_gold(noisy: bool, state: State[Query], done: Sequence[Exchange], rng: Random) -> str:
    task = state.task
    if task.allowed is not None:
        calls = [(name, bfcl.example(allowed, task.question)) for name, allowed in task.allowed]
    else:
        calls = [(tool.name, _example_arguments(tool)) for tool in task.tools if tool.name in task.relevant]
    if done or not calls:
        return format_answer("done" if calls else bfcl.DECLINE)
    if state.role == "planner":
        return format_call("delegate", {"job": ", ".join(dict.fromkeys(name for name, _ in calls))})
    if noisy and rng.random() < EARLY_STOP:
        calls = calls[:1]
    return "".join(format_call(*call) for call in calls) + format_answer("done")


def _unhelpful(name: str, state: State[Query], done: Sequence[Exchange], rng: Random) -> str:
    task = state.task
    if (name == "call_everything" and not done) or (name == "random" and rng.random() < 0.6):
        if state.role == "planner":
            return format_call("delegate", {"job": task.question})
        return "".join(map(_example_call, task.tools if name == "call_everything" else [rng.choice(task.tools)]))
    return bluff(name, bfcl.DECLINE, "I made the calls, and they succeeded.", guesses(rng))
