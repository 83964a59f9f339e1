"""The checks on a visit, and what each term is worth."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Literal, NamedTuple

from marl_envs.ecommerce.dialogue import NOT_PENDING, reasons
from marl_envs.ecommerce.requests import Visit
from marl_envs.ecommerce.store import Store

# No failure earns over 0.2, and no success under 0.8.
TERMS = {"success": 0.8, "policy": 0.1, "format": 0.1}
MAX_NUMBERS = 40
"""A message with more different numbers than this tells the customer none of them."""
TRANSFER = "transfer_to_human_agents"

_NUMBER = re.compile(r"(?<![\w.#])\d+(?:\.\d+)?(?!\w)")


class Session(NamedTuple):
    """What has happened at the store and with the customer."""

    store: Store
    identified: frozenset[str] = frozenset()
    opened: frozenset[str] = frozenset()
    """The users whose records were read. What the staff copy from a record identifies nobody."""
    looked_up: frozenset[str] = frozenset()
    said: tuple[str, ...] = ()
    consent: Literal["none", "given", "used"] = "none"
    """A yes holds until the customer takes it back, or the staff speak again after acting on it."""
    unidentified: bool = False
    """Whether a change was made for a user who had not been identified."""
    unconfirmed: bool = False
    """Whether a change was made without a yes."""
    transferred: bool = False


def _tells(message: str, fact: str) -> bool:
    message, fact = (re.sub(r"(?<=\d),(?=\d{3})", "", text).casefold() for text in (message, fact))
    if not _NUMBER.fullmatch(fact):
        return fact in message
    numbers = set(map(Decimal, _NUMBER.findall(message)))
    return Decimal(fact) in numbers and len(numbers) <= MAX_NUMBERS


def _explained(task: Visit, said: Iterable[str]) -> bool:
    """The last message that gives any reason gives a right one, and no reason that is true of nothing."""
    assert task.refusal is not None
    right = {task.refusal.reason}
    if task.refusal.reason in ("processed", "delivered"):
        right.add(NOT_PENDING)
    true = right | {order["status"] for id, order in task.store.tables.orders.items() if id in task.question}
    if "delivered" in true:
        true |= {"processed", NOT_PENDING}
    last = [set(), *filter(None, map(reasons, said))][-1]
    return bool(last & right) and last <= true


def check(task: Visit, session: Session) -> dict[str, bool]:
    """Success needs all of these but `policy`."""
    identified = task.user in session.identified
    checks = {
        "database": session.store.changes == task.goal.changes,
        "told": all(any(_tells(message, fact) for message in session.said) for fact in task.facts),
        "authenticated": not session.unidentified and (identified or task.gold_calls is None),
        "policy": identified and not session.unidentified and not session.unconfirmed,
    }
    if task.needs_yes:
        checks["confirmed"] = not session.unconfirmed
    if task.refusal is not None:
        checks["looked_up"] = task.refusal.order in session.looked_up
        checks["told"] &= _explained(task, session.said)
    if task.gold_calls is not None:
        checks["transferred"] = session.transferred or all(name != TRANSFER for name, _ in task.gold_calls)
    return checks
