"""The worker's program: reads `[answer, gold, only_as_sets]` lines and writes verdicts. It imports nothing of ours."""

import contextlib
import json
import re
import sys
from typing import Any

import sympy
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, latex2sympy, normalize_latex
from math_verify import LatexNormalizationConfig, verify
from math_verify.grader import should_treat_as_complex

# Only the LaTeX grammar: math-verify's other reader passes text to Python's eval, and its own call of this one makes
# `R` and `r` one symbol. Its unit stripping would also take the variable off `2s`.
_NORMALISING = LatexNormalizationConfig(
    basic_latex=True, units=False, malformed_operators=True, nits=True, boxed="all", equations=False
)
_CONVERTING = ConversionConfig(lowercase_symbols=False)
_CONTAINERS = (sympy.FiniteSet, sympy.Tuple, sympy.Union)
_INEQUALITY = re.compile(r"[<>]|\\[lgn]e|\\in(?![a-z])")
_SCRIPTS = r"(?:\s*[_^](?:\w|\{[^{}]*\}))*"
_GREEK = r"\\(?:alpha|beta|gamma|delta|epsilon|theta|lambda|mu|nu|rho|sigma|tau|phi|omega|hbar)"
_FACTOR = re.compile(rf"((?:{_GREEK}|[a-zA-Z]){_SCRIPTS})\s*(?=\([^()]*[-+])|\\[a-zA-Z]+{_SCRIPTS}")


def _read(latex: str) -> Any:
    latex = normalize_latex(f"\\boxed{{{latex}}}", _NORMALISING)
    real = not should_treat_as_complex(latex)
    return latex2sympy(latex, is_real=real, normalization_config=None, conversion_config=_CONVERTING)


def _as_products(latex: str) -> str:
    """The grammar takes `k_1(x - y)` for a function's value."""
    return _FACTOR.sub(lambda found: f"{found[1]} \\cdot " if found[1] else found[0], latex)


def _allowed(latex: str) -> tuple[Any, set[Any]]:
    """The set of numbers that an answer allows, and its variables. Only solved forms count: `x^2 < 4` does not."""
    variables: set[Any] = set()

    def one(text: str) -> Any:
        value = _read(re.sub(r"^\s*[a-z]\s*\\in(?![a-z])", "", text))
        if isinstance(value, sympy.Set):
            return value
        relations = value.args if isinstance(value, sympy.And) else [value]
        if not all(side.is_Symbol or side.is_number for relation in relations for side in (relation.lhs, relation.rhs)):
            raise ValueError("not solved")
        variables.update(value.free_symbols)
        return sympy.Intersection(*(relation.as_set() for relation in relations))

    listed = latex.split(",")
    if len(listed) > 1 and all(_INEQUALITY.search(part) for part in listed) and " or " not in latex:
        # Commas stand for "and", unless no number would then be left.
        parts = [one(part.removeprefix(" and ")) for part in listed]
        together = sympy.Intersection(*parts)
        return sympy.Union(*parts) if together.is_empty else together, variables
    cases = (sympy.Intersection(*map(one, case.split(" and "))) for case in re.split(",? or ", latex))
    return sympy.Union(*cases), variables


def _parts(value: Any) -> list[Any] | None:
    """The scalar expressions in a value, or `None` if it is of a kind that has no such list."""
    if isinstance(value, sympy.MatrixBase):
        return list(value)
    if isinstance(value, sympy.Interval):
        return [value.start, value.end]
    if isinstance(value, sympy.Eq) and isinstance(value.lhs, sympy.Symbol):
        return _parts(value.rhs)
    if isinstance(value, _CONTAINERS):
        inner = [_parts(item) for item in value.args]
        return None if None in inner else [part for parts in inner for part in parts or ()]
    return [value] if isinstance(value, sympy.Expr) else None


def _differ(a: Any, b: Any) -> bool:
    """Whether two expressions surely differ at one sample point. math-verify alone takes all tiny numbers for 0."""
    names = sorted({str(symbol) for symbol in a.free_symbols | b.free_symbols})
    point = {s: sympy.Rational(17 + 6 * names.index(str(s)), 7) for s in a.free_symbols | b.free_symbols}
    x, y = (value.evalf(60, subs=point) for value in (a, b))
    if not (x.is_number and y.is_number and x.is_finite and y.is_finite):
        return False
    tolerance = 1e-5 if a.has(sympy.Float) or b.has(sympy.Float) else 1e-45
    return bool(abs(x - y) > tolerance * max(abs(x), abs(y)))


def compare(answer: str, gold: str, only_as_sets: bool = False) -> bool:
    if _INEQUALITY.search(answer + gold):
        with contextlib.suppress(Exception):  # anything but solved inequalities in one variable
            (given, our_variables), (wanted, their_variables) = _allowed(answer), _allowed(gold)
            if len(our_variables | their_variables) <= 1 and given == wanted:
                return True
    if only_as_sets:
        return False
    answer, gold = (re.sub(",? (?:or|and) ", ", ", text) for text in (answer, gold))
    if _equal(answer, gold):
        return True
    products = _as_products(answer), _as_products(gold)
    return products != (answer, gold) and _equal(*products)


def _equal(answer: str, gold: str) -> bool:
    given, wanted = _read(answer), _read(gold)
    ours, theirs = _parts(given), _parts(wanted)
    both_equations = isinstance(given, sympy.Eq) and isinstance(wanted, sympy.Eq)
    if ours and theirs and not both_equations and any(all(_differ(a, b) for a in ours) for b in theirs):
        return False
    return bool(verify(wanted, given, timeout_seconds=None))


def main() -> None:
    compare("\\frac{\\sqrt{2}}{2}", "2^{-1/2}")  # the first parse builds the grammar's tables
    print("ready", flush=True)
    for line in sys.stdin:
        try:
            verdict = compare(*json.loads(line))
        except Exception:  # SymPy raises all kinds on nonsense, and nonsense is a wrong answer
            verdict = False
        print(json.dumps(verdict), flush=True)


if __name__ == "__main__":
    main()
