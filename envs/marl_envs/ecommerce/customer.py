"""The scripted customer. It answers what was asked, never reads the gold actions, and never ends the episode."""

import re
from collections.abc import Sequence

from marl_envs.ecommerce.dialogue import NOTES, actions, topics
from marl_envs.ecommerce.requests import Request, Visit, read_requests

_ORDER = re.compile(r"\bW\d+")
_PAYMENT = re.compile(r"refund|payment|\bpay\b|\bcard\b|difference", re.IGNORECASE)


def reply(task: Visit, heard: Sequence[str], level: int) -> str:
    """The customer's next message, given all that the staff have said. At level 0 it is a few words."""
    latest = heard[-1]
    asked = topics(latest)
    if task.gold_calls is not None:
        return _from_notes(task, asked)
    requests = read_requests(task.question)
    second_thought = task.second_thought
    if second_thought is not None and any("consent" in topics(message) for message in heard[:-1]):
        requests[0], second_thought = second_thought, None
    wishes = " ".join(f"Please {request}." for request in requests) if level else task.question

    answers = [_identity(task, latest) if level else task.email] if "identity" in asked else []
    if "consent" in asked and not _is_wanted(latest, requests):
        return " ".join([f"No, that is not what I want. {wishes}", *answers])
    if "consent" in asked and second_thought is not None:
        return " ".join([f"Wait, I have changed my mind. Please {second_thought}.", *answers])
    if "consent" in asked:
        answers.insert(0, f"Yes. If you need a reason: {task.reason}." if level else f"yes {task.reason}")
    elif "reason" in asked:
        answers.insert(0, f"My reason: {task.reason}." if level else task.reason)
    if "details" in asked and asked != {"details", "identity"}:
        answers.append(wishes)
    if level and "details" in asked and _PAYMENT.search(latest):
        answers.append("Any refund or difference goes to the order's own payment method.")
    return " ".join(answers) or "That is all I can tell you."


def _from_notes(task: Visit, asked: frozenset[str]) -> str:
    notes = f"{NOTES} {task.scenario}"
    if "consent" not in asked:
        return notes
    return "Yes, I confirm." if asked <= {"consent", "all"} else f"Yes, I confirm. {notes}"


def _identity(task: Visit, question: str) -> str:
    if not re.search(r"\bname|\bzip|\bpostal", question, re.IGNORECASE):
        return f"My email is {task.email}"
    user = task.store.get("users", task.user)
    return f"I am {' '.join(user['name'].values())}, zip code {user['address']['zip']}. My email is {task.email}"


def _is_wanted(proposal: str, requests: Sequence[Request]) -> bool:
    """False when the staff propose only other orders, or only another kind of change."""
    orders, kinds = set(_ORDER.findall(proposal)), actions(proposal)
    own_orders = {request.order.lstrip("#") for request in requests}
    own_kinds = actions(" ".join(map(str, requests)))
    if any(request.kind in ("modify", "exchange") for request in requests):  # people call either by the other's name
        own_kinds |= {"change", "exchange"}
    return (not orders or bool(orders & own_orders)) and (kinds <= {"change"} or bool(kinds & own_kinds))
