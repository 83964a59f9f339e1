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
    any_call: bool = False
    """For BFCL's relevance set, which has no expected calls: a call of any listed function is right."""

    @property
    def open_ended(self) -> bool:
        """Whether it is ToolBench's own, with relevant APIs but no gold arguments or answer."""
        return self.route is None and self.allowed is None

    @property
    def content(self) -> str:
        # Each generated query has data of its own. A loaded one is the same task whatever distractors it comes with.
        return super().content + (self.answer if self.route else "")

    @property
    def content_in_format_1(self) -> str:
        return self.content + ("" if self.route else repr(sorted(tool.name for tool in self.tools)))
