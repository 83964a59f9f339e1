"""Rendering the event log: as one agent's chat, or as a transcript for people."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from marl_envs.core.moves import CALL_FORMAT
from marl_envs.core.state import Event

Messages = tuple[dict[str, str], ...]
NOTHING = "(nothing new)"
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def visible(
    events: Iterable[Event],
    agent: str,
    before: int | None = None,
    without: Collection[int] = (),
    undo_restarts: Collection[int] = (),
) -> list[Event]:
    """The moves, messages and tool results in an agent's context."""
    seen: list[Event] = []
    for event in events:
        if before is not None and event.turn >= before:
            break
        if agent not in event.to:
            continue
        if event.kind == "fresh":
            seen.clear()
        elif event.turn in without:
            continue
        elif event.kind != "restart":
            seen.append(event)
        elif event.turn not in undo_restarts:
            seen = [old for old in seen if old.kind != "move" or old.turn == event.turn]
    return seen


def labelled(events: Iterable[Event]) -> str:
    return "\n".join(f"[{event.sender}] {event.text}" for event in events) or NOTHING


def chat(system: str, seen: Iterable[Event], to_move: bool) -> Messages:
    """System, then user and assistant in turn. For an agent that is to move, the chat ends with a user message."""
    messages = [{"role": "system", "content": system}]
    arrived: list[Event] = []
    for event in seen:
        if event.kind == "move":
            messages += [{"role": "user", "content": labelled(arrived)}, {"role": "assistant", "content": event.text}]
            arrived = []
        else:
            arrived.append(event)
    if arrived or to_move or len(messages) == 1:
        messages.append({"role": "user", "content": labelled(arrived)})
    return tuple(messages)


def with_tools(instructions: str, tools: Sequence[Mapping[str, Any]]) -> str:
    if not tools:
        return instructions
    usage = f"Tools, called as {CALL_FORMAT}:"
    return "\n".join([instructions, usage, *(json.dumps(tool, ensure_ascii=False) for tool in tools)])


def printable(text: str) -> str:
    """Spell out control characters, so that a model's text cannot drive a terminal."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def transcript(events: Iterable[Event], speakers: Collection[str]) -> str:
    """Every move in full, and what the game itself said. Relays of the `speakers`' own words are not repeated."""
    lines = [
        f"{event.sender}: {event.text}".replace("\n", "\n    ")
        for event in events
        if event.kind == "move" or (event.kind in ("message", "result") and event.sender not in speakers)
    ]
    return printable("\n".join(lines))
