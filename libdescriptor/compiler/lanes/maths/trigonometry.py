"""Sine and cosine, from x = k pi/2 + r, and the inverse functions."""

from __future__ import annotations

import math

from libdescriptor.compiler.ir.build import apply, compare, select
from libdescriptor.compiler.ir.nodes import F64, Value, const
from libdescriptor.compiler.lanes.maths import coefficients as c
from libdescriptor.compiler.lanes.maths.basics import (
    ROUNDER,
    Machine,
    choose,
    exact_sum,
    from_bits,
    mad,
    magnitude,
    mend,
    odd_polynomial,
    polynomial,
    to_bits,
    with_sign,
)


def sin(machine: Machine, x: Value) -> Value:
    return _sinusoid(machine, x, "sin")


def cos(machine: Machine, x: Value) -> Value:
    return _sinusoid(machine, x, "cos")


def tan(machine: Machine, x: Value) -> Value:
    sine, cosine, _, even = _reduced(machine, x)
    return _unless_huge(machine, x, "tan", select(even, sine, -cosine) / select(even, cosine, sine))


def _sinusoid(machine: Machine, x: Value, name: str) -> Value:
    """The two differ only in the last few ops, so that one costs little beside the other."""
    sine, cosine, quadrant, even = _reduced(machine, x)
    if name == "sin":
        value = select(even, sine, cosine)
    else:
        value, quadrant = select(even, cosine, sine), quadrant + 1
    sign = apply("and", apply("shl", quadrant, 62), 1 << 63)
    return _unless_huge(machine, x, name, from_bits(apply("xor", to_bits(value), sign)))


def _reduced(machine: Machine, x: Value) -> tuple[Value, Value, Value, Value]:
    """sin r; cos r; an integer whose lowest bits are k's; and whether k is even."""
    code = mad(x, 2 / math.pi, ROUNDER)
    r = _remainder(machine, x, code - ROUNDER)
    z = r * r
    sine = with_sign(odd_polynomial(r, c.SIN), r)
    cosine = mad(z, polynomial(z, (-0.5, *c.COS)), 1.0)
    quadrant = to_bits(code)
    return sine, cosine, quadrant, compare("eq", apply("and", quadrant, 1), 0)


def _unless_huge(machine: Machine, x: Value, name: str, value: Value) -> Value:
    huge = compare("ogt", magnitude(x), 2.0**32 if machine.has_fma else 2.0**20)
    return mend(huge, lambda: [apply(name, x)], [value])[0]


def _remainder(machine: Machine, x: Value, k: Value) -> Value:
    """x - k pi/2, by Cody and Waite's subtraction of one exact product at a time."""
    if machine.has_fma:
        for piece in c.HALF_PI:
            x = apply("fma", k, -piece, x)
        return x
    first, second, third, fourth = (k * piece for piece in c.HALF_PI_SHORT)
    r, error = exact_sum(x - first, -second)
    return (r - (third - error)) - fourth


def _angle(right_angles: Value, t: Value, z: Value, coefficients: tuple[float, ...]) -> Value:
    """So many times pi/2, plus t (1 + z P(z))."""
    head, error = exact_sum(right_angles * c.HALF_PI[0], t)
    return head + mad(t * z, polynomial(z, coefficients), mad(right_angles, c.HALF_PI[1], error))


def _fold(x: Value) -> tuple[Value, Value, Value]:
    """Whether |x| > 1/2; s; and s^2. There acos |x| = 2 asin s, and elsewhere s = |x|."""
    size = magnitude(x)
    large = compare("ogt", size, 0.5)
    z = select(large, mad(size, -0.5, 0.5), x * x)
    return large, select(large, apply("sqrt", z), size), z


def asin(machine: Machine, x: Value) -> Value:
    large, s, z = _fold(x)
    return with_sign(_angle(choose(large, 1.0, 0.0), select(large, -2.0 * s, s), z, c.ASIN), x)


def acos(machine: Machine, x: Value) -> Value:
    large, s, z = _fold(x)
    right_angles = choose(large, choose(compare("olt", x, 0.0), 2.0, 0.0), 1.0)
    return _angle(right_angles, select(large, with_sign(s + s, x), -x), z, c.ASIN)


def atan(machine: Machine, x: Value) -> Value:
    return atan2(machine, x, const(F64, 1.0))


def atan2(machine: Machine, y: Value, x: Value) -> Value:
    a, b = magnitude(y), magnitude(x)
    steep, equal = compare("ogt", a, b), compare("oeq", a, b)
    low, high = select(steep, b, a), select(steep, a, b)
    # Near the diagonal, measure from it. Halving keeps the sum finite.
    scale = choose(compare("ogt", high, 2.0**1000), 0.5, 1.0)
    u, v = low * scale, high * scale
    diagonal = apply("and", compare("oge", u + u, v), compare("ogt", low, 0.0))
    t = select(equal, 0.0, select(diagonal, u - v, low) / select(diagonal, u + v, high))

    right_angles = choose(diagonal, 0.5, 0.0)
    for mirrored, axis in ((steep, 1.0), (compare("slt", to_bits(x), 0), 2.0)):
        right_angles, t = select(mirrored, axis - right_angles, right_angles), select(mirrored, -t, t)
    return with_sign(_angle(right_angles, t, t * t, c.ATAN), y)
