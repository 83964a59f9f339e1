"""Keeping the tasks that a run trains on apart from those it is scored on."""

import hashlib
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from marl_envs import DataError, GameEnv, Task, UsageError
from marl_envs.data.catalogue import open_source
from marl_envs.data.tasks import TaskList, split_of

logger = logging.getLogger("marl_trainers")
_CARVED_SHARE = 0.1


@dataclass(frozen=True)
class Holdout:
    train: GameEnv
    validation: GameEnv | None
    tests: dict[str, GameEnv]
    """The first is the run's headline."""
    dropped: int
    """Training tasks left out because a held-out set has them too."""

    @property
    def digest(self) -> str:
        """Of the loaded tasks. It changes when a file does, and is the same wherever the file is."""
        digest = hashlib.sha256()
        for env in (self.train, self.validation, *self.tests.values()):
            if env is not None and env.options["data"] is not None:
                digest.update(repr([(task.question, task.answer) for task in env.tasks]).encode())
        return digest.hexdigest()[:16]


def hold_out(env: GameEnv, eval_data: Mapping[str, Any]) -> Holdout:
    """Named sets first, then the publisher's splits, and what is still missing carved out by content hash."""
    data = env.options["data"]
    if env.options["split"] != "train":
        raise UsageError("training uses the train split; leave out split")
    tests = {name: env.sibling(data=source, split="test") for name, source in eval_data.items()}
    if data is None:
        tests = tests or {split: env.sibling(split=split) for split in ("test", *env.game.extra_splits)}
        return Holdout(env, env.sibling(split="validation"), tests, 0)

    def holding(tasks: Iterable[Task]) -> GameEnv:
        subset = env.sibling(data=TaskList(tasks))
        subset.options["data"] = data  # episode records name the source
        return subset

    splits = env.game.splits(open_source(env.game, data, env.options["columns"] or {}))
    pool = list(env.tasks)
    # With only a validation split published, that is the test set, and ours is carved.
    own_validation = "validation" in splits and ("test" in splits or bool(tests))
    if not tests and splits:
        tests["test"] = env.sibling(split="test")
    elif not tests:
        carved = [task for task in pool if split_of(task, _CARVED_SHARE) == "test"]
        pool = [task for task in pool if split_of(task, _CARVED_SHARE) != "test"]
        if not carved:
            raise DataError(f"{len(pool)} tasks are too few to hold some out; add more, or name a set with --eval-data")
        tests["test"] = holding(carved)
    if own_validation:
        validation = list(env.sibling(split="validation").tasks)
    else:
        validation = [task for task in pool if split_of(task, _CARVED_SHARE) == "validation"]
        pool = [task for task in pool if split_of(task, _CARVED_SHARE) != "validation"]
    tested = {task.content for test in tests.values() for task in test.tasks}
    validation = [task for task in validation if task.content not in tested]
    held = tested | {task.content for task in validation}
    train = [task for task in pool if task.content not in held]
    if not train:
        raise DataError("no task is left to train on: all are held out for evaluation")
    if dropped := len(pool) - len(train):
        logger.warning("dropped %d of %d training tasks that are also held out", dropped, len(pool))
    return Holdout(holding(train), holding(validation) if validation else None, tests, dropped)
