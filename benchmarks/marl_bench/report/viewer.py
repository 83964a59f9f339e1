"""Which stored episodes a report embeds, and what its viewer is told about them."""

import itertools
import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from jinja2.utils import htmlsafe_json_dumps
from pydantic import TypeAdapter, ValidationError

from marl_agents import Episode, Turn
from marl_bench.report.sources import Results
from marl_envs import DataError
from marl_envs.core.moves import parse_move
from marl_trainers.folder import RunFolder, log_rows

MAX_RUNS = 60
MAX_EPISODES = 600
MAX_BYTES = 7_000_000
MAX_TEXT = 20_000
_EVENTS = {"restart": "restarted: its earlier moves leave its context", "fresh": "starts with an empty context"}
T = TypeVar("T")
_Stored = list[tuple[int, str, dict[str, Any]]]
"""A group as its file has it. For each episode: its number there, its place in words, and its fields."""


@dataclass
class Library:
    """The embedded episodes. Views repeat each other, so every text is stored once and named by its number."""

    texts: dict[str, int] = field(default_factory=dict)
    episodes: list[dict[str, Any]] = field(default_factory=list)
    stored_runs: int = 0
    size: int = 0

    def number(self, text: str) -> int:
        """The number of `text`, which is added if it is new."""
        if len(text) > MAX_TEXT:
            half = MAX_TEXT // 2
            text = f"{text[:half]}\n[{len(text) - MAX_TEXT:,} characters left out of the report]\n{text[-half:]}"
        if text not in self.texts:
            self.texts[text] = len(self.texts)
            self.size += len(htmlsafe_json_dumps(text))
        return self.texts[text]


def collect(results: Results) -> Library:
    """An equal share of whole groups from each run of `results`. With too many runs, the lowest seeds are taken."""
    runs = [
        (cell, path)
        for cell, run in zip(results.cells, results.runs, strict=True)
        if (path := RunFolder(run).episodes).is_file()
    ]
    library = Library(stored_runs=len(runs))
    places = sorted(range(len(runs)), key=lambda place: runs[place][0].seed)[:MAX_RUNS]
    shares = [[(place, group) for group in _sample(runs[place][1], MAX_EPISODES // len(places))] for place in places]
    embedded: dict[tuple[int, int], dict[str, Any]] = {}
    for place, group in _in_turn(shares):
        if library.size > MAX_BYTES or len(embedded) >= MAX_EPISODES:
            break
        cell = runs[place][0]
        run = f"{cell.environment} / {cell.method} / seed {cell.seed}"
        for number, where, row in group:
            names = {"run": run, "id": f"{run} / {number}", "group": f"{run} / {group[0][0]}"}
            try:
                embedded[place, number] = names | _describe(_episode(where, row), library)
            except KeyError as error:
                raise DataError(f"{where}: the episode has no instructions or rewards for {error}") from None
            library.size += len(htmlsafe_json_dumps(embedded[place, number]))
    library.episodes = [embedded[key] for key in sorted(embedded)]
    return library


def _in_turn(lists: Sequence[Sequence[T]]) -> Iterator[T]:
    return (item for items in itertools.zip_longest(*lists) for item in items if item is not None)


@cache
def _adapter() -> TypeAdapter[Episode]:
    return TypeAdapter(Episode)


def _episode(where: str, row: dict[str, Any]) -> Episode:
    try:
        return _adapter().validate_python(row)
    except ValidationError as error:
        first = error.errors()[0]
        raise DataError(f"{where}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def _sample(path: Path, count: int) -> list[_Stored]:
    """Whole groups of every phase and outcome, each kind spread over time, until they hold `count` episodes."""
    groups: dict[object, _Stored] = defaultdict(list)
    kinds: dict[object, tuple[bool, str, bool]] = {}
    for number, (where, row) in enumerate(log_rows(path), 1):
        try:
            labels = row.get("labels", {})
            phase = str(labels.get("phase", ""))
            # Training stores a group's episodes under one step. A scored episode stands alone.
            group = str((labels, row["task_id"])) if "step" in labels else number
            # Where room is short, the trained team and the episodes that moved it come first.
            telling = phase == "final" or any(turn.get("advantage") for turn in row["turns"])
            kind = (not telling, phase, not (row["result"] or {}).get("success"))
        except (KeyError, TypeError, AttributeError):
            raise DataError(f"{where}: not an episode") from None
        groups[group].append((number, where, row))
        kinds[group] = min(kind, kinds.get(group, kind))
    pools = [[groups[group] for group in groups if kinds[group] == kind] for kind in sorted(set(kinds.values()))]
    chosen: list[_Stored] = []
    for stored in _in_turn([_spread(pool) for pool in pools]):
        if sum(map(len, chosen)) >= count:
            break
        chosen.append(stored)
    return chosen


def _spread(items: Sequence[T]) -> list[T]:
    """In an order of which every beginning is about evenly spaced: by the places' binary digits, read backwards."""
    return [items[place] for place in sorted(range(len(items)), key=lambda place: f"{place:032b}"[::-1])]


def _terms(rewards: Mapping[str, Mapping[str, float]]) -> list[str]:
    return [f"{agent}: {term} {value:+z.3g}" for agent, terms in rewards.items() for term, value in terms.items()]


def _describe(episode: Episode, library: Library) -> dict[str, Any]:
    movers = {turn.index: (turn.agent, turn.role) for turn in episode.turns}
    events = defaultdict(list)
    for event in episode.events:
        is_relay = event.kind == "message" and event.sender in movers.get(event.turn, ())  # the move shows it already
        if event.kind in _EVENTS:
            events[event.turn].append((", ".join(event.to), library.number(_EVENTS[event.kind])))
        elif event.kind in ("message", "result") and not is_relay:
            events[event.turn].append((f"{event.sender} → {', '.join(event.to)}", library.number(event.text)))
    result = episode.result
    agents = () if episode.fault else dict.fromkeys(turn.agent for turn in episode.turns)
    return {
        "phase": str(episode.labels.get("phase", "unlabelled")),
        "labels": [f"{name} {value}" for name, value in episode.labels.items() if name != "phase"],
        "task": episode.task_id,
        "outcome": "unscored" if result is None else "success" if result.success else "failure",
        "reason": result.reason if result else episode.fault or "the sampler stopped it early",
        "checks": list(result.checks.items()) if result else [],
        "terms": _terms(result.rewards) if result else [],
        "returns": [f"{agent} {episode.total(agent):+z.3g}" for agent in agents],
        "opening": events[-1],
        "turns": [{**_turn(episode, turn, library), "events": events[turn.index]} for turn in episode.turns],
    }


def _turn(episode: Episode, turn: Turn, library: Library) -> dict[str, Any]:
    calls = [
        (call.name[:MAX_TEXT], library.number(call.error or json.dumps(call.arguments, ensure_ascii=False)))
        for call in parse_move(turn.text).calls
    ]
    return {
        "index": turn.index,
        "agent": turn.agent,
        "role": turn.role,
        "text": library.number(turn.text),
        # System, then user and assistant in turn, so the place gives the speaker.
        "view": [library.number(message["content"]) for message in episode.view(turn)],
        "calls": calls,
        "rewards": _terms(turn.rewards),
        "advantage": turn.advantage if turn.advantage is not None and math.isfinite(turn.advantage) else None,
        "flaws": [flaw for flaw in (turn.parse_error, "cut off" if turn.finish_reason == "length" else None) if flaw],
    }
