"""Keeping keys and passwords out of what is stored or printed."""

import os
import re
from collections.abc import Collection, Mapping
from typing import Any

# Whole names only: `eos_token` and `max_tokens` are no secrets.
_SECRET_NAME = r"(?:(?:\w*(?:hub|hf|auth|access|api)[_-])?token|[\w-]*(?:api[_-]?key|password|secret)|authorization)"
# A password may hold a slash, so whatever follows a colon and is no port counts, up to the last @.
_LOGIN = re.compile(r"(?<=://)(?:[^/\s:\[]*:(?!\d+/)\S*|[^/\s]*)@")
_QUERY_KEY = re.compile(rf"([?&](?:key|{_SECRET_NAME})=)[^&\s]*", re.IGNORECASE)
_SECRET_VARIABLE = re.compile(r"(?:^|_)(?:KEY|TOKEN|SECRET|PASSWORD)(?:_|$)")
_SHORTEST_KEY = 12  # shorter values are placeholders such as "none", which ordinary text contains too


def without_secrets(value: Any) -> Any:
    """A copy of a text, or of settings made of dicts and lists, that is safe to store or print.

    Entries named like `token`, `hub_token`, `api_key` or `password` are left out. In text, an address loses its
    `user:password@`, and keys in its query or from the environment's variables become `***`. Stripping twice changes
    nothing more, so compare stored settings with new ones after stripping both.
    """
    keys = [key for name, key in os.environ.items() if len(key) >= _SHORTEST_KEY and _SECRET_VARIABLE.search(name)]
    return _stripped(value, [key for key in keys if not os.path.isabs(key)])  # the path of a key file is no key


def _stripped(value: Any, keys: Collection[str]) -> Any:
    if isinstance(value, str):
        for key in keys:
            value = value.replace(key, "***")
        return _QUERY_KEY.sub(r"\1***", _LOGIN.sub("", value))
    if isinstance(value, Mapping):
        return {name: _stripped(item, keys) for name, item in value.items() if not _names_a_secret(name)}
    if type(value) in (list, tuple):
        return type(value)(_stripped(item, keys) for item in value)
    return value


def _names_a_secret(name: object) -> bool:
    last_part = str(name).rpartition(".")[2]  # as in `model_init_kwargs.token`
    return re.fullmatch(_SECRET_NAME, last_part, re.IGNORECASE) is not None
