"""Tools: their schemas, and calls checked against them."""

import json
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from marl_envs.core.call_text import ToolCall

_COMBINATORS = ("anyOf", "oneOf", "allOf")


class ToolError(Exception):
    """A call that cannot be carried out. The agent is shown the message."""


def wire_name(name: str) -> str:
    """The name as OpenAI's format allows it. A call may use either."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)[-64:]


@dataclass(frozen=True, eq=False)
class Tool:
    name: str
    description: str
    parameters: Mapping[str, Any]

    @cached_property
    def schema(self) -> dict[str, Any]:
        return {"name": self.name, "description": self.description, "parameters": self.parameters}

    @cached_property
    def _validator(self) -> Any:
        return _validator_class()(self.parameters)

    def __getstate__(self) -> dict[str, Any]:
        return self.schema

    def check(self, arguments: Mapping[str, Any]) -> None:
        """Raise a `ToolError` unless the arguments fit the schema."""
        try:
            json.dumps(arguments, allow_nan=False)  # NaN would pass every bound, since it compares with nothing
            fault = next(self._validator.iter_errors(arguments), None)
        except (ValueError, OverflowError):
            raise ToolError(f"the arguments of {self.name} hold a number that is too large, or NaN") from None
        except RecursionError:
            raise ToolError(f"the arguments of {self.name} are nested too deeply") from None
        if fault is not None:
            where = ".".join(map(str, [self.name, *fault.absolute_path]))
            raise ToolError(capped(f"{where}: {fault.message}", 300))


@cache
def _validator_class() -> Any:
    """JSON Schema's validator, but for `uniqueItems`, where it would compare every pair of objects."""
    from jsonschema import Draft202012Validator, ValidationError, validators

    def unique_items(validator: Any, wanted: bool, items: Any, schema: Any) -> Iterator[ValidationError]:
        if wanted and isinstance(items, list) and len(set(map(_hashable, items))) < len(items):
            yield ValidationError("its items must all differ")

    return validators.extend(Draft202012Validator, {"uniqueItems": unique_items})


def _hashable(value: Any) -> Hashable:
    """Equal where JSON values are: `1` is `1.0`, and is not `true`."""
    if isinstance(value, dict):
        return frozenset((key, _hashable(inner)) for key, inner in value.items())
    if isinstance(value, list):
        return "list", *map(_hashable, value)
    return isinstance(value, bool), value


def openai_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """A tool's schema as OpenAI takes it: no combinator at the top, and no `items` or `properties` left out.

    Calls are still checked against the tool's own schema.
    """
    top = {key: value for key, value in parameters.items() if key not in (*_COMBINATORS, "enum", "not")}
    return _completed(top | {"type": "object"})


def _completed(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_completed(inner) for inner in schema]
    if not isinstance(schema, Mapping):
        return schema
    whole = dict(schema)
    for key in whole.keys() & {*_COMBINATORS, "items", "prefixItems", "additionalProperties"}:
        whole[key] = _completed(whole[key])
    for key in whole.keys() & {"properties", "patternProperties", "$defs"}:
        whole[key] = {name: _completed(inner) for name, inner in whole[key].items()}
    types = whole["type"] if isinstance(whole.get("type"), list) else [whole.get("type")]
    if "array" in types:
        whole.setdefault("items", {})
    if "object" in types:
        whole.setdefault("properties", {})
    return whole


def tool(name: str, description: str, /, **arguments: str | Mapping[str, Any]) -> Tool:
    """A tool whose arguments are all required. Each is given as a JSON type's name, or as a schema."""
    properties = {key: {"type": kind} if isinstance(kind, str) else kind for key, kind in arguments.items()}
    return Tool(name, description, {"type": "object", "properties": properties, "required": list(arguments)})


def find_tool(name: str, tools: Iterable[Tool]) -> Tool | None:
    by_name = {each.name: each for each in tools}
    return by_name.get(name) or next((each for each in by_name.values() if wire_name(each.name) == name), None)


def check_call(call: ToolCall, tools: Iterable[Tool]) -> Tool:
    """The tool that a valid call is for. Otherwise a `ToolError` that its author can act on."""
    if call.error:
        raise ToolError(call.error)
    if (called := find_tool(call.name, tools)) is None:
        names = ", ".join(each.name for each in tools) or "none"
        raise ToolError(f"there is no tool {capped(call.name, 80)!r}; you have {names}")
    called.check(call.arguments)
    return called


def capped(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}... (cut)"
