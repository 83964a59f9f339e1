"""The tools and expected calls in a user's own records, written as chat-completions servers take them."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from marl_envs.core.call_text import MAX_CALLS, ToolCall
from marl_envs.core.tools import Tool, ToolError, capped, check_call
from marl_envs.data.records import Record
from marl_envs.errors import DataError

_PYTHON_TYPES = {
    "str": "string", "int": "integer", "float": "number", "bool": "boolean",
    "list": "array", "tuple": "array", "set": "array", "dict": "object",
}  # fmt: skip
_JSON_TYPES = {name: name for name in _PYTHON_TYPES.values()}


class Contradiction(DataError):
    """A record that is well formed, but whose tools and calls do not agree."""


def read_tools(record: Record) -> tuple[Tool, ...]:
    """`tools` lists objects with a `name`, a `description` and `parameters`, as a JSON schema or as xLAM has them."""
    tools: dict[str, Tool] = {}
    for name, entry in _entries(record, "tools"):
        if name in tools:
            raise Contradiction(f"{record.where}: two tools are named {name!r}")
        given = entry.get("parameters") or entry.get("input_schema") or {"type": "object"}
        given = record.as_nested(given, "parameters", dict)
        if all(isinstance(inner, dict) and isinstance(inner.get("type"), str) for inner in given.values()):
            given = _from_signature(given)
        try:
            parameters = _schema(_as_json(record, given, "parameters"))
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
            raise Contradiction(f"{record.where}: call {len(calls) + 1} is not valid: {error}") from None
    if len(calls) >= MAX_CALLS:
        raise record.error(f"more than {MAX_CALLS - 1} calls")
    return tuple(calls)


def _from_signature(parameters: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """xLAM lists parameters by name, each with a Python type such as `List[int]` or `str, optional`."""
    properties, required = {}, []
    for name, given in parameters.items():
        properties[name] = _python_type(given["type"]) | {key: given[key] for key in given if key != "type"}
        if "default" not in given and not re.search("optional|default", given["type"], re.IGNORECASE):
            required.append(name)
    return {"type": "object", "properties": properties, "required": required}


def _python_type(text: str) -> dict[str, Any]:
    """A type that JSON has no name for, such as a union, allows any value."""
    outer, _, inner = text[:200].casefold().strip().removeprefix("optional[").partition("[")
    outer = outer.partition(",")[0].rstrip("] ")
    kind = (_PYTHON_TYPES | _JSON_TYPES).get(outer)
    if outer == "list" and inner:
        return {"type": kind, "items": _python_type(inner)}
    return {"type": kind} if kind else {}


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
