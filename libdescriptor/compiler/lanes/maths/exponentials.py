"""exp and its relatives: e^x = 2^k e^r, with r small enough for a polynomial.

k is an integer, or with AVX-512 a multiple of 1/16, since a table of 16 then fits in two registers.
"""

from __future__ import annotations

import math

from libdescriptor.compiler.ir.build import apply, compare, emit, select
from libdescriptor.compiler.ir.nodes import F64, Value
from libdescriptor.compiler.lanes.maths import coefficients as c
from libdescriptor.compiler.lanes.maths.basics import (
    ROUNDER,
    Machine,
    clamp,
    mad,
    magnitude,
    odd_polynomial,
    polynomial,
    power_of_two,
    to_bits,
    unless_tiny,
    with_sign,
)

NORMAL_RANGE = 708.0
_BIAS = 1023
_SATURATED = 1100.0  # 2^k is zero or infinite well before this.


def _reduce(machine: Machine, x: Value, log2_base: float) -> tuple[Value, Value, Value]:
    """x, bounded where that is needed; k; and a double whose lowest bits encode k."""
    if machine.has_avx512:
        rounder = ROUNDER / 16
    else:
        rounder = ROUNDER + 2 * _BIAS
        x = clamp(x, -_SATURATED / log2_base, _SATURATED / log2_base)
    code = x + rounder if log2_base == 1 else mad(x, log2_base, rounder)
    return x, code - rounder, code


def _assemble(machine: Machine, k: Value, code: Value, r: Value, halved: bool = False) -> Value:
    """2^k e^r, or half of it."""
    if machine.has_avx512:
        excess = mad(r * r, polynomial(r, c.EXP_SHORT), r)
        # For a huge or infinite x, r is garbage, and k alone decides so long as this stays finite.
        # The polynomial has an even degree, so it never falls below -1.
        excess = select(compare("olt", excess, 1.0), excess, 1.0)
        root = emit("intrinsic", [to_bits(code)], F64, name="avx512.lookup", table=c.SIXTEENTHS)
        return emit("intrinsic", [mad(root, excess, root), k - 1 if halved else k], F64, name="avx512.scale")
    # Two factors, so that each is a normal number even where the result isn't.
    both = to_bits(code) - 1 if halved else to_bits(code)
    first = apply("lshr", both, 1)
    scale = power_of_two(first)
    return mad(_excess(r), scale, scale) * power_of_two(both - first)


def _excess(r: Value) -> Value:
    """e^r - 1. Kernels mostly wait on chains of dependent operations, so the two halves run side by side."""
    square = r * r
    return mad(square * square, polynomial(r, c.EXP[2:]), mad(square, polynomial(r, c.EXP[:2]), r))


def exp(machine: Machine, x: Value, tail: Value | None = None, halved: bool = False) -> Value:
    """e^(x + tail), where `tail` is a rounding error of x."""
    if tail is not None and not machine.has_avx512:
        tail = select(compare("olt", magnitude(x), _SATURATED), tail, 0.0)
    x, k, code = _reduce(machine, x, 1 / math.log(2))
    exact = mad(k, -c.LN2[0], x)
    r = mad(k, -c.LN2[1], exact) if tail is None else exact + mad(k, -c.LN2[1], tail)
    return _assemble(machine, k, code, r, halved)


def normal_exp(machine: Machine, x: Value, tail: Value) -> Value:
    """As `exp`, for a caller that tests that |x| < NORMAL_RANGE anyway. A test of its own gains nothing."""
    if machine.has_avx512:
        return exp(machine, x, tail)
    code = mad(x, 1 / math.log(2), ROUNDER + _BIAS)
    k = code - (ROUNDER + _BIAS)
    r = mad(k, -c.LN2[0], x) + mad(k, -c.LN2[1], tail)
    scale = power_of_two(to_bits(code))
    return mad(_excess(r), scale, scale)


def exp2(machine: Machine, x: Value) -> Value:
    x, k, code = _reduce(machine, x, 1)
    return _assemble(machine, k, code, (x - k) * math.log(2))


def exp10(machine: Machine, x: Value) -> Value:
    x, k, code = _reduce(machine, x, math.log2(10))
    rest = mad(k, -c.LOG10_2[1], mad(k, -c.LOG10_2[0], x))
    return _assemble(machine, k, code, rest * math.log(10))


def expm1(machine: Machine, x: Value) -> Value:
    bounded = clamp(x, -40.0, 710.0)
    rounder = ROUNDER + _BIAS - 1
    code = mad(bounded, 1 / math.log(2), rounder)
    k = code - rounder
    head, tail = mad(k, -c.LN2[0], bounded), k * -c.LN2[1]
    r = head + tail
    half = power_of_two(to_bits(code))  # 2^k itself overflows before the result does.
    # The leading terms cancel, so they are summed first, while they are exact.
    total = mad(half, mad(r * r, polynomial(r, c.EXPM1), tail), mad(half, head, half - 0.5))
    return unless_tiny(x, 2.0 * total)


def sinh(machine: Machine, x: Value) -> Value:
    size = magnitude(x)
    half = exp(machine, size, halved=True)
    return with_sign(select(compare("olt", size, 1.5), odd_polynomial(size, c.SINH), half - 0.25 / half), x)


def cosh(machine: Machine, x: Value) -> Value:
    half = exp(machine, magnitude(x), halved=True)
    return half + 0.25 / half


def tanh(machine: Machine, x: Value) -> Value:
    size = magnitude(x)
    large = 1.0 - 2.0 / (exp(machine, size + size) + 1.0)
    return with_sign(select(compare("olt", size, 0.625), odd_polynomial(size, c.TANH), large), x)


def small_tanh(machine: Machine, x: Value) -> Value:
    """For x from -1 to 1. At x = -0 it may give +0."""
    z = x * x
    return mad(x * z, polynomial(z, c.TANH_P) / polynomial(z, c.TANH_Q), x)
