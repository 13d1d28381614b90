"""Powers and roots. A small whole exponent multiplies; any other goes through e^(y ln x)."""

from __future__ import annotations

from libdescriptor.compiler.ir.build import apply, branch, compare, iterate, negate, select
from libdescriptor.compiler.ir.nodes import F64, Value, const, number
from libdescriptor.compiler.lanes.maths.basics import (
    INF,
    NAN,
    Machine,
    choose,
    exact_product,
    mad,
    magnitude,
    seldom,
    to_bits,
    with_sign,
)
from libdescriptor.compiler.lanes.maths.exponentials import exp
from libdescriptor.compiler.lanes.maths.logarithms import log, long_log

# Rounding errors grow with the exponent: at this one, to 1e-14.
LARGEST_MULTIPLIED = 64


def power(machine: Machine, x: Value, y: Value) -> Value:
    known = number(y)
    if known is not None and abs(known) <= LARGEST_MULTIPLIED and (2 * known).is_integer():
        return _constant_power(x, known)
    return _general_power(machine, x, y)


def powers(
    machine: Machine, x: Value, exponent: Value, choices: list[Value], below: bool, scaled: bool
) -> list[Value]:
    """x^y, and with `below` also x^(y-1), which shares nearly all the work.

    With `scaled`, x^(y-1) is only ever multiplied by y, so it may be anything where y is 0.

    `choices` are uniform values of which the exponent is one, if there are such.
    Each branch here is then scalar and well predicted. That measures faster than masked products,
    and within a fifth of code written for one exponent.
    """

    def general() -> list[Value]:
        return [power(machine, x, exponent), *([power(machine, x, exponent - 1.0)] if below else [])]

    if not choices or number(exponent) is not None:
        return general()
    y = choices[0]
    size = magnitude(y)
    code = size + 2.0**52
    n = apply("and", to_bits(code), 2 * LARGEST_MULTIPLIED - 1)
    other = apply("or", compare("une", code - 2.0**52, size), compare("ogt", size, LARGEST_MULTIPLIED))
    for choice in choices[1:]:
        other = apply("or", other, compare("une", choice, y))

    def positive() -> list[Value]:
        lower = _multiply(x, n - 1 if below else n)
        return [lower * x, lower] if below else [lower]

    def negative() -> list[Value]:
        inverse = _multiply(x, n)
        return [1.0 / inverse, *([1.0 / (inverse * x)] if below else [])]

    def zero() -> list[Value]:
        return [const(F64, 1.0), *([const(F64, 0.0)] if below else [])]

    # Marked as seldom, or LLVM would always divide and then choose.
    divides = compare("olt" if scaled or not below else "ole", y, 0.0)
    return seldom(
        apply("or", other, divides),
        lambda: branch(other, general, negative),
        lambda: branch(compare("ogt", y, 0.0), positive, zero),
    )


def _multiply(x: Value, n: Value) -> Value:
    """x^n by repeated squaring."""

    def step(product: Value, base: Value, bits: Value) -> list[Value]:
        base, bits = base * base, apply("lshr", bits, 1)
        return [compare("ugt", bits, 1), select(is_odd(bits), product * base, product), base, bits]

    def is_odd(bits: Value) -> Value:
        return compare("ne", apply("and", bits, 1), 0)

    more, *state = step(select(is_odd(n), x, 1.0), x, n)
    return branch(more, lambda: iterate(lambda _, *s: step(*s), state)[:1], lambda: state[:1])[0]


def _constant_power(x: Value, y: float) -> Value:
    n, product = int(abs(y)), None
    if n != abs(y):
        # Unlike sqrt, pow takes -0 and -infinity as positive.
        x = select(compare("oeq", x, -INF), INF, x + 0.0)
        product = apply("sqrt", x)
    while n:
        if n & 1:
            product = x if product is None else product * x
        n >>= 1
        if n:
            x = x * x
    if product is None:
        return const(F64, 1.0)
    return 1.0 / product if y < 0 else product


def _general_power(machine: Machine, x: Value, y: Value) -> Value:
    if not machine.has_fma:  # Exact products would then cost more than libm's call on two lanes.
        return apply("pow", x, y)
    size = magnitude(x)
    high, low = long_log(machine, size)
    exponent, error = exact_product(y, high)
    result = exp(machine, exponent, mad(y, low, error))

    def is_whole(value: Value) -> Value:
        return compare("oeq", apply("rint", value), value)

    whole = is_whole(y)
    is_one = apply("or", compare("oeq", y, 0.0), compare("oeq", size, 1.0))
    result = select(is_one, 1.0, result)
    result = select(apply("and", whole, negate(is_whole(0.5 * y))), with_sign(result, x), result)
    negative = apply("and", compare("olt", x, 0.0), compare("ogt", x, -INF))
    return select(apply("and", negative, negate(whole)), NAN, result)


def cbrt(machine: Machine, x: Value) -> Value:
    size = magnitude(x)
    guess = exp(machine, log(machine, size) * (1 / 3))
    root = mad(size / (guess * guess) - guess, 1 / 3, guess)  # One of Newton's steps.
    return with_sign(select(compare("ord", root, root), root, size), x)


def hypot(machine: Machine, x: Value, y: Value) -> Value:
    a, b = magnitude(x), magnitude(y)
    huge, tiny = compare("ogt", a + b, 2.0**500), compare("olt", a + b, 2.0**-450)
    scale = choose(huge, 2.0**-600, choose(tiny, 2.0**600, 1.0))
    u, v = a * scale, b * scale
    length = apply("sqrt", mad(u, u, v * v)) * choose(huge, 2.0**600, choose(tiny, 2.0**-600, 1.0))
    return select(apply("or", compare("oeq", a, INF), compare("oeq", b, INF)), INF, length)
