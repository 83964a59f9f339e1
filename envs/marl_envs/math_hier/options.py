"""Multiple-choice records: their options, and which of them the answer is."""

import re
from string import ascii_uppercase
from typing import Any

from marl_envs.data.records import Record
from marl_envs.verifiers.choices import options_in, pick_in
from marl_envs.verifiers.symbols import restore_backslashes

FIELDS = ("options", "choices", "answer_choices")
_COLUMNS = [[prefix + letter for letter in "abcdefghij"] for prefix in ("", "option_", "choice_", "option")]


def read_options(record: Record) -> dict[str, str]:
    """The options by their letters from A. Empty if the record has none."""
    texts = _listed(record)
    if not texts:
        return {}
    if not 2 <= len(texts) <= len(ascii_uppercase):
        raise record.error('the options must be a list of 2 to 26, or one text such as "A) 91 B) 87"')
    options = dict(zip(ascii_uppercase, texts, strict=False))
    labels = [re.match(rf"(?i)\(?{letter} ?[).:]\s*", text) for letter, text in options.items()]
    if all(labels):
        options = {
            letter: options[letter][label.end() :] for letter, label in zip(options, labels, strict=True) if label
        }
    return options


def right_letter(record: Record, options: dict[str, str], answer: str) -> str:
    """The letter of an answer that is given as a letter, as an option's text, or as a position from 0."""
    pick = pick_in(answer)
    if pick is not None and pick[0] in options and pick[1] in ("", options[pick[0]]):
        return pick[0]
    by_text = [letter for letter, text in options.items() if text.casefold() == answer.casefold()][:1]
    by_position = [letter for position, letter in enumerate(options) if str(position) == answer]
    is_mmlu = record.has("choices") and (record.has("subject") or record.has("type"))
    letters = set(by_position if is_mmlu and by_position else by_text + by_position)
    if len(letters) != 1:
        cause = "could be an option's text or its position" if letters else "is not one of the options"
        raise record.error(f"the answer {answer[:40]!r} {cause}; give the option's letter")
    return letters.pop()


def _listed(record: Record) -> list[str]:
    name = next(filter(record.has_part, FIELDS), None)
    if name is None:
        return _in_columns(record)
    value = record.get(name)
    if isinstance(value, str) and value.lstrip()[0] in "[{":
        value = record.nested(name, list, dict)
    if isinstance(value, str):
        text = re.sub(r"(?<![^\s,])([a-j]) \)", lambda label: f" {label[1].upper()})", _text(record, value))  # MathQA
        return list(options_in(text).values()) or re.split(r"\s*[;|\n]\s*", text)
    if isinstance(value, dict) and "text" not in value:
        if [str(key).upper() for key in sorted(value)] != list(ascii_uppercase[: len(value)]):
            raise record.error(f"the keys of {name!r} must be the letters from A")
        value = [value[key] for key in sorted(value)]
    elif isinstance(value, dict):  # the hub's copies hold parallel lists of texts and labels
        if "A" not in (value.get("label") or "A"):
            raise record.error(f"the labels of {name!r} must be the letters from A")
        value = value["text"]
    return [_text(record, item) for item in record.as_nested(value, name, list)]


def _in_columns(record: Record) -> list[str]:
    for names in _COLUMNS:
        fewest = 4 if names[0] == "a" else 2  # `a` and `b` alone may be a sum's terms
        if all(map(record.has, names[:fewest])):
            return [_text(record, record.get(name)) for name in names if record.has(name)]
    return []


def _text(record: Record, value: Any) -> str:
    mended = restore_backslashes(value, is_formula=False) if isinstance(value, str) else value
    return record.as_text(mended, "options") or str(value).strip()  # "N/A" and "None" are options too
