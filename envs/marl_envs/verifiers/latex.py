"""Finding an answer in LaTeX, and removing what does not change its meaning."""

import re
from fractions import Fraction
from typing import NamedTuple

from marl_envs.verifiers.symbols import as_latex

MAX_ANSWER_CHARS = 1000
MAX_DEPTH = 12

_BOX = re.compile(r"\\(?:boxed|fbox)\s{0,4}\{")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
TEXT = r"\\(?:text(?:bf|it|rm|normal)?|mbox|mathrm)\s*\{[^{}]*\}"
_FONT = re.compile(r"\\(?:text(?:bf|it|rm|normal)?|mbox|math(?:rm|bf|it))\s*\{([^{}]*)\}")
_DEGREES = r"(?:\^\s*\{\s*\\circ\s*\}|\^\s*\\circ|°|\\degree)"
_SPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\\\\", "\0"),  # a matrix's row break, set aside so that it is not read as the start of a command
        (r"\\?\$|[€£¥]|\\[()\[\]]|\\(?:left|right|displaystyle)(?![a-zA-Z])", ""),
        (r",\\!\s*|\{,\}", ","),
        (r"\\!", ""),
        (r"\\[,;: ]|\\q?quad|~", " "),
        (r"\\[dt]frac", r"\\frac"),
        (r"\\frac\s*(\d)\s*", r"\\frac{\1}"),
        (r"(\\frac\{[^{}]*\})\s*([\da-z])", r"\1{\2}"),
        (rf"{_DEGREES}\s*(?:C|\\(?:text|mathrm)\{{ ?C\}})\s*$", r"\\text{ celsius}"),
        (rf"{_DEGREES}\s*(?:F|\\(?:text|mathrm)\{{ ?F\}})\s*$", r"\\text{ fahrenheit}"),
        (_DEGREES, ""),
        (r"\\%|(?<=[\d}]) ?(?:\\text\{ ?(?:per ?cent|\\?%)\}|per ?cent\b|\(%\))", "%"),
        (r"\\(?:text|mbox) ?\{,? ?(or|and) ?\}", r" \1 "),
        (r"\\(?:lor|vee)(?![a-zA-Z])", " or "),
        (r"\\(?:land|wedge)(?![a-zA-Z])", " and "),
        (r"(?<![\\a-zA-Z])sqrt ?\(([^()]*)\)", r"\\sqrt{\1}"),
        ("<=", r"\\le "),
        (">=", r"\\ge "),
        (r"\s+", " "),
        ("\0", r"\\\\"),
    )
]
_DIGITS = r"(?:\d{1,3}(?:[, ]\d{3})+|\d+)"
_DECIMAL = rf"(?:{_DIGITS}(?:\.\d*)?|\.\d+)"
_POWER = r"10\^(?:\{([-+]?\d{1,3})\}|(\d{1,3}))"
_SCIENTIFIC = re.compile(rf"({_DECIMAL})(?:[eE]([-+]?\d{{1,3}})| ?(?:\\times|\\cdot) ?{_POWER})?|{_POWER}")
_RATIO = re.compile(
    rf"(?:(\d+) ?)?\\frac ?\{{(-?{_DECIMAL})\}}\{{({_DECIMAL})\}}|(?:(\d+) )?({_DECIMAL}) ?/ ?({_DECIMAL})"
)


class Number(NamedTuple):
    value: Fraction
    is_ratio: bool
    digits: int
    """The significant digits written, for a decimal."""


def last_box(text: str) -> str | None:
    """The content of the last `\\boxed{}`; `None` if there is none, or it is unclosed, too long or too deep."""
    start = max(text.rfind("\\boxed"), text.rfind("\\fbox"))
    if start < 0 or not (opening := _BOX.match(text, start)):
        return None
    depth = 1
    for brace in _BRACE.finditer(text, opening.end(), opening.end() + MAX_ANSWER_CHARS + 1):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth > MAX_DEPTH:
            break
        if depth == 0:
            return text[opening.end() : brace.start()]
    return None


def respell(answer: str) -> str:
    """One spelling for symbols, spacing and delimiters, with no currency or degree signs."""
    if not answer.isascii():
        answer = as_latex(answer)
    for pattern, replacement in _SPELLINGS:
        answer = pattern.sub(replacement, answer)
    return answer.strip().rstrip(".,; ").removeprefix("\\approx").strip()


def unwrap(answer: str) -> str:
    """Without `\\text{}` and its like, whose content stays."""
    unwrapped = " ".join(_FONT.sub(r" \1 ", answer).split()).rstrip(".,; ")
    return unwrapped if unwrapped == answer else unwrap(unwrapped)


def plain_number(answer: str) -> Number | None:
    """Read an integer, decimal, fraction, mixed number or scientific notation exactly, with no evaluation."""
    sign = -1 if answer.startswith("-") else 1
    body = answer[1:].lstrip() if answer[:1] in ("-", "+") else answer
    if match := _SCIENTIFIC.fullmatch(body):
        mantissa = match[1] or "1"
        exponent = int(next((group for group in match.groups()[1:] if group), 0))
        digits = len(re.sub(r"\D", "", mantissa).lstrip("0"))
        return Number(sign * _decimal(mantissa) * Fraction(10) ** exponent, False, digits)
    if match := _RATIO.fullmatch(body):
        whole, top, bottom = (
            _decimal(group or "0") for group in (match.groups()[:3] if match[2] else match.groups()[3:])
        )
        return Number(sign * (whole + top / bottom), True, 0) if bottom else None
    return None


def _decimal(text: str) -> Fraction:
    return Fraction(re.sub("[, ]", "", text))
