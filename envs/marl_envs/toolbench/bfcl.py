"""BFCL: functions with their own type names, and expected calls with a list of allowed values for each argument."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from marl_envs.core.tools import Tool
from marl_envs.data.records import Record, Unusable
from marl_envs.toolbench.queries import Arguments, Query

_TYPES = {"dict": "object", "float": "number", "tuple": "array"}
_JSON_TYPES = ("object", "number", "array", "string", "integer", "boolean")
_OPTIONAL = ""
DECLINE = "decline"
ANY_CALL = "any call"

Allowed = tuple[tuple[str, Mapping[str, list[Any]]], ...]


@dataclass(frozen=True)
class _Exactly:
    """An allowed value of a user's own record. BFCL's looser comparison would take the text `15` for `1.5`."""

    value: Any


def _schema(given: Mapping[str, Any]) -> dict[str, Any]:
    schema = {key: given[key] for key in ("description", "enum", "default") if key in given}
    if not isinstance(schema.get("enum", []), list):
        raise TypeError("an enum must be a list")
    if (kind := _TYPES.get(given.get("type", ""), given.get("type"))) in _JSON_TYPES:
        schema["type"] = kind
    if "items" in given:
        schema["items"] = _schema(given["items"])
    if kind == "array" and not all(isinstance(option, list) for option in schema.get("enum", ())):
        schema["items"] = schema.get("items", {}) | {"enum": schema.pop("enum")}  # the live sets mean it of the items
    if "properties" in given:
        schema["properties"] = {name: _schema(inner) for name, inner in given["properties"].items()}
        schema["required"] = [str(name) for name in given.get("required", ())]
    return schema


def _acknowledge(tool: Tool, arguments: Arguments) -> str:
    """No function is run. A model that is not told so calls again, to get its result, and fails by the extra call."""
    return "Recorded. It returns no data, so do not repeat it. If no other call is needed, write <answer>done</answer>."


def row_of(record: Record) -> str:
    """A live id is `CATEGORY_ROW-FUNCTIONS-QUESTION`, of which the row alone is enough to find the answer."""
    id = record.text("id")
    return id.partition("-")[0] if id.startswith("live_") else id


def read(record: Record, answers: Mapping[str, Record]) -> Query:
    id = row_of(record)
    category = id.rpartition("_")[0]
    if "relevance" not in category and id not in answers:
        raise record.error(f"no possible_answer file beside it has the id {record.text('id')!r}")
    if len(record.nested("question", list)) > 1:
        raise Unusable("a multi-turn question")
    (messages,) = record.nested("question", list)
    question = record.as_text("\n".join(message["content"] for message in messages), "question")
    tools = tuple(
        Tool(f["name"], f.get("description", ""), _schema(f["parameters"])) for f in record.nested("function", list)
    )
    if not tools:
        raise Unusable("no functions")
    if not all(tool.name and isinstance(tool.name, str) and isinstance(tool.description, str) for tool in tools):
        raise record.error("each item of 'function' must have a name and a description that are text")
    task = query(question, category, tools, _expected(answers[id]) if id in answers else ())
    wants_any = "irrelevance" not in category and id not in answers
    return replace(task, answer=ANY_CALL, any_call=True) if wants_any else task


def _expected(answer: Record) -> Allowed:
    calls = answer.nested("ground_truth", list)
    if not all(isinstance(call, dict) and len(call) == 1 and _has_options(*call.values()) for call in calls):
        raise answer.error("each call in 'ground_truth' must be {FUNCTION: {ARGUMENT: [allowed values]}}")
    return tuple(next(iter(call.items())) for call in calls)


def query(question: str, kind: str, tools: tuple[Tool, ...], allowed: Allowed) -> Query:
    return Query(
        question=question,
        answer=", ".join(name for name, _ in allowed) or DECLINE,
        kind=kind,
        tools=tools,
        backend=_acknowledge,
        relevant=frozenset(name for name, _ in allowed),
        allowed=allowed,
    )


def only(arguments: Arguments, tool: Tool) -> dict[str, list[Any]]:
    """The allowed values that admit these arguments and no others, but for a default that is spelled out."""
    allowed: dict[str, list[Any]] = {name: [_Exactly(value)] for name, value in arguments.items()}
    for name, schema in tool.parameters.get("properties", {}).items():
        if "default" in schema:
            allowed.setdefault(name, [_OPTIONAL, _Exactly(schema["default"])])
    return allowed


def example(allowed: Mapping[str, list[Any]], question: str) -> dict[str, Any]:
    """Allowed arguments as a reader of the question would write them: in its words, and with no needless default."""
    arguments = {}
    for name, options in allowed.items():
        values = [_spelled(option, question) for option in options if option != _OPTIONAL]
        quoted = [value for value in values if _is_quoted(value, question)]
        if quoted:
            arguments[name] = max(quoted, key=lambda value: len(str(value)))
        elif values and _OPTIONAL not in options:
            arguments[name] = values[0]
    return arguments


def _spelled(option: Any, question: str) -> Any:
    if isinstance(option, _Exactly):
        return option.value
    if isinstance(option, list):
        return [_spelled(inner, question) for inner in option]
    if isinstance(option, float) and option.is_integer() and abs(option) < 1e15 and str(option) not in question:
        return int(option)
    return example(option, question) if _has_options(option) else option


def _is_quoted(value: Any, question: str) -> bool:
    if isinstance(value, list | dict):
        parts = value.values() if isinstance(value, dict) else value
        return bool(value) and all(_is_quoted(part, question) for part in parts)
    return re.search(rf"(?<![\w.]){re.escape(str(value))}(?!\w|\.\d)", question) is not None


def _has_options(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(options, list) for options in value.values())


def _fits(arguments: Any, allowed: Mapping[str, list[Any]]) -> bool:
    if not isinstance(arguments, Mapping) or not arguments.keys() <= allowed.keys():
        return False
    left_out = (options for name, options in allowed.items() if name not in arguments)
    if any(options and _OPTIONAL not in options for options in left_out):
        return False
    return all(any(_same(given, option) for option in allowed[name]) for name, given in arguments.items())


def _plain(value: Any) -> Any:
    """Comparable with `==`, apart from the case and outer spaces of text. `True` is then not `1`."""
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip().casefold())
    return isinstance(value, bool), value


def _same(given: Any, option: Any) -> bool:
    if isinstance(option, _Exactly):
        return _plain(given) == _plain(option.value)
    if _has_options(option):
        return _fits(given, option)
    if isinstance(option, list):
        return isinstance(given, list) and len(given) == len(option) and all(map(_same, given, option))
    if isinstance(option, str) and isinstance(given, str):
        return len({re.sub(r"[ ,./\-_*^]", "", text).casefold().replace("'", '"') for text in (given, option)}) == 1
    return isinstance(given, bool) == isinstance(option, bool) and given == option


def matched(calls: Sequence[tuple[str, Arguments]], expected: Sequence[tuple[str, Mapping[str, list[Any]]]]) -> int:
    """The most calls that can each be paired with an expected call of its own."""
    owner: dict[int, int] = {}

    def place(call: int, tried: set[int]) -> bool:
        for slot, (name, allowed) in enumerate(expected):
            if slot not in tried and name == calls[call][0] and _fits(calls[call][1], allowed):
                tried.add(slot)
                if slot not in owner or place(owner[slot], tried):
                    owner[slot] = call
                    return True
        return False

    return sum(place(call, set()) for call in range(len(calls)))


def argument_f1(calls: Sequence[tuple[str, Arguments]], expected: Allowed) -> float:
    """The F1 of single arguments, whichever call of their function holds them. Only needed ones can be missed."""
    given = [(name, {key: value}) for name, arguments in calls for key, value in arguments.items()]
    allowed = [(name, {key: options}) for name, arguments in expected for key, options in arguments.items()]
    needed = [(name, one) for name, one in allowed if not _fits({}, one)]
    precision = matched(given, allowed) / len(given) if given else 1.0
    recall = matched(given, needed) / len(needed) if needed else 1.0
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0
