"""Reward-driven memory: a role keeps what worked, and is shown the most similar of it (JoyAgents-R1)."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from pathlib import Path
from statistics import fmean

import numpy as np

from marl_agents.episodes import Episode, Turn
from marl_agents.policy import Policy, Reply, Request
from marl_agents.teams import read_json, write_json
from marl_envs import DataError, UsageError
from marl_envs.core import views
from marl_envs.core.state import Event

_RECENT_RETURNS = 512


@dataclass(frozen=True, kw_only=True)
class MemorySettings:
    capacity: int = 64
    recalls: int = 1
    """Entries in one prompt."""
    min_similarity: float = 0.5
    quantile: float = 0.75
    """A success is stored when its return reaches this quantile of the recent ones."""
    decay: float = 0.1
    """The share of its score that an entry loses in a step without use."""
    floor: float = 0.25
    max_characters: int = 200
    """Of each of an entry's query, plan and answer."""

    def __post_init__(self) -> None:
        for name in ("capacity", "recalls", "max_characters"):
            if getattr(self, name) < 1:
                raise UsageError(f"the memory's {name} must be at least 1")
        for name in ("min_similarity", "quantile", "decay"):
            if not 0 <= getattr(self, name) <= 1:
                raise UsageError(f"the memory's {name} must be from 0 to 1")


@dataclass
class Entry:
    task_id: str
    query: str
    plan: str
    answer: str
    score: float
    last_used: int

    @property
    def note(self) -> str:
        return " => ".join(filter(None, (self.query, self.plan, self.answer)))


@lru_cache(maxsize=4096)
def _unit_counts(text: str) -> dict[str, float]:
    counts = Counter(re.findall(r"\w+", text.casefold()))
    length = math.hypot(*counts.values())
    return {word: count / length for word, count in counts.items()}


def similarity(a: str, b: str) -> float:
    """The cosine of two texts' word counts."""
    other = _unit_counts(b)
    return sum(weight * other.get(word, 0.0) for word, weight in _unit_counts(a).items())


class Memory:
    """One role's entries. Only `update` changes them, so evaluation leaves them as they are."""

    def __init__(self, settings: MemorySettings) -> None:
        self.settings = settings
        self.entries: list[Entry] = []
        self._returns: list[float] = []
        self._step = 0
        self._recalled: dict[tuple[str, str], tuple[str, ...]] = {}

    def query(self, events: Iterable[Event], agent: str, before: int | None = None) -> str:
        """The first thing that the agent was told in its present context: the task, or a delegation."""
        told = (event.text for event in views.visible(events, agent, before) if event.kind != "move")
        return self._short(next(told, ""))

    def recall(self, query: str, task_id: str) -> tuple[str, ...]:
        """The notes of the most similar entries. The task's own entry would give its answer away."""
        if (query, task_id) not in self._recalled:
            ranked = [(similarity(query, e.query), e.score, e.note) for e in self.entries if e.task_id != task_id]
            best = sorted(ranked, reverse=True)[: self.settings.recalls]
            self._recalled[query, task_id] = tuple(note for s, _, note in best if s >= self.settings.min_similarity)
        return self._recalled[query, task_id]

    def update(self, episodes: Iterable[Episode], role: str) -> dict[str, float]:
        """One step: rescore what these episodes recalled, store the best of them, decay and prune."""
        settings, self._step = self.settings, self._step + 1
        uses = [(episode, *use) for episode in episodes if episode.result for use in self._uses(episode, role)]
        self._returns = [*self._returns, *(entry.score for _, entry, _ in uses)][-_RECENT_RETURNS:]
        mean, upper = (fmean(self._returns), np.quantile(self._returns, settings.quantile)) if uses else (0.0, 0.0)
        by_note = {entry.note: entry for entry in self.entries}
        changes: dict[str, float] = defaultdict(float)
        for _, used, notes in uses:
            for entry in filter(None, map(by_note.get, notes)):
                changes[entry.note] += similarity(used.query, entry.query) * (used.score - mean)
        for entry in self.entries:
            if entry.note in changes:
                entry.score, entry.last_used = entry.score + changes[entry.note], self._step
            else:
                entry.score *= 1 - settings.decay
        by_query = {entry.query: entry for entry in self.entries}
        for episode, entry, _ in sorted(uses, key=lambda use: -use[1].score):
            if episode.result and episode.result.success and entry.score >= upper:
                by_query.setdefault(entry.query, entry)
        kept = sorted(by_query.values(), key=lambda entry: (-entry.score, -entry.last_used))[: settings.capacity]
        stored, self.entries = len(by_query) - len(self.entries), [e for e in kept if e.score >= settings.floor]
        self._recalled.clear()
        return {
            "size": len(self.entries),
            "stored": stored,
            "pruned": len(by_query) - len(self.entries),
            "raised": sum(change > 0 for change in changes.values()),
            "lowered": sum(change < 0 for change in changes.values()),
            "recall_rate": fmean(bool(notes) for *_, notes in uses) if uses else 0.0,
        }

    def save(self, path: Path) -> None:
        path.parent.mkdir(exist_ok=True)
        state = {"step": self._step, "entries": list(map(asdict, self.entries)), "returns": self._returns}
        write_json(path, {"settings": asdict(self.settings), **state})

    def load(self, path: Path) -> "Memory":
        stored = read_json(path)
        try:
            self.settings, self._step = MemorySettings(**stored["settings"]), stored["step"]
            self.entries, self._returns = [Entry(**entry) for entry in stored["entries"]], stored["returns"]
        except (KeyError, TypeError) as error:
            raise DataError(f"{path}: damaged ({error!r})") from None
        self._recalled.clear()
        return self

    def _uses(self, episode: Episode, role: str) -> Iterable[tuple[Entry, tuple[str, ...]]]:
        """For each query that the role worked on: what it did, as an entry, and the notes that it was shown."""
        jobs: dict[tuple[str, str], list[Turn]] = {}
        for turn in episode.turns:
            if turn.role == role:
                jobs.setdefault((turn.agent, self.query(episode.events, turn.agent, turn.index)), []).append(turn)
        for (agent, query), turns in jobs.items():
            plan, answer = self._short(" ".join(turn.text for turn in turns[:-1])), self._short(turns[-1].text)
            yield Entry(episode.task_id, query, plan, answer, episode.total(agent), self._step), turns[0].memory

    def _short(self, text: str) -> str:
        return " ".join(text.split())[: self.settings.max_characters]


class Remembering(Policy):
    """A policy whose prompts carry what its memory recalls."""

    def __init__(self, policy: Policy, memory: Memory) -> None:
        self.policy, self.memory = policy, memory

    @property
    def version(self) -> int:  # type: ignore[override]
        return self.policy.version

    def act(self, requests: Sequence[Request]) -> list[Reply]:
        informed = list(map(self._informed, requests))
        replies = self.policy.act(informed)
        return [replace(reply, memory=request.memory) for reply, request in zip(replies, informed, strict=True)]

    def room_for(self, requests: Sequence[Request]) -> int:
        return self.policy.room_for(list(map(self._informed, requests)))

    def check(self, request: Request) -> None:
        self.policy.check(request)

    def release(self) -> None:
        self.policy.release()

    def _informed(self, request: Request) -> Request:
        state = request.env.game_state
        return replace(
            request, memory=self.memory.recall(self.memory.query(state.events, request.agent), state.task.id)
        )


def remembering(policies: Mapping[str, Policy], memories: Mapping[str, Memory]) -> dict[str, Policy]:
    return {role: Remembering(own, memories[role]) if role in memories else own for role, own in policies.items()}
