"""What the last few operations show of a float's range. In a narrow one, a function needs less work."""

from __future__ import annotations

import math

from libdescriptor.compiler.ir.nodes import Value, number

_ANY = (-math.inf, math.inf)
_DEEPEST = 6


def bounds(x: Value, depth: int = _DEEPEST) -> tuple[float, float]:
    """The least and the most that `x` can be, unless it is NaN, give or take its roundings."""
    if (known := number(x)) is not None:
        return (known, known) if math.isfinite(known) else _ANY
    if x.op is None or not depth:
        return _ANY
    name, args = x.op.name, x.op.args
    if name in ("sqrt", "fabs"):
        return 0.0, math.inf
    if name == "select":
        return _chosen(args[0], args[1], args[2], depth - 1)
    if name not in ("fadd", "fsub", "fmul"):
        return _ANY
    (a, b), (c, d) = (bounds(operand, depth - 1) for operand in args)
    if name == "fmul":
        return (min(a * c, b * c), max(a * c, b * c)) if c == d != 0 else _ANY
    return (a + c, b + d) if name == "fadd" else (a - d, b - c)


def _chosen(condition: Value, yes: Value, no: Value, depth: int) -> tuple[float, float]:
    """Of a `select`, which may compare one of its choices with a constant, as in x > 0 ? x : 0."""
    sides = []
    for choice, outcome in ((yes, True), (no, False)):
        low, high = bounds(choice, depth)
        if (test := condition.op) and test.name == "fcmp" and test.args[0] is choice:
            order, (least, most) = test.attrs["predicate"][1:], bounds(test.args[1], 0)
            if order in ("lt", "le", "gt", "ge"):
                low, high = (
                    (low, min(high, most)) if (order[0] == "l") == outcome else (max(low, least), high)
                )
        sides.append((low, high))
    return min(low for low, _ in sides), max(high for _, high in sides)
