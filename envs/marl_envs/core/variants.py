"""What the tasks of the `core` benchmark share: short moves, held-out wording, and a teacher with habits."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import ClassVar

from marl_envs.core.game import PLAYERS, Game
from marl_envs.core.state import State, TaskT
from marl_envs.data.tasks import HELD_OUT, split_of
from marl_envs.errors import unknown

CORE = "core"
DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_SWAY = 3.0
"""The first of the details divides the teacher's odds by this, and the last multiplies them."""
_WORD = re.compile(r"\w+")


class CoreGame(Game[TaskT]):
    """The `core` variant of an environment: its roles, on a small task that has one difficulty of their field.

    Level 0 has terse prompts and level 1 full ones. The tasks are of the same kind at both.
    """

    levels = (0, 1)
    exploits = ("silence", "name_everything")
    prompts: ClassVar[Mapping[str, tuple[str, str]]]
    """By role, the system prompt at each level."""
    wordings: ClassVar[Mapping[str, Sequence[str]]]
    """By split, the templates of a question. Held-out ones put the words of the training ones in new orders."""

    def __init__(self, *, level: int, solo: bool, variant: str = CORE) -> None:
        super().__init__(level=level, solo=solo)
        if variant != CORE:
            raise unknown("variant", variant, [CORE])

    @property
    def players(self) -> tuple[str, ...]:
        """`relay` passes on what it last heard, and chooses nothing."""
        return (*PLAYERS, "relay")

    def instructions(self, role: str) -> str:
        return self.prompts[role][self.level]

    def cut_short(self, state: State[TaskT], reason: str) -> State[TaskT]:
        return self.settle(state, False, reason)

    def settle(self, state: State[TaskT], correct: bool, reason: str) -> State[TaskT]:
        """End the episode, and pay each member of the team 1 if its answer was `correct`."""
        for agent in self.team:
            state = state.pay(agent, correct=correct)
        return state.end(correct, reason, checks={"correct": correct})

    def worded(self, task: TaskT, rng: Random, **blanks: str) -> TaskT:
        """`task` with a question from a template of its own split. Its `content` must not depend on the question."""
        template = rng.choice(self.wordings[split_of(task, HELD_OUT)])
        return replace(task, question=template.format(**blanks))


def named(text: str | None, choices: Collection[str]) -> str | None:
    """The one of `choices` that `text` names. Naming several is as good as naming none."""
    found = {word for word in _WORD.findall((text or "").lower()) if word in choices}
    return found.pop() if len(found) == 1 else None


def skills(cues: Sequence[str], lowest: float, highest: float) -> dict[str, float]:
    """By cue, the chance that the teacher acts on it and not from habit. The chances are evenly spread."""
    step = (highest - lowest) / (len(cues) - 1)
    shuffled = Random(0).sample(list(cues), len(cues))
    return {cue: lowest + place * step for place, cue in enumerate(shuffled)}


def attends(skill: float, detail: str, details: Sequence[str], rng: Random) -> bool:
    """Whether the teacher acts on a cue. Its `skill` is swayed by a `detail` that says nothing about the answer.

    Without this, a student's greedy play would turn right on all tasks with one cue at the same step of RL. Curves
    would move in large jumps, and chance would decide on which side of one a run ends.
    """
    place = details.index(detail) / (len(details) - 1)
    odds = skill / (1 - skill) * _SWAY ** (2 * place - 1)
    return rng.random() < odds / (1 + odds)
