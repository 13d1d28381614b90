"""Every derivative that the library knows. Both modes read this table.

A rule maps (result, *operands) to one slope per operand. A slope is a number, a float value, a
condition (1 where it holds and 0 elsewhere), or None for an operand that has no effect.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from libdescriptor.compiler.ir.build import apply, as_value, cast, compare, emit, negate, select
from libdescriptor.compiler.ir.nodes import I1, Const, Value, const, number
from libdescriptor.compiler.ir.ops import words

Slope = Value | float | None

# Each as the nearest double, and what a long double adds to that.
_LN2, _LN10 = (math.log(2), 2.3190468138462996e-17), (math.log(10), -2.1707562233822494e-16)
_PI, _GAUSS = (math.pi, 1.2246467991473532e-16), (2 / math.sqrt(math.pi), 1.533545961316588e-17)


def _constant(parts: tuple[float, float], like: Value, sign: float = 1) -> Value:
    nearest = const(like.type, sign * parts[0])
    return nearest + sign * parts[1] if like.type.bits > 64 else nearest


def _quotient(out: Value, x: Value, y: Value) -> tuple[Slope, Slope]:
    if number(x) == 1:
        return None, -(out * out)
    return 1 / y, -(out * (1 / y))


def flat_root(out: Value, x: Value) -> tuple[Slope]:
    """`sqrt` as programs for Enzyme expect it."""
    return (select(_is(x, 0), 0.0, 0.5 * (1 / out)),)


def _power(out: Value, x: Value, y: Value) -> tuple[Slope, Slope]:
    # Strong products: pow(x, 0) has slope 0 at x = 0, and 0^y has slope 0 in y.
    return apply("smul", y, _power_below(x, y, out)), apply("smul", out, apply("log", x))


def _power_below(x: Value, y: Value, power: Value) -> Value:
    """x^(y-1). Writing it as power / x here would make second derivatives cancel near x = 0."""
    return apply("pow", x, number(y) - 1) if isinstance(y, Const) else apply("pow_below", x, y, power)


def _integer_power(out: Value, x: Value, k: Value) -> tuple[Slope, Slope]:
    return apply("smul", cast("sitofp", k, x.type), emit("powi", [x, k - 1], x.type)), None


def _first_wins(predicate: str) -> Callable[..., tuple[Slope, Slope]]:
    """At a tie the first operand takes the whole slope, so that fmin(x, x) has slope 1."""

    def rule(out: Value, x: Value, y: Value) -> tuple[Slope, Slope]:
        first = apply("or", compare(predicate, x, y), compare("uno", y, y))
        return first, negate(first)

    return rule


def _sign(x: Value) -> Value:
    return select(_is(x, 0), const(x.type, 0), apply("copysign", 1, x))


def _angle(out: Value, y: Value, x: Value) -> tuple[Slope, Slope]:
    inverse = 1 / apply("hypot", x, y)
    return x * inverse * inverse, -(y * inverse * inverse)


def _wrapped(out: Value, x: Value, y: Value) -> tuple[Slope, Slope]:
    return 1.0, apply("rint", (out - x) / y)


def _sech_squared(tanh: Value, x: Value) -> Value:
    """1 - tanh² loses every digit in the tails, so it serves only where x is known to be small."""
    if tanh.op is not None and tanh.op.attrs.get("small"):
        return 1 - tanh * tanh
    # Not fabs either: its slope of 0 at 0 would spoil higher derivatives there.
    decay = apply("exp", select(compare("olt", x, 0), x, -x) * 2)
    inverse = 1 / (1 + decay)
    return 4 * decay * inverse * inverse


def _error_function(sign: float) -> Callable[..., tuple[Slope, ...]]:
    def rule(out: Value, x: Value, gaussian: Value | None = None) -> tuple[Slope, ...]:
        factor = _constant(_GAUSS, x, sign)
        return (factor * apply("exp", -(x * x)),) if gaussian is None else (factor * gaussian, None)

    return rule


def _digamma(x: Value) -> Value:
    """By reflection, ten or twenty steps of the recurrence, and the asymptotic series."""
    reflected = compare("olt", x, 0.5)
    z = select(reflected, 1 - x, x)
    count, pi = 20 if x.type.bits > 64 else 10, _constant(_PI, x)
    steps = sum((1 / (z + k) for k in range(1, count)), 1 / z)
    z = z + count
    t = 1 / (z * z)
    series = t * (1 / 12)
    for coefficient in (-691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12):
        series = t * (series + coefficient)
    value = apply("log", z) - 0.5 / z - series - steps
    turn = select(reflected, x - apply("rint", x), 0.5) * pi
    return value - select(reflected, pi * apply("cos", turn) / apply("sin", turn), 0.0)


def _bessel_j1(out: Value, x: Value) -> tuple[Slope]:
    small = compare("olt", apply("fabs", x), 1e-3)
    t = x * x
    return (select(small, 0.5 - t * (3 / 16 - t * (5 / 384)), apply("j0", x) - out / x),)


def _bessel(name: str) -> Callable[..., tuple[Slope, Slope]]:
    return lambda out, x, n: (0.5 * (emit(name, [x, n - 1], x.type) - emit(name, [x, n + 1], x.type)), None)


PARTIALS: dict[str, Callable[..., tuple[Slope, ...]]] = {
    "fadd": lambda out, x, y: (1.0, 1.0),
    "fsub": lambda out, x, y: (1.0, -1.0),
    "fneg": lambda out, x: (-1.0,),
    "fmul": lambda out, x, y: (x + x, None) if x is y else (y, x),
    "smul": lambda out, x, y: (y, x),
    "fma": lambda out, x, y, z: (y, x, 1.0),
    "fdiv": _quotient,
    "pin": lambda out, x, y: (None, 1.0),
    "fpext": lambda out, x: (1.0,),
    "fptrunc": lambda out, x: (1.0,),
    "select": lambda out, condition, x, y: (None, condition, negate(condition)),
    "sqrt": lambda out, x: (0.5 * (1 / out),),
    "cbrt": lambda out, x: (1 / (3 * out * out),),
    "hypot": lambda out, *sides: tuple(apply("smul", x, 1 / out) for x in sides),
    "pow": _power,
    "pow_below": lambda out, x, y, power: (*_power(out, x, y - 1), None),
    "powi": _integer_power,
    "ldexp": lambda out, x, k: (emit("ldexp", [const(x.type, 1), k], x.type), None),
    "exp": lambda out, x: (out,),
    "exp2": lambda out, x: (out * _constant(_LN2, x),),
    "exp10": lambda out, x: (out * _constant(_LN10, x),),
    "expm1": lambda out, x: (apply("exp", x),),
    "log": lambda out, x: (1 / x,),
    "log2": lambda out, x: (1 / (x * _constant(_LN2, x)),),
    "log10": lambda out, x: (1 / (x * _constant(_LN10, x)),),
    "log1p": lambda out, x: (1 / (1 + x),),
    "sin": lambda out, x: (apply("cos", x),),
    "cos": lambda out, x: (-apply("sin", x),),
    "tan": lambda out, x: (1 + out * out,),
    "asin": lambda out, x: (1 / apply("sqrt", (1 - x) * (1 + x)),),
    "acos": lambda out, x: (-1 / apply("sqrt", (1 - x) * (1 + x)),),
    "atan": lambda out, x: (1 / (1 + x * x),),
    "atan2": _angle,
    "sinh": lambda out, x: (apply("cosh", x),),
    "cosh": lambda out, x: (apply("sinh", x),),
    "tanh": lambda out, x: (_sech_squared(out, x),),
    "asinh": lambda out, x: (1 / apply("hypot", x, 1),),
    "acosh": lambda out, x: (1 / (apply("sqrt", x - 1) * apply("sqrt", x + 1)),),
    "atanh": lambda out, x: (1 / ((1 - x) * (1 + x)),),
    "erf": _error_function(1),
    "erfc": _error_function(-1),
    "lgamma": lambda out, x: (_digamma(x),),
    "tgamma": lambda out, x: (out * _digamma(x),),
    "j0": lambda out, x: (-apply("j1", x),),
    "j1": _bessel_j1,
    "y0": lambda out, x: (-apply("y1", x),),
    "y1": lambda out, x: (apply("y0", x) - out / x,),
    "jn": _bessel("jn"),
    "yn": _bessel("yn"),
    "fabs": lambda out, x: (_sign(x),),
    "copysign": lambda out, x, y: (_sign(x) * apply("copysign", 1, y), None),
    "fmin": _first_wins("ole"),
    "fmax": _first_wins("oge"),
    "fminimum": _first_wins("ole"),
    "fmaximum": _first_wins("oge"),
    "fdim": lambda out, x, y: (compare("ogt", x, y), select(compare("ogt", x, y), const(x.type, -1), 0)),
    "fmod": _wrapped,
    "remainder": _wrapped,
    "nextafter": lambda out, x, y: (1.0, None),
}

# Finite operands can give these an infinite or NaN result.
SINGULAR = words(
    """fdiv sqrt pow pow_below powi ldexp exp exp2 exp10 expm1 log log2 log10 log1p asin acos sinh cosh
    acosh atanh lgamma tgamma y0 y1 yn fmod remainder"""
)


def _is(x: Value, y: Value | float) -> Value:
    """An equality that is never taken for a shortcut."""
    return emit("fcmp", [x, as_value(y, x.type)], I1, predicate="oeq", settled=True)


def _all_zero(x: Value, *others: Value) -> Value:
    return apply("and", _is(x, 0), _all_zero(*others)) if others else _is(x, 0)


# Where these are finite, but a first or a higher slope is not.
SINGULAR_POINTS: dict[str, Callable[..., Value]] = {
    "sqrt": lambda x: _is(x, 0),
    "cbrt": lambda x: _is(x, 0),
    "pow": lambda x, y: apply("and", _is(x, 0), negate(_is(apply("floor", y), y))),
    "hypot": _all_zero,
    "atan2": _all_zero,
    "asin": lambda x: _is(apply("fabs", x), 1),
    "acos": lambda x: _is(apply("fabs", x), 1),
    "acosh": lambda x: _is(x, 1),
}
