"""The cube root, and the length of a vector."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from libdescriptor.compiler.ir.build import apply, compare, select
from libdescriptor.compiler.ir.nodes import Value
from libdescriptor.compiler.lanes.maths.basics import (
    INF,
    Machine,
    choose,
    either,
    mad,
    magnitude,
    mend,
    with_sign,
)
from libdescriptor.compiler.lanes.maths.exponentials import exp
from libdescriptor.compiler.lanes.maths.logarithms import log


def cbrt(machine: Machine, x: Value) -> Value:
    size = magnitude(x)
    guess = exp(machine, log(machine, size) * (1 / 3))
    root = mad(size / (guess * guess) - guess, 1 / 3, guess)  # One of Newton's steps.
    return with_sign(select(compare("ord", root, root), root, size), x)


def hypot(machine: Machine, *sides: Value) -> Value:
    squares = sum_of_squares(sides)
    tiny = compare("olt", squares, 2.0**-900)

    def scaled() -> list[Value]:
        scale = choose(tiny, 2.0**600, 2.0**-600)
        length = apply("sqrt", sum_of_squares([x * scale for x in sides])) * choose(tiny, 2.0**-600, 2.0**600)
        return [select(either(*(compare("oeq", magnitude(x), INF) for x in sides)), INF, length)]

    return mend(either(tiny, compare("uge", squares, INF)), scaled, [apply("sqrt", squares)])[0]


def sum_of_squares(sides: Sequence[Value]) -> Value:
    return reduce(lambda total, x: mad(x, x, total), sides[1:], sides[0] * sides[0])
