"""Functions of single numbers, under the names that `math`, NumPy and `scipy.special` give them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import reduce

from libdescriptor.compiler.python import scalars as s
from libdescriptor.compiler.python.code import refuse
from libdescriptor.compiler.python.scalars import ONE, ZERO, Scalar, cast, compare, constant, pure, select

Function = Callable[..., Scalar]


def libm(name: str, fold: Callable[..., float] | None = None) -> Function:
    fold = fold or getattr(math, name, None)

    def call(*operands: Scalar) -> Scalar:
        operands = tuple(cast(x, float) for x in operands)
        if fold and all(x.is_constant for x in operands):
            try:
                return constant(float(fold(*(x.value for x in operands))))
            except (ArithmeticError, ValueError):
                pass  # It is NaN or infinite, which matters only if it is used.
        return pure(f"__builtin_{name}({', '.join(['{}'] * len(operands))})", float, *operands)

    if name in ("atan2", "hypot", "copysign", "fmod", "remainder", "fmin", "fmax"):
        return lambda x, y: call(x, y)
    return lambda x: call(x)


sqrt, exp, log, rint = libm("sqrt"), libm("exp"), libm("log"), libm("rint", round)


def absolute(x: Scalar) -> Scalar:
    if x.is_constant or x.kind is bool:
        return x if x.kind is bool else constant(abs(x.value))
    mark = s.marked("abs", x.mark**2 % s.PRIME)
    if x.kind is int:
        return pure("{0} < 0 ? -{0} : {0}", int, x, mark=mark, low=0)
    return pure("__builtin_fabs({})", float, x, mark=mark, is_whole=x.is_whole)


def is_nan(x: Scalar) -> Scalar:
    if x.is_constant or x.kind is not float:
        return constant(x.kind is float and math.isnan(x.value))
    return pure("__builtin_isunordered({0}, {0})", bool, x)


def _extreme(sign: str) -> Function:
    """NumPy's, which pass a NaN on."""

    def call(a: Scalar, b: Scalar) -> Scalar:
        a, b = (b, a) if a.is_constant else (a, b)
        if float not in (a.kind, b.kind):
            return s.smaller(a, b) if sign == "<" else s.larger(a, b)
        return select(s.either(compare(sign, b, a), is_nan(b)), b, a)

    return call


minimum, maximum = _extreme("<"), _extreme(">")


def _bitwise(sign: str, logical: Function, fold: Callable[[int, int], int]) -> Function:
    def call(a: Scalar, b: Scalar) -> Scalar:
        if a.kind is b.kind is bool:
            return logical(a, b)
        if float in (a.kind, b.kind):
            refuse(
                f"'{sign}' takes no floats", "bracket each comparison, as in (a < b) & (b < c); a power is **"
            )
        if a.is_constant and b.is_constant:
            return constant(fold(a.value, b.value))
        return pure(f"{{}} {sign} {{}}", int, a, b, low=0 if a.is_natural and b.is_natural else None)

    return call


def _shift(scale: Function) -> Function:
    def call(a: Scalar, b: Scalar) -> Scalar:
        a, b = s.integer(a, "what is shifted"), s.integer(b, "a shift")
        s.require(compare(">=", b, ZERO), "a shift is negative")
        return scale(a, s.power(constant(2), s.larger(b, ZERO)))

    return call


def _subtract(a: Scalar, b: Scalar) -> Scalar:
    if a.kind is b.kind is bool:
        refuse("NumPy can't subtract booleans", "use ^, or convert one with .astype(int)")
    return s.subtract(a, b)


def _invert(x: Scalar) -> Scalar:
    return s.opposite(x) if x.kind is bool else s.subtract(constant(-1), s.integer(x, "what '~' inverts"))


def _sign(x: Scalar) -> Scalar:
    steps = s.subtract(compare(">", x, ZERO), compare("<", x, ZERO))
    return select(is_nan(x), x, cast(steps, s.widest(x.kind, int)))


def _sinc(x: Scalar) -> Scalar:
    y = s.multiply(constant(math.pi), x)
    square = s.multiply(y, y)
    series = s.subtract(ONE, s.multiply(square, s.subtract(constant(1 / 6), s.divide(square, constant(120)))))
    return s.choose(compare("<", square, constant(1e-6)), lambda: series, lambda: s.divide(libm("sin")(y), y))


def _log_of_sum(a: Scalar, b: Scalar) -> Scalar:
    is_first = compare(">", a, b)
    high, low = select(is_first, a, b), select(is_first, b, a)
    return s.add(high, libm("log1p")(exp(s.subtract(low, high))))


def _rounded(function: Function) -> Function:
    return lambda x: cast(function(x) if x.kind is float else x, int)


def _scaled(factor: float) -> Function:
    return lambda x: s.multiply(x, constant(factor))


def _logarithm(x: Scalar, base: Scalar | None = None) -> Scalar:
    return s.divide(log(x), log(base)) if base else log(x)


def _float_power(x: Scalar, y: Scalar) -> Scalar:
    return s.power(cast(x, float), y)


def _kept_whole(function: Function, otherwise: Function) -> Function:
    return lambda a, b: function(a, b) if float in (a.kind, b.kind) else otherwise(a, b)


def _factorial(x: Scalar) -> Scalar:
    x = s.integer(x, "the argument of factorial")
    s.require(compare(">=", x, ZERO), "a factorial's argument is negative")
    if x.is_constant:
        return constant(math.factorial(x.value))
    s.require(compare("<=", x, constant(20)), "a factorial needs more than 64 bits: use math.gamma")
    return pure("ld::factorial({})", int, x, low=1)


_TRIGONOMETRY = "sin cos tan sinh cosh tanh".split()
_COMMON: dict[str, Function] = {
    name: libm(name) for name in "cbrt exp exp2 expm1 log2 log10 log1p copysign".split() + _TRIGONOMETRY
} | {
    "sqrt": sqrt,
    "fabs": lambda x: absolute(cast(x, float)),
    "degrees": _scaled(180 / math.pi),
    "radians": _scaled(math.pi / 180),
    "isnan": is_nan,
    "isinf": lambda x: compare(">", absolute(cast(x, float)), constant(1.7976931348623157e308)),
    "isfinite": lambda x: compare("<", absolute(cast(x, float)), constant(math.inf)),
}
_ROUNDINGS = {name: libm(name) for name in ("floor", "ceil", "trunc")}

MATH: dict[str, Function] = {
    **_COMMON,
    **{name: libm(name) for name in ("erf", "erfc", "lgamma", "atan2", "fmod", "remainder")},
    **{f"a{name}": libm(f"a{name}") for name in _TRIGONOMETRY},
    **{name: _rounded(function) for name, function in _ROUNDINGS.items()},
    "gamma": libm("tgamma", math.gamma),
    "log": _logarithm,
    "pow": _float_power,
    "hypot": lambda *xs: (
        libm("hypot")(*xs) if len(xs) == 2 else sqrt(reduce(s.add, (s.multiply(x, x) for x in xs), ZERO))
    ),
    "factorial": _factorial,
}

COMPARISONS = {
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
    "not_equal": "!=",
}


def _comparison(sign: str) -> Function:
    return lambda a, b: compare(sign, a, b)


_DIFFERS = _comparison("!=")

NUMPY: dict[str, Function] = {
    **_COMMON,
    **_ROUNDINGS,
    **{f"arc{name}": libm(f"a{name}") for name in _TRIGONOMETRY},
    **{name: _comparison(sign) for name, sign in COMPARISONS.items()},
    "add": lambda a, b: s.either(a, b) if a.kind is b.kind is bool else s.add(a, b),
    "subtract": _subtract,
    "multiply": s.multiply,
    "divide": s.divide,
    "true_divide": s.divide,
    "floor_divide": s.floor_divide,
    "remainder": s.modulo,
    "fmod": _kept_whole(libm("fmod"), lambda a, b: pure("{} % {}", int, a, b)),
    "power": s.power,
    "float_power": _float_power,
    "negative": s.negative,
    "positive": lambda x: x,
    "square": lambda x: s.multiply(x, x),
    "reciprocal": lambda x: cast(s.divide(ONE, x), s.widest(x.kind, int)),
    "absolute": absolute,
    "sign": _sign,
    "rint": rint,
    "log": log,
    "logaddexp": _log_of_sum,
    "arctan2": libm("atan2"),
    "hypot": libm("hypot"),
    "sinc": _sinc,
    "deg2rad": _COMMON["radians"],
    "rad2deg": _COMMON["degrees"],
    "minimum": minimum,
    "maximum": maximum,
    "fmin": _kept_whole(libm("fmin"), s.smaller),
    "fmax": _kept_whole(libm("fmax"), s.larger),
    "heaviside": lambda x, half: cast(
        select(compare(">", x, ZERO), ONE, select(compare("<", x, ZERO), ZERO, select(is_nan(x), x, half))),
        float,
    ),
    "logical_and": s.both,
    "logical_or": s.either,
    "logical_not": s.opposite,
    "logical_xor": lambda a, b: _DIFFERS(cast(a, bool), cast(b, bool)),
    "bitwise_and": _bitwise("&", s.both, operator.and_),
    "bitwise_or": _bitwise("|", s.either, operator.or_),
    "bitwise_xor": _bitwise("^", _DIFFERS, operator.xor),
    "left_shift": _shift(s.multiply),
    "right_shift": _shift(s.floor_divide),
    "invert": _invert,
}

SPECIAL: dict[str, Function] = {
    **{
        name: libm(name) for name in ("erf", "erfc", "cbrt", "exp2", "expm1", "log1p", "j0", "j1", "y0", "y1")
    },
    "gamma": MATH["gamma"],
    "gammaln": MATH["lgamma"],
    "expit": lambda x: s.divide(ONE, s.add(ONE, exp(s.negative(x)))),
}

# What is quicker to work out again than to store.
CHEAP = {
    NUMPY[name] for name in NUMPY if name in COMPARISONS or name.startswith(("logical", "bitwise", "inv"))
}
