"""Reading what users type after flags."""

import json
from collections.abc import Iterable
from typing import Any

from marl_bench.runner.requests import ALL_ROLES, NAMED
from marl_envs import UsageError
from marl_envs.data.cells import RepeatedKey, unique_keys
from marl_trainers.settings.request import merged

_WORDS = {"true": True, "false": False, "none": None, "null": None}
_TEXT_ONLY = ("prompts", "columns")


def assignments(items: Iterable[str]) -> dict[str, Any]:
    """`a.b=1` gives `{"a": {"b": 1}}`. A value is JSON where it can be, and text otherwise."""
    result: dict[str, Any] = {}
    for item in items:
        key, equals, text = item.partition("=")
        if not equals or not key.strip():
            raise UsageError(f"{item!r} is not of the form KEY=VALUE")
        names = key.strip().replace("-", "_").split(".")
        value: Any = text if len(names) > 1 and names[0] in _TEXT_ONLY else _value(text)
        for name in reversed(names):
            value = {name: value}
        result = merged(result, value)
    return result


def _value(text: str) -> Any:
    try:
        return _WORDS[text.lower()] if text.lower() in _WORDS else json.loads(text, object_pairs_hook=unique_keys)
    except RepeatedKey as error:
        raise UsageError(f"{text}: {error}") from None
    except (ValueError, RecursionError):
        return text


def by_name(items: Iterable[str]) -> dict[str, str]:
    """`[NAME=]VALUE` items. One with no name goes under `ALL_ROLES`."""
    result: dict[str, str] = {}
    for item in items:
        named = NAMED.fullmatch(item)
        name, value = named.groups() if named else (ALL_ROLES, item)
        if name in result:
            raise UsageError(f"two choices for {name or 'all roles'}: {result[name]} and {value}; write ROLE=SPEC")
        result[name] = value
    return result


def models(items: Iterable[str]) -> str | dict[str, str] | None:
    """One model for all roles, or `ROLE=MODEL` for each."""
    named = by_name(items)
    if ALL_ROLES in named and len(named) > 1:
        raise UsageError("give one --model for all roles, or --model ROLE=MODEL for each")
    return named.get(ALL_ROLES) or named or None
