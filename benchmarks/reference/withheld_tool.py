"""Level 0 of toolbench with one of its three tools withheld from RL. The warm start sees them all."""

from collections.abc import Sequence
from dataclasses import replace
from random import Random

from marl_agents import Group
from marl_envs import GameEnv
from marl_envs.data.tasks import split_of
from marl_envs.toolbench.queries import Query
from marl_envs.toolbench.rules import ToolBench
from marl_trainers.algorithms.grpo import grpo
from marl_trainers.samplers import Play, independent

WITHHELD = "get_critic"


class WithheldTool(ToolBench):
    """The split `withheld` has those test tasks that need the tool."""

    def __init__(self, *, level: int, solo: bool) -> None:
        super().__init__(level=level, solo=solo)
        self.extra_splits = ("withheld",)

    def generate_extra(self, split: str, rng: Random) -> Query:
        while True:
            task = self.generate(rng)
            if WITHHELD in task.relevant and split_of(task, 0.2) == "test":
                return task


def _others(tasks: Sequence[GameEnv], play: Play, size: int) -> list[Group]:
    return independent([env for env in tasks if WITHHELD not in env.game_state.task.relevant], play, size)


withholding = replace(grpo, sampler=_others)
"""`grpo` on the third of the tasks that do not need the tool."""
