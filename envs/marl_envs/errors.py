"""The errors that mean a user's mistake. The command line prints them as one line."""

import difflib
import importlib.util
from collections.abc import Iterable, Mapping


class UsageError(ValueError):
    """A request that cannot be carried out as given. The message names the cause."""


class DataError(UsageError):
    """A source that cannot be read. The message names the file, the record and the cause."""


def unknown(kind: str, name: object, known: Iterable[object]) -> UsageError:
    """The error for a name that is not among the known ones, with the choices or the nearest of them."""
    choices = [str(choice) for choice in known]
    if len(choices) <= 16:
        return UsageError(f"unknown {kind} {name!r}; choose from {', '.join(choices) or 'nothing'}")
    near = difflib.get_close_matches(str(name), choices)
    return UsageError(f"unknown {kind} {name!r}" + (f"; did you mean {' or '.join(near)}?" if near else ""))


def names_to_text(option: str, given: object) -> Mapping[str, str]:
    """An option such as `columns`, checked."""
    given = given or {}
    if not isinstance(given, Mapping) or not all(isinstance(value, str) for value in given.values()):
        raise UsageError(f"{option} maps names to text, as in {option}.NAME=TEXT")
    return given


def require(module: str, extra: str, purpose: str) -> None:
    """Stop with the install command when an optional dependency is missing."""
    if importlib.util.find_spec(module) is None:
        raise UsageError(f'{purpose} needs the [{extra}] extra: run pip install ".[{extra}]" in the marl-envs folder')
