"""Which split a file belongs to, and how a set with no split of its own is divided."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import PurePath

from marl_envs.errors import DataError

SPLITS = ("train", "validation", "test")
INFERRED = "inferred"
"""Stands among a source's splits when they are not plainly its publisher's. Format 1 used such a source whole."""
HELD_OUT_SHARE = 0.1
WANTED_TEST_TASKS = 100

_PLAIN_WORDS = {
    "train": "train", "training": "train", "test": "test", "testing": "test",
    "validation": "validation", "validate": "validation", "valid": "validation", "val": "validation",
    "dev": "validation",
}  # fmt: skip
SPLIT_WORDS = _PLAIN_WORDS | {
    "trainset": "train", "traindata": "train", "trainval": "train",
    "testset": "test", "testdata": "test", "tests": "test", "testmini": "test", "heldout": "test", "holdout": "test",
    "eval": "validation", "evals": "validation", "evaluation": "validation", "evalset": "validation",
    "devset": "validation", "valset": "validation", "validset": "validation",
}  # fmt: skip


def name_splits(names: Sequence[str]) -> list[str | None]:
    """The split of each of a source's parts, by their names without endings. `None` is a part in no split.

    Words that all the names begin or end with are the set's own name, as in `driving_test_train`. Beside a held-out
    part, those with no split in their names are the training data, unless one is named so.
    """
    words = _distinctive([_words(name) for name in names])
    found = [_split_in(name, own, _PLAIN_WORDS) for name, own in zip(names, words, strict=True)]
    if len(set(found) - {None}) < 2:
        found = [_split_in(name, own, SPLIT_WORDS) for name, own in zip(names, words, strict=True)]
    if "train" not in found:
        found = [split or "train" for split in found]
    return found


def plainly_split(names: Iterable[str]) -> bool:
    """Whether the first plain split word of each name gives two splits or more."""
    words = (re.findall("[a-z]+", name.lower()) for name in names)
    firsts = {next((_PLAIN_WORDS[word] for word in own if word in _PLAIN_WORDS), None) for own in words}
    return len(firsts - {None}) > 1


def mixed_splits(members: Sequence[set[str]]) -> set[str]:
    """The splits of several sources together, given each one's. A publisher's split holds whatever the others have."""
    if not any(members):
        return set()
    shared = set(SPLITS)
    for own in members:
        shared &= own if "test" in own else {"test" if split == "validation" else split for split in own}
    if len(shared) < 2 or any(INFERRED in own for own in members):
        return shared | {"train", "test", INFERRED}
    return shared


def point_of(content: str) -> float:
    """A number from 0 to 1 that a task's content alone decides."""
    return int.from_bytes(hashlib.blake2b(content.encode(), digest_size=8).digest()) / 2**64


def last_test_point(points: Iterable[float]) -> float:
    """The point up to which tasks are test tasks: a tenth of them, or 100, or in a smaller set a third."""
    distinct = sorted(set(points))
    wanted = min(WANTED_TEST_TASKS, len(distinct) // 3)
    return max([HELD_OUT_SHARE, *distinct[:wanted]])


def _words(name: str) -> list[str]:
    folder = PurePath(name).parent.name.lower()
    if folder in SPLIT_WORDS:
        return [folder]
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return re.findall("[a-z]+", re.sub("(held|hold)[ _-]out", r"\1out", spaced))


def _distinctive(names: list[list[str]]) -> list[list[str]]:
    before = _shared_start(names)
    backwards = [words[before:][::-1] for words in names]
    after = _shared_start(backwards)
    return [words[after:][::-1] for words in backwards]


def _shared_start(names: list[list[str]]) -> int:
    return len(list(takewhile(lambda words: len(set(words)) == 1, zip(*names, strict=False))))


def _split_in(name: str, words: Sequence[str], known: dict[str, str]) -> str | None:
    splits = [known[word] for word in words if word in known]
    if splits[:1] == ["test"] and "train" in splits:
        raise DataError(f"{name}: its name says both test and train; rename it")
    return splits[0] if splits else None
