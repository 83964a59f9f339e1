"""A request for the team, made of tasks of the other environments."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from marl_envs.core.game import Game
from marl_envs.data.tasks import Task
from marl_envs.deep_research.rules import DeepResearch
from marl_envs.ecommerce.rules import Ecommerce
from marl_envs.math_hier.rules import MathHier
from marl_envs.toolbench.rules import ToolBench

# In the order in which a source is tried: a HotpotQA record would also pass for a math one.
GAMES: dict[str, type[Game]] = {"ecommerce": Ecommerce, "tools": ToolBench, "qa": DeepResearch, "math": MathHier}
UNKNOWN = "N"
"""What a second part's question calls the first part's result."""


@cache
def specialty(role: str, level: int) -> Game:
    """The game that a specialist plays, in solo mode. The team's own turn limit is the only one."""
    game = GAMES[role](level=level, solo=True)
    game.max_turns = 10**9
    return game


class Part(NamedTuple):
    role: str
    task: Task


@dataclass(frozen=True, kw_only=True)
class Errand(Task):
    parts: tuple[Part, ...]
    """One, or two of which the second is math on the result of the first."""

    @property
    def content(self) -> str:
        return "|".join(part.task.content for part in self.parts)

    @property
    def content_in_format_1(self) -> str:
        return "|".join(part.task.content_in_format_1 for part in self.parts)


def single(role: str, task: Task) -> Errand:
    return Errand(question=task.question, answer=task.answer, kind=role, parts=(Part(role, task),))
