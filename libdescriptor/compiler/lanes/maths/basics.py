"""The pieces that the expansions share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Protocol

from libdescriptor.compiler.ir.build import apply, as_value, branch, cast, compare, select
from libdescriptor.compiler.ir.nodes import F64, I64, Operand, Value

# Adding this rounds a double to an integer, which then stands in the sum's lowest bits.
ROUNDER = 1.5 * 2.0**52
INF, NAN = float("inf"), float("nan")


class Machine(Protocol):
    """What the expansions need to know of a target."""

    @property
    def has_fma(self) -> bool: ...

    @property
    def has_avx512(self) -> bool: ...

    @property
    def has_rounding(self) -> bool: ...


def mad(a: Operand, b: Operand, c: Operand) -> Value:
    """a b + c, rounded once or twice."""
    type = next((x.type for x in (a, b, c) if isinstance(x, Value)), F64)
    return apply("fmuladd", *(as_value(x, type) for x in (a, b, c)))


def rounded_product(a: Operand, b: Operand) -> Value:
    """a b, never fused into a later sum."""
    return apply("fmul", a, b, unfused=True)


def exact_product(a: Operand, b: Operand) -> tuple[Value, Value]:
    """a b, and what rounding took from it. Needs FMA hardware."""
    product = rounded_product(a, b)
    return product, apply("fma", a, b, -product)


def exact_sum(large: Value, small: Value) -> tuple[Value, Value]:
    """A sum and what rounding took from it, where `large` is zero or the larger (Dekker, 1971)."""
    total = large + small
    return total, small - (total - large)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """By Estrin's scheme, whose chain of dependent operations grows as the degree's logarithm."""
    terms: list[Operand] = list(coefficients)
    while len(terms) > 3:
        paired = [mad(high, x, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = [*paired, *terms[2 * len(paired) :]], x * x
    # Horner's rule for the last three is as quick, and saves a squaring.
    total = as_value(terms[-1], x.type)
    for term in terms[-2::-1]:
        total = mad(total, x, term)
    return total


def odd_polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """x + x^3 P(x^2). At x = -0 it may give +0."""
    z = x * x
    return mad(x * z, polynomial(z, coefficients), x)


def seldom(
    condition: Value, slow: Callable[[], list[Value]], usual: Callable[[], list[Value]]
) -> list[Value]:
    """A branch that leaves the registers to its usual side."""
    return branch(condition, slow, usual, rare=True)


def mend(condition: Value, slow: Callable[[], list[Value]], usual: list[Value]) -> list[Value]:
    """Values that are right unless a rare condition holds. All lanes together pay for one test."""
    return seldom(condition, slow, lambda: usual)


def choose(condition: Value, yes: Operand, no: Operand) -> Value:
    return select(condition, as_value(yes, F64), as_value(no, F64))


def either(*conditions: Value) -> Value:
    return reduce(partial(apply, "or"), conditions)


def at_most(x: Value, high: float) -> Value:
    return select(compare("ogt", x, high), high, x)


def clamp(x: Value, low: float, high: float) -> Value:
    """NaN stays NaN, which `fmin` and `fmax` would lose."""
    x = at_most(x, high)
    return select(compare("olt", x, low), low, x)


def magnitude(x: Value) -> Value:
    return apply("fabs", x)


def with_sign(x: Value, source: Value) -> Value:
    return apply("copysign", x, source)


def unless_tiny(x: Value, result: Value) -> Value:
    """For a function that starts as x + O(x^2): keeps subnormals whole, and the sign of zero."""
    return select(compare("olt", magnitude(x), 2.0**-54), x, result)


def power_of_two(biased: Value) -> Value:
    """From an integer whose lowest bits are the exponent plus 1023."""
    return from_bits(apply("shl", biased, 52))


def to_bits(x: Value) -> Value:
    return cast("bitcast", x, I64)


def from_bits(bits: Value) -> Value:
    return cast("bitcast", bits, F64)
