"""What programs may rely on. After adding to it, run this file to rewrite public_names.txt, and change no old line."""

import importlib
import inspect
import re
import runpy
from pathlib import Path

import typer

import marl_envs
from marl_bench.cli import app
from marl_trainers.algorithm import BUILT_IN, _resolve

PINNED = Path(__file__).with_name("public_names.txt")
DOCS = Path(__file__).parents[1] / "docs"
PACKAGES = runpy.run_path(str(DOCS / "write_reference.py"))["PACKAGES"]


def shown_names():
    """Every word of the manual's code: its examples, its starter files, and whatever stands in backticks."""
    code = [file.read_text("utf-8") for folder in ("examples", "course") for file in (DOCS / folder).glob("*.py")]
    for page in DOCS.rglob("*.md"):
        code += re.findall(r"```.*?```|`[^`]+`", page.read_text("utf-8"), re.DOTALL)
    return set(re.findall(r"\w+", " ".join(code)))


def signature(function):
    """Names, kinds and plain defaults."""

    def bare(parameter):
        plain = parameter.default is parameter.empty or isinstance(parameter.default, str | int | float | tuple | None)
        return parameter.replace(annotation=parameter.empty, default=parameter.default if plain else ...)

    return str(inspect.Signature([bare(each) for each in inspect.signature(function).parameters.values()]))


def members(name, kind, shown):
    """Those that this project defines, and not a library's base class, if the manual shows them."""
    for base in (base for base in kind.__mro__ if base.__module__.startswith("marl_")):
        if base is not kind and base.__name__ == "TRLBridge":
            continue
        own = {**dict.fromkeys(vars(base).get("__annotations__", ())), **vars(base)}
        for member, value in own.items():
            constructor = member == "__init__" and not name.endswith("Config")  # most of its fields are TRL's
            if constructor or (member in shown and not member.startswith("_")):
                yield f"{name}.{member}{signature(value) if inspect.isfunction(value) else ''}"


def public_lines():
    shown = shown_names()
    for package in map(importlib.import_module, PACKAGES):
        for short in package.__all__:
            thing, name = getattr(package, short), f"{package.__name__}.{short}"
            yield name + (signature(thing) if inspect.isfunction(thing) else "")
            yield from members(name, thing, shown) if inspect.isclass(thing) else ()
    yield from (f"environment {id}" for id in marl_envs.list_envs())
    yield from (f"algorithm {name}{signature(own) if callable(own := _resolve(name)) else ''}" for name in BUILT_IN)
    commands = [("marl", typer.main.get_command(app))]
    for name, command in commands:
        commands += [(f"{name} {word}", each) for word, each in getattr(command, "commands", {}).items()]
        yield from (name, *(f"{name} {flag}" for parameter in command.params for flag in parameter.opts))


def test_the_public_names_and_signatures_stay():
    assert sorted(set(public_lines())) == PINNED.read_text(encoding="utf-8").splitlines()


if __name__ == "__main__":
    PINNED.write_text("\n".join(sorted(set(public_lines()))) + "\n", encoding="utf-8", newline="\n")
