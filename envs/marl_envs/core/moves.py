"""The one move grammar: private thinking, tool calls, an answer, and speech."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from marl_envs.core.thinking import JSON_CALL, MARKER, split_thinking
from marl_envs.limits import MAX_NESTING, excess

MAX_MOVE_CHARS = 2**20
MAX_CALLS = 32
MAX_BLOCKS = 4096
_SHORT_MOVE = 512
CALL_FORMAT = '<tool_call>{"name": ..., "arguments": {...}}</tool_call>'
_BLOCK_START = re.compile(r"<(tool_call|answer)>")
_BLOCK_TAGS = {tag: re.compile(f"<(/?){tag}>") for tag in ("tool_call", "answer")}
_ANY_TAG = re.compile(f"</?(?:tool_call|answer)>|{MARKER.pattern}")
# What follows an opening tag that a sentence only names: "in <answer> tags", "between <answer> and </answer>".
_NAMED_ALONE = re.compile(r"""[`'",.:;)]| [a-z(]""")
_NAMED_PAIR = re.compile(r"`? and `?</\w+>| ?(?:\.\.\.|\u2026)? ?</\w+>(?:`| (?:tag|block|format))")
_OTHER_DIALECT = re.compile(
    r"""
    <\|python_tag\|> | \[TOOL_CALLS\] | to=functions\. | <function[=_] | <\|content_invoke_tool
    | <[|\uff5c]?tool[_\u2581]?calls?(?!>)[|\uff5c_\u2581] | <\|tool_call> | <tool_calls> | <toolcall>
    | <[^<>\n]{0,12}invoke\ name= | <\|START_ACTION\|>
    | "name"\s*+:\s*+"[^"\n]{1,200}+"\s*+,\s*+"(?:arguments|parameters|args)"\s*+:  # JSON, bare or in a fence
    | ^\[[\w.]{2,200}+\((?:\w++\ ?=|\)[,\]])  # [forecast(city=...)]
    | ^[\w.]{2,200}+\(\w++\ ?=\ ?["']  # forecast(city="...") on a line of its own
    """,
    re.VERBOSE | re.MULTILINE | re.IGNORECASE,
)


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
    """Everything but the thinking."""
    speech: str = ""
    """The public text outside tool calls and the answer."""
    calls: tuple[ToolCall, ...] = ()
    answer: str | None = None
    """The content of the last `<answer>` block."""
    error: str | None = None
    """The first thing that did not follow the grammar."""
    attempted_call: bool = False
    """Whether it tries to call a tool at all: also with a block left open, or in another model family's format."""


def parse_move(text: str) -> Move:
    """Parse any text in linear time. Bad text gives a move with an `error`, never an exception."""
    # Short moves recur, within a group and whenever a history is read again. A call's arguments must not be shared.
    return _parse_short(text) if len(text) <= _SHORT_MOVE and "<tool_call>" not in text else _parse(text)


def _parse(text: str) -> Move:
    if len(text) > MAX_MOVE_CHARS:
        return Move(error=f"the move is longer than {MAX_MOVE_CHARS} characters")
    public, left_open = split_thinking(text)
    if public.count("<answer>") + public.count("<tool_call>") > MAX_BLOCKS:
        return Move(error=f"the move has more than {MAX_BLOCKS} tags", attempted_call="<tool_call>" in public)
    speech, blocks = _split_blocks(public)
    errors = [f"{left_open} was not closed"] if left_open else []
    calls: list[ToolCall] = []
    answer, attempted_call = None, False
    for tag, body in blocks:
        attempted_call = attempted_call or tag == "tool_call"
        if body is None:
            errors.append(f"<{tag}> was not closed")
        elif tag == "answer":
            answer = body.strip()
        elif len(calls) < MAX_CALLS:
            calls.append(_parse_call(body))
        else:
            errors.append(f"only the first {MAX_CALLS} tool calls of a move are read")
    errors += [call.error for call in calls if call.error]
    if not attempted_call and _OTHER_DIALECT.search(speech):
        attempted_call = True
        errors.append(f"a tool call is written as {CALL_FORMAT}")
    return Move(public, speech, tuple(calls), answer, errors[0] if errors else None, attempted_call)


_parse_short = lru_cache(maxsize=4096)(_parse)


def _split_blocks(public: str) -> tuple[str, list[tuple[str, str | None]]]:
    """The text outside the blocks, and each block's tag and body. A block that was left open has no body."""
    speech: list[str] = []
    blocks: list[tuple[str, str | None]] = []
    position, speaking = 0, True
    while opening := _BLOCK_START.search(public, position):
        tag, inside = opening[1], opening.end()
        if speaking:
            speech.append(public[position : opening.start()])
        end = _block_end(public, opening)
        named = (_NAMED_PAIR if end else _NAMED_ALONE).match(public, inside)
        if named:
            speech.append(public[opening.start() : named.end()])
            position, speaking = named.end(), True
        else:
            blocks.append((tag, public[inside : end - len(f"</{tag}>")] if end else None))
            position, speaking = end or inside, bool(end)
    if speaking:
        speech.append(public[position:])
    return "".join(speech).strip(), blocks


def _block_end(public: str, opening: re.Match[str]) -> int | None:
    """Just after the closing tag, unless the same tag opens again first."""
    if call := JSON_CALL.match(public, opening.start()):
        return call.end()
    following = _BLOCK_TAGS[opening[1]].search(public, opening.end())
    return following.end() if following and following[1] else None


def _number(text: str) -> float | int:
    """Python's JSON reader would let in NaN, and numbers that overflow as soon as anything computes with them."""
    if not math.isfinite(float(text)):
        raise OverflowError
    return int(text) if text.lstrip("-").isdecimal() else float(text)


_read_json = json.JSONDecoder(parse_constant=_number, parse_float=_number, parse_int=_number).decode


def _parse_call(body: str) -> ToolCall:
    try:
        call = _read_json(body)
        json.dumps(call, ensure_ascii=False).encode()  # JSON escapes can spell lone surrogates, which are not text
    except ValueError:
        return ToolCall(error="the tool call is not valid JSON")
    except OverflowError:
        return ToolCall(error="the tool call has a number that is not finite, or too large")
    except RecursionError:
        return ToolCall(error=f"the tool call is nested more than {MAX_NESTING} levels deep")
    if len(body) > 2 * MAX_NESTING and (fault := excess(call)):
        return ToolCall(error=f"the tool call is {fault}")
    if not isinstance(call, dict) or not isinstance(call.get("name"), str):
        return ToolCall(error='a tool call is {"name": ..., "arguments": {...}}')
    arguments = call.get("arguments", call.get("parameters", {}))  # Llama's models write the second
    if not isinstance(arguments, dict):
        return ToolCall(call["name"], error="the arguments must be a JSON object")
    if len(call) > 1 and not call.keys() & {"arguments", "parameters", "id", "type"}:
        return ToolCall(call["name"], error='the arguments belong under the key "arguments"')
    return ToolCall(call["name"], arguments)


def format_call(name: str, arguments: object) -> str:
    """The text of a tool call. `<` is escaped, so that no argument can close the block or open another."""
    body = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False).replace("<", "\\u003c")
    return f"<tool_call>{body}</tool_call>"


def format_answer(text: str) -> str:
    """The text of an answer. Tags in it are broken, so that a quoted page cannot close the block."""
    broken = _ANY_TAG.sub(lambda tag: f"{tag[0][0]} {tag[0][1:]}", text)
    return f"<answer>{broken}</answer>"
