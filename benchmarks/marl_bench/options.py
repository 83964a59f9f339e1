"""Reading what users type after flags, and in config files."""

import json
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from marl_envs import UsageError
from marl_envs.data.files import read_text
from marl_envs.errors import names_to_text

ALL_ROLES = ""
_NAMED = re.compile(r"([\w-]+)=(.*)", re.DOTALL)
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
        result = merged(result, value, keep_none=True)
    return result


def _value(text: str) -> Any:
    try:
        return _WORDS[text.lower()] if text.lower() in _WORDS else json.loads(text)
    except (ValueError, RecursionError):
        return text


def by_name(items: Iterable[str]) -> dict[str, str]:
    """`[NAME=]VALUE` items. One with no name goes under `ALL_ROLES`."""
    result: dict[str, str] = {}
    for item in items:
        name, value = named.groups() if (named := _NAMED.fullmatch(item)) else (ALL_ROLES, item)
        if name in result:
            raise UsageError(f"two choices for {name or 'all roles'}: {result[name]} and {value}; write ROLE=SPEC")
        result[name] = value
    return result


def named_sets(items: Iterable[str]) -> dict[str, str]:
    """`[NAME=]DATA` items, in the order given."""
    from marl_trainers.holdout import name_sets

    result: dict[str, str] = {}
    for item in items:
        ((name, source),) = [named.groups()] if (named := _NAMED.fullmatch(item)) else name_sets([item]).items()
        if named and name in result:
            raise UsageError(f"two evaluation sets are named {name!r}")
        result[source if name in result else name] = source
    return result


def merged(base: Mapping[str, Any], over: Mapping[str, Any], keep_none: bool = False) -> dict[str, Any]:
    """`over` laid on `base`, mapping within mapping. At the top, `None` means a flag that was not given."""
    result = dict(base)
    for key, value in over.items():
        if isinstance(value, Mapping) and isinstance(result.get(key), Mapping):
            result[key] = merged(result[key], value, keep_none=True)
        elif keep_none or value not in (None, {}):
            result[key] = value
    return result


def models(items: Iterable[str]) -> str | dict[str, str] | None:
    """One model for all roles, or `ROLE=MODEL` for each."""
    named = by_name(items)
    if ALL_ROLES in named and len(named) > 1:
        raise UsageError("give one --model for all roles, or --model ROLE=MODEL for each")
    return named.get(ALL_ROLES) or named or None


class _Loader(yaml.SafeLoader):
    """Keys are text and must not repeat, and `1e5` is a number, as in JSON and TOML."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = [key.value for key, _ in node.value]
        for place, (key, _) in enumerate(node.value):
            if key.value in names[:place]:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^\d+(\.\d*)?[eE][-+]?\d+$"), list("0123456789"))


def read_settings(path: Path) -> dict[str, Any]:
    """A YAML, JSON or TOML file that holds a mapping."""
    text = read_text(path)
    try:
        if path.suffix.lower() == ".toml":
            content = tomllib.loads(text)
        else:
            content = json.loads(text) if path.suffix.lower() == ".json" else yaml.load(text, _Loader) or {}
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"{path}{line}: {error.problem}") from None
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"{path}: {error}") from None
    if not isinstance(content, dict):
        raise UsageError(f"{path}: a config file maps settings to values")
    return content


def train_flags(settings: Mapping[str, Any], where: object) -> dict[str, Any]:
    """The flags of `marl train` by name. Any other key is a trainer or algorithm setting, as if under `set`."""
    content = {str(key).replace("-", "_"): value for key, value in settings.items()}
    if isinstance(sets := content.get("eval_data"), str | list):
        content["eval_data"] = named_sets([sets] if isinstance(sets, str) else map(str, sets))
    kinds: dict[str, tuple[type, ...]] = {
        **dict.fromkeys(("algo", "data", "out"), (str,)),
        **dict.fromkeys(("level", "steps", "seed"), (int,)),
        **dict.fromkeys(("eval_data", "policy", "env_arg", "set"), (dict,)),
        "model": (str, dict),
        "solo": (bool,),
    }
    flags = {key: value for key, value in content.items() if key in kinds and value is not None}
    for key, value in flags.items():
        if type(value) not in kinds[key]:
            raise UsageError(f"{where}: {key} must be of type {kinds[key][0].__name__}, not {value!r}")
        if key in ("model", "policy", "eval_data") and isinstance(value, dict):
            names_to_text(key, value)
    return merged({"set": {key: value for key, value in content.items() if key not in kinds}}, flags)
