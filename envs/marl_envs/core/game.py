"""The contract between a game and everything else."""

import hashlib
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from random import Random
from typing import Any, ClassVar, Generic

from marl_envs.core.moves import Move
from marl_envs.core.state import Event, State, TaskT, role_of
from marl_envs.data.records import Record
from marl_envs.data.sources import Source
from marl_envs.data.tasks import TaskList, read_tasks
from marl_envs.errors import UsageError

SOLO = "solo_0"
PLAYERS = ("expert", "noisy", "idle", "random")
_UNSKILLED = ("idle", "random")


class Game(Generic[TaskT]):
    """Rules over immutable state. A game keeps no episode of its own, so one instance serves every fork.

    A subclass sets `roles` and writes `generate`, `instructions`, `start`, `apply` and, for scripted players,
    `script`. Keyword arguments of its `__init__` become options of `make`.
    """

    roles: ClassVar[tuple[str, ...]]
    supporting: ClassVar[tuple[str, ...]] = ()
    """Roles outside the solving team, such as a patient. They are scripted unless a policy is named for them."""
    exploits: ClassVar[tuple[str, ...]] = ()
    """Names of cheats that `script` can play and that must not pay."""
    revision: ClassVar[int] = 1
    """Raised when verdicts, rewards or prompts change. Results record it, and are not pooled across it."""
    competitive: ClassVar[bool] = False
    """Whether the roles oppose each other. The side that was paid most then wins, and `success` ranks nobody."""
    levels: ClassVar[tuple[int, ...]] = (0, 1, 2, 3)
    has_solo: ClassVar[bool] = False
    """Whether the rules cover `self.solo`, in which `solo_0` replaces the solving team."""
    columns: ClassVar[Mapping[str, tuple[str, ...]]] = {"question": (), "answer": ()}
    """The fields that a record needs, each with its other accepted names."""
    optional_columns: ClassVar[tuple[str, ...]] = ()
    """The fields that a record may also have, besides `id`."""
    side_files: ClassVar[tuple[str, ...]] = ()
    """Patterns for the files of a data folder that hold something other than tasks."""
    subfolders: ClassVar[tuple[str, ...]] = ()
    """The subfolders of a data folder in which a publisher keeps tasks."""
    extra_splits: tuple[str, ...] = ()
    """Further generated test splits, drawn by `generate_extra`. Training scores each of them."""
    max_turns: int = 20

    def __init__(self, *, level: int, solo: bool) -> None:
        self.level = level
        self.solo = solo

    @cached_property
    def agents(self) -> tuple[str, ...]:
        """Every agent, as `<role>_<n>`. The first moves first unless `start` passes the turn."""
        if self.solo:
            return (SOLO, *(f"{role}_0" for role in self.supporting))
        return tuple(f"{role}_0" for role in self.roles)

    @cached_property
    def team(self) -> tuple[str, ...]:
        """The agents that solve the task."""
        return tuple(agent for agent in self.agents if role_of(agent) not in self.supporting)

    def generate(self, rng: Random) -> TaskT:
        """Draw one task for `self.level`. Ids and splits are assigned afterwards."""
        raise UsageError(f"{type(self).__name__} has no task generator; pass data=")

    def generate_extra(self, split: str, rng: Random) -> TaskT:
        """Draw a task for one of `extra_splits`. It must be one that `generate` never draws."""
        raise NotImplementedError

    def splits(self, source: Source) -> set[str]:
        """The splits that a source's publisher made. Empty when it is one whole."""
        return source.splits

    def read(self, record: Record) -> TaskT:
        """Turn one record of a user's data into a task. Raise `record.error(cause)` when it is malformed."""
        raise UsageError(f"{type(self).__name__} reads no data; leave out data=")

    def load(self, source: Source, split: str) -> TaskList:
        """Read a whole source. Override it when tasks need more than their own record."""
        return read_tasks(source.records(split), self.read, source.name)

    def instructions(self, role: str) -> str:
        """A role's system prompt."""
        raise NotImplementedError

    def tools(self, state: State[TaskT], role: str) -> Sequence[Mapping[str, Any]]:
        """A role's tools, each with `name`, `description` and JSON-schema `parameters`."""
        return ()

    def start(self, state: State[TaskT]) -> State[TaskT]:
        """Tell the agents what they know at the outset."""
        raise NotImplementedError

    def apply(self, state: State[TaskT], move: Move) -> State[TaskT]:
        """Play the move of `state.agent`: tell, pay, and pass the turn or end. Draw only from `state.chance()`."""
        raise NotImplementedError

    def cut_short(self, state: State[TaskT], reason: str) -> State[TaskT]:
        """Settle an episode that ran out of turns or context. It must end as a failure."""
        return state.end(False, reason)

    @property
    def players(self) -> tuple[str, ...]:
        """The scripted players that `script` can play, besides the exploits."""
        return _UNSKILLED if type(self).script is Game.script else PLAYERS

    def script(self, name: str, state: State[TaskT], rng: Random) -> str:
        """The move of `expert`, `noisy`, `idle`, `random` or an exploit for `state.agent`, from any state.

        A game that leaves this out has only `idle`, who says nothing, and `random`, who repeats a word that it heard.
        """
        if name not in _UNSKILLED:
            raise UsageError(f"{type(self).__name__} has no script, so it has no {name!r} player; name another policy")
        words = " ".join(state.heard(state.agent)).split()
        return rng.choice(words) if words and name == "random" else ""

    def blind_wins(self, tasks: Sequence[TaskT]) -> float:
        """How many of `tasks` the best policy that gathers no information solves. No exploit may solve more.

        By default that policy always gives the commonest answer.
        """
        return max(Counter(task.answer for task in tasks).values())

    def key(self, state: State[TaskT]) -> Hashable:
        """A value that is equal, with an equal `repr`, when two situations are the same. Thinking does not count."""
        return state.task.id, state.agent, tuple(_said(state.events))

    def state_key(self, state: State[TaskT]) -> str:
        """A short digest of `key`."""
        if type(self).key is not Game.key:
            return hashlib.blake2b(repr(self.key(state)).encode(), digest_size=8).hexdigest()
        # The default key holds the whole history, so its `repr` is hashed piece by piece as the history grows.
        opening = hashlib.blake2b(f"({state.task.id!r}, {state.agent!r}, (".encode(), digest_size=8)
        so_far, count = state.events.summary(("key", state.task.id, state.agent), (opening, 0), _hash_more)
        whole = so_far.copy()
        whole.update(b",))" if count == 1 else b"))")
        return whole.hexdigest()


def _said(events: Iterable[Event]) -> list[tuple[Any, ...]]:
    return [event[1:] for event in events if event.kind not in ("move", "malformed")]


def _hash_more(hashed: tuple[hashlib.blake2b, int], events: list[Event]) -> tuple[hashlib.blake2b, int]:
    digest, count = hashed[0].copy(), hashed[1]
    for said in _said(events):
        digest.update(f"{', ' if count else ''}{said!r}".encode())
        count += 1
    return digest, count
