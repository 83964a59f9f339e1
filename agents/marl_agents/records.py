"""Episodes as JSON Lines, one a line, each with its format version."""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from marl_agents.episodes import Episode
from marl_agents.redaction import without_secrets
from marl_envs import DataError
from marl_envs.data.files import json_rows

if TYPE_CHECKING:
    from pydantic import TypeAdapter

FORMAT_VERSION = 2
"""Format 2 adds splits, revisions, digests of data and value heads. For format 1, readers give them defaults."""
# Prompt ids grow with the square of an episode's length, and the event log holds the same text.
_NOT_STORED: Any = {"forks": True, "turns": {"__all__": {"prompt_ids", "token_ids", "logprobs"}}}


@cache
def _adapter() -> "TypeAdapter[Episode]":
    from pydantic import TypeAdapter

    return TypeAdapter(Episode)


def check_version(stored: Any, where: object) -> None:
    """Refuse what is not ours, or was written by a later release."""
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if not isinstance(version, int):
        raise DataError(f"{where}: not written by marl-envs (it has no format_version)")
    if version > FORMAT_VERSION:
        raise DataError(f"{where}: format {version} is newer than this release reads; upgrade marl-envs")


def write_episodes(path: str | os.PathLike[str], episodes: Iterable[Episode]) -> None:
    """Append `episodes` to the file at `path`. If the disk fills up, the file keeps those that fitted whole."""
    with open(path, "a+b") as file:
        file.seek(max(0, file.tell() - 1))
        if file.read(1) not in (b"", b"\n"):  # a line that was cut off must not take a new episode with it
            file.write(b"\n")
    for episode in episodes:
        fields = _adapter().dump_python(episode, mode="json", exclude=_NOT_STORED)
        fields |= without_secrets({"options": fields["options"], "fault": fields["fault"]})
        _append_whole(path, json.dumps({"format_version": FORMAT_VERSION, **fields}).encode() + b"\n")


def _append_whole(path: str | os.PathLike[str], line: bytes) -> None:
    size = os.path.getsize(path)
    try:
        with open(path, "ab") as file:
            file.write(line)
    except OSError:
        os.truncate(path, size)  # half a line would make the whole file unreadable
        raise


def read_episodes(path: str | os.PathLike[str]) -> Iterator[Episode]:
    """The episodes of a file, in order. They have no token ids and no live environment."""
    from pydantic import ValidationError

    for row in json_rows(Path(path)):
        check_version(row.value, row.where)
        try:
            episode = _adapter().validate_python(row.value)
        except ValidationError as error:
            first = error.errors()[0]
            raise DataError(f"{row.where}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
        yield episode if "split" in row.value else replace(episode, split=_split_in_format_1(episode))


def _split_in_format_1(episode: Episode) -> str:
    """Format 1 has no `split`. Its runs labelled their test episodes with a `set`, whatever the options say."""
    return "test" if "set" in episode.labels else episode.options.get("split", "")
