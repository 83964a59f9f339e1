"""Write docs/reference.md from the packages and the command line: python docs/write_reference.py"""

import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

from marl_bench.cli import app

PAGE = Path(__file__).with_name("reference.md")
PACKAGES = (
    "marl_envs", "marl_envs.verifiers", "marl_agents", "marl_trainers", "marl_bench",
    "marl_bench.cells", "marl_bench.comparison", "marl_bench.stats", "marl_bench.report", "marl_bench.grading.kit",
)  # fmt: skip
OPENING = """# Reference

`python docs/write_reference.py` writes this page from the code. It lists every public function, class and flag. A
class's members are public where a page of this manual shows them. `help(NAME)` describes arguments and members, and
[Training](training.md#settings) describes the trainer's settings.
"""
_MOST_PARAMETERS = 16


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


def _summary(thing: Any) -> str:
    """The first paragraph of its docstring, unless Python made that up from its fields."""
    text = inspect.cleandoc(thing.__doc__ or "")
    return "" if text.startswith(f"{thing.__name__}(") else _cell(text.partition("\n\n")[0])


def _parameters(thing: Any) -> str:
    try:
        parameters = inspect.signature(thing).parameters.values()
    except (TypeError, ValueError):  # a module, or an exception
        return ""
    if len(parameters) > _MOST_PARAMETERS:
        return "(...)"

    def short(parameter: inspect.Parameter) -> inspect.Parameter:
        plain = parameter.default is parameter.empty or isinstance(parameter.default, str | int | float | tuple | None)
        return parameter.replace(annotation=parameter.empty, default=parameter.default if plain else ...)

    return str(inspect.Signature(list(map(short, parameters)))).replace("Ellipsis", "...")


def _package(name: str) -> Iterator[str]:
    module = importlib.import_module(name)
    yield f"\n## {name}\n\n{_summary(module)}\n\n| Name | Meaning |\n|---|---|"
    for member in sorted(module.__all__):
        thing = getattr(module, member)
        yield f"| `{member}{_parameters(thing)}` | {_summary(thing)} |"


def _command(words: str, command: Any) -> Iterator[str]:
    if children := getattr(command, "commands", None):
        for word, child in children.items():
            yield from _command(f"{words} {word}", child)
        return
    yield f"\n### {words}\n\n{_cell(command.help or '')}"
    if command.params:
        yield "\n| Argument | Default | Meaning |\n|---|---|---|"
    for parameter in command.params:
        name = parameter.metavar or parameter.name.upper()
        if parameter.param_type_name == "option":
            name = " ".join(filter(None, (parameter.opts[0], parameter.metavar)))
        default = "" if parameter.default is None or parameter.default is False else parameter.default
        yield f"| `{name}` | {default} | {_cell(parameter.help or '')} |"


def reference() -> str:
    lines = [OPENING, "## Command line\n\nA mistake is one line on standard error, and exit status 2."]
    lines += _command("marl", typer.main.get_command(app))
    return "\n".join([*lines, *(line for name in PACKAGES for line in _package(name))]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8", newline="\n")
