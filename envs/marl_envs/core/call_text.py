"""Tool calls as text: how they are written, and the ways in which real models write them."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from marl_envs.limits import MAX_NESTING, excess

MAX_CALLS = 32
CALL_FORMAT = '<tool_call>{"name": ..., "arguments": {...}}</tool_call>'
_ARGUMENT_KEYS = {"arguments", "parameters"}  # Llama's models write the second
_OTHER_KEYS = {"name", "id", "type"}
_BEFORE_JSON = re.compile(r"\s*+(?:<\|python_tag\|>|\[TOOL_CALLS\]|```(?:json)?)?\s*+")
_AFTER_JSON = re.compile(r"[\s,;]*+(?:```\s*+\Z)?")
OTHER_DIALECT = re.compile(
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
"""Finds an attempt at a call that has no `<tool_call>` tag."""


@dataclass(frozen=True, slots=True)
class ToolCall:
    """One call. When it cannot be read, `error` says why in words that its author can act on."""

    name: str = ""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    error: str | None = None


def format_call(name: str, arguments: object) -> str:
    """The text of a tool call. `<` is escaped, so that no argument can close the block or open another."""
    body = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False).replace("<", "\\u003c")
    return f"<tool_call>{body}</tool_call>"


def calls_in_block(body: str) -> list[ToolCall]:
    """What stands between the two tags: a call, a list of calls, or several in a row. Bad JSON spoils them all."""
    try:
        items = [item for listed, _ in _json_values(body) for item in listed]
    except ValueError:
        return [ToolCall(error="the tool call is not valid JSON")]
    except OverflowError:
        return [ToolCall(error="the tool call has a number that is not finite, or too large")]
    except RecursionError:
        return [ToolCall(error=f"the tool call is nested more than {MAX_NESTING} levels deep")]
    return _calls(items, len(body)) or [ToolCall(error="the tool call is empty")]


def leading_calls(text: str) -> tuple[list[ToolCall], str]:
    """The whole calls with which `text` begins, and the rest of it. No tags vouch for these, so their keys must."""
    items: list[Any] = []
    position = 0
    with suppress(ValueError, OverflowError, RecursionError):
        for listed, end in _json_values(text):
            if not listed or not all(map(_has_only_a_calls_keys, listed)):
                break
            items += listed
            position = end
    return _calls(items, position), text[position:]


def _number(text: str) -> float | int:
    """Python's JSON reader would let in NaN, and numbers that overflow as soon as anything computes with them."""
    if not math.isfinite(float(text)):
        raise OverflowError
    return int(text) if text.lstrip("-").isdecimal() else float(text)


_read_json = json.JSONDecoder(parse_constant=_number, parse_float=_number, parse_int=_number).raw_decode


def _json_values(text: str) -> Iterator[tuple[list[Any], int]]:
    """Each JSON value in turn, as a list, with where it ends. One more than a move may have is enough."""
    position = _skip(_BEFORE_JSON, text, 0)
    for _ in range(MAX_CALLS + 1):
        if position == len(text):
            return
        value, end = _read_json(text, position)
        json.dumps(value, ensure_ascii=False).encode()  # JSON escapes can spell lone surrogates, which are not text
        position = _skip(_AFTER_JSON, text, end)
        yield value if isinstance(value, list) else [value], position


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    found = pattern.match(text, position)
    return found.end() if found else position


def _has_only_a_calls_keys(item: Any) -> bool:
    """A tool's schema, which a model may recite, has a description too."""
    if not isinstance(item, dict) or "name" not in item:
        return False
    return bool(item.keys() & _ARGUMENT_KEYS) and item.keys() <= _ARGUMENT_KEYS | _OTHER_KEYS


def _calls(items: list[Any], characters: int) -> list[ToolCall]:
    """The calls of `items`, which were written in so many `characters`. A short text can break no limit."""
    return [_call(item, may_exceed=characters > 2 * MAX_NESTING) for item in items[: MAX_CALLS + 1]]


def _call(item: Any, *, may_exceed: bool) -> ToolCall:
    if may_exceed and (fault := excess(item)):
        return ToolCall(error=f"the tool call is {fault}")
    if not isinstance(item, dict) or not isinstance(item.get("name"), str):
        return ToolCall(error='a tool call is {"name": ..., "arguments": {...}}')
    arguments = item.get("arguments", item.get("parameters", {}))
    if not isinstance(arguments, dict):
        return ToolCall(item["name"], error="the arguments must be a JSON object")
    if len(item) > 1 and not item.keys() & {*_ARGUMENT_KEYS, "id", "type"}:
        return ToolCall(item["name"], error='the arguments belong under the key "arguments"')
    return ToolCall(item["name"], arguments)
