"""All of <math.h> and <complex.h>, at each type, against mpmath."""

from functools import cache

import mpmath as mp
import numpy as np
import pytest

from libdescriptor import ad
from libdescriptor.errors import NotDifferentiableError

SLOW = pytest.mark.slow
# Exact in a float, so that all types share one reference.
ANY, POSITIVE, INSIDE = (
    [(-2.3125, 0.4375), (0.6875, -1.875)],
    [(0.6875, 1.375), (5.25, -0.75)],
    [(-0.8125, 0.25)],
)


def log_gamma(x):
    return mp.log(abs(mp.gamma(x)))


def of_x(points, **functions):
    return {f"F({name})(x)": (lambda x, y, f=f: f(x), points) for name, f in functions.items()}


def of_both(points, **functions):
    return {f"F({name})(x, y)": (f, points) for name, f in functions.items()}


def plain(names):
    return {name: getattr(mp, name) for name in names.split()}


def larger(x, y):
    return max(x, y, key=abs)


def smaller(x, y):
    return min(x, y, key=abs)


def remainder(x, y):
    return x - mp.nint(x / y) * y


def same(x):
    return x


REAL = {
    **of_x(ANY, **plain("sin cos tan atan sinh cosh tanh asinh exp expm1 erf erfc j0 j1 floor ceil")),
    **of_x(ANY, exp2=lambda x: 2**x, exp10=lambda x: 10**x, cbrt=lambda x: mp.sign(x) * mp.cbrt(abs(x))),
    **of_x(ANY, fabs=abs, tgamma=mp.gamma, lgamma=log_gamma, gamma=log_gamma, nextup=same, nextdown=same),
    **of_x(
        ANY, **dict.fromkeys("round rint nearbyint roundeven lround llround lrint llrint".split(), mp.nint)
    ),
    **of_x(ANY, **dict.fromkeys(["logb", "ilogb", "llogb"], lambda x: mp.mpf(mp.frexp(x)[1] - 1))),
    **of_x(ANY, trunc=lambda x: mp.mpf(int(x)), significand=lambda x: 2 * mp.frexp(x)[0]),
    **of_x(POSITIVE, **plain("sqrt log log10"), log2=lambda x: mp.log(x, 2)),
    **of_x(POSITIVE, y0=lambda x: mp.bessely(0, x), y1=lambda x: mp.bessely(1, x)),
    **of_x(INSIDE, **plain("asin acos atanh log1p")),
    **of_x([(1.25, 0)], acosh=mp.acosh),
    **of_both(POSITIVE, pow=mp.power),
    **of_both(ANY, **plain("atan2 hypot"), copysign=lambda x, y: abs(x) * mp.sign(y)),
    **of_both(ANY, fmax=max, fmaximum=max, fmaximum_num=max, fmin=min, fminimum=min, fminimum_num=min),
    **of_both(ANY, fmaxmag=larger, fmaximum_mag=larger, fmaximum_mag_num=larger),
    **of_both(ANY, fminmag=smaller, fminimum_mag=smaller, fminimum_mag_num=smaller),
    **of_both(ANY, fdim=lambda x, y: max(x - y, 0), fmod=lambda x, y: x - int(x / y) * y),
    **of_both(ANY, remainder=remainder, drem=remainder, nextafter=lambda x, y: x, nexttoward=lambda x, y: x),
    "F(fma)(x, y, x)": (lambda x, y: x * y + x, ANY),
    "F(jn)(n, x) + F(jn)(-2, y)": (lambda x, y: mp.besselj(3, x) + mp.besselj(-2, y), [*ANY, (0, 0)]),
    "F(yn)(n, x)": (lambda x, y: mp.bessely(3, x), POSITIVE),
    "(r = LGAMMA_R(x, &k), r * k)": (lambda x, y: log_gamma(x) * mp.sign(mp.gamma(x)), [*ANY, (-1.25, 0)]),
    "(r = F(lgamma)(x), r * signgam)": (lambda x, y: log_gamma(x) * mp.sign(mp.gamma(x)), [*ANY, (-0.25, 0)]),
    "F(ldexp)(x, n) + F(scalbn)(y, n) + F(scalbln)(x, -n)": (lambda x, y: 8 * x + 8 * y + x / 8, ANY),
    "F(scalb)(x, n)": (lambda x, y: 8 * x, ANY),
    "(r = F(frexp)(x, &k), r * k)": (lambda x, y: mp.fprod(mp.frexp(x)), ANY),
    "(r = F(modf)(x, &s), r * (s + 3))": (lambda x, y: (x - int(x)) * (int(x) + 3), ANY),
    "(r = F(remquo)(x, y, &k), r * k)": (lambda x, y: remainder(x, y) * mp.nint(x / y), ANY),
    "(F(sincos)(x, &r, &s), r + y * s)": (lambda x, y: mp.sin(x) + y * mp.cos(x), ANY),
    "(F(canonicalize)(&r, &x), r * y)": (lambda x, y: x * y, ANY),
    "x * F(fromfp)(y, FP_INT_UPWARD, 32)": (lambda x, y: x * mp.ceil(y), ANY),
    "F(totalorder)(&x, &y) ? x : y * y": (lambda x, y: x if x <= y else y * y, ANY),
    "x * (fpclassify(x) == FP_NORMAL && isnormal(y) && F(finite)(x) && !issignaling(x)) + y * !signbit(x)": (
        lambda x, y: x + y * (x > 0),
        ANY,
    ),
    # From C23, and so missing from older libraries.
    **of_x([*ANY, (0.5, 0), (1, 0), (-1.625, 0)], sinpi=mp.sinpi, cospi=mp.cospi),
    **of_x(ANY, tanpi=lambda x: mp.tan(mp.pi * x), atanpi=lambda x: mp.atan(x) / mp.pi),
    **of_x(ANY, exp2m1=lambda x: 2**x - 1, exp10m1=lambda x: 10**x - 1),
    **of_x(INSIDE, asinpi=lambda x: mp.asin(x) / mp.pi, acospi=lambda x: mp.acos(x) / mp.pi, logp1=mp.log1p),
    **of_x(INSIDE, log2p1=lambda x: mp.log(1 + x, 2), log10p1=lambda x: mp.log10(1 + x)),
    **of_x(POSITIVE, rsqrt=lambda x: x**-0.5),
    **of_both(POSITIVE, powr=mp.power, atan2pi=lambda x, y: mp.atan2(x, y) / mp.pi),
    "F(pown)(x, n) + F(rootn)(y, n)": (lambda x, y: x**3 + mp.sign(y) * mp.cbrt(abs(y)), ANY),
    "F(compoundn)(x, n)": (lambda x, y: (1 + x) ** 3, INSIDE),
}
OF_Z = {f"F(c{name})(z)": f for name, f in plain("exp log log10 sqrt arg").items()}
OF_Z |= {f"F(c{name})(z)": f for name, f in plain("sin cos tan sinh cosh tanh").items()}
OF_Z |= {f"F(c{name})(z)": f for name, f in plain("asin acos atan asinh acosh atanh").items()}
OF_Z |= {"F(cabs)(z)": abs, "F(cproj)(z)": same, "F(cpow)(z, F(conj)(z))": lambda z: z ** mp.conj(z)}
OF_Z |= {"z * z / (z + 1)": lambda z: z * z / (z + 1)}
COMPLEX = {
    f"(z = {text}, F(creal)(z) + 2 * F(cimag)(z))": (
        lambda x, y, f=f: mp.re(f(mp.mpc(x, y))) + 2 * mp.im(f(mp.mpc(x, y))),
        [*ANY, *[(0.5, 0)] * ("cosh" not in text)],
    )
    for text, f in OF_Z.items()
}
COMPLEX["x == 3 ? 3 * y : x * x * y / 3"] = (lambda x, y: x * x * y / 3, [(3, 0.5)])
CASES = {"real": REAL, "complex": COMPLEX}

PROGRAM = r"""
#define _GNU_SOURCE
#include <complex.h>
#include <math.h>
#include <stdio.h>
#define WEAK __attribute__((weak))
WEAK R F(sinpi)(R), F(cospi)(R), F(tanpi)(R), F(asinpi)(R), F(acospi)(R), F(atanpi)(R), F(atan2pi)(R, R);
WEAK R F(exp2m1)(R), F(exp10m1)(R), F(logp1)(R), F(log2p1)(R), F(log10p1)(R), F(rsqrt)(R), F(powr)(R, R);
WEAK R F(pown)(R, long long), F(rootn)(R, long long), F(compoundn)(R, long long);
void __enzyme_autodiff(void*, ...), __enzyme_fwddiff(void*, ...);
#define CASE(i, value) \
    { R x = in[2 * i], y = in[2 * i + 1], r, s; int k; _Complex R z = {x, y}; out[i] = value; }
int n = 3;
void all(const R* in, R* out) { CASES }
int main(void) {
    for (R in[2 * COUNT], bar[2 * COUNT], dot[2 * COUNT], out[COUNT], seed[COUNT];;) {
        for (int i = 0; i < 2 * COUNT; i++) {
            double given;
            if (scanf("%lf", &given) < 1) return 0;
            in[i] = given, bar[i] = 0, dot[i] = i % 2 ? 0.5 : 1, seed[i / 2] = 1;
        }
        __enzyme_autodiff(all, in, bar, out, seed);
        __enzyme_fwddiff(all, in, dot, out, seed);
        for (int i = 0; i < COUNT; i++)
            printf("%.25Lg %.25Lg %.25Lg %.25Lg\n",
                   1.0L * out[i], 1.0L * bar[2 * i], 1.0L * bar[2 * i + 1], 1.0L * seed[i]);
    }
}"""
TYPES = {"f": ("float", 2.0**-23), "": ("double", 2.0**-52), "l": ("long double", 2.0**-63)}


@cache
def references(kind):
    """For each of several rounds and each case: the point, then the value and its slopes."""
    with mp.workdps(30):
        known = {
            (text, point): [f(*map(mp.mpf, point)), *(mp.diff(f, point, order) for order in ((1, 0), (0, 1)))]
            for text, (f, points) in CASES[kind].items()
            for point in points
        }
    rounds = range(max(len(points) for _, points in CASES[kind].values()))
    rows = [(text, points[k % len(points)]) for k in rounds for text, (_, points) in CASES[kind].items()]
    return [(*row, known[row]) for row in rows]


@pytest.mark.parametrize(
    ("kind", "suffix", "flags"),
    [
        ("real", "", "-O2 -ffast-math"),
        pytest.param("real", "f", "-O0", marks=SLOW),
        pytest.param("real", "l", "-O2", marks=SLOW),
        pytest.param("complex", "l", "-O0", marks=SLOW),
    ],
)
def test_every_function_in_both_modes(shop, kind, suffix, flags):
    (type, epsilon), expected = TYPES[suffix], references(kind)
    cases = "\n".join(f"CASE({i}, ({text}))" for i, text in enumerate(CASES[kind]))
    head = f"#define R {type}\n#define F(name) name{f'##{suffix}' * bool(suffix)}\n"
    head += f"#define LGAMMA_R lgamma{suffix}_r\n#define COUNT {len(CASES[kind])}\n"
    shop.write(
        all_c=head + PROGRAM.replace("CASES", cases),
        points_txt="\n".join(f"{x} {y}" for _, (x, y), _ in expected),
    )
    shop.cc(f"{flags} -w all.c")
    lines, wrong = shop.run("sh", "-c", "./a.out < points.txt").stdout.splitlines(), []
    with mp.workdps(30):
        for line, (text, point, (value, by_x, by_y)) in zip(lines, expected, strict=True):
            right = [value, by_x, by_y, by_x + by_y / 2]
            error = max(abs(mp.mpf(found) - x) for found, x in zip(line.split(), right, strict=True))
            if "nan" in line or not error <= 16 * epsilon * max(1, *map(abs, right)):
                wrong.append((text, point, line, [mp.nstr(x, 22) for x in right]))
    assert wrong == []


def test_long_double_and_other_names_from_python(tmp_path):
    (tmp_path / "long.c").write_text(
        """#define _GNU_SOURCE
        #include <math.h>
        #include <string.h>
        long double total(const long double* x, long double a, int n) {
            long double copy[n], sum = 0;
            memcpy(copy, x, sizeof copy);
            for (int i = 0; i < n; i++) sum += sinhl(a * copy[i]);
            return sum; }
        void nudge(long double* y, long double x) {
            for (int i = 0; i < 50; i++) if (x != 0) y[i] = (y[i] / 41 + x) * 41; }
        double narrow(double x) { return fmul(x, x) + ddivl(1, x) + sinf64(x) + cosf32x(x) + expf64x(x); }"""
    )
    module, third = ad.load(tmp_path / "long.c"), np.longdouble(1) / 3
    x, close = np.array([1, -2]) * third, {"rtol": 2e-18, "atol": 0}
    np.testing.assert_allclose(module.total(x, third, 2), np.sinh(third * x).sum(), **close)
    by_x, by_a = ad.grad(module.total, wrt=(0, 1))(x, third, 2)
    np.testing.assert_allclose([*by_x, by_a], [*third * np.cosh(third * x), x @ np.cosh(third * x)], **close)
    found = ad.hvp(module.total, wrt="a")(x, third, 2, third)
    np.testing.assert_allclose(found, third * x**2 @ np.sinh(third * x), **close)
    y = np.arange(1, 51, dtype=np.longdouble)
    assert (y / 41 * 41 != y).any()  # So the general path is only right to rounding.
    assert list(ad.jvp(module.nudge, wrt="x")(y, 0, 1)) == [41] * 50
    right = 1 - 4 + np.cos(0.5) - np.sin(0.5) + np.exp(0.5)
    assert ad.jvp(module.narrow)(0.5, 1.0) == pytest.approx(right, rel=1e-6)


def test_a_function_of_libm_by_its_own_name(shop):
    shop.write(
        main_c="""#include <math.h>
        #include <stdio.h>
        long double __enzyme_autodiff(void*, ...);
        int main(void) {
            printf("%.20Lg %.20Lg", __enzyme_autodiff(sinhl, 0.5L), __enzyme_autodiff(jnl, 2, 0.5L)); }"""
    )
    right = [np.cosh(0.5), float(mp.besselj(2, 0.5, derivative=1))]
    assert list(map(float, shop.output("main.c").split())) == pytest.approx(right, rel=1e-15)


def test_a_function_of_the_users_is_not_taken_for_libms(shop):
    shop.write(
        mine_c="double gamma(double x) { return x * x; }",
        main_c="""double gamma(double), fadd(double, double), __enzyme_autodiff(void*, ...);
        double f(double x) { return CALL; }
        int main(void) { return __enzyme_autodiff(f, 1.0); }""",
    )
    shop.run("cc", "-c", "mine.c")
    for call in ("gamma(x)", "fadd(x,x)"):
        with pytest.raises(NotDifferentiableError, match="its body is not visible"):
            shop.cc(f"-DCALL={call} main.c mine.o")
