"""Math tasks as chains of steps, each of which turns the running value into the next."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from marl_envs.data.tasks import Task


class Step(NamedTuple):
    plan: str
    """What the meta-thinker asks for."""
    operation: str
    """A key of `OPERATIONS`, or `quote` for a line of a published solution."""
    arguments: tuple[Any, ...]

    def expression(self, value: int | str) -> str:
        return OPERATIONS[self.operation][0].format(*self.arguments, v=value)

    def result(self, value: int) -> int:
        return int(OPERATIONS[self.operation][1](value, *self.arguments))


@dataclass(frozen=True, kw_only=True)
class MathTask(Task):
    start: int = 0
    steps: tuple[Step, ...] = ()
    question_field: str | None = field(default=None, repr=False, compare=False)
    """Of a loaded task: the record's question as it was stored, with no body or options."""

    @property
    def content_in_format_1(self) -> str:
        return Task(question=self.question_field or self.question, answer="").content

    def starting_from(self, start: int) -> "MathTask":
        """The same steps from another value, with the answer that they then give."""
        value = start
        for step in self.steps:
            value = step.result(value)
        return replace(self, start=start, answer=str(value))


def _sympy() -> Any:
    import sympy  # half a second, which only level 3 should pay

    return sympy


def _larger_root(value: int, total: int) -> int:
    sympy = _sympy()
    return max(sympy.Poly([1, -total, -value], sympy.Symbol("x")).ground_roots(), default=0)


def _system(value: int, a: int, b: int, total: int) -> int:
    return _sympy().Matrix([[a, b], [1, 1]]).LUsolve(_sympy().Matrix([total, value]))[0]


def _slope(value: int, a: int, b: int) -> int:
    sympy = _sympy()
    return sympy.Poly([a, b, 1], sympy.Symbol("x")).diff().eval(value)


def _congruences(value: int, m: int, r: int, n: int) -> int:
    return _sympy().ntheory.modular.crt([m, n], [value, r])[0]


# Each is defined for every integer, since the imperfect teacher carries its wrong values forward.
OPERATIONS: dict[str, tuple[str, Callable[..., int]]] = {
    "+": ("{v} + {0}", lambda v, n: v + n),
    "-": ("{v} - {0}", lambda v, n: v - n),
    "*": ("{v} * {0}", lambda v, n: v * n),
    "/": ("{v} / {0}", lambda v, n: v // n),
    "percent": ("{0}% of {v}", lambda v, n: v * n // 100),
    "linear": ("({v} + {1}) / ({0} - {2})", lambda v, a, b, c: (v + b) // (a - c)),
    "root": ("the larger root of x^2 - {0}x - {v}", _larger_root),
    "system": ("({2} - {1} * {v}) / ({0} - {1})", _system),
    "slope": ("2 * {0} * {v} + {1}", _slope),
    "gcd": ("gcd({0} * {v}, {1})", lambda v, a, b: math.gcd(a * v, b)),
    "power": ("{v}^{0} mod {1}", pow),
    "divisors": ("the number of divisors of {0} * {v}", lambda v, n: _sympy().divisor_count(n * v)),
    "totient": ("phi({v} + {0})", lambda v, n: _sympy().totient(max(1, v + n))),
    "primes": ("the sum of the primes dividing {v} + {0}", lambda v, n: sum(_sympy().primefactors(v + n))),
    "congruences": ("the least n that is {v} mod {0} and {1} mod {2}", _congruences),
}
