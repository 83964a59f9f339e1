"""The immutable state of an episode. Every method returns a new state, which is what makes forks free."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from random import Random
from typing import Any, Generic, Literal, NamedTuple, Self, TypeVar

from marl_envs.core.log import Log
from marl_envs.data.tasks import Task

TaskT = TypeVar("TaskT", bound=Task)
Kind = Literal["move", "message", "result", "restart", "fresh", "malformed"]


def role_of(agent: str) -> str:
    """`reasoner_0` plays the role `reasoner`."""
    return agent.rpartition("_")[0]


class Event(NamedTuple):
    turn: int
    """The move that caused it, counted from 0; -1 for the opening."""
    kind: Kind
    sender: str
    to: tuple[str, ...]
    text: str


class Payment(NamedTuple):
    turn: int
    agent: str
    term: str
    value: float


@dataclass(frozen=True, slots=True)
class Outcome:
    success: bool
    score: float
    checks: Mapping[str, bool]
    reason: str
    truncated: bool = False


@dataclass(frozen=True, slots=True)
class State(Generic[TaskT]):
    """An episode at one moment. It never changes: its methods return the next state."""

    task: TaskT
    agent: str
    """Whose turn it is."""
    data: Any = None
    """Whatever else the game tracks. It must be immutable."""
    turn: int = 0
    """How many moves have been made, the one being applied included."""
    events: Log[Event] = field(default_factory=Log)
    payments: Log[Payment] = field(default_factory=Log)
    outcome: Outcome | None = None
    luck: str = ""
    """The seed of `chance`. The environment sets it before each move."""

    @property
    def role(self) -> str:
        return role_of(self.agent)

    def chance(self, purpose: str = "") -> Random:
        """The generator for the game's own draws in this move. Keep it to draw twice: each call starts it afresh.

        Args:
            purpose: Names an independent generator, so that a draw that only some branches make shifts no other.
        """
        return Random(f"{self.luck}/{self.turn}/{purpose}")

    def with_data(self, data: Any) -> Self:
        # Spelled out here and below, since `dataclasses.replace` would be a large part of a step's time.
        return type(self)(self.task, self.agent, data, self.turn, self.events, self.payments, self.outcome, self.luck)

    def pass_to(self, agent: str) -> Self:
        """Give the next turn to `agent`."""
        return type(self)(self.task, agent, self.data, self.turn, self.events, self.payments, self.outcome, self.luck)

    def next_turn(self, luck: str) -> Self:
        """Count a new move, whose chances `luck` decides. The referee does this."""
        turn = self.turn + 1
        return type(self)(self.task, self.agent, self.data, turn, self.events, self.payments, self.outcome, luck)

    def with_move(self, text: str) -> Self:
        """Enter the acting agent's own text in the log. The referee does this before a game applies the move."""
        return self._log("move", self.agent, (self.agent,), text)

    def tell(self, to: str | Iterable[str], text: str, sender: str | None = None) -> Self:
        """Show text to one agent or several. The sender is the acting role unless another label is given."""
        return self._log("message", sender or self.role, (to,) if isinstance(to, str) else tuple(to), text)

    def tool_result(self, to: str, text: str, sender: str) -> Self:
        """Answer the oldest tool call of `to` that has no result yet."""
        return self._log("result", sender, (to,), text)

    def restart(self) -> Self:
        """Drop the acting agent's earlier moves from its context. The present move and all it was told stay."""
        return self._log("restart", self.agent, (self.agent,), "")

    def fresh_context(self, agent: str) -> Self:
        """Empty an agent's context, as for a new delegation."""
        return self._log("fresh", self.agent, (agent,), "")

    def malformed(self, why: str) -> Self:
        """Count the present move as a parse failure. This pays nothing and tells no one."""
        return self._log("malformed", self.agent, (), why)

    def pay(self, agent: str, **terms: float) -> Self:
        """Add named reward terms to any agent's return."""
        paid = self.payments
        for term, value in terms.items():
            paid = paid.plus(Payment(self.turn - 1, agent, term, float(value)))
        return type(self)(self.task, self.agent, self.data, self.turn, self.events, paid, self.outcome, self.luck)

    def end(
        self, success: bool, reason: str, *, score: float | None = None, checks: Mapping[str, bool] | None = None
    ) -> Self:
        """End the episode. The score is 1 or 0 by success unless one is given."""
        outcome = Outcome(bool(success), float(success if score is None else score), dict(checks or {}), reason)
        return type(self)(self.task, self.agent, self.data, self.turn, self.events, self.payments, outcome, self.luck)

    def heard(self, agent: str, sender: str | None = None) -> list[str]:
        """What `agent` was told in its present context, oldest first: all that a fair scripted player may read."""

        def extend(earlier: list[str], events: list[Event]) -> list[str]:
            told = earlier.copy()
            for event in events:
                if agent in event.to:
                    if event.kind == "fresh":
                        told.clear()
                    elif event.kind in ("message", "result") and sender in (None, event.sender):
                        told.append(event.text)
            return told

        return self.events.summary(("heard", agent, sender), list[str](), extend).copy()

    def _log(self, kind: Kind, sender: str, to: tuple[str, ...], text: str) -> Self:
        events = self.events.plus(Event(self.turn - 1, kind, sender, to, text))
        return type(self)(self.task, self.agent, self.data, self.turn, events, self.payments, self.outcome, self.luck)
