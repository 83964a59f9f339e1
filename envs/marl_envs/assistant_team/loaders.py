"""Real data for the team: any source of the four other environments, or a list that names several."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from marl_envs.assistant_team.errands import GAMES, Errand, single, specialty
from marl_envs.data.catalogue import open_share, open_source, open_tasks
from marl_envs.data.records import Record
from marl_envs.data.sources import Source
from marl_envs.data.splits import mixed_splits
from marl_envs.data.tasks import TaskList
from marl_envs.deep_research.loaders import corpus_beside
from marl_envs.errors import DataError, UsageError, names_to_text

COLUMNS: dict[str, tuple[str, ...]] = {"role": (), "data": ()}
for _field, _aliases in chain.from_iterable(game.columns.items() for game in GAMES.values()):
    COLUMNS[_field] = (*COLUMNS.get(_field, ()), *_aliases)
OPTIONAL_COLUMNS = tuple(field for game in GAMES.values() for field in game.optional_columns)
SIDE_FILES = tuple(pattern for game in GAMES.values() for pattern in game.side_files)
SUBFOLDERS = tuple(name for game in GAMES.values() for name in game.subfolders)


class _Member(NamedTuple):
    """A specialist's data."""

    role: str
    data: Any
    columns: Mapping[str, str]
    splits: set[str]
    listing: Record | None
    """The record that names it, if a list does."""


@lru_cache(maxsize=1)  # opening a source asks for its splits, and then for its tasks
def _members(source: Source, level: int) -> list[_Member]:
    """The records `{"role": ..., "data": ...}` of a list, or else the source itself."""

    def member(role: str, data: Any, columns: Mapping[str, str], listing: Record | None = None) -> _Member:
        game = specialty(role, level)
        return _Member(role, data, columns, game.splits(open_source(game, data, columns)), listing)

    members: list[_Member] = []
    for record in source.records("train" if "train" in source.splits else "test"):
        if not members and not {"role", "data"} <= record.fields.keys():
            return [member(_role_for(record, source), source.data, source.columns)]
        if (role := record.text("role").casefold()) not in GAMES:
            raise record.error(f"the role {role!r} is not one of {', '.join(GAMES)}")
        if not record.has("data"):
            raise record.error("'data' is empty")
        if isinstance(data := record.get("data"), str) and not (data := data.strip()).startswith("hf:"):
            data = (source.folder or Path()) / Path(data).expanduser()
        columns = record.nested("columns", dict, default={})
        with _blaming(record):
            members.append(member(role, data, names_to_text("columns", columns), record))
    return members


@contextmanager
def _blaming(listing: Record | None) -> Iterator[None]:
    """A fault in a listed source also names its place in the list."""
    try:
        yield
    except UsageError as error:
        if listing is None:
            raise
        raise listing.error(str(error)) from None


def _role_for(record: Record, source: Source) -> str:
    fields = record.fields.keys()
    if fields & {"user_scenario", "simulations"} or {"customer", "calls"} <= fields:
        return "ecommerce"
    is_bfcl = "involved_classes" in fields or (record.has("function") and "answer" not in fields)
    if is_bfcl or fields & {"api_list", "calls"} or {"tools", "answers"} <= fields:
        return "tools"
    telling = any(map(record.has, ("context", "paragraphs", "supporting", "supporting_ids")))
    return "qa" if telling or corpus_beside(source) else "math"


def splits(source: Source, level: int) -> set[str]:
    """A publisher's split holds, whatever the other sources have."""
    return mixed_splits([member.splits for member in _members(source, level)])


def load(source: Source, split: str, level: int) -> TaskList:
    members, available = _members(source, level), splits(source, level)
    errands: list[Errand] = []
    skipped: list[str] = []
    for number, (role, data, columns, _, listing) in enumerate(members):
        game, part = specialty(role, level), source.resolve(split, available)
        with _blaming(listing):
            tasks = open_share(game, data, part, columns) if available else open_tasks(game, {}, data, part, columns)
        prefix = f"{number}-" if len(members) > 1 else ""
        errands += [replace(single(role, task), id=prefix + task.id) for task in tasks]
        skipped += tasks.skipped
    if not errands:
        raise DataError(f"{source.name}: no usable record")
    return TaskList(errands, skipped)
