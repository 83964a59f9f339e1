"""Parts of the games' keys. They keep what is known and what is still to do, and forget how and when it came about."""

import re
from collections.abc import Hashable

from marl_envs.core.delegation import Job
from marl_envs.core.state import Event, State

# A number keeps its point and its factorial. Other marks that end or quote a sentence are dropped.
_TOKEN = re.compile(r"""\.?\d+(?:[.,:]\d+)*!?|\w+|[^\w\s.,;:!?'"]""")


def plain(text: str) -> str:
    """`text` without its case, its spacing and the punctuation of its sentences."""
    return " ".join(_TOKEN.findall(text.casefold()))


def learned(state: State, agent: str) -> tuple[tuple[str, str], ...]:
    """The senders and texts that `agent` has been told in its present context, in no order and each once.

    The opening is left out, since the task decides it, and so are the rules' own reminders and complaints.
    """

    def extend(earlier: frozenset[tuple[str, str]], events: list[Event]) -> frozenset[tuple[str, str]]:
        known = set(earlier)
        for event in events:
            if agent in event.to and event.kind == "fresh":
                known.clear()
            elif agent in event.to and event.kind in ("message", "result") and event.turn >= 0:
                known.add((event.sender, plain(event.text)))
        return frozenset(item for item in known if item[0] != "rules")

    return tuple(sorted(state.events.summary(("learned", agent), frozenset[tuple[str, str]](), extend)))


def desk_key(state: State, leader: str) -> tuple[Hashable, ...]:
    """A `DelegationGame`'s situation but for its world: the jobs, and what the `leader` and the acting agent know."""
    desk = state.data
    jobs = [(job.worker, plain(job.text), job.moves) if isinstance(job, Job) else job for job in desk.queue]
    known = [learned(state, agent) for agent in dict.fromkeys([leader, state.agent])]
    return state.task.id, state.agent, tuple(known), tuple(jobs), tuple(sorted(desk.sloppy))
