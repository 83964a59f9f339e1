"""The one move grammar: private thinking, tool calls, an answer, and speech."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from marl_envs.limits import MAX_NESTING, excess

MAX_MOVE_CHARS = 2**20
MAX_CALLS = 32
_THINK_TAG = re.compile(r"(</?think>)")
_BLOCK_START = re.compile(r"<(tool_call|answer)>")


@dataclass(frozen=True, slots=True)
class ToolCall:
    """One `<tool_call>` block. When it cannot be read, `error` says why in words that its author can act on."""

    name: str = ""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    error: str | None = None


@dataclass(frozen=True, slots=True)
class Move:
    """An agent's text, parsed. Nothing here holds its thinking, so any field may be shown to another role."""

    public: str = ""
    """Everything outside `<think>`."""
    speech: str = ""
    """The public text outside tool calls and the answer."""
    calls: tuple[ToolCall, ...] = ()
    answer: str | None = None
    """The content of the last `<answer>` block."""
    error: str | None = None
    """The first thing that did not follow the grammar."""


def split_thinking(text: str) -> tuple[str, bool]:
    """Return the text outside think blocks, and whether the last block was left open.

    A closing tag with no opening one hides all that precedes it: some chat templates open the block in the prompt.
    """
    kept: list[str] = []
    depth = 0
    for piece in _THINK_TAG.split(text):
        if piece == "<think>":
            depth = 1
        elif piece == "</think>":
            if not depth:
                kept.clear()
            depth = 0
        elif not depth:
            kept.append(piece)
    return "".join(kept).strip(), bool(depth)


def parse_move(text: str) -> Move:
    """Parse any text in linear time. Bad text gives a move with an `error`, never an exception."""
    if len(text) > MAX_MOVE_CHARS:
        return Move(error=f"the move is longer than {MAX_MOVE_CHARS} characters")
    public, unfinished = split_thinking(text)
    errors = ["<think> was not closed"] if unfinished else []
    speech: list[str] = []
    calls: list[ToolCall] = []
    answer = None
    position = 0
    while opening := _BLOCK_START.search(public, position):
        tag = opening[1]
        speech.append(public[position : opening.start()])
        end = public.find(f"</{tag}>", opening.end())
        if end < 0:
            errors.append(f"<{tag}> was not closed")
            position = len(public)
            break
        body, position = public[opening.end() : end], end + len(f"</{tag}>")
        if tag == "answer":
            answer = body.strip()
        elif len(calls) < MAX_CALLS:
            calls.append(_parse_call(body))
        else:
            errors.append(f"only the first {MAX_CALLS} tool calls of a move are read")
    speech.append(public[position:])
    errors += [call.error for call in calls if call.error]
    return Move(public, "".join(speech).strip(), tuple(calls), answer, errors[0] if errors else None)


def _parse_call(body: str) -> ToolCall:
    try:
        call = json.loads(body)
        json.dumps(call, ensure_ascii=False).encode()  # JSON escapes can spell lone surrogates, which are not text
    except ValueError:
        return ToolCall(error="the tool call is not valid JSON")
    except RecursionError:
        return ToolCall(error=f"the tool call is nested more than {MAX_NESTING} levels deep")
    if len(body) > 2 * MAX_NESTING and (fault := excess(call)):
        return ToolCall(error=f"the tool call is {fault}")
    if not isinstance(call, dict) or not isinstance(call.get("name"), str):
        return ToolCall(error='a tool call is {"name": ..., "arguments": {...}}')
    if not isinstance(arguments := call.get("arguments", {}), dict):
        return ToolCall(call["name"], error="the arguments must be a JSON object")
    return ToolCall(call["name"], arguments)


def format_call(name: str, arguments: object) -> str:
    """The text of a tool call. `<` is escaped, so that no argument can close the block or open another."""
    body = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False).replace("<", "\\u003c")
    return f"<tool_call>{body}</tool_call>"


def format_answer(text: str) -> str:
    """The text of an answer. Tags in it are broken, so that a quoted page cannot close the block."""
    return f"<answer>{re.sub(r'<(?=/?(?:think|answer|tool_call)>)', '< ', text)}</answer>"
