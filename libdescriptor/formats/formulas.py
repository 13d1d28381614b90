"""The formulas of LAMMPS's `equal` variables, where they hold only numbers and other variables."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable

_TOKEN = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eEdD][+-]?[0-9]+)?|\w+|\S")
# Each with its precedence. Unlike Python's, the power groups from the left and binds less than a minus sign.
_OPERATORS: dict[str, tuple[int, Callable[[float, float], float]]] = {
    "+": (1, operator.add),
    "-": (1, operator.sub),
    "*": (2, operator.mul),
    "/": (2, operator.truediv),
    "%": (2, math.fmod),
    "^": (3, math.pow),
}
_FUNCTIONS: dict[str, Callable[[float], float]] = {
    **{name: getattr(math, name) for name in "sqrt exp sin cos tan asin acos atan floor ceil".split()},
    "abs": math.fabs,
    "ln": math.log,
    "log": math.log10,
}


def evaluate(formula: str, variable: Callable[[str], float]) -> float:
    """Raises ValueError or ArithmeticError where the formula has no value of its own."""
    tokens = ["", *reversed(_TOKEN.findall(formula))]

    def expect(token: str) -> None:
        if tokens.pop() != token:
            raise ValueError

    def operand() -> float:
        token = tokens.pop()
        if token == "-":
            return -operand()
        if token in _FUNCTIONS and tokens[-1] == "(":
            return float(_FUNCTIONS[token](operand()))
        if token == "(":
            value = operations(1)
            expect(")")
            return value
        if token.startswith("v_"):
            return variable(token[2:])
        if token[:1].isalpha() and token != "PI":
            raise ValueError
        return math.pi if token == "PI" else float(token.lower().replace("d", "e"))

    def operations(least: int) -> float:
        value = operand()
        while tokens[-1] in _OPERATORS and _OPERATORS[tokens[-1]][0] >= least:
            precedence, function = _OPERATORS[tokens.pop()]
            value = function(value, operations(precedence + 1))
        return value

    value = operations(1)
    expect("")
    return value
