"""Lists and objects that a table holds as text."""

import ast
import io
import json
import tokenize
from itertools import pairwise
from typing import Any


def parse_cell(text: str) -> Any:
    """Read JSON, or a Python literal as pandas writes one. Nothing is run. Other text is a `ValueError`."""
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError("nested too deeply") from None
    except json.JSONDecodeError as error:
        cause = f"{error.msg}: character {error.pos + 1}"
    try:
        value = json.loads(json.dumps(ast.literal_eval(text)))
        tokens = [token.type for token in tokenize.generate_tokens(io.StringIO(text).readline)]
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError, tokenize.TokenError):
        raise ValueError(cause) from None
    # NumPy prints ['a' 'b'], which Python would read as ['ab'].
    if (tokenize.STRING, tokenize.STRING) in pairwise(kind for kind in tokens if kind != tokenize.NL):
        raise ValueError("no comma between two items")
    return value
