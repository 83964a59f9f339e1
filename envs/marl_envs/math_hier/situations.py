"""What of a math episode's past still bears on its answer."""

import re

from marl_envs.core.situations import plain
from marl_envs.core.state import Event, State
from marl_envs.math_hier.players import RESTART
from marl_envs.verifiers.latex import last_box

_LEAD_IN = re.compile(r"^(?:(?:so|then|thus|hence|therefore|now|next|first|we get|we have|this gives) )+")


def standing_work(state: State) -> tuple[str, ...]:
    """The reasoner's lines since its last restart. A line that repeats the one before, as a check does, is left out."""

    def extend(earlier: tuple[str, ...], events: list[Event]) -> tuple[str, ...]:
        lines = list(earlier)
        for event in events:
            if event.kind == "message" and event.sender == "reasoner":
                _, restarted, work = event.text.rpartition(RESTART)
                if restarted:
                    lines.clear()
                for line in map(_bare, work.splitlines()):
                    if line and [line] != lines[-1:]:
                        lines.append(line)
        return tuple(lines)

    return state.events.summary("standing work", tuple[str, ...](), extend)


def ballots(state: State) -> tuple[str, ...]:
    """The answer that each of a panel's replies so far has boxed."""
    replies = (event.text for event in state.events if event.kind == "message" and not event.to)
    return tuple("".join((last_box(reply) or "").split()) for reply in replies)


def _bare(line: str) -> str:
    return _LEAD_IN.sub("", plain(line.replace("$", " ")))
