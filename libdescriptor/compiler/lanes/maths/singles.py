"""The common functions in 32-bit arithmetic, for mixed precision. The others go through doubles.

Results are within 4 ulp of a float, or for `sin` and `cos` within 2e-7. Those below 2e-38 may be 0, and
`exp` overflows from 2.4e38 on.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from libdescriptor.compiler.ir.build import apply, cast, compare, select
from libdescriptor.compiler.ir.nodes import F32, F64, I32, Value, const
from libdescriptor.compiler.lanes.maths import coefficients as c
from libdescriptor.compiler.lanes.maths import roots
from libdescriptor.compiler.lanes.maths.basics import (
    INF,
    NAN,
    Machine,
    at_most,
    clamp,
    either,
    mad,
    magnitude,
    mend,
    odd_polynomial,
    polynomial,
    with_sign,
)

_ROUNDER = 1.5 * 2.0**23
_BIAS = 127
_ROOT_HALF = 0x3F3504F3  # The bits of sqrt(1/2).
_ONE = 0x3F800000


def _bits(x: Value) -> Value:
    return cast("bitcast", x, I32)


def _real(bits: Value) -> Value:
    return cast("bitcast", bits, F32)


def _exponential(x: Value) -> tuple[Value, Value]:
    """2^k and e^r - 1. At the ends of the range, 2^k is 0 or infinite."""
    x = clamp(x, -88.0, 88.7)
    code = mad(x, 1 / math.log(2), _ROUNDER + _BIAS)
    k = code - (_ROUNDER + _BIAS)
    r = mad(k, -c.SINGLE_LN2[1], mad(k, -c.SINGLE_LN2[0], x))
    return _real(apply("shl", _bits(code), 23)), mad(r * r, polynomial(r, c.SINGLE_EXP), r)


def exp(machine: Machine, x: Value) -> Value:
    scale, excess = _exponential(x)
    return (excess + 1.0) * scale


def expm1(machine: Machine, x: Value) -> Value:
    scale, excess = _exponential(x)
    return select(compare("ogt", x, 20.0), (excess + 1.0) * scale, mad(excess, scale, scale - 1.0))


def tanh(machine: Machine, x: Value) -> Value:
    # As its slope has them, so that the two share an `exp` and a division.
    decay = exp(machine, select(compare("olt", x, 0), x, -x) * 2)
    large = with_sign((1 - decay) * (1 / (1 + decay)), x)
    return select(compare("olt", magnitude(x), 0.625), odd_polynomial(x, c.SINGLE_TANH), large)


def log(machine: Machine, x: Value, correction: Value | float = 0.0) -> Value:
    shifted = _bits(x) + (_ONE - _ROOT_HALF)
    f = _real(apply("and", shifted, 2**23 - 1) + _ROOT_HALF) - 1.0
    e = cast("sitofp", apply("ashr", shifted, 23) - _BIAS, F32)
    s = f / (2.0 + f)
    z = s * s
    small = mad(s, mad(z, polynomial(z, c.SINGLE_LOG), -f), mad(e, c.SINGLE_LN2[1], correction))
    value = select(compare("olt", x, INF), mad(e, c.SINGLE_LN2[0], f) + small, x)
    edge = select(compare("olt", x, 0.0), const(F32, NAN), -INF)
    return select(compare("olt", x, 2.0**-126), edge, value)


def log1p(machine: Machine, x: Value) -> Value:
    u = 1.0 + x
    lost = (x - (u - 1.0)) / u
    return log(machine, u, select(compare("olt", magnitude(lost), 1.0), lost, 0.0))


def _sinusoid(name: str, machine: Machine, x: Value) -> Value:
    code = mad(x, 2 / math.pi, _ROUNDER)
    r, quadrant = x, _bits(code)
    for piece in c.SINGLE_HALF_PI:
        r = mad(code - _ROUNDER, -piece, r)
    z = r * r
    sine, cosine = odd_polynomial(r, c.SINGLE_SIN), mad(z, polynomial(z, (-0.5, *c.SINGLE_COS)), 1.0)
    even = compare("eq", apply("and", quadrant, 1), 0)
    value = select(even, sine, cosine) if name == "sin" else select(even, cosine, sine)
    sign = apply("and", apply("shl", quadrant + int(name == "cos"), 30), 1 << 31)
    huge = compare("ogt", magnitude(x), 2.0**12)
    return mend(huge, lambda: [apply(name, x)], [_real(apply("xor", _bits(value), sign))])[0]


def _tail(machine: Machine, x: Value, gaussian: Value | None) -> Value:
    """erfc |x|. The rounding of x^2 costs it x^2 ulp, as would that of x."""
    gaussian = exp(machine, -(x * x)) if gaussian is None else gaussian
    size = at_most(magnitude(x), 10.0)
    p, q = (polynomial(size, terms) for terms in (c.SINGLE_ERFC_P, c.SINGLE_ERFC_Q))
    return gaussian * (q / mad(size * math.sqrt(math.pi), q, p))


def erfc(machine: Machine, x: Value, gaussian: Value | None = None) -> Value:
    tail = _tail(machine, x, gaussian)
    return select(compare("olt", x, 0.0), 2.0 - tail, tail)


def erf(machine: Machine, x: Value, gaussian: Value | None = None) -> Value:
    small = mad(x, polynomial(x * x, c.SINGLE_ERF), x)
    return select(compare("olt", magnitude(x), 1.0), small, with_sign(1.0 - _tail(machine, x, gaussian), x))


def hypot(machine: Machine, *sides: Value) -> Value:
    def in_doubles() -> list[Value]:
        return [cast("fptrunc", roots.hypot(machine, *(cast("fpext", x, F64) for x in sides)), F32)]

    squares = roots.sum_of_squares(sides)
    unusual = either(compare("olt", squares, 2.0**-100), compare("uge", squares, INF))
    return mend(unusual, in_doubles, [apply("sqrt", squares)])[0]


SINGLES: dict[str, Callable[..., Value]] = {
    "exp": exp,
    "expm1": expm1,
    "tanh": tanh,
    "log": log,
    "log1p": log1p,
    "sin": partial(_sinusoid, "sin"),
    "cos": partial(_sinusoid, "cos"),
    "erf": erf,
    "erfc": erfc,
    "hypot": hypot,
}
