"""Derivatives through BLAS and LAPACK, against differences of the library's own results."""

import ctypes.util
from pathlib import Path

import numpy as np
import pytest

from libdescriptor import ad
from libdescriptor.compiler.autodiff.libraries.blas import BLAS, LAPACK

HERE = Path(__file__).parent
SLOW = pytest.mark.slow
ROUTINES = [name for name in (*BLAS, *LAPACK) if name != "amax"]  # In the order of routines.cpp.
ARRAYS = ("s", "a", "b", "c")

pytestmark = pytest.mark.skipif(
    not all(map(ctypes.util.find_library, ("openblas", "lapacke"))), reason="needs OpenBLAS and LAPACKE"
)


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")


def load(letter, *defined):
    real = {"s": "float", "d": "double"}[letter]
    flags = [f"-DREAL={real}", f"-DLETTER={letter}", *(f"-D{x}" for x in defined), "-llapacke", "-lopenblas"]
    return ad.load(HERE / "routines.cpp", flags=" ".join(flags)).apply


def random_call(name, rng, is_fortran, is_large):
    """The integer arguments, and the arrays. Large matrices span several of the blocks that we cut them into."""
    m, n, k = rng.integers(70, 210, 3) if is_large else rng.choice([0, 1, 1, 2, 3, 3, 5, 5, 18], 3)
    m = max(m, int(name == "gesv"))
    most = max(m, n, k, 1)
    leading = most + rng.integers(0, 3, 3)
    strides = rng.choice([-2, -1, 1, 1, 3], 2)
    flags = rng.integers(0, [1 if is_fortran else 2, 3, 3, 2, 2, 2])
    length = max(most * (most + 2), 3 * most)
    a, b, c = rng.uniform(0.1, 1, (3, length)) * rng.choice([-1, 1], (3, length))
    if name in LAPACK or name in ("trsv", "trsm"):
        square = a[: most * leading[0]].reshape(most, -1)
        square /= most
        order = rng.permutation(min(m, n) if name == "getrf" else n)  # So that LU has to pivot.
        order = order if name in ("getrf", "gesv") else np.arange(most)
        square[np.arange(len(order)), order] += 2
    pivots = np.array([rng.integers(i, max(n, i + 1)) + 1 for i in range(most)], np.intc)
    scalars = rng.choice([0, 1, -0.7, 1.3, 0.4], 2)
    sizes = np.array([m, n, k, *leading, *strides], np.intc)
    return [ROUTINES.index(name), sizes, flags.astype(np.intc), pivots, length], [scalars, a, b, c]


def outputs(function, integers, arrays):
    arrays = [x.copy() for x in arrays]
    function(*integers[:3], integers[3].copy(), integers[4], *arrays)
    return arrays


def moved(arrays, direction, step):
    return [x + step * dx for x, dx in zip(arrays, direction, strict=True)]


def difference(function, arrays, direction, h=1e-6):
    above, below = (function(moved(arrays, direction, step)) for step in (h, -h))
    return [(x - y) / (2 * h) for x, y in zip(above, below, strict=True)]


def assert_close(found, expected, tolerance, case):
    for x, y in zip(found, expected, strict=True):
        np.testing.assert_allclose(x, y, rtol=0, atol=tolerance * (1 + np.abs(y).max()), err_msg=case)


def each_call(defined, rounds):
    rng = np.random.default_rng(0)
    for name in ROUTINES:
        for count in range(rounds):
            integers, arrays = random_call(name, rng, "FORTRAN" in defined, count % 20 == 19)
            directions = ([rng.normal(size=len(x)) for x in arrays] for _ in range(2))
            yield f"{name} {integers[1:3]} {arrays[0]}", integers, arrays, *directions


@pytest.mark.parametrize(
    ("letter", "defined"),
    [
        ("d", ("OVERWRITE",)),
        pytest.param("d", ("FORTRAN",), marks=SLOW),
        pytest.param("s", (), marks=SLOW),
        pytest.param("s", ("FORTRAN", "OVERWRITE"), marks=SLOW),
    ],
)
def test_every_routine_in_both_modes(letter, defined):
    function, precise = load(letter, *defined), load("d", *defined)
    out = ARRAYS if "OVERWRITE" in defined else ("s", "a", "c")
    forward, backward = ad.jvp(function, ARRAYS, out), ad.vjp(function, ARRAYS, out)
    real, tolerance = {"d": (np.float64, 1e-7), "s": (np.float32, 2e-5)}[letter]
    for case, integers, arrays, u, v in each_call(defined, 40):
        given, u = [x.astype(real) for x in arrays], [x.astype(real) for x in u]
        arrays = [x.astype(float) for x in given]
        slopes = difference(lambda x: outputs(precise, integers, x), arrays, [x.astype(float) for x in u])  # noqa: B023
        slopes, v = ([x for x, name in zip(xs, ARRAYS, strict=True) if name in out] for xs in (slopes, v))
        assert_close(forward(*integers, *given, tuple(u)), slopes, tolerance, case)
        terms = np.concatenate(backward(*integers, *given, tuple(v))) * np.concatenate(u)
        expected = np.concatenate(slopes) @ np.concatenate(v)
        assert abs(terms.sum() - expected) <= tolerance * (1 + np.linalg.norm(terms)), case


@SLOW
def test_every_routine_has_a_second_derivative():
    function = load("d", "OVERWRITE")
    gradient, second = ad.vjp(function, ARRAYS, ARRAYS), ad.hvp(function, ARRAYS, ARRAYS)
    for case, integers, arrays, u, v in each_call((), 20):
        expected = difference(lambda x: gradient(*integers, *x, tuple(v)), arrays, u)  # noqa: B023
        assert_close(second(*integers, *arrays, tuple(u), cotangent=tuple(v)), expected, 1e-6, case)
