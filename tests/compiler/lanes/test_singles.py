"""The 32-bit maths against SciPy's doubles."""

import ctypes

import numpy as np
import pytest
import scipy.special

from libdescriptor.compiler.backend.machine import build_library
from libdescriptor.compiler.backend.target import missing_features, named_target
from libdescriptor.compiler.ir import build
from libdescriptor.compiler.ir.nodes import F32, F64, Module
from libdescriptor.compiler.lanes.maths.singles import SINGLES
from tests.compiler.lanes.test_maths import mapping

ULP = 2.0**-23
BINARY = ("pow", "hypot", "atan2")
NAMES = [*SINGLES, "pow", "atan2"]  # The last goes through doubles.
EDGES = [0.0, 2e-38, 1e-20, 0.5, 1.0, 2.0, 3.0, 20.0, 87.0, 89.0, 5000.0, 1e30, np.inf]
EDGES = np.array([*EDGES, *(-x for x in EDGES), np.nan], np.float32).astype(float)


def formula(name):
    def make(x, y, shared):
        operands = [build.cast("fptrunc", v, F32) for v in (x, y)[: 1 + (name in BINARY)]]
        return build.cast("fpext", build.apply(name, *operands, narrowed=True), F64)

    return make


def exact(name, x, y):
    function = getattr(
        scipy.special if "erf" in name else np, {"pow": "power", "atan2": "arctan2"}.get(name, name)
    )
    with np.errstate(all="ignore"):
        return function(*(x, y)[: 1 + (name in BINARY)])


@pytest.fixture(
    scope="module", params=["native", *(pytest.param(x, marks=pytest.mark.slow) for x in ("avx2", "sse2"))]
)
def run(request):
    target = named_target(request.param)
    if missing_features(target):
        pytest.skip(f"this processor can't run {request.param}")
    target = target.with_width(2 * target.width)
    functions = {f"map {name}": mapping(f"map {name}", formula(name), target) for name in NAMES}
    library = build_library(Module(functions), target=target)

    def run(name, x, y):
        arrays = [np.resize(a, -(-len(x) // 16) * 16) for a in (x, y, 0.0)]
        count = ctypes.c_int64(len(arrays[0]) // target.width)
        library[f"map {name}"](count, *(a.ctypes for a in arrays), ctypes.c_int64(16), ctypes.c_double(0))
        return arrays[2][: len(x)]

    return run


def assert_right(name, found, x, y):
    expected = exact(name, x, y)
    with np.errstate(all="ignore"):
        extra = {"erfc": np.minimum(x * x, 100), "pow": np.minimum(2 * abs(y * np.log(abs(x))), 200)}.get(
            name, 0
        )
        ulps = 4 + np.nan_to_num(extra) + 64 * (name == "pow") * (2 * y % 1 == 0)
        allowed = 2e-7 if name in ("sin", "cos") else ulps * ULP * abs(expected) + 2e-38
        good = (abs(found - expected) <= allowed) & np.isfinite(expected) | (found == expected)
    good |= np.isnan(found) & np.isnan(expected)
    good |= (abs(expected) > 2.4e38) & (found == np.copysign(np.inf, expected))
    good |= (name == "pow") & np.isinf(x) & np.isnan(found)
    assert good.all(), np.column_stack([x, y, found, expected])[~good][:5].tolist()


@pytest.mark.parametrize("name", NAMES)
def test_within_the_stated_ulps(run, name):
    rng = np.random.default_rng(5)
    signs = rng.choice([-1, 1], 4000)
    x = np.concatenate(
        [rng.uniform(-4, 4, 4000), rng.uniform(-90, 90, 4000), signs * 10 ** rng.uniform(-37, 38, 4000)]
    )
    y = np.where(rng.random(len(x)) < 0.3, rng.integers(-8, 8, len(x)) / 2, rng.uniform(-5, 5, len(x)))
    x, y = (a.astype(np.float32).astype(float) for a in (x, y))
    if name == "pow":  # A product on the way to a quotient must not leave the range.
        x, y = x[:8000], y[:8000]
    assert_right(name, run(name, x, y), x, y)


@pytest.mark.parametrize("name", NAMES)
def test_special_values(run, name):
    x, y = (a.ravel() for a in np.meshgrid(EDGES, EDGES))
    assert_right(name, run(name, x, y), x, y)


def test_the_root_of_an_overflow_is_no_number(run):
    assert np.isnan(run("pow", np.array([np.inf]), np.array([-0.02]))).all()
