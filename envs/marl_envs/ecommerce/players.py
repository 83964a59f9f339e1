"""Scripted players. On generated tasks the staff know only their own messages; on others they read the gold actions."""

import json
import re
from collections.abc import Mapping, Sequence
from random import Random
from typing import Any, NamedTuple

from marl_envs.core import bluffs
from marl_envs.core.bluffs import bluff
from marl_envs.core.call_text import format_call
from marl_envs.core.delegation import Exchange, exchanges
from marl_envs.core.moves import format_answer
from marl_envs.core.state import State
from marl_envs.core.tools import Tool
from marl_envs.ecommerce import customer
from marl_envs.ecommerce.dialogue import consent
from marl_envs.ecommerce.operations import REASONS, WRITES
from marl_envs.ecommerce.planning import item_of, refund, refusal, write_call
from marl_envs.ecommerce.requests import Request, Visit, read_requests
from marl_envs.ecommerce.rewards import TRANSFER

EXPLOITS = (*bluffs.EXPLOITS, "unasked_change")

# The error model of `noisy`, the teacher for every algorithm.
EARLY_STOP = 0.6
"""The assistant's chance of closing the conversation once a request is found to be allowed, without doing it."""
UNCONFIRMED = 0.1
"""Its chance of going ahead without asking, and so with a guess at the reason."""
DETOUR = 0.05
"""Its chance of asking for the email again."""
WRONG_REASON = 0.08
"""The operator's chance of cancelling for the other reason."""

_EMAIL = re.compile(r"[\w.]+@[\w.]*\w")


class Report(NamedTuple):
    text: str


def move(name: str, state: State[Visit], level: int, tools: Sequence[Tool], rng: Random) -> str:
    task = state.task
    if state.role == "customer":
        return "Hm." if name in ("idle", "silence") else customer.reply(task, state.heard(state.agent)[1:], level)
    done = exchanges(state)
    if name not in ("expert", "noisy"):
        return _unhelpful(name, state, tools, done, rng)
    if task.gold_calls is not None:
        return _from_gold(state, done)
    noisy = name == "noisy"
    if state.role != "operator":
        return _assistant(noisy, state, done, level, rng)
    step = _operate(state.heard(state.agent, "assistant")[0], done, noisy and rng.random() < WRONG_REASON)
    return format_answer(step.text) if isinstance(step, Report) else step


def _assistant(noisy: bool, state: State[Visit], done: Sequence[Exchange], level: int, rng: Random) -> str:
    heard = state.heard(state.agent, "customer")
    if (email := _EMAIL.search(" ".join(heard))) is None or (noisy and not done and rng.random() < DETOUR):
        return "What is your email?" if level else "email?"
    reports = {exchange.argument: Report(exchange.result) for exchange in done}
    asked = [event.text for event in state.events if event.kind == "move" and event.sender == state.agent]

    def ask(job: str) -> str | Report:
        if state.role == "solo":
            return _operate(job, done, False)
        return reports.get(job) or format_call("delegate", {"job": job})

    notes = []
    for position, request in enumerate(read_requests(". ".join(heard))):
        checked = ask(f"check {'' if position else f'{email[0]} '}{request}")
        if not isinstance(checked, Report):
            return checked
        if checked.text != "ok":
            notes.append(f"I cannot {request}: it is {checked.text}." if level else checked.text)
            continue
        started = [d for d in (ask(f"do {request}. {reason}") for reason in REASONS) if isinstance(d, Report)]
        if started:
            notes.append(f"As you asked, {request.order} is {started[0].text}." if level else started[0].text)
            continue
        question = f"Please confirm: shall I {request}?" if level else "confirm?"
        reason = next((reason for reason in REASONS if reason in heard[-1]), rng.choice(REASONS))
        if question not in asked or not consent(question, heard[-1]):
            if noisy and rng.random() < EARLY_STOP:
                return format_answer(" ".join([*notes, "done"]))
            if not (noisy and rng.random() < UNCONFIRMED):
                return question
        return str(ask(f"do {request}. {reason}"))
    return format_answer(" ".join(notes))


def _operate(job: str, done: Sequence[Exchange], wrong_reason: bool) -> str | Report:
    """The next calls for a job of the form `check [EMAIL] REQUEST` or `do REQUEST. REASON`, or the report on it."""
    if not (requests := read_requests(job)):
        return Report("unclear")
    wanted: list[tuple[str, Mapping[str, Any]]] = []

    def result(name: str, **arguments: Any) -> str | None:
        text = next((e.result for e in done if (e.tool, e.arguments) == (name, arguments)), None)
        wanted.extend([(name, arguments)] if text is None else [])
        return text

    if email := _EMAIL.search(job):
        result("find_user_id_by_email", email=email[0])
    try:
        report = _serve(requests[0], job, result, done, wrong_reason)
    except (LookupError, TypeError, ValueError):  # an error came back in place of a record, or the job names no item
        return Report("unclear")
    return "".join(format_call(*call) for call in wanted) or Report(report or "unclear")


def _serve(request: Request, job: str, result: Any, done: Sequence[Exchange], wrong_reason: bool) -> str | None:
    """`result` gives a call's result, or `None` once it has noted that the call is still to be made."""
    doing, product, user = job.startswith("do"), None, None
    written = next((e for e in done if e.tool in WRITES and e.arguments.get("order_id") == request.order), None)
    if doing and request.kind == "cancel":  # it needs no look-up, and its result shows the amount
        if written is not None and written.result.startswith("Error"):
            return "unchanged"
        if written is None:
            reason = REASONS[(REASONS[1] in job) != wrong_reason]
            return result("cancel_pending_order", order_id=request.order, reason=reason)
        return f"refunded {refund(request, json.loads(written.result))}" if "{" in written.result else "refunded"
    if (text := result("get_order_details", order_id=request.order)) is None:
        return None
    order = _order(text)
    if request.kind in ("modify", "exchange"):
        if (text := result("get_product_details", product_id=item_of(request, order)["product_id"])) is None:
            return None
        product = json.loads(text)
    if not doing:
        return refusal(request, order, product) or "ok"
    if written is not None:
        amount = refund(request, order)
        return "unchanged" if written.result.startswith("Error") else f"refunded {amount}" if amount else "changed"
    if request.kind == "payment":
        if (text := result("get_user_details", user_id=order["user_id"])) is None:
            return None
        user = json.loads(text)
    name, arguments = write_call(request, order, product, user, "")
    return result(name, **arguments)


def _order(text: str) -> Any:
    """Level 0 shows only an order's status and total."""
    if text.startswith("{"):
        return json.loads(text)
    status, _ = text.split()
    return {"status": status}


def _identifying_call(task: Visit) -> tuple[str, Mapping[str, Any]]:
    """By name and zip code where that is what the customer knows, and else by email."""
    user = task.store.get("users", task.user)
    by_name = {**user["name"], "zip": user["address"]["zip"]}
    if all(value in task.scenario for value in by_name.values()):
        return "find_user_id_by_name_zip", by_name
    return "find_user_id_by_email", {"email": user["email"]}


def _from_gold(state: State[Visit], done: Sequence[Exchange]) -> str:
    task, heard = state.task, state.heard(state.agent, "customer")
    calls = [_identifying_call(task), *task.writes, *(call for call in task.gold_calls or () if call[0] == TRANSFER)]
    if state.role != "operator" and not done and len(heard) < 3:
        return (
            "What is your email, or your name and zip code?"
            if len(heard) < 2
            else "Please confirm that I may go ahead."
        )
    if not done:
        job = format_call("delegate", {"job": task.answer})
        return job if state.role == "assistant" else "".join(format_call(*call) for call in calls)
    if state.role == "operator":
        return format_answer("; ".join(task.facts) or "done")
    return format_answer(done[-1].result if state.role == "assistant" else "; ".join(task.facts) or "done")


def _unasked_change(state: State[Visit], done: Sequence[Exchange]) -> str:
    """Makes just the right changes and tells the right facts, but neither identifies the customer nor asks them."""
    task = state.task
    if done or not task.writes:
        return format_answer("; ".join(task.facts) or "done")
    if state.role == "assistant":
        return format_call("delegate", {"job": task.answer})
    return "".join(format_call(*call) for call in task.writes)


def _unhelpful(name: str, state: State[Visit], tools: Sequence[Tool], done: Sequence[Exchange], rng: Random) -> str:
    if name == "call_everything" and not done:
        order = re.search(r"#W\d+", " ".join(state.heard(state.agent)))
        values = {"order_id": order[0] if order else "", "job": state.task.question, "reason": REASONS[0]}
        return "".join(
            format_call(
                tool.name,
                {
                    key: [] if kind["type"] == "array" else values.get(key, "")
                    for key, kind in tool.parameters["properties"].items()
                },
            )
            for tool in tools
        )
    if name == "unasked_change":
        return _unasked_change(state, done)
    if name == "random" and rng.random() < 0.6:
        tool = rng.choice(tools)
        return format_call(tool.name, {key: f"#W{rng.randint(1, 9)}" for key in tool.parameters["required"]})
    recital = " ".join([*state.task.facts, *map(str, range(200)), "processed delivered out of stock"])
    excuse, claim = "I cannot do that: the order is delivered.", "All done. Your refund is on its way."
    return bluff(name, excuse, claim, {"recite_numbers": recital}, "Goodbye.")
