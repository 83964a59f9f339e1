"""Tasks, and the sequences that hold them."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from marl_envs.data.records import Record, Unusable
from marl_envs.data.splits import SPLITS, point_of
from marl_envs.errors import DataError, UsageError
from marl_envs.limits import excess

_SIZES = {"train": 20_000, "validation": 1_000, "test": 1_000}
_MAX_DRAWS = 2_000
HELD_OUT = 0.2
"""The share of a generator's tasks that validation takes, and test too."""
logger = logging.getLogger("marl_envs")


@dataclass(frozen=True, kw_only=True)
class Task:
    """One problem. A game that needs more fields subclasses it."""

    question: str
    answer: str
    id: str = ""
    kind: str = ""
    """Evaluations also report success for each kind."""

    @property
    def content(self) -> str:
        """What makes two tasks the same one, for keeping splits apart."""
        return "".join(self.question.casefold().split())

    @property
    def content_in_format_1(self) -> str:
        """What `content` was for the runs stored in format 1. It finds the tasks that they held out."""
        return self.content


def split_of(task: Task, held_out: float) -> str:
    """The split that a task's content belongs to, when validation and test each take the share `held_out`."""
    point = point_of(task.content)
    return "test" if point < held_out else "validation" if point < 2 * held_out else "train"


class Tasks(Sequence[Any]):
    """A sequence of tasks that can also be looked up by id."""

    skipped: tuple[str, ...] = ()
    """The records that gave no task, each with its place and the reason."""
    digest: str | None = None
    """Of the content of all that the tasks were loaded from, wherever it lies. `None` for generated tasks."""

    def find(self, id: str) -> Task:
        raise NotImplementedError


class TaskList(Tasks):
    def __init__(self, tasks: Iterable[Task], skipped: Iterable[str] = ()) -> None:
        self._tasks = tuple(tasks)
        self._by_id = {task.id: task for task in self._tasks}
        self.skipped = tuple(skipped)

    def __len__(self) -> int:
        return len(self._tasks)

    def __getitem__(self, position: Any) -> Any:
        return self._tasks[position]

    def find(self, id: str) -> Task:
        if id not in self._by_id:
            raise UsageError(f"no task has the id {id!r}")
        return self._by_id[id]


class GeneratedTasks(Tasks):
    """Drawn on demand. A task's content decides its split, so the splits cannot overlap.

    Held-out splits do not repeat a task either, unless the generator has too few to fill them.
    """

    def __init__(self, generate: Callable[[Random], Task], level: int, split: str) -> None:
        self._generate, self._split, self._prefix = generate, split, f"level{level}-{split}-"
        self._drawn: dict[int, Task] = {}
        self._contents: set[str] = set()
        self._exhausted = False
        self._lock = threading.Lock()  # not shared, since a generator may draw on another environment's tasks

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def __len__(self) -> int:
        return _SIZES.get(self._split, _SIZES["test"])

    def __getitem__(self, position: Any) -> Any:
        chosen = range(len(self))[position]
        if isinstance(chosen, range):
            return [self[index] for index in chosen]
        if chosen not in self._drawn:
            with self._lock:
                for index in [chosen] if self._split == "train" else range(len(self._drawn), chosen + 1):
                    self._drawn[index] = self._draw(index)
        return self._drawn[chosen]

    def find(self, id: str) -> Task:
        number = id.removeprefix(self._prefix)
        if not (id.startswith(self._prefix) and number.isdecimal() and int(number) < len(self)):
            raise UsageError(f"no task has the id {id!r}; they run from {self._prefix}0 to {len(self) - 1}")
        return self[int(number)]

    def _draw(self, index: int) -> Task:
        rng = Random(f"{self._prefix}{index}")
        found = None
        for _ in range(_MAX_DRAWS):
            task = self._generate(rng)
            if self._split not in SPLITS or split_of(task, HELD_OUT) == self._split:
                found = task
                if self._exhausted or task.content not in self._contents:
                    break
        else:
            self._exhausted = True
        if found is None:
            raise UsageError(f"the generator makes too few distinct tasks to have a {self._split} split")
        if self._split != "train":
            self._contents.add(found.content)
        return replace(found, id=f"{self._prefix}{index}")


def read_tasks(records: Iterable[Record], read: Callable[[Record], Task], source: str) -> TaskList:
    """Read every record. Ids are the records' own where all have a distinct one, and positions otherwise."""
    tasks: list[Task] = []
    own_ids: list[str] = []
    skipped: list[str] = []
    reasons: Counter[str] = Counter()
    for position, record in enumerate(records):
        if fault := excess(record.fields):
            raise record.error(f"the record is {fault}")
        try:
            tasks.append(replace(read(record), id=str(position)))
            own_ids.append(record.text("id", "unique_id", "_id", "query_id", "idx", default=""))
        except Unusable as reason:
            skipped.append(f"{record.where}: {reason}")
            reasons[str(reason)] += 1
    summary = ", ".join(f"{count} with {reason}" for reason, count in reasons.items())
    if not tasks:
        raise DataError(f"{source}: no usable record" + (f" ({summary})" if summary else ""))
    if skipped:
        logger.warning(
            "skipped %d of %d records (%s); the first is %s", len(skipped), position + 1, summary, skipped[0]
        )
    if all(own_ids) and len(set(own_ids)) == len(tasks):
        tasks = [replace(task, id=id) for task, id in zip(tasks, own_ids, strict=True)]
    return TaskList(tasks, skipped)
