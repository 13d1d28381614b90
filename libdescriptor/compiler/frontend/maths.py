"""The functions of <math.h> and <complex.h> that have no rule, written with those that have one."""

from __future__ import annotations

import platform
import re
from collections.abc import Collection, Iterator
from functools import cache

_LONG_MODE = "x" if platform.machine() == "x86_64" else "t"
_TYPES = (("double", "d", ""), ("float", "s", "f"), ("long double", _LONG_MODE, "l"))
_CONSTANTS = {
    "PI": "3.14159265358979323846264338327950288L",
    "LN2": "0.693147180559945309417232121458176568L",
    "LN10": "2.30258509299404568401799145468436421L",
}

_GAMMA_SIGN = "F(copysign)(1, x) < 0 && (x > -1 || (F(floor)(x) < x && F(fmod)(F(floor)(x), 2) < 0)) ? -1 : 1"
# libm's lgamma under its other name, which leaves the usual one free to be defined here.
_LOG_GAMMA = "R LGAMMA(R) __attribute__((const)); return LGAMMA(x);"

# The sine and cosine of πx, from the nearest quarter turn, which is exact.
_HALF_TURNS = """R n = F(rint)(2 * x), r = PI * (x - n / 2);
    int q = F(fabs)(n) < F(inf)() ? (int)F(fmod)(n, 4) : 0;
    R s = q & 1 ? F(cos)(r) : F(sin)(r), c = q & 1 ? F(sin)(r) : F(cos)(r);
    s = q & 2 ? -s : s, c = (q + 1) & 2 ? -c : c;"""

_BY_SIZE = {
    f"{name}{{f}}": f"R a = F(fabs)(x), b = F(fabs)(y); return a {order} b ? x : b {order} a ? y : {tie};"
    for end, order in (("max", ">"), ("min", "<"))
    for name, tie in (
        (f"f{end}mag", f"F(f{end})(x, y)"),
        (f"f{end}imum_mag_num", f"F(f{end})(x, y)"),
        (f"f{end}imum_mag", f"__builtin_isunordered(x, y) ? x + y : F(f{end})(x, y)"),
    )
}

# Each row is a name, a result, parameters and a body, where R is the real type, C the complex one,
# X and Y are the parts of z, and F(f) is libm's f for R.
_REAL = (
    (
        "remquo{f}",
        "R",
        "R x, R y, int* quotient",
        """R size = F(fabs)(y), low = F(fmod)(F(fabs)(x), 8 * size);
           R steps = F(rint)((low - F(remainder)(low, size)) / size);
           *quotient = steps > 0 ? ((x < 0) == (y < 0) ? 1 : -1) * (int)steps : 0;
           return F(remainder)(x, y);""",
    ),
    (
        "nexttoward{f}",
        "R",
        "R x, long double y",
        "return F(nextafter)(x, y > x ? F(inf)() : y < x ? -F(inf)() : (R)y);",
    ),
    ("nextup{f}", "R", "R x", "return F(nextafter)(x, F(inf)());"),
    ("nextdown{f}", "R", "R x", "return F(nextafter)(x, -F(inf)());"),
    ("canonicalize{f}", "int", "R* to, const R* x", "*to = *x; return 0;"),
    ("significand{f}", "R", "R x", "int e; return 2 * F(frexp)(x, &e);"),
    (
        "scalb{f}",
        "R",
        "R x, R y",
        """R n = F(rint)(y);
           if (!(n <= y && y <= n)) return F(nan)("");
           return F(fabs)(n) < 1e5 ? F(ldexp)(x, n) : x * F(exp2)(n);""",
    ),
    ("lgamma{f}_r", "R", "R x, int* sign", f"*sign = {_GAMMA_SIGN}; {_LOG_GAMMA}"),
    *(
        (name + "{f}", "R", "R x", f"extern int signgam; signgam = {_GAMMA_SIGN}; {_LOG_GAMMA}")
        for name in ("lgamma", "gamma")
    ),
    *((name, "R", "R x, R y", body) for name, body in _BY_SIZE.items()),
    ("sinpi{f}", "R", "R x", _HALF_TURNS + "return s;"),
    ("cospi{f}", "R", "R x", _HALF_TURNS + "return c;"),
    ("tanpi{f}", "R", "R x", _HALF_TURNS + "return s / c;"),
    *((name + "pi{f}", "R", "R x", f"return F({name})(x) / PI;") for name in ("asin", "acos", "atan")),
    ("atan2pi{f}", "R", "R y, R x", "return F(atan2)(y, x) / PI;"),
    ("exp2m1{f}", "R", "R x", "return F(fabs)(x) < 1 ? F(expm1)(x * LN2) : F(exp2)(x) - 1;"),
    ("exp10m1{f}", "R", "R x", "return F(fabs)(x) < 1 ? F(expm1)(x * LN10) : F(exp10)(x) - 1;"),
    ("log2p1{f}", "R", "R x", "return F(log1p)(x) / LN2;"),
    ("log10p1{f}", "R", "R x", "return F(log1p)(x) / LN10;"),
    ("rsqrt{f}", "R", "R x", "return 1 / F(sqrt)(x);"),
    ("pown{f}", "R", "R x, long long n", "return F(pow)(x, n);"),
    ("powr{f}", "R", "R x, R y", 'return x < 0 ? F(nan)("") : F(pow)(x, y);'),
    (
        "rootn{f}",
        "R",
        "R x, long long n",
        'return !n ? F(nan)("") : x < 0 && n % 2 ? -F(pow)(-x, (R)1 / n) : F(pow)(x, (R)1 / n);',
    ),
    ("compoundn{f}", "R", "R x, long long n", "return n || x < -1 ? F(exp)(n * F(log1p)(x)) : 1;"),
)

# These round to a type that is narrower than their operands'.
_NARROWING = {
    "add": ("R x, R y", "x + y"),
    "sub": ("R x, R y", "x - y"),
    "mul": ("R x, R y", "x * y"),
    "div": ("R x, R y", "x / y"),
    "sqrt": ("R x", "F(sqrt)(x)"),
    "fma": ("R x, R y, R w", "F(fma)(x, y, w)"),
}

# Infinities are not recovered from NaN products, as in Fortran. The inverse functions follow
# Kahan, Branch cuts for complex elementary functions (1987).
_COMPLEX = (
    ("__mul{mode}c3", "C", "R a, R b, R c, R d", "return (C){a * c - b * d, a * d + b * c};"),
    (
        "__div{mode}c3",
        "C",
        "R a, R b, R c, R d",
        # Smith's method, which avoids overflow in c * c + d * d.
        """if (F(fabs)(c) >= F(fabs)(d)) {
               R t = d / c, s = c + d * t;
               return (C){(a + b * t) / s, (b - a * t) / s};
           }
           R t = c / d, s = c * t + d;
           return (C){(a * t + b) / s, (b * t - a) / s};""",
    ),
    ("cabs{f}", "R", "C z", "return F(hypot)(X, Y);"),
    ("carg{f}", "R", "C z", "return F(atan2)(Y, X);"),
    ("cexp{f}", "C", "C z", "R e = F(exp)(X); return (C){e * F(cos)(Y), e * F(sin)(Y)};"),
    ("clog{f}", "C", "C z", "return (C){F(log)(F(hypot)(X, Y)), F(atan2)(Y, X)};"),
    ("csin{f}", "C", "C z", "return (C){F(sin)(X) * F(cosh)(Y), F(cos)(X) * F(sinh)(Y)};"),
    ("ccos{f}", "C", "C z", "return (C){F(cos)(X) * F(cosh)(Y), -F(sin)(X) * F(sinh)(Y)};"),
    ("csinh{f}", "C", "C z", "return (C){F(sinh)(X) * F(cos)(Y), F(cosh)(X) * F(sin)(Y)};"),
    ("ccosh{f}", "C", "C z", "return (C){F(cosh)(X) * F(cos)(Y), F(sinh)(X) * F(sin)(Y)};"),
    (
        "ctanh{f}",
        "C",
        "C z",
        # Divided through by cosh(X)², which may overflow.
        """R t = F(tanh)(X), h = 1 / F(cosh)(X), s = F(sin)(Y), c = F(cos)(Y), d = c * c + t * t * s * s;
           return (C){t / d, h * h * s * c / d};""",
    ),
    (
        "ctan{f}",
        "C",
        "C z",
        """R t = F(tanh)(Y), h = 1 / F(cosh)(Y), s = F(sin)(X), c = F(cos)(X), d = c * c + t * t * s * s;
           return (C){h * h * s * c / d, t / d};""",
    ),
    (
        "cpow{f}",
        "C",
        "C z, C w",
        # The polar form has no slope at zero, where only the first power has one.
        """R a = __real__ w, b = __imag__ w;
           if (X == 0 && Y == 0 && b == 0 && a >= 1) return a == 1 ? z : (C){0, 0};
           R r = F(hypot)(X, Y), angle = F(atan2)(Y, X);
           R size = F(pow)(r, a) * F(exp)(-b * angle), phase = a * angle + b * F(log)(r);
           return (C){size * F(cos)(phase), size * F(sin)(phase)};""",
    ),
    (
        "csqrt{f}",
        "C",
        "C z",
        """if (X == 0 && Y == 0) return (C){0, Y};
           if (X >= 0) {
               R t = F(sqrt)((F(hypot)(X, Y) + X) / 2);
               return (C){t, Y / (2 * t)};
           }
           R t = F(copysign)(F(sqrt)((F(hypot)(X, Y) - X) / 2), Y);
           return (C){Y / (2 * t), t};""",
    ),
    ("clog10{f}", "C", "C z", "return F(clog)(z) / LN10;"),
    (
        "cproj{f}",
        "C",
        "C z",
        "return __builtin_isinf(X) || __builtin_isinf(Y) ? (C){F(inf)(), F(copysign)(0, Y)} : z;",
    ),
    (
        "casin{f}",
        "C",
        "C z",
        """C a = F(csqrt)((C){1 - X, -Y}), b = F(csqrt)((C){1 + X, Y});
           return (C){F(atan2)(X, RE a * RE b - IM a * IM b), F(asinh)(RE a * IM b - IM a * RE b)};""",
    ),
    (
        "cacos{f}",
        "C",
        "C z",
        """C a = F(csqrt)((C){1 - X, -Y}), b = F(csqrt)((C){1 + X, Y});
           return (C){2 * F(atan2)(RE a, RE b), F(asinh)(RE b * IM a - IM b * RE a)};""",
    ),
    (
        "cacosh{f}",
        "C",
        "C z",
        """C a = F(csqrt)((C){X - 1, Y}), b = F(csqrt)((C){X + 1, Y});
           return (C){F(asinh)(RE a * RE b + IM a * IM b), 2 * F(atan2)(IM a, RE b)};""",
    ),
    (
        "catanh{f}",
        "C",
        "C z",
        # By the side of the nearer pole, so that log1p's argument is never near -1.
        """R s = F(copysign)(1, X), x = s * X;
           return (C){s * F(log1p)(4 * x / ((1 - x) * (1 - x) + Y * Y)) / 4,
                      F(atan2)(2 * Y, (1 - X) * (1 + X) - Y * Y) / 2};""",
    ),
    ("casinh{f}", "C", "C z", "C w = F(casin)((C){-Y, X}); return (C){IM w, -RE w};"),
    ("catan{f}", "C", "C z", "C w = F(catanh)((C){-Y, X}); return (C){IM w, -RE w};"),
)


def _rows(suffix: str) -> Iterator[tuple[str, str, str, str]]:
    yield from (*_REAL, *_COMPLEX)
    for result in {"": ["float"], "f": [], "l": ["float", "double"]}[suffix]:
        for name, (parameters, value) in _NARROWING.items():
            yield f"{result[0]}{name}{{f}}", result, parameters, f"return {value};"


@cache
def _sources() -> dict[str, str]:
    sources = {}
    for real, mode, suffix in _TYPES:
        words = {"X": "RE z", "Y": "IM z", "RE": "__real__", "IM": "__imag__"}
        words |= {name: f"(R){digits}" for name, digits in _CONSTANTS.items()}
        words |= {"C": "_Complex R", "R": real}
        words["LGAMMA"] = "lgamma" + {"": "f64", "f": "f32", "l": "f64x"}[suffix]
        for pattern, result, parameters, body in _rows(suffix):
            name = pattern.format(mode=mode, f=suffix)
            text = f"{result} {name}({parameters}) {{{body}}}"
            text = re.sub(r"F\((\w+)\)", rf"__builtin_\1{suffix}", text)
            for word, meaning in words.items():
                text = re.sub(rf"\b{word}\b", meaning, text)
            sources[name] = text
    return sources


def has_body(name: str) -> bool:
    return name in _sources()


def maths_bodies(declared: Collection[str]) -> dict[str, str]:
    """C text for those of the declared symbols that are here, and for what they call in turn."""
    sources = _sources()
    names = sorted(sources.keys() & declared)
    if "signgam" not in declared:
        names = [name for name in names if name.rstrip("fl") != "lgamma"]
    for name in names:
        called = dict.fromkeys(re.findall(r"__builtin_(\w+)", sources[name]))
        names += [other for other in called if other in sources and other not in names]
    return {name: sources[name] for name in names}
