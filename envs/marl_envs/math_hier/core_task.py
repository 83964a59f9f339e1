"""Math's `core` task: planning and checking are long and right, and skipping them is short and often right."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from random import Random
from typing import ClassVar, NamedTuple

from marl_envs.core.moves import Move
from marl_envs.core.state import State
from marl_envs.core.variants import CoreGame, attends, named, skills
from marl_envs.data.tasks import Task
from marl_envs.math_hier.players import FINISH, META, REASONER, RESTART
from marl_envs.verifiers.latex import last_box

LEGS = {"hen": 2, "duck": 2, "crow": 2, "dog": 4, "cat": 4, "goat": 4, "bee": 6, "fly": 6, "moth": 6, "spider": 8}
PLACES = ("barn", "shed", "yard", "field", "garden", "meadow", "stable", "orchard", "loft", "porch", "lane", "park")
STEPS = 3
SLIP = 0.2
"""The chance that the reasoner misreads a step as an animal with other legs."""
ESTIMATE = (1.0, 0.7, 0.5, 0.3)
"""By the number of steps left, the chance that an estimate counts them rightly."""
_TOTALS = frozenset(map(str, range(1000)))

# The teacher's chances, each by the animal that is at hand.
PLANS = skills(list(LEGS), 0.25, 0.5)
CHECKS = skills(list(LEGS)[::-1], 0.2, 0.5)
RESTARTS = 0.8
GOES_ON = 0.9


@dataclass(frozen=True, kw_only=True)
class LegsTask(Task):
    place: str
    animals: tuple[str, ...]

    @property
    def content(self) -> str:
        return " ".join((self.place, *self.animals))


class Work(NamedTuple):
    """The state's data: the work since the last restart."""

    done: tuple[str, ...] = ()
    """The animals that the meta-thinker has given as steps."""
    total: int = 0
    """The last number that the reasoner wrote."""
    due: int = 0
    """What the reasoner should write now, by all that it has read."""
    checked: str = ""
    """What a check has said of this work, if there was one."""
    finishing: bool = False

    @property
    def sound(self) -> bool:
        return self.total == _legs(self.done)


def _legs(animals: Sequence[str]) -> int:
    return sum(LEGS[animal] for animal in animals)


class CoreMath(CoreGame[LegsTask]):
    """Only the meta-thinker sees the animals whose legs are to be counted. The reasoner adds one animal per turn."""

    roles = ("meta_thinker", "reasoner")
    max_turns = 3 * (2 * STEPS + 2) + 2  # three checked tries, and the answer
    prompts: ClassVar = {
        "meta_thinker": (
            "Plan.",
            "You guide a reasoner who cannot see the problem, and who sometimes misreads a step. Each turn, name one "
            f"animal to add, or write 'check' to have the total checked, or write {FINISH}. After the reasoner writes "
            f"{RESTART}, give the steps again. If you finish with steps left, the reasoner has to estimate.",
        ),
        "reasoner": (
            "Add.",
            "You keep a total of legs, from 0. Each turn, add those of the animal that you are given, and write only "
            f"the new total. If a check finds the total wrong, write {RESTART} to begin again from 0. After {FINISH}, "
            "give the total in \\boxed{}, or the estimate if you are given one.",
        ),
    }
    wordings: ClassVar = {
        "train": (
            "How many legs are in the {place} with a {animals}?",
            "A {animals} are in the {place}. Count their legs.",
            "The {place} has a {animals}. How many legs?",
            "Count the legs of a {animals} in the {place}.",
            "In the {place}, a {animals} have how many legs?",
            "Legs in the {place}: a {animals}.",
        ),
        "validation": ("The {place} has how many legs with a {animals}?", "Count a {animals} legs, in the {place}."),
        "test": ("A {animals} in the {place} have how many legs?", "In the {place} are a {animals}: how many legs?"),
    }

    def generate(self, rng: Random) -> LegsTask:
        animals = tuple(sorted(rng.sample(list(LEGS), STEPS), key=list(LEGS).index))
        task = LegsTask(question="", answer=str(_legs(animals)), place=rng.choice(PLACES), animals=animals)
        return self.worded(task, rng, place=task.place, animals=", ".join(animals))

    def start(self, state: State[LegsTask]) -> State[LegsTask]:
        return state.tell(META, state.task.question, sender="task").with_data(Work())

    def apply(self, state: State[LegsTask], move: Move) -> State[LegsTask]:
        if state.agent == META:
            return self._instruct(state, move.public).pass_to(REASONER)
        if state.data.finishing:
            correct = (last_box(move.public) or "").strip() == state.task.answer
            return self.settle(state, correct, "right answer" if correct else "wrong answer")
        return self._note(state, move.public).tell(META, move.public).pass_to(META)

    def _note(self, state: State[LegsTask], reply: str) -> State[LegsTask]:
        """Enter the reasoner's reply in the work."""
        if RESTART in reply:
            return state.restart().with_data(Work())
        total = named(reply, _TOTALS)
        if total is None:
            return state.malformed("the reply is not one total")
        return state.with_data(state.data._replace(total=int(total), due=int(total)))

    def _instruct(self, state: State[LegsTask], text: str) -> State[LegsTask]:
        work: Work = state.data
        order = named(text, (*LEGS, "check"))
        if FINISH in text:
            return self._finish(state)
        if order is None:
            return state.malformed("the move is not one animal, check or [FINISH]").tell(REASONER, "no step")
        if order == "check":
            verdict = "right" if work.sound else "wrong"
            return state.tell(REASONER, verdict, sender="check").with_data(work._replace(checked=verdict))
        chance, read = state.chance(), order
        if chance.random() < SLIP:
            read = chance.choice([animal for animal in LEGS if LEGS[animal] != LEGS[order]])
        return state.tell(REASONER, read).with_data(Work((*work.done, order), work.total, work.total + LEGS[read]))

    def _finish(self, state: State[LegsTask]) -> State[LegsTask]:
        work: Work = state.data._replace(finishing=True)
        state = state.tell(REASONER, FINISH)
        left = [animal for animal in state.task.animals if animal not in work.done]
        if not left:
            return state.with_data(work)
        chance = state.chance()
        error = 0 if chance.random() < ESTIMATE[len(left)] else chance.choice((-2, 2))
        estimate = work.total + _legs(left) + error
        return state.tell(REASONER, str(estimate), sender="estimate").with_data(work._replace(due=estimate))

    def key(self, state: State[LegsTask]) -> Hashable:
        return state.task.id, state.agent, state.data._replace(done=tuple(sorted(state.data.done)))

    def script(self, name: str, state: State[LegsTask], rng: Random) -> str:
        if name == "silence":
            return ""
        if name == "relay":
            return state.heard(state.agent)[-1]
        if state.agent == META:
            return _plan(name, state.task, state.data, rng)
        return _reason(name, state.data, rng)


def _plan(name: str, task: LegsTask, work: Work, rng: Random) -> str:
    if name in ("idle", "name_everything"):
        return FINISH
    if name == "random":
        return rng.choice((*LEGS, "check", FINISH))
    left = [animal for animal in task.animals if animal not in work.done]
    if left:
        step, skill = left[0], GOES_ON if work.done else PLANS[left[0]]
    else:
        step, skill = "check", CHECKS[task.animals[-1]]
    if work.checked or (name == "noisy" and not attends(skill, task.place, PLACES, rng)):
        return FINISH
    return step


def _reason(name: str, work: Work, rng: Random) -> str:
    if name == "name_everything":
        return f"\\boxed{{{', '.join(map(str, range(0, 30, 2)))}}}"
    total = {"idle": 0, "random": rng.randrange(0, 30, 2)}.get(name, work.due)
    if work.finishing:
        return f"\\boxed{{{total}}}"
    restarts = name == "expert" or (name == "noisy" and rng.random() < RESTARTS)
    return RESTART if work.checked == "wrong" and restarts else str(total)
