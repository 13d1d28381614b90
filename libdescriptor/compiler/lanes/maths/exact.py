"""Functions whose results are exact: roundings, remainders and binary exponents."""

from __future__ import annotations

from collections.abc import Callable

from libdescriptor.compiler.ir.build import apply, compare, emit, negate, select
from libdescriptor.compiler.ir.nodes import F64, Value
from libdescriptor.compiler.lanes.maths.basics import (
    INF,
    ROUNDER,
    Machine,
    choose,
    clamp,
    from_bits,
    magnitude,
    mend,
    power_of_two,
    to_bits,
    with_sign,
)


def _nearest(size: Value) -> Value:
    return select(compare("olt", size, 2.0**52), (size + 2.0**52) - 2.0**52, size)


def _down(size: Value) -> Value:
    return _nearest(size) - choose(compare("ogt", _nearest(size), size), 1.0, 0.0)


def _floor(x: Value) -> Value:
    nearest = with_sign(_nearest(magnitude(x)), x)
    return nearest - choose(compare("ogt", nearest, x), 1.0, 0.0)


def _rounding(name: str, formula: Callable[[Value], Value]) -> Callable[[Machine, Value], Value]:
    return lambda machine, x: apply(name, x) if machine.has_rounding else with_sign(formula(x), x)


rint = _rounding("rint", lambda x: _nearest(magnitude(x)))
trunc = _rounding("ftrunc", lambda x: _down(magnitude(x)))
floor = _rounding("floor", _floor)
ceil = _rounding("ceil", lambda x: _floor(-x))
# Adding a whole half would round the number just below one half up.
round_away = _rounding("round", lambda x: _down(magnitude(x) + (0.5 - 2.0**-54)))


def fmod(machine: Machine, x: Value, y: Value) -> Value:
    if not machine.has_fma:
        return apply("fmod", x, y)
    a, b = magnitude(x), magnitude(y)
    quotient = apply("ftrunc", a / b)
    # Where the division rounded up to a whole number, one less is right.
    rest = apply("fma", -quotient, b, a)
    rest = select(compare("olt", rest, 0.0), apply("fma", 1.0 - quotient, b, a), rest)
    right = apply("and", compare("oge", rest, 0.0), compare("olt", rest, b))
    return mend(negate(right), lambda: [apply("fmod", x, y)], [with_sign(rest, x)])[0]


def remainder(machine: Machine, x: Value, y: Value) -> Value:
    if not machine.has_fma:
        return apply("remainder", x, y)
    rest = apply("fma", -apply("rint", x / y), y, x)
    unsure = compare("uge", magnitude(rest + rest), magnitude(y))
    rest = select(compare("oeq", rest, 0.0), with_sign(rest, x), rest)
    return mend(unsure, lambda: [apply("remainder", x, y)], [rest])[0]


def fdim(machine: Machine, x: Value, y: Value) -> Value:
    return select(compare("ole", x, y), 0.0, x - y)


def logb(machine: Machine, x: Value) -> Value:
    if machine.has_avx512:
        return emit("intrinsic", [x], F64, name="avx512.exponent")
    size = magnitude(x)
    subnormal = compare("olt", size, 2.0**-1022)
    field = apply("lshr", to_bits(select(subnormal, size * 2.0**54, size)), 52)
    biased = from_bits(apply("or", field, 0x433 << 52))  # 2^52 plus the field.
    e = biased - choose(subnormal, 2.0**52 + 1023 + 54, 2.0**52 + 1023)
    return select(compare("olt", size, INF), select(compare("oeq", x, 0.0), -INF, e), size)


def ldexp(machine: Machine, x: Value, n: Value) -> Value:
    if machine.has_avx512:
        return emit("intrinsic", [x, n], F64, name="avx512.scale")
    # Three factors. The largest step comes last, so only it can round a result that isn't zero.
    steps = []
    for _ in range(3):
        steps.append(clamp(n, -1022.0, 1023.0))
        n = n - steps[-1]
    for step in reversed(steps):
        x = x * power_of_two(to_bits(step + (ROUNDER + 1023)))
    return x
