"""What a ToolBench API answers: a recorded response if there is one, and otherwise one made from its template."""

import contextlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from random import Random
from typing import Any

from marl_envs.core.tools import Tool
from marl_envs.data.cells import parse_cell
from marl_envs.data.files import json_rows
from marl_envs.errors import DataError
from marl_envs.toolbench.queries import Arguments

_RESERVED = ("from", "class", "return", "false", "true", "id", "and")
Recorded = Mapping[tuple[str, str], str]


def standard(name: str) -> str:
    """A name as ToolBench's trajectories spell it."""
    name = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")
    return f"get_{name}" if name[:1].isdigit() else f"is_{name}" if name in _RESERVED else name


def _key(name: str, arguments: Arguments) -> tuple[str, str]:
    return name[-64:], json.dumps({standard(key): str(value) for key, value in arguments.items()}, sort_keys=True)


def read_recorded(path: str | os.PathLike[str]) -> Recorded:
    """From a file or a folder of ToolBench's answer files, or of StableToolBench's response cache."""
    root = Path(path).expanduser()
    found: dict[tuple[str, str], str] = {}
    for file in sorted(root.rglob("*.json")) if root.is_dir() else [root]:
        for row in json_rows(file):
            for name, text, response in _calls(file, row.value):
                # A model once wrote these arguments, and they may be broken. Caches key them as Python literals.
                with contextlib.suppress(ValueError, AttributeError, TypeError):
                    found.setdefault(_key(name, parse_cell(text)), response)
    if not found:
        raise DataError(f"{path}: no recorded responses in it")
    return found


def _calls(file: Path, content: Any) -> Iterator[tuple[str, str, str]]:
    if not isinstance(content, dict):
        return
    try:
        for chat in content.get("answer_generation", {}).get("train_messages", ()):
            for asked, answered in pairwise(chat):
                if (call := asked.get("function_call")) and answered["role"] == "function":
                    yield call["name"], call["arguments"], answered["content"]
    except (LookupError, TypeError, AttributeError) as error:
        raise DataError(f"{file}: not a ToolBench answer file ({error!r})") from None
    for arguments, entry in content.items():  # a cache file is CATEGORY/TOOL_for_CATEGORY/API.json
        if isinstance(entry, dict) and "response" in entry:
            yield f"{file.stem}_for_{file.parent.name.rpartition('_for_')[0]}", arguments, json.dumps(entry)


@dataclass(frozen=True)
class Responder:
    templates: Mapping[str, Any]
    recorded: Recorded

    def __call__(self, tool: Tool, arguments: Arguments) -> str:
        key = _key(tool.name, arguments)
        if key in self.recorded:
            return self.recorded[key]
        template = self.templates[tool.name] or {"result": "str"}
        return json.dumps({"error": "", "response": _filled(template, "result", Random(repr(key)))})


def _filled(template: Any, name: str, rng: Random) -> Any:
    if isinstance(template, dict):
        return {key: _filled(inner, key, rng) for key, inner in template.items() if key != "_list_length"}
    if isinstance(template, list):
        return [_filled(inner, name, rng) for inner in template[:1]]
    number = rng.randint(10_000, 99_999)  # too many to guess
    values = {"int": number, "float": number / 10, "bool": number % 2 == 0, "NoneType": None}
    return values.get(str(template), f"{name} {number}")
