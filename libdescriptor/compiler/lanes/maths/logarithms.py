"""Logarithms: x = 2^e m with m near 1, and ln m = 2 atanh s with s = (m - 1) / (m + 1)."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence

from libdescriptor.compiler.ir.build import apply, compare, emit, select
from libdescriptor.compiler.ir.nodes import F64, Value
from libdescriptor.compiler.lanes.maths import coefficients as c
from libdescriptor.compiler.lanes.maths.basics import (
    INF,
    NAN,
    ROUNDER,
    Machine,
    choose,
    exact_product,
    exact_sum,
    from_bits,
    mad,
    magnitude,
    polynomial,
    to_bits,
    unless_tiny,
    with_sign,
)


def _bits(x: float) -> int:
    return int(struct.unpack("q", struct.pack("d", x))[0])


def _split(machine: Machine, x: Value) -> tuple[Value, Value]:
    """e, and f = m - 1 for m from sqrt(1/2) to sqrt 2.

    e is infinite where the logarithm is, and e or f is NaN where the logarithm is. The constants
    that multiply e are all positive, so that an infinity passes through their sum.
    """
    if machine.has_avx512:
        e = emit("intrinsic", [x], F64, name="avx512.exponent")
        m = emit("intrinsic", [x], F64, name="avx512.mantissa")
        large = compare("ogt", m, math.sqrt(2))
        return select(large, e + 1.0, e), select(large, 0.5 * m, m) - 1.0
    subnormal = compare("olt", x, 2.0**-1022)
    lowest = _bits(math.sqrt(0.5))
    shifted = to_bits(select(subnormal, x * 2.0**54, x)) + (_bits(1.0) - lowest)
    m = from_bits(apply("and", shifted, 2**52 - 1) + lowest)
    biased = from_bits(apply("or", apply("lshr", shifted, 52), _bits(ROUNDER)))
    e = biased - choose(subnormal, ROUNDER + 1023 + 54, ROUNDER + 1023)
    e = select(compare("olt", x, INF), e, x)
    return select(compare("ole", x, 0.0), choose(compare("oeq", x, 0.0), -INF, NAN), e), m - 1.0


def _log1p_excess(f: Value, addend: Value) -> Value:
    """ln(1 + f) - f + addend. Since 2 s = f - s f, the error of s touches only this small part."""
    s = f / (2.0 + f)
    z = s * s
    return mad(s, mad(z, polynomial(z, c.LOG), -f), addend)


def log(machine: Machine, x: Value, correction: Value | None = None) -> Value:
    e, f = _split(machine, x)
    small = e * c.LN2[1] if correction is None else mad(e, c.LN2[1], correction)
    return mad(e, c.LN2[0], f) + _log1p_excess(f, small)


def log1p(machine: Machine, x: Value) -> Value:
    u = 1.0 + x
    lost = (x - (u - 1.0)) / u
    return unless_tiny(x, log(machine, u, select(compare("olt", magnitude(lost), 1.0), lost, 0.0)))


def _log_of_sum(machine: Machine, size: Value, excess: Value) -> Value:
    """ln(1 + excess). Where `size` is so large that its square may overflow, ln(2 size) instead."""
    huge, u = compare("ogt", size, 2.0**30), 1.0 + excess
    return log(machine, select(huge, size, u), choose(huge, math.log(2), (excess - (u - 1.0)) / u))


def asinh(machine: Machine, x: Value) -> Value:
    size, square = magnitude(x), x * x
    excess = size + square / (1.0 + apply("sqrt", 1.0 + square))
    return unless_tiny(x, with_sign(_log_of_sum(machine, size, excess), x))


def acosh(machine: Machine, x: Value) -> Value:
    t = select(compare("olt", x, 1.0), NAN, x - 1.0)
    return _log_of_sum(machine, x, t + apply("sqrt", mad(t, t, t + t)))


def atanh(machine: Machine, x: Value) -> Value:
    size = magnitude(x)
    twice = size + size
    ratio = twice / (1.0 - size)
    excess = select(compare("olt", size, 0.5), mad(ratio, size, twice), ratio)
    return with_sign(0.5 * log1p(machine, excess), x)


def _log_in_base(machine: Machine, x: Value, of_two: Sequence[float], of_e: Sequence[float]) -> Value:
    e, f = _split(machine, x)
    # So few bits that the leading terms are exact, and log10(1000) is 3.
    head = (f + ROUNDER * 2.0**-21) - ROUNDER * 2.0**-21
    small = mad(_log1p_excess(f, f - head), sum(of_e), head * of_e[1])
    if len(of_two) > 1:
        small = mad(e, of_two[1], small)
    return mad(e, of_two[0], head * of_e[0]) + small


def log2(machine: Machine, x: Value) -> Value:
    return _log_in_base(machine, x, [1.0], c.LOG2_E)


def log10(machine: Machine, x: Value) -> Value:
    return _log_in_base(machine, x, c.LOG10_2, c.LOG10_E)


def short_log(machine: Machine, x: Value) -> tuple[Value, Value]:
    """ln x to within 2^-55, as a sum of two doubles."""
    e, f = _split(machine, x)
    head, error = exact_sum(e * c.LN2[0], f)
    high, low = exact_sum(head, _log1p_excess(f, mad(e, c.LN2[1], error)))
    return select(compare("oeq", magnitude(e), INF), e, high), low


def long_log(machine: Machine, x: Value) -> tuple[Value, Value]:
    """ln x to about 64 bits, as a sum of two doubles. Needs FMA hardware."""
    e, f = _split(machine, x)
    inverse = 1.0 / (2.0 + f)
    s = apply("fmul", f, inverse, unfused=True)
    s_low = mad(-s, f, mad(s, -2.0, f)) * inverse
    z, z_low = exact_product(s, s)
    cube, cube_low = exact_product(z, s)
    third, third_low = exact_product(cube, c.TWO_THIRDS[0])  # 2 s^3 / 3
    third_low = mad(mad(z_low, s, cube_low), c.TWO_THIRDS[0], mad(cube, c.TWO_THIRDS[1], third_low))

    # The slope of 2 atanh s is 2 (1 + z + z^2 + ...).
    low = mad(s_low + s_low, mad(z, z, z) + 1.0, mad(e, c.LN2[1], third_low))
    high, first_error = exact_sum(e * c.LN2[0], s + s)
    high, second_error = exact_sum(high, third)
    high, low = exact_sum(high, mad(cube * z, polynomial(z, c.LOG_LONG), low + (first_error + second_error)))
    return select(compare("oeq", magnitude(e), INF), e, high), low
