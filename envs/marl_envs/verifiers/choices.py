"""The options of a multiple-choice question, and an answer that picks one."""

import re
from string import ascii_uppercase

_DRESS = re.compile(r"\\(?:text(?:bf|rm)?|math(?:rm|bf)) ?\{ ?(\(?[A-Z][).]?) ?\}|\\q?quad|\\n(?=\()")
# In the order in which they are tried: at the start of a line, as `(A)`, and as `A)` or `A.` within a line.
_LABELS = (r"(?m)^ *\(?({})[).:]", r"\(({})\)", r"(?<!\S)({}) ?[).:]")
_PICK = re.compile(
    r"(?:(?i:option|choice|answer):? )?(?:\( ?([A-Za-z]) ?\)|([A-Za-z])(?: ?\)|[.:] |$)|([A-Z]) (?=\())(.*)"
)


def options_in(question: str) -> dict[str, str]:
    """The options that a question lists, by their letters from A. Empty if it lists none."""
    text = _DRESS.sub(lambda dress: dress[1] or " ", question)
    for label in _LABELS:
        marks = list(re.finditer(label.format("A"), text))[-1:]
        while marks and len(marks) < len(ascii_uppercase):
            following = re.compile(label.format(ascii_uppercase[len(marks)])).search(text, marks[-1].end())
            if following is None:
                break
            marks.append(following)
        if len(marks) > 1:
            ends = [*(mark.start() for mark in marks[1:]), len(text)]
            texts = (text[mark.end() : end].strip() for mark, end in zip(marks, ends, strict=True))
            return {mark[1]: own.partition("\n")[0].strip(" ,;") for mark, own in zip(marks, texts, strict=True)}
    return {}


def pick_in(answer: str) -> tuple[str, str] | None:
    """The letter that an answer such as `(B) 12` gives, and the rest of it."""
    if last := re.fullmatch(r"(.*\d) \(([A-E])\)", answer):
        return last[2], last[1]
    pick = _PICK.fullmatch(answer)
    if pick is None:
        return None
    rest = pick[4].strip(" .:")
    return (pick[1] or pick[2] or pick[3]).upper(), rest[1:-1] if pick[3] else rest
