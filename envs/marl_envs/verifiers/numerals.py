"""English number words."""

import re
from decimal import Decimal

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
).split()
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()
_VALUES = {word: value for value, word in enumerate(_SMALL)} | dict(zip(_TENS, range(20, 100, 10), strict=True))
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}

_DIGIT = "|".join(_SMALL[1:10])
_UNDER_100 = rf"(?:(?:{'|'.join(_TENS)})(?:[ -](?:{_DIGIT}))?|{'|'.join(_SMALL)})\b"
_UNDER_1000 = rf"(?:(?:{_UNDER_100}|a)[ -]hundred\b(?: (?:and )?{_UNDER_100})?|{_UNDER_100})"
_SCALED = rf"(?:{_UNDER_1000}|a|\d{{1,9}}(?:\.\d{{1,9}})?) (?:{'|'.join(_SCALES)})\b"
_WHOLE = rf"{_SCALED}(?: {_SCALED}){{0,3}}(?: (?:and )?{_UNDER_1000})?|{_UNDER_1000}"
_DECIMALS = rf"(?: point((?: (?:zero|{_DIGIT})\b){{1,9}}))?"
_ACCENTED = r"\xc0-\u024f"
_NUMBER = re.compile(rf"(?<![\w\\.,{_ACCENTED}])({_WHOLE}){_DECIMALS}(?![{_ACCENTED}])", re.IGNORECASE | re.ASCII)
_PARTS = {
    "half": 2,
    "halve": 2,
    "third": 3,
    "quarter": 4,
    "fourth": 4,
    "fifth": 5,
    "sixth": 6,
    "eighth": 8,
    "tenth": 10,
}
_FRACTION = re.compile(rf"^(-?\d)[ -]({'|'.join(_PARTS)})s?$")
_SIGN = re.compile(r"^(?:minus|negative) (?=\d)", re.IGNORECASE)


def with_digits(text: str) -> str:
    """The text with its number words as digits: `twenty-one` as `21`, and `1.5 million` as `1500000`."""
    signed = _SIGN.sub("-", _NUMBER.sub(_digits, text))
    return _FRACTION.sub(lambda fraction: f"{fraction[1]}/{_PARTS[fraction[2]]}", signed)


def _digits(number: re.Match[str]) -> str:
    total = group = Decimal(0)
    for word in re.split("[ -]", number[1].casefold()):
        if word in _SCALES:
            total += group * _SCALES[word]
            group = Decimal(0)
        elif word == "hundred":
            group *= 100
        elif word != "and":
            group += Decimal(1 if word == "a" else _VALUES.get(word, word))
    decimals = "".join(str(_VALUES[word]) for word in (number[2] or "").casefold().split())
    return f"{(total + group).normalize():f}" + (f".{decimals}" if decimals else "")
