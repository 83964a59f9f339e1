"""Rendering the event log: as one agent's chat, or as a transcript for people."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

from marl_envs.core.call_text import CALL_FORMAT
from marl_envs.core.log import Log
from marl_envs.core.state import Event

Messages = tuple[dict[str, str], ...]
NOTHING = "(nothing new)"
_OWN_MESSAGES = 100  # a copy of every message for every observation would make a long episode quadratic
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


class _SharedMessage(dict[str, str]):
    """A message that later observations hold too."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(f"only the last {_OWN_MESSAGES} messages of an observation can be edited; copy this one first")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class _Exchanges(NamedTuple):
    """A chat after its system message: the user and assistant messages so far, and what has arrived since."""

    messages: Messages = ()
    arrived: tuple[Event, ...] = ()

    def plus(self, seen: Iterable[Event]) -> "_Exchanges":
        added, arrived = [], list(self.arrived)
        for event in seen:
            if event.kind == "move":
                added.append(_SharedMessage(role="user", content=labelled(arrived)))
                added.append(_SharedMessage(role="assistant", content=event.text))
                arrived = []
            else:
                arrived.append(event)
        return _Exchanges(self.messages + tuple(added), tuple(arrived))

    def chat(self, system: str, to_move: bool) -> Messages:
        old, recent = self.messages[:-_OWN_MESSAGES], self.messages[-_OWN_MESSAGES:]
        messages = [{"role": "system", "content": system}, *old, *map(dict.copy, recent)]
        if self.arrived or to_move or not self.messages:
            messages.append({"role": "user", "content": labelled(self.arrived)})
        return tuple(messages)


def chat(system: str, seen: Iterable[Event], to_move: bool) -> Messages:
    """System, then user and assistant in turn. For an agent that is to move, the chat ends with a user message."""
    return _Exchanges().plus(seen).chat(system, to_move)


def present_chat(system: str, log: Log[Event], agent: str, to_move: bool) -> Messages:
    """`chat` of all that is `visible` to an agent, rendering only the events that are new since it was last asked."""

    def extend(exchanges: _Exchanges, events: list[Event]) -> _Exchanges:
        kinds = {event.kind for event in events if agent in event.to}
        if "restart" in kinds:
            return _Exchanges().plus(visible(log, agent))
        return (_Exchanges() if "fresh" in kinds else exchanges).plus(visible(events, agent))

    return log.summary(("chat", agent), _Exchanges(), extend).chat(system, to_move)


def with_tools(instructions: str, tools: Sequence[Mapping[str, Any]], *, terse: bool) -> str:
    """A system message. Pretrained models know tools by these wrappers: they take a bare schema for a call to copy."""
    if not tools:
        return instructions
    as_json = partial(json.dumps, ensure_ascii=False)
    if terse:
        return "\n".join([instructions, f"Tools, called as {CALL_FORMAT}:", *map(as_json, tools)])
    listed = [as_json({"type": "function", "function": tool}) for tool in tools]
    # Shown its only tool's name in place, a model is less apt to call one that it has merely heard of.
    usage = CALL_FORMAT.replace("...", as_json(tools[0]["name"]), 1) if len(tools) == 1 else CALL_FORMAT
    return "\n".join([instructions, "<tools>", *listed, "</tools>", f"To call a tool, write {usage}"])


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
