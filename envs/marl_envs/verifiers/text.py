"""Comparing short texts by their words."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterable

from marl_envs.verifiers.numerals import with_digits

UNSPACED = r"\u0e00-\u0e7f\u3005\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003134f"
"""The characters of Thai, Japanese, Chinese and Korean, in which spaces do not divide the words."""

_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth".split()
_SAME_WORD = {word: f"{n}{('st', 'nd', 'rd', 'th')[min(n, 4) - 1]}" for n, word in enumerate(_ORDINALS, 1)}
_SPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"[\u2010-\u2014\u2212]", "-"),
        (r"(?<=\d),(?=\d{3}(?!\d))", ""),  # a thousands comma
        (r"(?<=\d) ?[-/:,\u2044] ?(?=\d)", " "),  # a range, a score or a fraction is two numbers
        (r"(?<![\w.])\.(?=\d)", "0."),
        (r"(?<=\d)(\.\d*[1-9])0+(?!\w|\.\d)", r"\1"),
        (r"(?<=\d)\.0+(?!\w|\.\d)", ""),
        (r"(?<=\d) ?per ?cent\b", ""),
        (rf"([{UNSPACED}])", r" \1 "),
    )
]
# A minus sign, a decimal point, and the signs in `C++` and `F#` are captured, and other symbols are not.
_SYMBOL = re.compile(r"((?<![\w-])-(?=[$€£¥]?\d)|(?<=\d)\.(?=\d)|(?<=[a-z+])[+#](?!\w))|[^\w\s]|_")


def answer_words(text: str) -> list[str]:
    """As question-answering benchmarks compare answers: lower case, with no punctuation or articles.

    Unlike theirs, a number keeps its sign and its decimal point, and may be written in words.
    """
    text = with_digits(" ".join(unicodedata.normalize("NFKC", text).casefold().split()))
    for pattern, replacement in _SPELLINGS:
        text = pattern.sub(replacement, text)
    words = [_SAME_WORD.get(word, word) for word in _SYMBOL.sub(_meaningful, text).split()]
    return [word for word in words if word not in ("a", "an", "the")] or words


def _meaningful(symbol: re.Match[str]) -> str:
    is_punctuation = symbol[0] in string.punctuation or unicodedata.category(symbol[0]).startswith("P")
    return symbol[0] if symbol[1] or not is_punctuation else ""


def overlap(given: Iterable[str], gold: Iterable[str]) -> tuple[float, float]:
    """Precision and F1 of two bags of items."""
    ours, theirs = Counter(given), Counter(gold)
    shared = (ours & theirs).total()
    return (shared / ours.total(), 2 * shared / (ours.total() + theirs.total())) if shared else (0.0, 0.0)
