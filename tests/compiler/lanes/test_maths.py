"""The inline maths against mpmath, and against the C library at special values."""

import ctypes
import ctypes.util
import itertools
import runpy
from functools import cache
from pathlib import Path

import mpmath as mp
import numpy as np
import pytest

from libdescriptor.compiler.backend.machine import build_library
from libdescriptor.compiler.backend.target import missing_features, named_target
from libdescriptor.compiler.ir import build
from libdescriptor.compiler.ir.nodes import (
    F32,
    F64,
    I32,
    I64,
    PTR,
    Block,
    Const,
    Function,
    Module,
    Value,
    const,
)
from libdescriptor.compiler.ir.verify import verify
from libdescriptor.compiler.lanes.maths import EXPANSIONS, coefficients, expand_maths
from libdescriptor.compiler.lanes.widen import widen

# Each takes another path: AVX-512, its scalar forms, FMA alone, and neither.
TARGETS = ["native", "native/1", "avx2", "sse2"]
EXACT = ["floor", "ceil", "ftrunc", "round", "rint", "fmod", "remainder", "fdim", "logb", "ldexp"]
NAMES = [*(name for name in EXPANSIONS if name not in EXACT), "pow"]
BINARY = ("pow", "atan2", "hypot", "fmod", "remainder", "fdim")
ULPS = dict.fromkeys(NAMES, 2) | {"erfc": 5, "tan": 4}
CONSTANT_EXPONENTS = [0, 1, 2, 3, 7, 64, -1, -2, -5, 0.5, -0.5, 1.5, -2.5, 65, 0.3]
EDGES = [0.0, 5e-324, 1e-310, 2.0**-1022, 1e-200, 1e-17, 0.5, 1 - 2.0**-53, 1.0, 1 + 2.0**-52, 2.0, 2.5, 3.0]
EDGES += [709.78, 709.79, 710.47, 710.48, 745.13, 745.14, 1023.0, 1024.0, 1074.0, 1075.0]
EDGES += [2.0**52 + 1, 2.0**53, 1e30, 1e200, 1.7976931348623157e308, np.inf]
EDGES = np.array([*EDGES, *(-x for x in EDGES), np.nan])


def samples(name, count):
    rng = np.random.default_rng(7)

    def even(low, high):
        return rng.uniform(low, high, count)

    def sizes(low, high):
        return 10.0 ** even(low, high)

    def signed(low, high):
        return sizes(low, high) * rng.choice([-1, 1], count)

    if name == "pow":
        x = np.concatenate([even(0.7, 1.42), even(0.7, 1.42), sizes(-320, 308), 1 + signed(-15, -1)])
        y = rng.uniform(-745, 709, x.size) / np.log(x)
        return np.concatenate([x, even(0.5, 1.5), sizes(-99, 99), even(0, 9), -even(0, 9)]), np.concatenate(
            [y, even(-3, 3), even(-3, 3), even(-9, 9), even(-99, 99) // 1]
        )
    if name in BINARY:
        x = np.concatenate([even(-2, 2), signed(-320, 308), signed(-320, 307)])
        return x, np.concatenate([even(-2, 2), signed(-320, 308), x[-count:] * even(-3, 3)])
    if name in ("sin", "cos", "tan"):
        near_zeros = np.pi / 2 * np.round(sizes(0, 10))
        return (np.concatenate([even(-7, 7), signed(-20, 11), near_zeros, signed(5, 300)]),)
    if name in ("asin", "acos", "atanh"):
        return (np.concatenate([even(-1, 1), signed(-20, 0), 1 - sizes(-16, 0), sizes(-16, 0) - 1]),)
    if name in ("erf", "erfc"):
        return (np.concatenate([even(-1.2, 1.2), even(-6, 6), even(0, 4), signed(-320, 0), even(4, 28)]),)
    if name == "asinh":
        return (np.concatenate([even(-2, 2), signed(-20, 12), signed(-320, 308)]),)
    if name == "acosh":
        return (1 + np.concatenate([even(0, 2), sizes(-16, 12), sizes(0, 308)]),)
    if name == "log1p":
        return (np.concatenate([even(-1, 2), signed(-20, 0), sizes(0, 308), sizes(-16, 0) - 1]),)
    if name.startswith("log") or name == "cbrt":
        return (np.concatenate([even(0.5, 2), even(0, 9), 1 + signed(-16, 0), sizes(-323, 308)]),)
    low, high = {"exp2": (-1076, 1024), "exp10": (-324, 308.2)}.get(name, (-710, 709.7))
    return (
        np.concatenate(
            [even(-1.6, 1.6), even(-6, 6), signed(-20, 1.6), even(low * 1.05, high)[: count // 2]]
        ),
    )


@cache
def exact(name, count):
    """Arguments, each true value as the nearest double, and the rest of it in ulps."""
    special = {
        "exp2": lambda x: 2**x,
        "exp10": lambda x: 10**x,
        "log2": lambda x: mp.log(x, 2),
        "pow": mp.power,
    }
    function, arguments = special.get(name) or getattr(mp, name), samples(name, count)
    with mp.workprec(100):
        values = [function(*map(mp.mpf, point)) for point in zip(*arguments, strict=True)]
        nearest = np.array([float(value) for value in values])
        with np.errstate(invalid="ignore"):
            ulps = np.spacing(abs(nearest))
        rest = [float((value - x) / ulp) for value, x, ulp in zip(values, nearest, ulps, strict=True)]
    return arguments, nearest, np.array(rest)


def libm(name, *arguments):
    function = ctypes.CDLL(ctypes.util.find_library("m"))[name]
    function.restype, function.argtypes = ctypes.c_double, [ctypes.c_double] * len(arguments)
    return np.array([function(*point) for point in np.broadcast(*arguments)])


def assert_close(actual, expected, arguments, ulps=2, rest=0):
    """Zeros' signs, infinities and NaN must match."""
    with np.errstate(all="ignore"):
        near = abs((actual - expected) / np.spacing(np.minimum(abs(expected), 1e308)) - rest) <= ulps
    good = (near | (actual == expected)) & (np.signbit(actual) == np.signbit(expected))
    good |= np.isnan(actual) & np.isnan(expected)
    assert good.all(), np.column_stack([*np.broadcast_arrays(*arguments), actual, expected])[~good][
        :5
    ].tolist()


def power_ulps(y):
    return np.where((abs(y) <= 64) & (2 * y % 1 == 0), abs(y) + 2, 2)


def mapping(name, formula, target):
    """name(count, x, y, out, lanes, shared) sets out = formula(x, y, shared), a vector at a time."""
    body = Block([Value(type) for type in (I64, PTR, PTR, PTR, I64, F64)])
    count, xs, ys, out, _, shared = body.params

    def step(index):
        x, y = (build.load(F64, build.offset(array, index * 8)) for array in (xs, ys))
        build.store(build.offset(out, index * 8), formula(x, y, shared))

    with build.into(body):
        build.repeat(count, step)
    function = Function(name, body)
    uniform = [op.result for op in body.walk() if op.args == [shared]]
    expand_maths(
        function, target, lambda value: value is shared or isinstance(value, Const) or value in uniform
    )
    if target.width > 1:
        function = widen(Module(), function, target.width, {1: 8, 2: 8, 3: 8}, (), 4)
    verify(function)
    return function


def formulas():
    def plain(name):
        return lambda x, y, shared: build.apply(name, *((x, y) if name in BINARY else (x,)))

    def whole(shared):
        return build.cast("fptosi", shared, I32)

    def in_floats(x, y, shared):
        return build.cast("fpext", build.apply("exp", build.cast("fptrunc", x, F32)), F64)

    def power_below(x, y):
        return build.apply("pow_below", x, y, build.apply("pow", x, y))

    def chosen(y, shared):
        return build.select(build.compare("ogt", y, 0), shared, 7.0)

    def paired_power(x, y, shared):
        return power_below(x, shared).op.args[2]

    return {
        "paired pow": paired_power,
        "pow_below": lambda x, y, shared: power_below(x, y),
        "uniform pow_below": lambda x, y, shared: power_below(x, shared),
        **{name: plain(name) for name in [*NAMES, *EXACT]},
        "ldexp": lambda x, y, shared: build.emit("ldexp", [x, whole(y)], F64),
        "hypot3": lambda x, y, shared: build.apply("hypot", x, y, shared),
        "varying paired pow": lambda x, y, shared: power_below(x, y).op.args[2],
        "chosen pow": lambda x, y, shared: build.apply("pow", x, chosen(y, shared)),
        "chosen pow_below": lambda x, y, shared: power_below(x, chosen(y, shared)),
        "second pow": lambda x, y, shared: [build.apply("pow", x, y), build.apply("pow", x, shared)][1],
        **{f"pow{y}": lambda x, _, __, y=y: build.apply("pow", x, y) for y in CONSTANT_EXPONENTS},
        "uniform pow": lambda x, y, shared: build.apply("pow", x, shared),
        "powi": lambda x, y, shared: build.emit("powi", [x, whole(shared)], F64),
        "powi -3": lambda x, y, shared: build.emit("powi", [x, const(I32, -3)], F64),
        "expf": in_floats,
    }


@pytest.fixture(scope="module", params=TARGETS)
def run(request):
    name, _, width = request.param.partition("/")
    target = named_target(name).with_width(int(width)) if width else named_target(name)
    if missing_features(target):
        pytest.skip(f"this processor can't run {name}")
    functions = {
        f"map {name}": mapping(f"map {name}", formula, target) for name, formula in formulas().items()
    }
    library = build_library(Module(functions), target=target)

    def run(name, x, y=0.0, shared=0.0):
        size = len(x)
        arrays = [np.resize(np.asarray(a, float), -(-size // 8) * 8) for a in (x, y, 0.0)]
        count = ctypes.c_int64(len(arrays[0]) // target.width)
        library[f"map {name}"](count, *(a.ctypes for a in arrays), ctypes.c_int64(8), ctypes.c_double(shared))
        return arrays[2][:size]

    return run


@pytest.mark.parametrize("count", [400, pytest.param(5000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", NAMES)
def test_within_the_stated_ulps_of_mpmath(run, name, count):
    arguments, nearest, rest = exact(name, count)
    ulps = power_ulps(arguments[1]) if name == "pow" else ULPS[name]
    assert_close(run(name, *arguments), nearest, arguments, ulps, rest)


@pytest.mark.parametrize("name", NAMES)
def test_special_values_match_libm(run, name):
    arguments = np.array(list(itertools.product(EDGES, repeat=2 if name in BINARY else 1))).T
    assert_close(run(name, *arguments), libm(name, *arguments), arguments, ULPS[name])


@pytest.mark.parametrize("name", [name for name in EXACT if name != "ldexp"])
def test_exact_functions_equal_libm(run, name):
    rng = np.random.default_rng(3)
    halves = np.concatenate(
        [np.arange(-9, 9) / 2, 2.0**51 + np.arange(-4, 4) / 2, 2.0**52 + np.arange(-4, 4)]
    )
    values = np.concatenate([EDGES, halves, np.nextafter(halves, np.inf), np.nextafter(halves, -np.inf)])
    arguments = np.array(list(itertools.product(values, repeat=2 if name in BINARY else 1))).T
    y = rng.normal(size=3000) * 10.0 ** rng.integers(-3, 3, 3000)
    x = y * np.concatenate([rng.integers(-99, 99, 1500) / 2, 10.0 ** rng.uniform(-2, 20, 1500)])
    arguments = np.hstack([arguments, [x, y][: len(arguments)]])
    assert_close(run(name, *arguments), libm(name.replace("ftrunc", "trunc"), *arguments), arguments, ulps=0)


def test_ldexp_rounds_once(run):
    rng = np.random.default_rng(4)
    x = np.concatenate(
        [np.repeat(EDGES, 100), rng.uniform(1, 2, 9000) * 2.0 ** rng.integers(-1074, 1023, 9000)]
    )
    n = rng.integers(-2200, 2200, x.size)
    n[-4000:] = rng.integers(-1077, -1020, 4000) - np.frexp(x[-4000:])[1]
    n[::50], n[1::50] = 2**31 - 1, -(2**31)
    with np.errstate(all="ignore"):
        assert_close(run("ldexp", x, n), np.ldexp(x, n.astype(np.int32)), [x, n], ulps=0)


def test_three_sides_neither_overflow_nor_underflow(run):
    rng = np.random.default_rng(5)
    for z in [0.0, 5e-324, 1e-310, 1e-160, -1e-136, 1e-135, 1.0, 1e153, -1e154, 1e300, 1e308]:
        x, y = rng.uniform(-1, 1, (2, 200)) * abs(z) * rng.choice([0, 1e-9, 1], (2, 200))
        with mp.workprec(100):
            expected = np.array([float(mp.norm([a, b, z])) for a, b in zip(x, y, strict=True)])
        assert_close(run("hypot3", x, y, z), expected, [x, y, z])
    np.testing.assert_array_equal(run("hypot3", [1, np.nan, 0], [1, 1, np.nan], -np.inf), np.inf)
    np.testing.assert_array_equal(run("hypot3", [np.inf, 1], [1, 1], np.nan), [np.inf, np.nan])


def test_exact_cases_are_exact(run):
    whole, tens = np.arange(-1074.0, 1024.0), np.arange(23.0)
    np.testing.assert_array_equal(run("exp2", whole), np.ldexp(1.0, whole.astype(int)))
    np.testing.assert_array_equal(run("log2", np.ldexp(1.0, whole.astype(int))), whole)
    np.testing.assert_array_equal(run("log10", [float(10**n) for n in range(23)]), tens)
    np.testing.assert_array_equal(run("cbrt", np.arange(-99.0, 99.0) ** 3), np.arange(-99.0, 99.0))
    for name, x, expected in [("exp", 0, 1), ("log", 1, 0), ("cos", 0, 1), ("cosh", 0, 1), ("acos", 1, 0)]:
        assert run(name, [x])[0] == expected


def bases():
    return np.concatenate([[0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1], np.linspace(-3, 3, 200)])


@pytest.mark.parametrize("y", CONSTANT_EXPONENTS)
def test_constant_exponents(run, y):
    assert_close(run(f"pow{y}", bases()), libm("pow", bases(), y), [bases()], ulps=min(abs(y), 64) + 2)


def test_uniform_exponents(run):
    for y in [*range(-70, 71), -0.0, 0.5, 3.14, 128, 129, 2.0**52, 1e300, 1e-300, np.inf, -np.inf, np.nan]:
        ulps = abs(y) + 2 if abs(y) <= 64 else 2
        for name, less in [("uniform pow", 0), ("paired pow", 0), ("uniform pow_below", 1), ("pow_below", 1)]:
            assert_close(run(name, bases(), y, y), libm("pow", bases(), y - less), [bases(), y], ulps)


def test_exponents_that_differ_between_lanes(run):
    rng = np.random.default_rng(6)
    x = np.tile(bases(), 40)
    y = rng.choice(
        [*np.arange(-70, 70.5, 0.5), *np.arange(-2, 2, 0.5).repeat(9), 0.375, -7.75, np.nan], x.size
    )
    for name, less in [("pow", 0), ("varying paired pow", 0), ("pow_below", 1)]:
        assert_close(run(name, x, y), libm("pow", x, y - less), [x, y], power_ulps(y))
        # A lane's result must not depend on its neighbours.
        np.testing.assert_array_equal(run(name, x[1:], y[1:]), run(name, x, y)[1:])


@pytest.mark.parametrize("other", [7, 9, 0, 1, 16, 17, 64, 65, -1, -12, 0.5, -0.5, 2.5, -20.5, 3.25])
def test_exponents_from_a_table(run, other):
    x = np.tile(bases(), 3)
    which = np.random.default_rng(8).choice([-1.0, 1.0], x.size)
    y = np.where(which > 0, other, 7.0)
    for name, less in [("chosen pow", 0), ("chosen pow_below", 1)]:
        assert_close(run(name, x, which, other), libm("pow", x, y - less), [x, y], np.minimum(abs(y), 64) + 2)


def test_a_power_takes_the_logarithm_of_an_earlier_one_where_there_is_one(run):
    first = np.random.default_rng(9).choice([2.0, 0.3], bases().size)
    assert_close(run("second pow", bases(), first, 1.7), libm("pow", bases(), 1.7), [bases()])


def test_integer_exponents(run):
    for n in (0, 1, 4, -3, 100, -101):
        assert_close(run("powi", bases(), shared=n), libm("pow", bases(), n), [bases(), n], ulps=6)
    assert_close(run("powi -3", bases()), libm("pow", bases(), -3), [bases()], ulps=4)


def test_floats_go_through_doubles(run):
    x = np.linspace(-104, 88, 500).astype(np.float32).astype(float)
    np.testing.assert_array_equal(run("expf", x), np.exp(x).astype(np.float32))


def test_coefficients_are_what_the_script_gives(capsys):
    runpy.run_path(str(Path(__file__).parents[3] / "scripts" / "maths_coefficients.py"), run_name="__main__")
    assert capsys.readouterr().out == Path(coefficients.__file__).read_text()
