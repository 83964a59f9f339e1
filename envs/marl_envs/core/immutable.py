"""Refusing `state.data` that could be changed in place, since all the forks of an episode share it."""

import dataclasses
import datetime
import re
from enum import Enum
from numbers import Number
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MappingProxyType
from typing import Any

import numpy as np

from marl_envs.data.tasks import Task
from marl_envs.errors import UsageError

_PLAIN = frozenset({type(None), bool, int, float, str, bytes})
_VALUES = (
    Number, str, bytes, range, Enum, np.generic, PurePath, re.Pattern, datetime.date, datetime.timedelta,
    type, FunctionType, BuiltinFunctionType, Task,
)  # fmt: skip


def check_immutable(data: Any, before: Any = None) -> None:
    """Raise a `UsageError` if `data` holds anything mutable. What it shares with `before` has been checked already."""
    if data is before or type(data) in _PLAIN or type(data).__module__.startswith("marl_envs."):
        return
    parts = _parts(data)
    if not _PLAIN.issuperset(map(type, parts)):
        earlier = _parts(before) if type(before) is type(data) else ()
        for index, part in enumerate(parts):
            check_immutable(part, earlier[index] if index < len(earlier) else None)


def _parts(value: Any) -> tuple[Any, ...]:
    if isinstance(value, tuple | frozenset):
        return tuple(value)
    if isinstance(value, _VALUES) or (isinstance(value, np.ndarray) and not value.flags.writeable):
        return ()
    if isinstance(value, MappingProxyType):
        return tuple(value.values())
    if dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen:  # type: ignore[union-attr]
        return tuple(getattr(value, field.name) for field in dataclasses.fields(value))
    raise UsageError(
        f"state.data holds a {type(value).__name__}, which can be changed in place, so a group's episodes would share "
        "it; use tuples, frozensets, NamedTuples or frozen dataclasses"
    )
