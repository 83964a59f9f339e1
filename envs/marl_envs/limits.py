"""How large and how deep a record or a tool call may be."""

from collections.abc import Mapping
from typing import Any

MAX_FIELD_CHARS = 2**17
MAX_RECORD_CHARS = 2**22
MAX_NESTING = 64


def excess(value: Any) -> str | None:
    """How a JSON-like value breaks the limits, if it does. An item counts as a character, and reading stops early."""
    level, size = [value], 0
    for depth in range(MAX_NESTING + 1):
        inner: list[Any] = []
        for item in level:
            if isinstance(item, str):
                size += len(item)
            elif isinstance(item, list | tuple | Mapping):
                if depth == MAX_NESTING:
                    return f"nested more than {MAX_NESTING} levels deep"
                size += len(item)
                inner += item.values() if isinstance(item, Mapping) else item
            if size > MAX_RECORD_CHARS:
                return f"longer than {MAX_RECORD_CHARS} characters"
        if not (level := inner):
            break
    return None
