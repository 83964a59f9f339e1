"""Undoing what a submission changes in the code that the checks rely on."""

import operator
import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

_LIBRARIES = ("builtins", "collections", "itertools", "json", "math", "numpy", "random")
_ABSENT = object()
_IMMUTABLE = 1 << 8  # CPython's flag on a class, such as `int`, whose attributes cannot be set


class Snapshot:
    """The names in the modules that begin with `prefix`, in the libraries that checks use, and in their classes."""

    def __init__(self, prefix: str) -> None:
        modules = [module for name, module in sys.modules.items() if name in _LIBRARIES or name.startswith(prefix)]
        classes = [kind for module in modules for kind in _defined_in(module, type)]
        classes = [kind for kind in classes if not kind.__flags__ & _IMMUTABLE]
        self._names = [(owner, dict(vars(owner))) for owner in (*modules, *classes)]
        functions = [function for module in modules for function in _defined_in(module, FunctionType)]
        self._code = [(function, function.__code__) for function in functions]

    def restore(self) -> list[str]:
        """Put everything back as it was, and return the names that had been changed."""
        changed = []
        for owner, saved in self._names:
            now = vars(owner)
            if len(now) != len(saved) or not all(map(operator.is_, now.values(), saved.values())):
                changed += [f"{owner.__name__}.{name}" for name in _put_back(owner, saved)]
        for function, code in self._code:
            if function.__code__ is not code:
                function.__code__ = code
                changed.append(f"{function.__module__}.{function.__name__}")
        return changed


def _defined_in(module: ModuleType, kind: type) -> Iterator[Any]:
    return (each for each in vars(module).values() if isinstance(each, kind) and each.__module__ == module.__name__)


def _put_back(owner: Any, saved: dict[str, Any]) -> list[str]:
    now = dict(vars(owner))
    # Python adds dunder names and imported modules by itself, and a name added to a library hides none of its own.
    added = [name for name in now if name not in saved and not name.startswith("__")]
    hiding = [name for name in added if owner.__name__ not in _LIBRARIES and not isinstance(now[name], ModuleType)]
    replaced = [name for name, value in saved.items() if now.get(name, _ABSENT) is not value]
    for name in hiding:
        delattr(owner, name)
    for name in replaced:
        setattr(owner, name, saved[name])
    saved.clear()
    saved.update(vars(owner))  # in today's order, with the harmless additions, so that the next comparison is quick
    return [*hiding, *replaced]
