"""A tool-use task, of any source."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from marl_envs.core.tools import Tool
from marl_envs.data.tasks import Task

Arguments = Mapping[str, Any]
Backend = Callable[[Tool, Arguments], str]


class Route(NamedTuple):
    """What a generated query says, in a form that a script can read."""

    start: str | int
    """A name to look up, or at level 0 an id."""
    kinds: tuple[str, ...]
    field: str


@dataclass(frozen=True, kw_only=True)
class Query(Task):
    tools: tuple[Tool, ...] = field(repr=False, compare=False)
    backend: Backend = field(repr=False, compare=False)
    relevant: frozenset[str]
    """The names of the APIs that the query needs."""
    route: Route | None = None
    """For a generated query, whose answer is checked."""
    flaky: frozenset[str] = frozenset()
    """The APIs whose first call fails."""
    allowed: tuple[tuple[str, Mapping[str, list[Any]]], ...] | None = None
    """For BFCL and a user's own: each expected call, with the allowed values of each argument."""

    @property
    def content(self) -> str:
        # Each generated query has data of its own. Distractors differ between files, and make no new task.
        return super().content + (self.answer if self.route else repr(sorted(self.relevant)))
