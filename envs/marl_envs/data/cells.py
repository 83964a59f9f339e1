"""Lists and objects that a table holds as text."""

import ast
import io
import json
import tokenize
import warnings
from collections import Counter
from itertools import pairwise
from typing import Any


class RepeatedKey(ValueError):
    """An object gives one key twice, so one of its values would be lost."""


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook` for the `json` module that raises `RepeatedKey` where it would keep the last value."""
    found = dict(pairs)
    if len(found) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise RepeatedKey(f"the key {key!r} is given twice in one object")
    return found


def parse_cell(text: str) -> Any:
    """Read JSON, or a Python literal as pandas writes one. Nothing is run. Other text is a `ValueError`."""
    try:
        return json.loads(text, object_pairs_hook=unique_keys)
    except RecursionError:
        raise ValueError("nested too deeply") from None
    except json.JSONDecodeError as error:
        cause = f"{error.msg}: character {error.pos + 1}"
    try:
        with warnings.catch_warnings(action="ignore"):  # Python keeps the backslash of '\sqrt', with a warning
            tree = ast.parse(text.strip(), mode="eval")
        value = json.loads(json.dumps(ast.literal_eval(tree)))
        tokens = [token.type for token in tokenize.generate_tokens(io.StringIO(text).readline)]
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError, tokenize.TokenError):
        raise ValueError(cause) from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Dict):
            unique_keys([(ast.literal_eval(key), None) for key in node.keys if key])
    # NumPy prints ['a' 'b'], which Python would read as ['ab'].
    if (tokenize.STRING, tokenize.STRING) in pairwise(kind for kind in tokens if kind != tokenize.NL):
        raise ValueError("no comma between two items")
    return value
