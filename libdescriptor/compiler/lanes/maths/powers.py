"""Powers. A small exponent that is whole or half-whole multiplies; any other goes through e^(y ln x)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from libdescriptor.compiler.ir.build import apply, branch, cast, compare, iterate, negate, select
from libdescriptor.compiler.ir.nodes import F32, I1, Value, const, number, undef
from libdescriptor.compiler.lanes.maths import singles
from libdescriptor.compiler.lanes.maths.basics import (
    INF,
    NAN,
    Machine,
    either,
    exact_product,
    mad,
    magnitude,
    mend,
    seldom,
    to_bits,
    with_sign,
)
from libdescriptor.compiler.lanes.maths.exponentials import NORMAL_RANGE, exp, normal_exp
from libdescriptor.compiler.lanes.maths.logarithms import long_log, short_log

# Rounding errors grow with the exponent: at this one, to 1e-14.
LARGEST_MULTIPLIED = 64
_LARGEST_SHORT = 3  # An exponent multiplies the error of the logarithm. Up to this, a quick one will do.
_SINGLE_RANGE = 87.0
_USUAL_BITS = 4  # Of an exponent that differs between lanes. Larger ones take a branch.


@dataclass
class Power:
    """x^y, and with `below` also x^(y-1), which shares nearly all the work.

    With `scaled`, x^(y-1) is only ever multiplied by y, so it may be anything where y is 0.
    x is a double, or in mixed precision a float, and y is always a double.
    `choices` are uniform values of which y is one, if there are such. Tests of y are then scalar.
    `logarithm` is from an earlier power of x: whether that needed a long ln |x|, and its two parts.
    """

    machine: Machine
    x: Value
    y: Value
    choices: list[Value]
    below: bool
    scaled: bool
    logarithm: list[Value] | None

    def expand(self) -> tuple[list[Value], list[Value]]:
        """The values, and the `logarithm` for the next power of x."""
        known = number(self.y)
        if known is None:
            found = self._alike() if self.choices else self._any()
        elif abs(known) <= LARGEST_MULTIPLIED and (2 * known).is_integer():
            found = self._pass_on([_constant_power(self.x, known - less) for less in range(1 + self.below)])
        else:
            found = self._general()
        return found[:-3], found[-3:]

    def _pass_on(self, values: list[Value]) -> list[Value]:
        return [*values, *(self.logarithm or [const(I1, 0), undef(self.x.type), undef(self.x.type)])]

    def _some(self, test: Callable[[Value], Value]) -> Value:
        return either(*map(test, self.choices or [self.y]))

    def _alike(self) -> list[Value]:
        """Where all lanes have one whole exponent, a loop over its bits is the quickest.

        Its branches are scalar and well predicted, so it is within a fifth of code for one exponent.
        """
        x, (y, *others) = self.x, self.choices
        n = apply("and", to_bits(magnitude(y) + 2.0**52), 2 * LARGEST_MULTIPLIED - 1)
        other = either(_is_beyond(y, 1), *(compare("une", choice, y) for choice in others))

        def positive() -> list[Value]:
            lower = _multiply(x, n - 1 if self.below else n)
            return [lower * x, lower] if self.below else [lower]

        def negative() -> list[Value]:
            value = 1.0 / _multiply(x, n)
            return [value, value * (1.0 / x)][: 1 + self.below]

        def zero() -> list[Value]:
            return [const(x.type, value) for value in (1.0, 0.0)[: 1 + self.below]]

        # Marked as seldom, or LLVM would always divide and then choose.
        divides = compare("olt" if self.scaled or not self.below else "ole", y, 0.0)
        return seldom(
            either(other, divides),
            lambda: branch(other, self._any, lambda: self._pass_on(negative())),
            lambda: self._pass_on(branch(compare("ogt", y, 0.0), positive, zero)),
        )

    def _any(self) -> list[Value]:
        return branch(
            self._some(lambda y: _is_beyond(y, 2)), self._general, lambda: self._pass_on(self._masked())
        )

    def _masked(self) -> list[Value]:
        """By repeated squaring, where each lane takes the factors that its own exponent's bits name."""
        x, y = self.x, self.y
        # From 1 on, make x^(y-1) first: the quotient x^y / x fails at x = 0.
        steps_up = compare("oge", y, 1.0)
        size = select(steps_up, y - 1.0, magnitude(y)) if self.below else magnitude(y)
        halves = to_bits(mad(size, 2.0, 2.0**52))

        def has(bit: int) -> Value:
            return compare("slt", apply("shl", halves, 63 - bit), 0)

        def factors(product: Value, square: Value, bits: range) -> list[Value]:
            for bit in bits:
                square = square * square
                product = product * select(has(bit), square, 1.0)
            return [product, square]

        low, square = factors(select(has(1), x, 1.0), x, range(2, _USUAL_BITS + 1))
        large = self._some(lambda y: compare("oge", magnitude(y), 2.0**_USUAL_BITS))
        rest = range(_USUAL_BITS + 1, LARGEST_MULTIPLIED.bit_length() + 1)
        (whole,) = mend(large, lambda: factors(low, square, rest)[:1], [low])

        def with_root() -> list[Value]:
            base = _for_root(x)
            return [select(has(0), magnitude(whole) * apply("sqrt", base), whole), select(has(0), base, x)]

        product, base = mend(self._some(lambda y: _is_beyond(y, 1)), with_root, [whole, x])
        if not self.below:
            divides = self._some(lambda y: compare("olt", y, 0.0))
            return mend(divides, lambda: [select(compare("olt", y, 0.0), 1.0 / product, product)], [product])

        def with_quotients() -> list[Value]:
            inverse, is_root = 1.0 / product, compare("oeq", y, 0.5)
            value = select(is_root, product, inverse)
            lower = select(is_root, inverse, inverse * (1.0 / base))
            lower = select(compare("oeq", y, 0.0), 0.0, lower) if self.scaled else lower
            return [select(steps_up, product * base, value), select(steps_up, product, lower)]

        return mend(self._some(lambda y: compare("olt", y, 1.0)), with_quotients, [product * base, product])

    def _general(self) -> list[Value]:
        machine, x = self.machine, self.x
        exponents = [self.y, self.y - 1.0][: 1 + self.below]
        if x.type == F32:
            return self._pass_on(self._single([cast("fptrunc", y, F32) for y in exponents]))
        if not machine.has_fma:  # Exact products would then cost more than libm's call on two lanes.
            return self._pass_on([apply("pow", x, y) for y in exponents])

        known, high, low = self._logarithm()

        def times_logarithm(y: Value) -> tuple[Value, Value]:
            product, error = exact_product(y, high)
            return product, mad(y, low, error)

        def special() -> list[Value]:
            return [_special_power(x, y, exp(machine, *times_logarithm(y))) for y in exponents]

        exponent, tail = times_logarithm(self.y)
        value = normal_exp(machine, exponent, tail)
        unusual = either(compare("olt", x, 0.0), compare("uge", magnitude(exponent), NORMAL_RANGE))
        return [*mend(unusual, special, [value, value / x][: 1 + self.below]), known, high, low]

    def _single(self, exponents: list[Value]) -> list[Value]:
        """Within |y ln x| + 3 ulp. An infinite x gives NaN: it may have overflowed, and its root not."""
        machine, x = self.machine, self.x
        logarithm = singles.log(machine, magnitude(x))

        def special() -> list[Value]:
            found = (_special_power(x, y, singles.exp(machine, y * logarithm)) for y in exponents)
            return [select(compare("oeq", logarithm, INF), NAN, value) for value in found]

        exponent = exponents[0] * logarithm
        value = singles.exp(machine, exponent)
        unusual = either(compare("olt", x, 0.0), compare("uge", magnitude(exponent), _SINGLE_RANGE))
        return mend(unusual, special, [value, value / x][: 1 + self.below])

    def _logarithm(self) -> list[Value]:
        size, earlier = magnitude(self.x), self.logarithm

        def long() -> list[Value]:
            def fresh() -> list[Value]:
                return [const(I1, 1), *long_log(self.machine, size)]

            return branch(earlier[0], lambda: earlier, fresh) if earlier else fresh()

        def short() -> list[Value]:
            return [const(I1, 0), *short_log(self.machine, size)]

        if (known := number(self.y)) is not None:
            return short() if abs(known) <= _LARGEST_SHORT else long()
        return branch(self._some(lambda y: compare("ugt", magnitude(y), _LARGEST_SHORT)), long, short)


def _is_beyond(y: Value, parts: int) -> Value:
    """Whether an exponent is too large to multiply, or no multiple of 1 / `parts`."""
    size, rounder = magnitude(y), 2.0**52 / parts
    return either(compare("une", (size + rounder) - rounder, size), compare("ogt", size, LARGEST_MULTIPLIED))


def _for_root(x: Value) -> Value:
    """Unlike sqrt, pow takes -0 and -infinity as positive."""
    return select(compare("oeq", x, -INF), INF, x + 0.0)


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
        x = _for_root(x)
        product = apply("sqrt", x)
    while n:
        if n & 1:
            product = x if product is None else product * x
        n >>= 1
        if n:
            x = x * x
    if product is None:
        return const(x.type, 1.0)
    return 1.0 / product if y < 0 else product


def _special_power(x: Value, y: Value, size: Value) -> Value:
    """x^y from e^(y ln |x|), for any x and y."""

    def is_whole(value: Value) -> Value:
        return compare("oeq", apply("rint", value), value)

    whole = is_whole(y)
    result = select(either(compare("oeq", y, 0.0), compare("oeq", magnitude(x), 1.0)), 1.0, size)
    result = select(apply("and", whole, negate(is_whole(0.5 * y))), with_sign(result, x), result)
    negative = apply("and", compare("olt", x, 0.0), compare("ogt", x, -INF))
    return select(apply("and", negative, negate(whole)), NAN, result)
