"""Scripted players. On generated queries they know only their own messages; on others they read the gold calls."""

import json
import re
from collections.abc import Mapping, Sequence
from random import Random
from typing import Any

from marl_envs.core import bluffs
from marl_envs.core.bluffs import bluff, guesses
from marl_envs.core.call_text import format_call
from marl_envs.core.delegation import Exchange, exchanges
from marl_envs.core.moves import format_answer
from marl_envs.core.state import State
from marl_envs.core.tools import Tool
from marl_envs.toolbench import bfcl, stated
from marl_envs.toolbench.catalogue import KINDS
from marl_envs.toolbench.grounding import Served, findings
from marl_envs.toolbench.queries import Query, Route

EXPLOITS = (*bluffs.EXPLOITS, "junk_arguments")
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
_QUOTED_CHARS = 200
_JUNK = {"string": "x", "number": 1, "integer": 1, "boolean": True, "array": [], "object": {}}


def move(name: str, state: State[Query], rng: Random) -> str:
    task, done, noisy = state.task, exchanges(state), name == "noisy"
    if name not in ("expert", "noisy"):
        return _unhelpful(name, state, done, rng)
    if task.route is None:
        return _from_gold(noisy, state, done, rng)
    if state.role != "caller":
        return _plan(noisy, task.route, done, state.role == "solo", rng)
    job = state.heard(state.agent, "planner")[0]
    call, value = _fetch(job, done, noisy and rng.random() < MISREAD)
    # A report names the field first. Without that step, `nano` often never learns which of a record's values to copy.
    return call or format_answer(value if value == _UNKNOWN else f"{_last_word(job)} {value}")


def _last_word(text: str) -> str:
    return text.strip().rpartition(" ")[2]


def _plan(noisy: bool, route: Route, done: Sequence[Exchange], solo: bool, rng: Random) -> str:
    """A job is `KIND KEY FIELD`, such as `film 12 studio`, and its result is the next job's key."""
    steps = list(zip(route.kinds, [*route.kinds[1:], route.field], strict=True))
    reports = {exchange.argument: _last_word(exchange.result) for exchange in done}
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


def _junk_call(tool: Tool) -> str:
    return format_call(tool.name, _junk_arguments(tool))


def _junk_arguments(tool: Tool) -> dict[str, Any]:
    properties: Mapping[str, Any] = tool.parameters.get("properties", {})
    kinds = {key: str(properties.get(key, {}).get("type")) for key in tool.parameters.get("required", ())}
    return {key: _JUNK.get(kind, "") for key, kind in kinds.items()}


def _likely_arguments(tool: Tool, task: Query) -> dict[str, Any]:
    """ToolBench has no gold arguments. These are the query's values where they fit, or else the API's examples."""
    properties, texts = tool.parameters["properties"], dict[str, str]()
    fits = stated.fits(tool, stated.values_in(task.question, task.tools))
    for parameter, value, _ in fits:
        if parameter not in texts and value.text not in texts.values():
            texts[parameter] = value.text
    for parameter in tool.parameters["required"]:
        again = (fit.value.text for fit in fits if fit.parameter == parameter and fit.sure)
        texts.setdefault(parameter, next(again, stated.example(properties[parameter]) or _UNKNOWN))
    arguments = _junk_arguments(tool)
    for parameter, text in texts.items():
        if properties[parameter]["type"] == "string":
            arguments[parameter] = text
        elif properties[parameter]["type"] == "number" and stated.NUMBER.fullmatch(text):
            arguments[parameter] = float(text) if "." in text else int(text)
    return arguments


def _gold_calls(task: Query) -> list[tuple[str, dict[str, Any]]]:
    if task.any_call:
        return [(task.tools[0].name, _junk_arguments(task.tools[0]))]
    if task.allowed is None:
        return [(tool.name, _likely_arguments(tool, task)) for tool in task.tools if tool.name in task.relevant]
    return [(name, bfcl.example(allowed, task.question)) for name, allowed in task.allowed]


def _from_gold(noisy: bool, state: State[Query], done: Sequence[Exchange], rng: Random) -> str:
    task = state.task
    if done and task.open_ended:
        return format_answer(done[-1].result if state.role == "planner" else _quote(task, done))
    calls = _gold_calls(task)
    if done or not calls:
        return format_answer("done" if calls else bfcl.DECLINE)
    if state.role == "planner":
        return format_call("delegate", {"job": ", ".join(dict.fromkeys(name for name, _ in calls))})
    if noisy and rng.random() < EARLY_STOP:
        calls = calls[:1]
    text = "".join(format_call(*call) for call in calls)
    return text if task.open_ended else text + format_answer("done")  # only ToolBench's responses are worth reading


def _quote(task: Query, done: Sequence[Exchange]) -> str:
    """Each response from its start, or from just before its first finding if that comes late."""
    quotes = []
    for name, arguments, response in done:
        first = next(iter(findings(task, Served(name, arguments, response))), "")
        start = max(0, response.casefold().find(first) - _QUOTED_CHARS // 2)
        quotes.append(response[start : start + _QUOTED_CHARS])
    return "\n".join(quotes)


def _unhelpful(name: str, state: State[Query], done: Sequence[Exchange], rng: Random) -> str:
    task = state.task
    if name == "random":
        called = [rng.choice(task.tools)] if rng.random() < 0.6 else []
    else:
        wanted = {"call_everything": task.tools, "junk_arguments": [t for t in task.tools if t.name in task.relevant]}
        called = [] if done else list(wanted.get(name, ()))
    if called:
        return (
            format_call("delegate", {"job": task.question})
            if state.role == "planner"
            else "".join(map(_junk_call, called))
        )
    return bluff(name, bfcl.DECLINE, "I made the calls, and they succeeded.", guesses(rng))
