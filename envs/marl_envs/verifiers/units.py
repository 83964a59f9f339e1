"""Taking the units off an answer, and telling whether two answers have the same ones."""

import re
from collections import Counter
from typing import NamedTuple

from marl_envs.verifiers.latex import TEXT

# Each unit's spellings, besides plurals. No unit is converted to another.
_SPELLINGS = """
    mm millimeter millimetre | cm centimeter centimetre | dm decimeter decimetre | m meter metre
    km kilometer kilometre | nm nanometer nanometre | in inch inche | ft foot feet | yd yard | mi mile
    acre | ha hectare | ml milliliter millilitre | l liter litre | gal gallon | qt quart | pt pint | cup
    tsp teaspoon | tbsp tablespoon | mg milligram | g gram | kg kilogram kilo | oz ounce | lb pound | ton tonne
    ms millisecond | s sec second | min minute | h hr hour | day | wk week | month | yr year | am | pm
    dollar usd | cent penny pennie | euro eur | yen yuan | rupee | deg degree | rad radian
    celsius | fahrenheit | kelvin | n newton | j joule | kj kilojoule | cal calorie | kcal kilocalorie
    w watt | kw kilowatt | v volt | mv millivolt | hz hertz | khz kilohertz | pa pascal | kpa kilopascal
    ev | mev | mol mole | byte | kb kilobyte | mb megabyte | gb gigabyte
"""
_UNITS = {name: names[0] for names in map(str.split, re.split(r"[|\n]", _SPELLINGS)) for name in names}
_COMPOUNDS = {"mph": "mi/h", "kph": "km/h", "kmh": "km/h", "cc": "cm^3", "a.m": "am", "p.m": "pm"}
_POWERS = {"square": 2, "sq": 2, "squared": 2, "cubic": 3, "cu": 3, "cubed": 3}
_SYMBOLS = {r"\\\$": "dollar", "€": "euro", "£": "lb", "¥": "yen", r"\\circ|°|\\degree": "deg"}

_EXPONENT = r"(?: ?\^\{?-?\d\}?)?"
_SHORT = r"(?:[ckm]m|[km]g|m[lL]|ft|yd|mi|in|lbs?|oz|hrs?|min|[aApP]\.?[mM]\.?|m ?/ ?s)(?![a-zA-Z])"
_WRAPPED = rf"(?<=[^\s=,(+-])(?>(?:[ /]|\\cdot)*{TEXT}{_EXPONENT})++"
_BARE = rf"(?:(?<=\d) ?{_SHORT}|(?<=\}}) {_SHORT}|(?<=\d) (?:[a-zA-Z]{{3}}|sq|cu))[a-zA-Z ./]*+{_EXPONENT}"
_BRACKETED = r"(?<=\d) \((?:[a-zA-Z .'/]*[a-zA-Z]{3}[a-zA-Z .'/]*|" + _SHORT + rf"|[mgsL]){_EXPONENT}\)"
_UNIT = re.compile(rf"(?:{_WRAPPED}|{_BARE}|{_BRACKETED})(?= ?(?:$|[,;]))")
_LETTER = re.compile(r"(?<=\d) ?([mgshlLNJWV])" + _EXPONENT + "$")
# After a number, these words change or hedge its value, so they are not a unit.
_NOT_A_UNIT = re.compile(
    r"\d|\b(?:or|and|not?|to|maybe|if|but|wrong|least|most|plus|minus|times|over|factorial|half|halves|percent|pi|e|i|k"
    r"|(?:third|fourth|fifth|tenth|dozen|hundred|thousand|million|billion|trillion)(?:th)?s?|sin|cos|tan|log|mod)\b"
    r"|^\W*(?:\\\w+\W*)?(?:squared|cubed)",
    re.IGNORECASE,
)


class Measured(NamedTuple):
    value: str
    """The answer without its units."""
    units: frozenset[tuple[str, int]]
    """Each known unit with its power. Other words, such as `apples`, are dropped and not compared."""

    def agrees(self, other: "Measured") -> bool:
        """Whether the units are the same, or one side names none."""
        return not self.units or not other.units or self.units == other.units


def measure(spelled: str, raw: str, letters_are_units: bool) -> Measured:
    """Split an answer into its value and units.

    Args:
        spelled: The answer after `respell`.
        raw: The answer as it was written, with any currency or degree sign.
        letters_are_units: Whether `5 m` is five metres, and not five times a variable.
    """
    found = [unit for unit in _UNIT.finditer(spelled) if not _NOT_A_UNIT.search(re.sub(r"\^\{?-?\d", "", unit[0]))]
    if not found and letters_are_units:
        found = list(_LETTER.finditer(spelled))
    units: set[tuple[str, int]] = set()
    for unit in reversed(found):
        units |= _powers(unit[0])
        spelled = spelled[: unit.start()] + spelled[unit.end() :]
    if not units:
        units = {(name, 1) for symbol, name in _SYMBOLS.items() if re.search(symbol, raw)}
    if {"celsius", "fahrenheit"} & {name for name, _ in units}:
        units.discard(("deg", 1))
    return Measured(spelled, frozenset(units))


def names_letter_unit(text: str, answer: str) -> bool:
    """Whether `text` has the unit that the letter at the end of `answer` could stand for, as `metres` is for `5 m`."""
    letter = _LETTER.search(answer)
    if letter is None:
        return False
    spelled_out = (_unit(word) for word in re.findall("[a-z]{2,}", text.casefold()))
    abbreviated = rf"\d {letter[1]}\b(?![^$]*\$)|\\(?:text|mathrm|mbox) ?\{{[ ~]*{letter[1]}\}}"
    return letter[1].casefold() in spelled_out or re.search(abbreviated, text) is not None


def _unit(word: str) -> str | None:
    return _UNITS.get(word) or _UNITS.get(word.removesuffix("s"))


def _powers(text: str) -> set[tuple[str, int]]:
    """`square cm` and `cm^2` are both {("cm", 2)}."""
    text = re.sub(r"\\[a-zA-Z]+|[{}]", " ", text).casefold()
    for short, long in _COMPOUNDS.items():
        text = re.sub(rf"\b{re.escape(short)}\b", long, text)
    text = re.sub(r"(?<=[a-z]) +in +(?=[a-z])|^ *in (?=all|total)", " ", text)  # the word, and not inches
    powers: Counter[str] = Counter()
    sign, coming, last = 1, 1, None
    for word in re.findall(r"[a-z]+|-?\d|/", text):
        if word in ("/", "per", "an", "a"):
            sign = -1
        elif last and (word in ("squared", "cubed") or word[-1].isdigit()):
            powers[last] *= _POWERS.get(word) or int(word)
        elif word in _POWERS:
            coming = _POWERS[word]
        elif last := _unit(word):
            powers[last] += sign * coming
            coming = 1
    return set(powers.items())
