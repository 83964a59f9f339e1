"""Is the last boxed answer of a reply the gold one?"""

import re

from marl_envs.core.thinking import split_thinking
from marl_envs.verifiers.choices import options_in, pick_in
from marl_envs.verifiers.latex import MAX_ANSWER_CHARS, Number, last_box, plain_number, respell, unwrap
from marl_envs.verifiers.numerals import with_digits
from marl_envs.verifiers.units import measure, names_letter_unit
from marl_envs.verifiers.workers import equivalent

_ASSIGNMENT = re.compile(r"\\?[a-zA-Z]+(?:_\{?\w+\}?)?(?:\([a-z, ]+\))? ?= ?")
_OPTION = re.compile(r"\( ?[A-Z] ?\)|[A-E] ?\)?")
_WORDS = re.compile(r"[Nn][Oo]|[^\W\d_]{3}[^\W\d_]*(?:[ '-][^\W\d_]+)*")
# Letters that are a product of variables, such as `xyz`, `mgh` or `GMa`, and no word.
_PRODUCT = re.compile(r"(?=.*(?:[xz]|abc))...|(?i:[b-df-hj-np-tv-xz]+)|(?=.*[a-z])(?=.+[A-Z])[a-zA-Z]{3,4}")
_PROSE = re.compile(r"(?<![\\a-zA-Z])(?:[a-zA-Z]{5,}|not?|if|is|but|to)(?![a-zA-Z}])")
_CONJUNCTION = re.compile(r",? (or|and) ")
_INEQUALITY = re.compile(r"[<>]|\\(?:[lgn]eq?|[lg]t|[lg]eqslant|in|notin)(?![a-zA-Z])")
_BASE = re.compile(r"([0-9A-F.]+)_\{?(\d+)\}?")
_HUGE = re.compile(r"(?:\^\{?\(?\d+\)?){2}\^|[eE^][{(]?[-+]?\d{6}|\d{6}!|![ )}]*![ )}]*!")
_CLOCK = re.compile(r"[0-2]?\d ?: ?[0-5]\d(?: ?: ?[0-5]\d)?")
_CONSTANT = re.compile(r"(?=.*\\(?:sqrt|pi))(?:\\(?:sqrt|pi|frac|cdot)|[\d{}()\[\]/+ -])+")
_ASKS_PERCENTAGE = re.compile(
    r"\b(?:what|which|how many|how much|the|an?|in|nearest|overall|total|of) (?:\w+ )?(?<!\d )(?:per ?cent|\\?%)"
    r"|\(\\?%\)|百分之"
)
_ROUNDED_DIGITS = 6


def math_answer(reply: str, gold: str | int | float, question: str = "") -> bool:
    """Whether the last `\\boxed{}` outside the reply's thinking equals `gold`. Safe on any text, from any thread.

    A gold answer that is a plain number takes only a plain number, so restating `6*7` earns nothing.

    Args:
        reply: The model's text.
        gold: The right answer, as a number or as LaTeX.
        question: What was asked. It lets an answer take the form that it invites: an option, or a percentage.
    """
    boxed = last_box(split_thinking(reply)[0])
    gold = str(gold)
    if boxed is None or len(gold) > MAX_ANSWER_CHARS:
        return False
    gold = last_box(gold) or gold
    if _squeezed(boxed) == _squeezed(gold):
        return bool(_bare(gold))
    options = options_in(question)
    keyed = pick_in(_bare(gold))
    if keyed is not None and keyed[0] in gold and (keyed[0] in options or _OPTION.fullmatch(_bare(gold))):
        return _picks(keyed[0], boxed, options, question)
    if _same_answer(boxed, gold, question):
        return True
    if pick_in(_value(_bare(boxed))) is None:
        return False
    right = [letter for letter, text in options.items() if _same_answer(text, gold, question)]
    return len(right) == 1 and _picks(right[0], boxed, options, question)


def _same_answer(answer: str, gold: str, question: str) -> bool:
    """Whether two answers, as they would stand in a box, have the same value and no units that differ."""
    if max(len(answer), len(gold)) > MAX_ANSWER_CHARS:
        return False
    ours, theirs = respell(answer), respell(gold)
    if plain_number(with_digits(unwrap(theirs))):
        theirs = _in_digits(theirs)
    if not _WORDS.fullmatch(unwrap(theirs)):  # `two lines` is no number of something
        ours = _in_digits(ours)
    letters = names_letter_unit(f"{question} $ {gold}", ours) or names_letter_unit(f"{question} $ {answer}", theirs)
    given, wanted = measure(ours, answer, letters), measure(theirs, gold, letters)
    ours, theirs = unwrap(given.value), unwrap(wanted.value)
    return bool(ours and theirs) and given.agrees(wanted) and _same(ours, theirs, question.casefold())


def _bare(answer: str) -> str:
    return unwrap(respell(answer))


def _in_digits(spelled: str) -> str:
    """An answer that begins with a number in words, as `twenty-one apples` and `1.5 million` do, with digits for it."""
    text = unwrap(spelled)
    digits = with_digits(text)
    return spelled if digits.partition(" ")[0] == text.partition(" ")[0] else digits


def _squeezed(text: str) -> str:
    """Without spaces, except between digits: `40 2` is not `402`."""
    return re.sub(r"(?<!\d) | (?!\d)", "", text)


def _picks(letter: str, answer: str, options: dict[str, str], question: str) -> bool:
    """Whether an answer gives this option by its letter, its text, or both, and gives no other."""
    pick = pick_in(_value(_bare(answer)))
    if pick is not None and (not options or pick[0] in options):
        chosen, rest = pick
        if not rest or not options:
            return chosen == letter and (not rest or plain_number(rest) is not None)
        return chosen == letter and _same_answer(rest, options[letter], question)
    return [own for own, text in options.items() if _gives_text(answer, text, question)] == [letter]


def _gives_text(answer: str, option: str, question: str) -> bool:
    """An expression must be as it is listed, since one that merely equals the option may be the question restated."""
    value = unwrap(measure(respell(answer), answer, letters_are_units=False).value)
    is_plain = plain_number(_value(value).rstrip("%")) or _WORDS.fullmatch(value)
    as_listed = _squeezed(_bare(option)).casefold() == _squeezed(_bare(answer)).casefold()
    return bool(is_plain or as_listed) and _same_answer(answer, option, question)


def _same(answer: str, gold: str, question: str) -> bool:
    if _squeezed(answer) == _squeezed(gold):
        return True
    if _WORDS.fullmatch(gold) and not _PRODUCT.fullmatch(gold):
        return answer.casefold() == gold.casefold()
    if "%" in answer or "%" in gold:
        return _same_percentage(answer, gold, question)
    if ":" in answer or ":" in gold:
        return _same_ratio(_value(answer), _value(gold), bool(re.search(r"\bratios?\b", question)))
    if numeral := _BASE.fullmatch(gold):
        return _squeezed(answer).replace("{", "").replace("}", "") in (numeral[1], f"{numeral[1]}_{numeral[2]}")
    if number := plain_number(_value(gold)):
        given = plain_number(_value(answer))
        if given is not None:
            # `y = 2` and `x = 2` are different lines.
            renamed = "=" in answer and "=" in gold and answer.split("=")[0].strip() != gold.split("=")[0].strip()
            return not renamed and _same_number(given, number)
        rounded_constant = _is_rounded(number) and _CONSTANT.fullmatch(_value(answer))
        if not rounded_constant and ("=" not in gold or "=" not in answer):
            return False
    return _same_expression(answer, gold)


def _value(text: str) -> str:
    """`42` from `x = 42`."""
    assignment = _ASSIGNMENT.match(text)
    return text[assignment.end() :] if assignment else text


def _same_percentage(answer: str, gold: str, question: str) -> bool:
    """`25%` is the gold `25` where a percentage is asked for, and the gold `0.25` where none is."""
    sentences = re.split(r"(?<=[.?!])\s+", question.strip())
    asking = " ".join([sentence for sentence in sentences if "?" in sentence][-1:] + sentences[-1:])
    asked = _ASKS_PERCENTAGE.search(with_digits(asking)) is not None
    ours, theirs = (text.replace("%", "").strip() for text in (answer, gold))
    if ("%" in gold or asked) and _same(ours, theirs, question):
        return True
    percentage, share = (plain_number(_value(text)) for text in ((theirs, ours) if "%" in gold else (ours, theirs)))
    if asked or ("%" in answer and "%" in gold) or percentage is None or share is None:
        return False
    return share.value.denominator > 1 and share.value * 100 == percentage.value


def _same_ratio(answer: str, gold: str, asks_ratio: bool) -> bool:
    """Terms in their order. `2:4` is `1:2`, but `4:30` may be a time, and is `2:15` only where a ratio is asked for."""
    ours, theirs = ([term.strip() for term in text.split(":")] for text in (answer, gold))
    if len(ours) == len(theirs) and all(_same(a, b, "") for a, b in zip(ours, theirs, strict=True)):
        return True
    if not asks_ratio and (_CLOCK.fullmatch(answer) or _CLOCK.fullmatch(gold) or len(theirs) == 1):
        return False
    given, wanted = _proportions(ours), _proportions(theirs)
    return given is not None and given == wanted


def _proportions(terms: list[str]) -> list[object] | None:
    """Each number over the last. A lone fraction is a ratio too."""
    numbers = [number for term in terms if (number := plain_number(term))]
    if len(numbers) < len(terms) or not numbers[-1].value:
        return None
    if len(numbers) == 1:
        return [numbers[0].value] if numbers[0].is_ratio else None
    return [number.value / numbers[-1].value for number in numbers[:-1]]


def _is_rounded(number: Number) -> bool:
    """Whether a decimal has so many places that it stands for a number that has no end."""
    return number.digits >= _ROUNDED_DIGITS and number.value.denominator > 10**4


def _same_number(given: Number, gold: Number) -> bool:
    if gold.value.denominator == 1:
        return given.value == gold.value and (gold.is_ratio or not given.is_ratio)
    if gold.is_ratio and given.digits >= _ROUNDED_DIGITS:
        digits = given.digits
    elif given.is_ratio and _is_rounded(gold):
        digits = min(gold.digits, 15)  # a float's last digits are noise
    else:
        return given.value == gold.value
    return abs(given.value - gold.value) * 10**digits <= 5 * abs(gold.value)


def _same_expression(answer: str, gold: str) -> bool:
    """Refuse the hedges that math-verify would read past, then let it compare."""
    if not set(_PROSE.findall(answer)) <= set(_PROSE.findall(gold)) or (
        _HUGE.search(answer) and not _HUGE.search(gold)
    ):
        return False
    if re.search(r"(?<![\^_\d])\d+ \d", answer) and not re.search(r"\d \d", gold):
        return False
    for part in _CONJUNCTION.sub(", ", answer).split(","):
        if part.count("=") > max(1, gold.count("=")) or ("=" not in gold and "=" in _value(part.strip())):
            return False
    return equivalent(answer, gold, only_as_sets=not _joined_alike(answer, gold))


def _joined_alike(answer: str, gold: str) -> bool:
    """A list of values may be joined by any word, but conditions that must all hold are not a choice of one."""
    variables = {match[0].strip("= ") for match in _ASSIGNMENT.finditer(gold)}
    if not _INEQUALITY.search(gold) and len(variables) < 2:
        return True
    return ("or" in _CONJUNCTION.findall(answer)) == ("or" in _CONJUNCTION.findall(gold))
