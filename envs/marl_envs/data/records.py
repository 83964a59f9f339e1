"""One record of a source, with the place it came from."""

import math
import re
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Any

from marl_envs.data.cells import parse_cell
from marl_envs.errors import DataError
from marl_envs.limits import MAX_FIELD_CHARS, excess

# No-break spaces, and the full-width digits, point and minus of East Asian keyboards.
_LOOKALIKES = {0xA0: " ", 0x202F: " "} | {code: code - 0xFEE0 for code in (0xFF0D, 0xFF0E, *range(0xFF10, 0xFF1A))}
_MISSING = re.compile(r"NaN|nan|n/a|N/A|#(?:N/A|NAME\?|(?:DIV/0|VALUE|REF|NUM|NULL)!)")  # as spreadsheets write it
_LIST_OF_TEXTS = re.compile(r"\s*\[\s*(?:[\"'\u201c\u201e\u2018]|\]\s*$)")
_LIST_OF_NUMBERS = re.compile(r"\s*\[[\d\s,.-]+\]\s*$")
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_REQUIRED: Any = object()
TASK_PARTS = frozenset(
    "body context passage paragraph story table input options choices answer_choices "
    "image images image_1 image_url image_path figure diagram audio video".split()
)
"""Fields in which public sets keep a part of the question, without which it cannot be answered."""


class Unusable(Exception):
    """A well-formed record that makes no task. It is skipped and reported; the text completes "a record with ..."."""


@lru_cache(maxsize=4096)
def field_name(name: str) -> str:
    """`" Final Answer"` and `"final_answer"` are the same field."""
    return re.sub(r"[\s-]+", "_", name.strip().casefold())


def _is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip() or _MISSING.fullmatch(value.strip()) is not None
    return value is None or (isinstance(value, float) and math.isnan(value))


@dataclass(frozen=True)
class Record:
    fields: Mapping[str, Any]
    """By `field_name`, with the game's own name in place of any alias."""
    where: str
    delimiter: str = ","
    """Of the table that it came from. Locales with decimal commas use another."""

    def error(self, cause: str) -> DataError:
        return DataError(f"{self.where}: {cause}")

    @contextmanager
    def layout(self, name: str) -> Iterator[None]:
        """While a nested layout is read, whatever is missing or of another type is this record's `DataError`."""
        try:
            yield
        except DataError:
            raise
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
            raise self.error(f"not in {name}'s layout ({cause})") from None

    def has(self, name: str) -> bool:
        """Whether a field is there and not blank. A table gives every record every column."""
        return name in self.fields and not _is_blank(self.fields[name])

    def has_part(self, name: str) -> bool:
        """Whether an optional part of the question is there, and is neither empty nor a null written as text."""
        return self.has(name) and self.fields[name] not in ([], {}, "[]", "{}", "None", "null")

    def refuse_unread(self, *read: str) -> None:
        """Refuse a record that has one of the `TASK_PARTS`, unless it is among those that the caller has `read`."""
        for name in sorted(TASK_PARTS.intersection(self.fields).difference(read)):
            if self.has_part(name):
                advice = f"move it into the question, or pass columns.{name}='' to play without it"
                raise self.error(f"its {name!r} is part of the task, and would not be shown; {advice}")

    def get(self, *names: str, default: Any = _REQUIRED) -> Any:
        """The value of the first of these fields that the record has."""
        for name in names:
            if name in self.fields:
                return self.fields[name]
        if default is _REQUIRED:
            found = ", ".join(list(self.fields)[:12])
            raise self.error(f"no {names[0]!r} field (found: {found}); name yours with columns.{names[0]}=NAME")
        return default

    def text(self, *names: str, default: str = _REQUIRED) -> str:
        """A field as stripped text. Numbers are spelled plainly, a one-item list is its item, and null is empty."""
        return self.as_text(self.get(*names, default=default), names[0])

    def nested(self, name: str, *kinds: type, default: Any = _REQUIRED) -> Any:
        """A field that holds a list or an object, itself or as JSON text. A blank one gives the default."""
        if default is not _REQUIRED and (not self.has(name) or self.fields[name] in ("null", "None")):
            return default
        return self.as_nested(self.get(name), name, *kinds)

    def items(self, *names: str, default: Any = _REQUIRED, numbers: bool = True) -> list[Any]:
        """A field that holds one value or a list of them. Without `numbers`, the text `[1, 2]` is one value."""
        value = self.get(*names, default=default)
        if isinstance(value, str) and (_LIST_OF_TEXTS.match(value) or (numbers and _LIST_OF_NUMBERS.match(value))):
            return self.as_nested(value, names[0], list)
        return list(value) if isinstance(value, list | tuple) else [value]

    def texts(self, *names: str, default: Any = _REQUIRED) -> list[str]:
        """The `items` as text, less the blank ones."""
        return [text for item in self.items(*names, default=default) if (text := self.as_text(item, names[0]))]

    def parts(self, *names: str) -> list[str]:
        """An optional field that is a list of texts, or one text with `;` or `|` between them."""
        texts, given = self.texts(*names, default=None), self.get(*names, default=None)
        if isinstance(given, str) and texts == [self.as_text(given, names[0])]:
            return [text for part in re.split("[;|]", texts[0]) if (text := part.strip())]
        return texts

    def as_nested(self, value: Any, name: str, *kinds: type) -> Any:
        wanted = " or ".join("a list" if kind is list else "an object" for kind in kinds)
        if _is_blank(value):
            raise self.error(f"{name!r} is empty, and must be {wanted}")
        if isinstance(value, str):
            if len(value) > MAX_FIELD_CHARS:
                raise self.error(f"{name!r} is longer than {MAX_FIELD_CHARS} characters")
            try:
                value = parse_cell(value.strip())
            except ValueError as error:
                raise self.error(f"{name!r} must be {wanted}, written as JSON ({error})") from None
            if fault := excess(value):
                raise self.error(f"{name!r} is {fault}")
        if not isinstance(value := list(value) if isinstance(value, tuple) else value, kinds):
            raise self.error(f"{name!r} must be {wanted}, not a {type(value).__name__}")
        return value

    def unambiguous(self, text: str, name: str) -> str:
        """Refuse a number whose value depends on the locale that its table was saved in."""
        if self.delimiter != "," and re.fullmatch(r"-?[\d. ]*\d,\d+", text):
            raise self.error(f"the {name} {text!r} may have a decimal comma; write 1.5, 1500, or a list as 1, 5")
        if self.delimiter == ";" and re.fullmatch(r"-?[1-9]\d{0,2}(\.\d{3})+", text):
            raise self.error(f"the {name} {text!r} may have a thousands point; write 1500, or 1.5000 for the decimal")
        return text

    def as_flag(self, value: Any, name: str, default: bool) -> bool:
        if (text := self.as_text(value, name).casefold()) and text not in _FLAGS:
            raise self.error(f"{name!r} must be true or false, not {text[:40]!r}")
        return _FLAGS.get(text, default)

    def as_text(self, value: Any, name: str) -> str:
        if isinstance(value, list | tuple) and len(value) <= 1:
            value = value[0] if value else None
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return ""
        if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
            return str(int(value))
        if not isinstance(value, str | int | float | Decimal):
            raise self.error(f"{name!r} must be text or a number, not a {type(value).__name__}")
        if isinstance(value, float) and math.isinf(value):
            raise self.error(f"{name!r} is too large a number; write it as text")
        if len(text := str(value)) > MAX_FIELD_CHARS:
            raise self.error(f"{name!r} is longer than {MAX_FIELD_CHARS} characters")
        text = text.encode(errors="replace").decode().replace("\r\n", "\n").translate(_LOOKALIKES).strip()
        return "" if _MISSING.fullmatch(text) else unicodedata.normalize("NFC", text)
