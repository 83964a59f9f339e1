"""What all probe games share. A probe lists each move's outcomes with their chances, so it can be scored exactly."""

from collections.abc import Hashable, Mapping
from random import Random
from typing import Any, ClassVar, NamedTuple

from marl_envs import Game, Move, State, Task, UsageError

LEAD, HELPER = "lead_0", "helper_0"
MAX_SIZE = 1000


class Situation(NamedTuple):
    agent: str
    """Whose turn it is."""
    told: str
    """The message that it moves on. Situations with the same agent and message share one row of the table."""
    moves: tuple[str, ...]
    """The legal moves, from the best to the worst."""
    hidden: Any = None
    """What else the game keeps track of."""


class Outcome(NamedTuple):
    chance: float
    then: Situation | None
    """`None` ends the episode."""
    paid: float = 0.0
    success: bool = False
    to: str | None = None
    """The one agent that is paid. By default, all of the team are."""


def prize(chance: float, extra: float = 0.0) -> list[Outcome]:
    """The episode ends, and is won with this chance, which pays 1. `extra` is paid either way."""
    return [Outcome(chance, None, extra + 1, success=True), Outcome(1 - chance, None, extra)]


def in_turn(turn: int) -> str:
    """Who moves when the lead and the helper alternate."""
    return HELPER if turn % 2 else LEAD


class Probe(Game[Task]):
    """A game with one difficulty, whose strength is its `size`. A subclass writes `opening` and `outcomes`."""

    roles: ClassVar[tuple[str, ...]] = ("lead", "helper")
    levels = (0, 1)
    difficulty: ClassVar[str]
    failure: ClassVar[str]
    """What it says about a method to lose here, and not on the control."""
    size_means: ClassVar[str]
    sizes: ClassVar[tuple[int, ...]]
    """In ascending order. The first is the control: the same game without the difficulty."""
    main_size: ClassVar[int]
    """The size at which verdicts are given."""
    finds_bias: ClassVar[bool] = False
    """Whether `failure` describes a bias, and so is untrue of a method whose aim is sound."""
    tuning_seeds: ClassVar[int] = 6
    episodes_per_step: ClassVar[int] = 16
    """Sets the budget: a step may spend the turns of this many episodes of the starting policy."""
    head_start: ClassVar[float] = 0.0
    """The logit of the best move in the starting policy. The others have 0."""
    fresh_contexts: ClassVar[bool] = False
    """Whether each move is a trajectory of its own, as a call of a sub-agent is."""

    def __init__(self, *, level: int, solo: bool, size: int | None = None) -> None:
        super().__init__(level=level, solo=solo)
        self.size = self.main_size if size is None else size
        if type(self.size) is not int or not self.sizes[0] <= self.size <= MAX_SIZE:
            raise UsageError(f"size is a whole number from {self.sizes[0]} to {MAX_SIZE}, not {size!r}")
        self.max_turns = self.size + 3

    @property
    def kinds(self) -> Mapping[str, float]:
        """The kinds of task, each with its share."""
        return {"plain": 1.0}

    def opening(self, kind: str) -> Situation:
        """The first situation of a task of this kind."""
        raise NotImplementedError

    def outcomes(self, now: Situation, move: str, turn: int) -> list[Outcome]:
        """All that can follow a legal move. `turn` counts from 0."""
        raise NotImplementedError

    def generate(self, rng: Random) -> Task:
        (kind,) = rng.choices(list(self.kinds), list(self.kinds.values()))
        return Task(question=f"{kind} {rng.getrandbits(32)}", answer="", kind=kind)

    def instructions(self, role: str) -> str:
        return "Reply with one of the moves in brackets."

    def start(self, state: State[Task]) -> State[Task]:
        return self._enter(state, Outcome(1.0, self.opening(state.task.kind)))

    def apply(self, state: State[Task], move: Move) -> State[Task]:
        now, chosen = situation(state), move.speech
        if chosen not in now.moves:
            state, chosen = state.malformed("not one of the moves, so it counts as the worst"), now.moves[-1]
        outcomes = self.outcomes(now, chosen, state.turn - 1)
        (outcome,) = state.chance().choices(outcomes, [each.chance for each in outcomes])
        return self._enter(state, outcome)

    def script(self, name: str, state: State[Task], rng: Random) -> str:
        moves = situation(state).moves
        if state.role in self.supporting or name == "random" or (name == "noisy" and rng.random() < 0.5):
            return rng.choice(moves)
        return moves[-1] if name == "idle" else moves[0]

    def key(self, state: State[Task]) -> Hashable:
        return state.turn, state.data.then

    def _enter(self, state: State[Task], outcome: Outcome) -> State[Task]:
        state, then = state.with_data(outcome), outcome.then
        if outcome.paid:
            for agent in [outcome.to] if outcome.to else self.team:
                state = state.pay(agent, prize=outcome.paid)
        if then is None:
            return state.end(outcome.success, "won" if outcome.success else "lost")
        if self.fresh_contexts:
            state = state.fresh_context(then.agent)
        return state.tell(then.agent, message(then), sender="game").pass_to(then.agent)


def situation(state: State[Task]) -> Situation:
    """The situation of an episode that is under way."""
    return state.data.then


def message(now: Situation) -> str:
    """What the agent reads. The moves are sorted, since their order gives the best away."""
    return f"{now.told} ({', '.join(sorted(now.moves))})"
