"""The tools and expected calls in a user's own records, written as chat-completions servers take them."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from marl_envs.core.moves import MAX_CALLS, ToolCall
from marl_envs.core.tools import Tool, ToolError, capped, check_call
from marl_envs.data.records import Record


def read_tools(record: Record) -> tuple[Tool, ...]:
    """`tools` lists objects with a `name`, a `description` and JSON-schema `parameters`."""
    tools: dict[str, Tool] = {}
    for name, entry in _entries(record, "tools"):
        if name in tools:
            raise record.error(f"two tools are named {name!r}")
        given = entry.get("parameters") or entry.get("input_schema") or {"type": "object"}
        try:
            parameters = _schema(_as_json(record, record.as_nested(given, "parameters", dict), "parameters"))
        except ToolError as error:
            raise record.error(f"the parameters of {name!r} {error}") from None
        tools[name] = Tool(name, record.as_text(entry.get("description"), "description"), parameters)
    return tuple(tools.values())


def read_calls(record: Record, tools: Sequence[Tool]) -> tuple[tuple[str, Mapping[str, Any]], ...]:
    """`calls` lists objects with a `name` and `arguments`. Each must be a valid call of one of the tools."""
    calls = []
    for name, entry in _entries(record, "calls"):
        if strays := [key for key in ("args", "kwargs", "parameters", "input") if key in entry]:
            raise record.error(f"the call of {name!r} has {strays[0]!r}; name it 'arguments'")
        given = record.as_nested(entry.get("arguments") or {}, "arguments", dict)
        arguments = json.loads(_as_json(record, given, "arguments"))
        try:
            calls.append((check_call(ToolCall(name, arguments), tools).name, arguments))
        except ToolError as error:
            raise record.error(f"call {len(calls) + 1} is not valid: {error}") from None
    if len(calls) >= MAX_CALLS:
        raise record.error(f"more than {MAX_CALLS - 1} calls")
    return tuple(calls)


def _entries(record: Record, field: str) -> list[tuple[str, dict[str, Any]]]:
    entries, given = [], record.nested(field, list, dict)
    for number, entry in enumerate(given if isinstance(given, list) else [given], 1):
        entry = entry.get("function", entry) if isinstance(entry, dict) else None
        if not (isinstance(entry, dict) and (name := record.as_text(entry.get("name"), "name"))):
            raise record.error(f"item {number} of {field!r} must be an object with a 'name'")
        entries.append((name, entry))
    return entries


def _as_json(record: Record, value: Any, name: str) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False).encode().decode()
    except (TypeError, ValueError) as error:
        raise record.error(f"{name!r} holds what JSON text cannot ({error})") from None


@lru_cache(maxsize=2**12)  # records repeat their tools, and checking a schema takes a millisecond
def _schema(text: str) -> dict[str, Any]:
    from jsonschema import Draft202012Validator, SchemaError

    # The validator would fetch a reference from the network, or fail on it in the middle of an episode.
    if '"$ref":' in text or '"$dynamicRef":' in text:
        raise ToolError("hold a $ref; write out what it refers to")
    try:
        Draft202012Validator.check_schema(schema := json.loads(text))
    except SchemaError as error:
        raise ToolError(f"are not a JSON schema (at {error.json_path}: {capped(error.message, 200)})") from None
    if schema.get("type") != "object" or not all(isinstance(p, dict) for p in schema.get("properties", {}).values()):
        raise ToolError('must be {"type": "object", "properties": {NAME: SCHEMA, ...}}')
    return schema
