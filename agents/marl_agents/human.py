"""A person at the terminal."""

import json
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.text import Text

from marl_agents.policy import Policy, Reply, Request
from marl_envs.core.call_text import format_call
from marl_envs.core.moves import format_answer
from marl_envs.core.views import printable

HINT = "?"
Schema = Mapping[str, Any]


class HumanPolicy(Policy):
    """Shows what is new in the role's view, and reads a move. `/answer ...` and `/TOOL ...` save typing tags."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, highlight=False, soft_wrap=True)
        self._briefed: set[str] = set()

    def act(self, requests: Sequence[Request]) -> list[Reply]:
        return [Reply(self._ask(request)) for request in requests]

    def _show(self, text: str, style: str) -> None:
        self._console.print(Text(printable(text), style))

    def _ask(self, request: Request) -> str:
        tools = request.env.infos[request.agent]["tools"]
        has_expert = "expert" in request.env.game.players
        if request.agent not in self._briefed:
            self._briefed.add(request.agent)
            instructions = request.env.openai_request()["messages"][0]["content"]
            self._show(f"You are {request.agent}. {instructions}", "dim")
            for tool in tools:
                self._show(f"  {_usage(tool)}  {tool['description']}", "dim")
            if tools or "<answer>" in instructions:
                self._show("  /answer TEXT  Ends your job.", "dim")
            hint = f" Type {HINT} to see the expert's move." if has_expert else ""
            self._show(f"End a line with \\ to add another.{hint}", "dim")
        self._show(request.observation["messages"][-1]["content"], "cyan")
        while True:
            if (typed := self._read(request.agent)) == HINT and has_expert:
                self._show(request.env.scripted_action("expert"), "dim")
                continue
            try:
                return _expand(typed, tools)
            except ValueError as error:
                self._show(str(error), "yellow")

    def _read(self, agent: str) -> str:
        lines = [self._console.input(Text(f"{agent}> ", "bold"))]
        while lines[-1].endswith("\\"):
            lines[-1:] = [lines[-1][:-1], self._console.input("... ")]
        return "\n".join(lines)


def _arguments(tool: Schema) -> Mapping[str, Schema]:
    return tool["parameters"].get("properties", {})


def _usage(tool: Schema) -> str:
    names = list(_arguments(tool))
    return " ".join([f"/{tool['name']}", *([names[0].upper()] if len(names) == 1 else (f"{n}=..." for n in names))])


def _expand(typed: str, tools: Sequence[Schema]) -> str:
    """The move that a shortcut stands for. Any other text is the move itself."""
    if not typed.startswith("/"):
        return typed
    name, _, rest = typed[1:].partition(" ")
    if name == "answer":
        return format_answer(rest)
    by_name = {tool["name"]: tool for tool in tools}
    if name not in by_name:
        raise ValueError(f"There is no /{name}. You have {', '.join(f'/{each}' for each in [*by_name, 'answer'])}.")
    schemas = _arguments(by_name[name])
    pairs = [f"{next(iter(schemas))}={rest}"] if len(schemas) == 1 else shlex.split(rest)
    try:
        given = dict(pair.split("=", 1) for pair in pairs)
        values = {
            key: text if schemas[key].get("type") == "string" else json.loads(text) for key, text in given.items()
        }
    except (KeyError, ValueError):
        raise ValueError(f"Write {_usage(by_name[name])}, with numbers and lists as JSON.") from None
    return format_call(name, values)
