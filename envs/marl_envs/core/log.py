"""An immutable sequence that grows in constant time, so that a long episode does not copy its past at every move."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

Item = TypeVar("Item")
Summary = TypeVar("Summary")


class Log(Sequence[Item]):
    """The first so many items of a list that it shares with its longer and shorter versions.

    Only the longest version appends to the list. Any other makes its own copy first, which is where a fork branches.
    """

    __slots__ = ("_items", "_length", "_summaries")

    def __init__(self, items: Iterable[Item] = ()) -> None:
        self._items = list(items)
        self._length = len(self._items)
        self._summaries: dict[Hashable, tuple[int, Any]] = {}

    def plus(self, item: Item) -> "Log[Item]":
        """This log with one more item."""
        items, length, summaries = self._items, self._length, self._summaries
        if len(items) == length:
            items.append(item)
        if items[length] is not item:  # another fork, perhaps in another thread, went on from here first
            items = [*items[:length], item]
            summaries = {name: kept for name, kept in summaries.copy().items() if kept[0] <= length}
        longer: Log[Item] = object.__new__(Log)
        longer._items, longer._length, longer._summaries = items, length + 1, summaries
        return longer

    def since(self, count: int) -> list[Item]:
        """The items after the first `count`."""
        return self._items[count : self._length]

    def summary(self, name: Hashable, empty: Summary, extend: Callable[[Summary, list[Item]], Summary]) -> Summary:
        """`extend(empty, items)`, worked out from only the items that are new since the last summary of this name.

        `extend` must leave the summary that it is given as it was, since forks share it.
        """
        count, summary = self._summaries.get(name, (0, empty))
        if count > self._length:
            count, summary = 0, empty
        summary = extend(summary, self.since(count))
        self._summaries[name] = self._length, summary
        return summary

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Item]:
        return islice(self._items, self._length)

    def __getitem__(self, position: Any) -> Any:
        chosen = range(self._length)[position]
        return tuple(map(self._items.__getitem__, chosen)) if isinstance(chosen, range) else self._items[chosen]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Log | tuple) and tuple(self) == tuple(other)

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        return repr(tuple(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return Log, (tuple(self),)
