"""A request is what a user asked of one run: the flags of `marl train` by name, from a file or a command line."""

import json
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BeforeValidator

from marl_agents.settings import converted
from marl_envs import UsageError
from marl_envs.data.cells import unique_keys
from marl_envs.data.files import read_text
from marl_trainers.settings.request import merged, name_sets

Request = Mapping[str, Any]
Whole = Annotated[int, BeforeValidator(str)]  # takes "9" and 9.0, but not true
ALL_ROLES = ""
NAMED = re.compile(r"([\w-]+)=(.*)", re.DOTALL)
_FLAGS: dict[str, Any] = {
    "algo": str, "model": str | dict[str, str], "data": str, "eval_data": dict[str, str], "level": Whole,
    "solo": bool, "policy": dict[str, str], "steps": Whole, "seed": Whole, "out": str,
    "env_arg": dict[str, Any], "set": dict[str, Any],
}  # fmt: skip
_SYNONYMS = {
    "steps": ("set", "max_steps"), "seed": ("set", "seed"), "out": ("set", "output_dir"),
    "data": ("env_arg", "data"), "level": ("env_arg", "level"), "solo": ("env_arg", "solo"),
}  # fmt: skip


def with_flags(base: Request, flags: Request) -> dict[str, Any]:
    """The `flags` laid on `base`, mapping within mapping. `None` or an empty mapping is a flag that was not given."""
    return merged(base, {name: value for name, value in flags.items() if value not in (None, {})})


def named_sets(items: Iterable[str]) -> dict[str, str]:
    """`[NAME=]DATA` items, in the order given."""
    result: dict[str, str] = {}
    for item in items:
        named = NAMED.fullmatch(item)
        name, source = named.groups() if named else name_sets([item]).popitem()
        if named and name in result:
            raise UsageError(f"two evaluation sets are named {name!r}")
        result[source if name in result else name] = source
    return result


class _Loader(yaml.SafeLoader):
    """Keys are text and must not repeat, and `1e5` is a number, as in JSON and TOML."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = [key.value for key, _ in node.value]
        for place, (key, _) in enumerate(node.value):
            if key.value in names[:place]:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^\d+(\.\d*)?[eE][-+]?\d+$"), list("0123456789"))


def _without_repeats(pairs: Iterable[tuple[str, Any]], where: object) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for name, value in pairs:
        if name in mapping:
            raise UsageError(f"{where}: {name} is given twice")
        mapping[name] = value
    return mapping


def read_settings(path: Path) -> dict[str, Any]:
    """A YAML, JSON or TOML file that holds a mapping."""
    text = read_text(path)
    try:
        if path.suffix.lower() == ".toml":
            content = tomllib.loads(text)
        elif path.suffix.lower() == ".json":
            content = json.loads(text, object_pairs_hook=unique_keys)
        else:
            content = yaml.load(text, _Loader) or {}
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
    content = _without_repeats(((key.replace("-", "_"), value) for key, value in settings.items()), where)
    sets = content.get("eval_data")
    if isinstance(sets, str | list):
        content["eval_data"] = named_sets([sets] if isinstance(sets, str) else map(str, sets))
    given = [name for name in _FLAGS if content.get(name) is not None]
    flags = {name: converted(f"{where}: {name}", content[name], _FLAGS[name]) for name in given}
    others = [(name, value) for name, value in content.items() if name not in _FLAGS]
    flags["set"] = _without_repeats([*others, *flags.get("set", {}).items()], where)
    for flag, (section, name) in _SYNONYMS.items():
        if flag in flags and name in flags.get(section, {}):
            raise UsageError(f"{where}: {flag} is given twice, the second time as {section}.{name}")
    return with_flags({"set": {}}, flags)
