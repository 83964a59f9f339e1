"""Opening a game's tasks once, for all the environments that ask for the same ones."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from marl_envs.data.sources import Source
from marl_envs.data.tasks import SPLITS, GeneratedTasks, Tasks
from marl_envs.errors import unknown

if TYPE_CHECKING:
    from marl_envs.core.game import Game

_MAX_OPEN = 32
_open: dict[tuple[Any, ...], Tasks] = {}


def open_source(game: "Game", data: Any, columns: Mapping[str, str]) -> Source:
    return Source(data, game.columns, columns, game.side_files, game.subfolders, game.optional_columns)


def open_tasks(game: "Game", rules: Mapping[str, Any], data: Any, split: str, columns: Mapping[str, str]) -> Tasks:
    if split not in (known := SPLITS + (game.extra_splits if data is None else ())):
        raise unknown("split", split, known)
    if isinstance(data, Tasks):
        return data
    source = None if data is None else open_source(game, data, columns)
    if source is not None and source.key is None:
        return game.load(source, split)
    part = split if source is None or game.splits(source) else "whole"
    key: tuple[Any, ...] = (
        type(game),
        game.level,
        repr(sorted(rules.items())),
        source and source.key,
        part,
        *sorted(columns.items()),
    )
    if key not in _open:
        generate = game.generate if split in SPLITS else partial(game.generate_extra, split)
        tasks = GeneratedTasks(generate, game.level, split) if source is None else game.load(source, split)
        if len(_open) >= _MAX_OPEN:
            del _open[next(iter(_open))]
        _open[key] = tasks
    return _open[key]
