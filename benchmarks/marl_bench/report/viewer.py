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

from pydantic import TypeAdapter, ValidationError

from marl_agents import Episode, Turn
from marl_bench.report.sources import Results
from marl_envs import DataError
from marl_envs.core.moves import parse_move
from marl_envs.core.state import role_of
from marl_trainers.folder import RunFolder, log_rows

MAX_RUNS = 60
MAX_EPISODES = 600
MAX_BYTES = 8_000_000
MAX_TEXT = 20_000
_EVENTS = {"restart": "restarted: its earlier moves leave its context", "fresh": "starts with an empty context"}
T = TypeVar("T")


@dataclass
class Library:
    """The embedded episodes. Views repeat each other, so every text is stored once and named by its number."""

    texts: dict[str, int] = field(default_factory=dict)
    episodes: list[dict[str, Any]] = field(default_factory=list)
    stored_runs: int = 0
    size: int = 0

    def number(self, text: str) -> int:
        if len(text) > MAX_TEXT:
            half = MAX_TEXT // 2
            text = f"{text[:half]}\n[{len(text) - MAX_TEXT:,} characters left out of the report]\n{text[-half:]}"
        if text not in self.texts:
            self.texts[text] = len(self.texts)
            self.size += len(json.dumps(text))
        return self.texts[text]


def collect(results: Results) -> Library:
    """An equal share from each run. With too many runs, the lowest seeds are taken."""
    runs = [
        (cell, path)
        for cell, run in zip(results.cells, results.runs, strict=True)
        if (path := RunFolder(run).episodes).is_file()
    ]
    library = Library(stored_runs=len(runs))
    places = sorted(range(len(runs)), key=lambda place: runs[place][0].seed)[:MAX_RUNS]
    shares = [[(place, *chosen) for chosen in _sample(runs[place][1], MAX_EPISODES // len(places))] for place in places]
    embedded = {}
    for place, line, episode in _in_turn(shares):
        if library.size > MAX_BYTES:
            break
        cell = runs[place][0]
        name = f"{cell.environment} / {cell.method} / seed {cell.seed}"
        try:
            embedded[place, line] = {"run": name, **_describe(episode, library)}
        except KeyError as error:
            raise DataError(f"{runs[place][1]}: episode {line + 1} has no instructions for {error}") from None
        library.size += len(json.dumps(embedded[place, line]))
    library.episodes = [embedded[key] for key in sorted(embedded)]
    return library


def _in_turn(lists: Sequence[Sequence[T]]) -> Iterator[T]:
    return (item for items in itertools.zip_longest(*lists) for item in items if item is not None)


@cache
def _adapter() -> TypeAdapter[Episode]:
    return TypeAdapter(Episode)


def _sample(path: Path, count: int) -> list[tuple[int, Episode]]:
    """Episodes of every phase and outcome, each kind evenly spaced in time, with their places in the file."""
    kinds: dict[tuple[bool, str, bool], list[tuple[int, str, dict[str, Any]]]] = defaultdict(list)
    for line, (where, row) in enumerate(log_rows(path)):
        try:
            phase = str(row.get("labels", {}).get("phase", ""))
            # Where room is short, the trained team and the episodes that moved it come first.
            telling = phase == "final" or any(turn.get("advantage") for turn in row["turns"])
            kinds[not telling, phase, not (row["result"] or {}).get("success")].append((line, where, row))
        except (KeyError, TypeError, AttributeError):
            raise DataError(f"{where}: not an episode") from None
    pools = [kinds[kind] for kind in sorted(kinds)]
    turns = list(itertools.islice(_in_turn([[number] * len(pool) for number, pool in enumerate(pools)]), count))
    sizes = [turns.count(number) for number in range(len(pools))]
    spaced = [
        [pool[(2 * n + 1) * len(pool) // (2 * size)] for n in range(size)]
        for pool, size in zip(pools, sizes, strict=True)
    ]
    chosen = []
    for line, where, row in _in_turn(spaced):
        try:
            chosen.append((line, _adapter().validate_python(row)))
        except ValidationError as error:
            first = error.errors()[0]
            raise DataError(f"{where}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    return chosen


def _terms(rewards: Mapping[str, Mapping[str, float]]) -> list[str]:
    return [f"{agent}: {term} {value:+z.3g}" for agent, terms in rewards.items() for term, value in terms.items()]


def _describe(episode: Episode, library: Library) -> dict[str, Any]:
    speakers = {*episode.instructions, *map(role_of, episode.instructions)}
    events = defaultdict(list)
    for event in episode.events:
        if event.kind in _EVENTS:
            events[event.turn].append((", ".join(event.to), library.number(_EVENTS[event.kind])))
        elif event.kind == "result" or (event.kind == "message" and event.sender not in speakers):
            events[event.turn].append((f"{event.sender} → {', '.join(event.to)}", library.number(event.text)))
    result = episode.result
    return {
        "phase": str(episode.labels.get("phase", "unlabelled")),
        "labels": [f"{name} {value}" for name, value in episode.labels.items() if name != "phase"],
        "task": episode.task_id,
        "outcome": "unscored" if result is None else "success" if result.success else "failure",
        "reason": result.reason if result else episode.fault or "",
        "checks": list(result.checks.items()) if result else [],
        "returns": _terms(result.rewards) if result else [],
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
