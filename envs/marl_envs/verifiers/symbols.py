"""Mathematics typed in Unicode, and LaTeX that lost its backslashes, as LaTeX."""

import re
import unicodedata

_COMMANDS = {
    "MULTIPLICATION SIGN": "times", "MIDDLE DOT": "cdot", "DOT OPERATOR": "cdot", "DIVISION SIGN": "div",
    "PLUS-MINUS SIGN": "pm", "INFINITY": "infty", "LESS-THAN OR EQUAL TO": "le", "GREATER-THAN OR EQUAL TO": "ge",
    "NOT EQUAL TO": "ne", "ALMOST EQUAL TO": "approx", "UNION": "cup", "INTERSECTION": "cap", "ELEMENT OF": "in",
    "EMPTY SET": "emptyset", "LOGICAL OR": "lor", "LOGICAL AND": "land", "GREEK SMALL LETTER LAMDA": "lambda",
}  # fmt: skip
_GREEK = "alpha beta gamma delta epsilon theta mu nu pi rho sigma tau phi omega".split()
_COMMANDS |= {f"GREEK SMALL LETTER {name.upper()}": name for name in _GREEK}
_CHARACTERS = {ord(unicodedata.lookup(name)): f"\\{command} " for name, command in _COMMANDS.items()}
_CHARACTERS |= {0x2212: "-", 0x2013: "-", 0x2044: "/", 0x2236: ":", ord("或"): " or ", ord("且"): " and "}
_ROOTS = {"√": "\\sqrt", "∛": "\\sqrt[3]", "∜": "\\sqrt[4]"}
_ROOT = re.compile(r"([√∛∜]) ?(?:\(((?:[^()]|\([^()]*\))*)\)|(\d+(?:\.\d+)?|\\?[a-zA-Z](?:(?<=\\p)i)?))?")

# In JSON and in Python, the first letter of each of these makes one control character with its backslash.
_ESCAPES = {"\a": "a", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t", "\v": "v"}
_LOST = re.compile(
    r"[\a\b\f\v](?=[a-z])"
    r"|\t(?=(?:imes|ext[a-z]*(?= ?\{)|extstyle|heta|frac|binom|riangle|ilde|herefore|au|anh"
    r"|an(?! [a-z]{2})|o(?! [a-z]{2}))(?![a-zA-Z]))"
    r"|\r(?=(?:ight(?:arrow)?|ho|angle|floor|ceil|vert|brace|m)(?![a-zA-Z]))"
    r"|\n(?=(?:eq|eg|abla|otin|ot|mid|leq|geq|ewline)(?![a-zA-Z.]))"
)
_MAYBE_LOST = re.compile(r"\n(?=[eu](?![a-zA-Z.)]))")


def as_latex(answer: str) -> str:
    """`2√3` as `2\\sqrt{3}`, `x²` as `x^{2}`, and so on."""
    answer = re.sub("[⁰¹²³⁴-⁹⁺⁻ⁿ]+", r"^{\g<0>}", answer)
    answer = re.sub("[₀-₉]+", r"_{\g<0>}", answer)
    answer = re.sub("[¼-¾⅐-⅞]", _fraction, answer)
    answer = unicodedata.normalize("NFKC", answer).translate(_CHARACTERS)
    return _ROOT.sub(_root, answer)


def restore_backslashes(text: str, is_formula: bool) -> str:
    """Mend LaTeX that was typed into JSON with single backslashes, where `\\frac` became a form feed and `rac`.

    `\\ne` and `\\nu` could also be a line that begins with a letter. They are mended only in a text that has no
    backslash of its own: between single dollar signs, after a space, or anywhere if it `is_formula`.
    """

    def restored(control: re.Match[str]) -> str:
        return "\\" + _ESCAPES[control[0]]

    def restored_in_formula(control: re.Match[str]) -> str:
        after_space = text[: control.start()].endswith(" ") and not text.startswith("e =", control.end())
        inside = is_formula or after_space or text.count("$", 0, control.start()) % 2
        return restored(control) if inside else control[0]

    return _LOST.sub(restored, text if "\\" in text else _MAYBE_LOST.sub(restored_in_formula, text))


def _fraction(character: re.Match[str]) -> str:
    top, bottom = unicodedata.normalize("NFKC", character[0]).split("\u2044")
    return f"\\frac{{{top}}}{{{bottom}}}"


def _root(root: re.Match[str]) -> str:
    inside = root[2] or root[3]
    return _ROOTS[root[1]] + (f"{{{as_latex(inside)}}}" if inside else "")
