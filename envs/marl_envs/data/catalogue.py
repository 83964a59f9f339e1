"""Opening a game's tasks once, for all the environments that ask for the same ones."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from marl_envs.data.inputs import Inputs, digest_of, note_inputs, watch_inputs
from marl_envs.data.sources import Source
from marl_envs.data.splits import SPLITS, last_test_point, point_of
from marl_envs.data.tasks import GeneratedTasks, TaskList, Tasks
from marl_envs.errors import unknown

if TYPE_CHECKING:
    from marl_envs.core.game import Game

_MAX_OPEN = 32
_open: dict[tuple[Any, ...], tuple[Tasks, Inputs]] = {}


def open_source(game: "Game", data: Any, columns: Mapping[str, str]) -> Source:
    return Source(data, game.columns, columns, game.side_files, game.subfolders, game.optional_columns)


def open_tasks(game: "Game", rules: Mapping[str, Any], data: Any, split: str, columns: Mapping[str, str]) -> Tasks:
    """A game's tasks, which are read again only when something that they were read from has changed."""
    if split not in (known := SPLITS + (game.extra_splits if data is None else ())):
        raise unknown("split", split, known)
    if isinstance(data, Tasks):
        return data
    with watch_inputs() as inputs:
        source = None if data is None else open_source(game, data, columns)
        part = split if source is None or game.splits(source) else "whole"
        options = repr(sorted(rules.items())), *sorted(columns.items())
        key: tuple[Any, ...] = (type(game), game.level, source and source.key, part, *options)
        if not inputs.in_memory and key in _open and _open[key][1].unchanged():
            note_inputs(_open[key][1])
            return _open[key][0]
        tasks: Tasks
        if source is None:
            generate = game.generate if split in SPLITS else partial(game.generate_extra, split)
            tasks = GeneratedTasks(generate, game.level, split)
        else:
            tasks = game.load(source, split)
            tasks.digest = digest_of(sorted(inputs.digests))
    if not inputs.in_memory:
        if len(_open) >= _MAX_OPEN:
            del _open[next(iter(_open))]
        _open[key] = tasks, inputs
    return tasks


def open_share(game: "Game", data: Any, split: str, columns: Mapping[str, str]) -> Tasks:
    """What one of several mixed sources gives to a split of their `mixed_splits`.

    That is its publisher's split, and nothing where the publisher has no training data. A source with no splits is
    divided into test and training tasks as it would be alone.
    """
    splits = game.splits(open_source(game, data, columns))
    if splits:
        return TaskList(()) if split == "train" and split not in splits else open_tasks(game, {}, data, split, columns)
    whole = open_tasks(game, {}, data, split, columns)
    points = [point_of(task.content) for task in whole]
    last_test = last_test_point(points)
    share = [task for task, point in zip(whole, points, strict=True) if (point <= last_test) == (split == "test")]
    return TaskList(share, whole.skipped)
