"""What a customer wants, as a task and as sentences."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from marl_envs.data.tasks import Task
from marl_envs.ecommerce.store import Store

Calls = tuple[tuple[str, Mapping[str, Any]], ...]

_SENTENCES = {
    "cancel": "cancel {order}",
    "address": "send {order} to {value}",
    "payment": "pay for {order} with my {value} instead",
    "modify": "change the {product} in {order} to {value}",
    "return": "take back the {product} from {order}",
    "exchange": "exchange the {product} from {order} for {value}",
}
_SLOTS = {"order": r"(?P<order>#W\d+)", "product": r"(?P<product>[a-z ]+?)", "value": r"(?P<value>[^.?]+)"}
_PATTERNS = {kind: re.compile(sentence.format(**_SLOTS)) for kind, sentence in _SENTENCES.items()}


class Request(NamedTuple):
    kind: str
    order: str
    product: str = ""
    value: str = ""

    def __str__(self) -> str:
        return _SENTENCES[self.kind].format(**self._asdict())


def read_requests(text: str) -> list[Request]:
    """The requests that a text words as `str` does. A later one for an order replaces an earlier."""
    found = sorted(
        (m.start(), Request(kind, **m.groupdict())) for kind, p in _PATTERNS.items() for m in p.finditer(text)
    )
    return list({request.order: request for _, request in found}.values())


class Refusal(NamedTuple):
    order: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Visit(Task):
    """`question` is the customer's first message, and `answer` describes the gold changes."""

    store: Store = field(repr=False, compare=False)
    goal: Store = field(repr=False, compare=False)
    user: str
    scenario: str
    """All that the customer knows."""
    facts: tuple[str, ...] = ()
    """What the customer must be told."""
    policy: str = ""
    needs_yes: bool = field(default=True, repr=False)
    """Whether a change fails unless the customer was asked and agreed."""
    writes: Calls = field(default=(), repr=False, compare=False)
    """The calls that make the gold changes."""

    email: str = ""
    reason: str = ""
    second_thought: Request | None = None
    """What the customer asks for instead, when first asked to confirm."""
    refusal: Refusal | None = None

    identity: str = ""
    """For a loaded task: what the customer says of themselves."""
    gold_calls: Calls | None = None
    """For a loaded task."""

    @property
    def content(self) -> str:
        if self.gold_calls is not None:
            return self.scenario
        # Each generated task has a store of its own.
        orders = self.store.tables.orders.values()
        return repr((self.scenario, [(order["status"], order["payment_history"][0]["amount"]) for order in orders]))
