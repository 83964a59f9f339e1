"""The one rule that keeps the tasks that a run trains on apart from those that it is scored on."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from marl_envs.data.catalogue import open_source
from marl_envs.data.inputs import digest_of
from marl_envs.data.splits import HELD_OUT_SHARE, INFERRED, SPLITS, last_test_point, point_of
from marl_envs.data.tasks import Task, TaskList
from marl_envs.errors import DataError, UsageError

if TYPE_CHECKING:
    from marl_envs.core.env import GameEnv

SPLIT_RULE = 2
"""A run records this number. One that has none was stored in format 1, and keeps the sets that rule 1 gave it."""
logger = logging.getLogger("marl_envs")


@dataclass(frozen=True)
class Holdout:
    """A run's sets of tasks. Each environment's `split` option says which it holds."""

    train: "GameEnv"
    validation: "GameEnv | None"
    tests: "dict[str, GameEnv]"
    """The first is the run's headline."""
    dropped: int
    """Training tasks left out because a held-out set has them too."""
    digest: str | None
    """Changes with the content of anything that the sets were loaded from. `None` when all are generated."""

    def describe(self) -> str:
        """One line that says how many tasks each set has."""
        validation = len(self.validation.tasks) if self.validation else 0
        tests = ", ".join(f"{len(env.tasks):,} in {name}" for name, env in self.tests.items())
        return f"training on {len(self.train.tasks):,} tasks; held out: {validation:,} for validation, {tests}"


def hold_out(env: "GameEnv", eval_data: Mapping[str, Any], rule: int = SPLIT_RULE) -> Holdout:
    """Divide an environment's tasks: named sets first, then the publisher's splits, then by a hash of the content.

    Args:
        env: The environment to train on.
        eval_data: Test sets by name, each in any form that `data` takes.
        rule: The `SPLIT_RULE` that a stored run recorded, or 1 if it recorded none.

    Returns:
        The sets. No task's content is in two of training, validation and test.
    """
    if env.options["split"] != "train":
        raise UsageError("training uses the train split; leave out split")
    tests = {name: env.sibling(data=source, split="test") for name, source in eval_data.items()}
    if env.options["data"] is None:
        digest = _digest(tests.values())
        tests = tests or {split: env.sibling(split=split) for split in ("test", *env.game.extra_splits)}
        return Holdout(env, env.sibling(split="validation"), tests, 0, digest)

    splits = env.game.splits(open_source(env.game, env.options["data"], env.options["columns"] or {}))
    published = {split: env.sibling(split=split) for split in SPLITS[1:] if split in splits}
    digest = _digest([env, *published.values(), *tests.values()])
    pool = list(env.tasks)
    if rule == 1 and INFERRED in splits:
        pool += [task for part in published.values() for task in part.tasks]
        pool = [replace(task, id=str(position)) for position, task in enumerate(pool)]
        published = {}
    content = attrgetter("content_in_format_1" if rule == 1 else "content")
    points = {task.id: point_of(content(task)) for task in pool}

    last_test = HELD_OUT_SHARE
    if not tests and published:
        # With only a validation split published, that is the test set, and ours is carved.
        tests["test"] = _holding(env, published.pop("test" if "test" in published else "validation").tasks, "test")
    elif not tests:
        last_test = HELD_OUT_SHARE if rule == 1 else last_test_point(points.values())
        carved = [task for task in pool if points[task.id] <= last_test]
        if not carved:
            raise DataError(f"{len(pool)} tasks are too few to hold some out; add more, or name a set with --eval-data")
        tests["test"] = _holding(env, carved, "test")
        pool = [task for task in pool if points[task.id] > last_test]
    if "validation" in published:
        validation = list(published["validation"].tasks)
    else:
        carved_ids = {task.id for task in pool if 0 < points[task.id] - last_test <= HELD_OUT_SHARE}
        validation = [task for task in pool if task.id in carved_ids]
        pool = [task for task in pool if task.id not in carved_ids]

    tested = {content(task) for test in tests.values() for task in test.tasks}
    validation = [task for task in validation if content(task) not in tested]
    held = tested | {content(task) for task in validation}
    train = [task for task in pool if content(task) not in held]
    if not train:
        raise DataError("no task is left to train on: all are held out for evaluation")
    dropped = len(pool) - len(train)
    if dropped:
        logger.warning("dropped %d of %d training tasks that are also held out", dropped, len(pool))
    validating = _holding(env, validation, "validation") if validation else None
    return Holdout(_holding(env, train, "train"), validating, tests, dropped, digest)


def fingerprints(tasks: Iterable[Task]) -> list[str]:
    """A short digest of each distinct task, sorted. A run stores those of its training tasks."""
    return sorted({digest_of([task.content]) for task in tasks})


def without_trained(env: "GameEnv", trained: Collection[str]) -> "GameEnv":
    """Leave out of a loaded set the tasks that a run trained on, whichever file it had them from.

    Args:
        env: The environment to score on.
        trained: The `fingerprints` of the run's training tasks.

    Returns:
        An environment with the other tasks, which is `env` itself if there were none to leave out.
    """
    if env.options["data"] is None:
        return env
    seen = set(trained)
    unseen = [task for task in env.tasks if digest_of([task.content]) not in seen]
    if len(unseen) == len(env.tasks):
        return env
    if not unseen:
        raise DataError(f"the run trained on all {len(env.tasks)} of these tasks; score it on others")
    logger.warning("left out %d of %d tasks, which the run trained on", len(env.tasks) - len(unseen), len(env.tasks))
    return _holding(env, TaskList(unseen, env.tasks.skipped), env.options["split"])


def _holding(env: "GameEnv", tasks: Sequence[Task], split: str) -> "GameEnv":
    subset = env.sibling(data=tasks if isinstance(tasks, TaskList) else TaskList(tasks), split=split)
    subset.options["data"] = env.options["data"]  # episode records name the source
    return subset


def _digest(envs: Iterable["GameEnv"]) -> str | None:
    digests = [env.tasks.digest for env in envs if env.tasks.digest]
    return digest_of(digests) if digests else None
