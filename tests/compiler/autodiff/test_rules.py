"""Each row of the rule table against mpmath, to first and second order in both modes."""

import ctypes
import itertools

import mpmath as mp
import numpy as np
import pytest

from libdescriptor.compiler.autodiff.rules import PARTIALS
from libdescriptor.compiler.ir.build import apply, cast, compare, emit, into, load, offset, select
from libdescriptor.compiler.ir.nodes import F32, F64, I32, PTR, Block, Function, Module, Value, const
from tests.compiler.autodiff.programs import FIRST, SECOND, Pair, build, call

ONE, POSITIVE, INSIDE = [(-2.3,), (0.4,), (7.0,)], [(0.01,), (0.7,), (31.0,)], [(-0.99,), (0.0,), (0.5,)]
TWO = [(0.7, -1.9), (-5.3, 2.1), (3.0, 0.4)]

# The reference, the points, and how to build the instruction where its operands aren't all doubles.
CASES = {
    "fadd": (lambda x, y: x + y, TWO),
    "fsub": (lambda x, y: x - y, TWO),
    "fneg": (lambda x: -x, ONE),
    "fmul": (lambda x, y: x * y, TWO),
    "smul": (lambda x, y: x * y, [*TWO, (0.0, 2.0)]),
    "fma": (lambda x, y, z: x * y + z, [(0.7, -1.9, 3.0)]),
    "fdiv": (lambda x, y: x / y, TWO),
    "pin": (lambda x, y: y, [(0.7, 0.7), (-2.0, -2.0)]),
    "fpext": (lambda x: x * x, [(0.5,)], lambda x: cast("fpext", (y := cast("fptrunc", x, F32)) * y, F64)),
    "fptrunc": (lambda x: x, [(0.5,)], lambda x: cast("fpext", cast("fptrunc", x, F32), F64)),
    "select": (lambda x, y: x if x > 0 else y, TWO, lambda x, y: select(compare("ogt", x, 0), x, y)),
    "sqrt": (mp.sqrt, POSITIVE),
    "cbrt": (lambda x: mp.sign(x) * mp.cbrt(abs(x)), ONE),
    "hypot": (mp.hypot, [*TWO, (0.0, 2.0)]),
    "pow": (mp.power, [(0.7, -1.9), (3.0, 0.4), (1.0, 2.0), (2.0, 0.0), (2.0, 1.0)]),
    "pow_below": (
        lambda x, y: x ** (y - 1),
        [(0.7, -1.9), (3.0, 2.0)],
        lambda x, y: apply("pow_below", x, y, apply("pow", x, y)),
    ),
    "powi": (lambda x: x**-3, ONE, lambda x: emit("powi", [x, const(I32, -3)], F64)),
    "ldexp": (lambda x: x * 32, ONE, lambda x: emit("ldexp", [x, const(I32, 5)], F64)),
    "exp": (mp.exp, ONE),
    "exp2": (lambda x: 2**x, ONE),
    "exp10": (lambda x: 10**x, ONE),
    "expm1": (mp.expm1, [*ONE, (-30.0,)]),
    "log": (mp.log, POSITIVE),
    "log2": (lambda x: mp.log(x, 2), POSITIVE),
    "log10": (mp.log10, POSITIVE),
    "log1p": (mp.log1p, INSIDE),
    **{name: (getattr(mp, name), ONE) for name in ("sin", "cos", "tan", "atan", "sinh", "cosh", "asinh")},
    **{name: (getattr(mp, name), INSIDE) for name in ("asin", "acos", "atanh", "erf", "erfc")},
    "atan2": (mp.atan2, [*TWO, (0.0, 2.0)]),
    "tanh": (mp.tanh, [*ONE, (0.0,), (-25.0,)]),
    "acosh": (mp.acosh, [(1.01,), (40.0,)]),
    "lgamma": (lambda x: mp.log(abs(mp.gamma(x))), [*ONE, (0.01,), (150.0,)]),
    "tgamma": (mp.gamma, ONE),
    "j0": (mp.j0, [*ONE, (0.0,)]),
    "j1": (mp.j1, [*ONE, (0.0,), (5e-4,)]),
    "y0": (lambda x: mp.bessely(0, x), POSITIVE),
    "y1": (lambda x: mp.bessely(1, x), POSITIVE),
    "jn": (lambda x: mp.besselj(2, x), [*ONE, (0.0,)], lambda x: emit("jn", [x, const(I32, 2)], F64)),
    "yn": (lambda x: mp.bessely(3, x), POSITIVE, lambda x: emit("yn", [x, const(I32, 3)], F64)),
    "fabs": (abs, ONE),
    "copysign": (lambda x, y: abs(x) * mp.sign(y), TWO),
    **dict.fromkeys(["fmin", "fminimum"], (min, TWO)),
    **dict.fromkeys(["fmax", "fmaximum"], (max, TWO)),
    "fdim": (lambda x, y: max(x - y, 0), TWO),
    "fmod": (lambda x, y: x - int(x / y) * y, TWO),
    "remainder": (lambda x, y: x - mp.nint(x / y) * y, [(0.7, -1.9), (-5.3, 2.1)]),
    "nextafter": (lambda x, y: x, TWO),
}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    module = Module()
    for name, (_, points, *builder) in CASES.items():
        body = Block([Value(PTR), Value(I32)])
        with into(body):
            args = [load(F64, offset(body.params[0], 8 * i)) for i in range(len(points[0]))]
            body.yields = [builder[0](*args) if builder else apply(name, *args)]
        module.functions[f"rule_{name}"] = Function(f"rule_{name}", body)
    return build(module, list(module.functions), FIRST + SECOND, tmp_path_factory.mktemp("rules"))


@pytest.mark.parametrize("name", PARTIALS)
def test_rule_matches_mpmath(name, library):
    reference, points = CASES[name][:2]
    for point in points:
        x, size = np.array(point), len(point)
        units = np.eye(size, dtype=int)
        with mp.workdps(40):
            gradient = [float(mp.diff(reference, point, tuple(i))) for i in units]
            hessian = [
                float(mp.diff(reference, point, tuple(i + j))) for i, j in itertools.product(units, units)
            ]
        found = {mode: np.zeros((size, size)) for mode in SECOND}
        found |= {mode: np.zeros(size) for mode in FIRST}
        call(library, f"rule_{name} reverse", x, 0, found["reverse"], 1.0)
        for i, unit in enumerate(np.eye(size)):
            found["forward"][i] = call(library, f"rule_{name} forward", x, 0, unit, result=Pair).tangent
            for mode, rest in zip(
                SECOND, ((unit, found[SECOND[0]][i]), (found[SECOND[1]][i], unit)), strict=True
            ):
                call(library, f"rule_{name} {mode}", x, 0, 0 * x, 1.0, *rest, ctypes.c_double(0))
        # The oracle is exact in double precision, so only our rounding remains.
        for mode in FIRST:
            np.testing.assert_allclose(
                found[mode], gradient, rtol=3e-14, atol=1e-30, err_msg=f"{mode} {point}"
            )
        for mode in SECOND:
            np.testing.assert_allclose(
                found[mode].ravel(), hessian, rtol=1e-12, atol=1e-30, err_msg=f"{mode} {point}"
            )
