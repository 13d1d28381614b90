"""`libdescriptor.ad`, against derivatives that are written out in NumPy."""

import copy
import ctypes
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from libdescriptor import CompileError, InputError, NotDifferentiableError, ad
from libdescriptor.cc import languages, library
from libdescriptor.cc.driver import archive, cc

SOURCE = Path(__file__).with_name("ad_functions.cpp")
EXAMPLES = SOURCE.parents[2] / "examples" / "any_code"
X, V = np.array([0.3, -1.2, 0.8]), np.array([1.0, 2.0, -0.5])


@pytest.fixture(scope="module")
def module():
    return ad.load(SOURCE)


def test_a_function_that_returns_a_number(module):
    (a, b, c), scale = X, 1.5
    value = np.sin(a) * b + np.sin(b) * c
    slope = np.array([np.cos(a) * b, np.sin(a) + np.cos(b) * c, np.sin(b)])
    hessian = np.array(
        [[-np.sin(a) * b, np.cos(a), 0], [np.cos(a), -np.sin(b) * c, np.cos(b)], [0, np.cos(b), 0]]
    )
    arguments, wrt = (X, 3, scale), ("x", -1)
    assert module.loss(*arguments) == pytest.approx(scale * value, rel=1e-14)
    assert_allclose(ad.grad(module.loss, wrt=0)(*arguments), scale * slope, rtol=1e-14)
    assert_allclose(ad.vjp(module.loss)(*arguments, 2), 2 * scale * slope, rtol=1e-14)
    found, (by_x, by_scale) = ad.value_and_grad(module.loss, wrt)(*arguments)
    assert_allclose([found, *by_x, by_scale], [scale * value, *(scale * slope), value], rtol=1e-14)
    along = ad.jvp(module.loss, wrt)(*arguments, tangent=(V, 2.0))
    assert along == pytest.approx(scale * slope @ V + 2 * value, rel=1e-14)
    by_x, by_scale = ad.hvp(module.loss, wrt)(*arguments, (V, 2.0))
    assert_allclose([*by_x, by_scale], [*(scale * hessian @ V + 2 * slope), slope @ V], rtol=1e-13)


def test_a_function_that_writes_arrays(module):
    weights, w = np.arange(6.0).reshape(2, 3), np.array([0.5, -2.0])
    work, y, t = np.full(3, 7.0), np.full(2, 9.0), np.tanh(X)
    x = X.copy()
    x.flags.writeable = False  # The source doesn't say that it is constant, but the code shows it.
    arguments = weights, x, work, y, 2
    assert_allclose(ad.evaluate(module.layer, out="y")(*arguments), weights @ t, rtol=1e-14)
    by_weights, by_x = ad.vjp(module.layer, (0, 1), "y")(*arguments, cotangent=w)
    assert_allclose(by_weights, np.outer(w, t), rtol=1e-14)
    assert_allclose(by_x, w @ weights * (1 - t**2), rtol=1e-14)
    d_work, d_y = ad.jvp(module.layer, "x", ("work", "y"))(*arguments, V)
    assert_allclose([*d_work, *d_y], [*((1 - t**2) * V), *(weights @ ((1 - t**2) * V))], rtol=1e-14)
    second = ad.hvp(module.layer, "x", "y")(*arguments, tangent=V, cotangent=w)
    assert_allclose(second, w @ weights * -2 * t * (1 - t**2) * V, rtol=1e-13)
    assert (work == 7).all() and (y == 9).all() and (w == [0.5, -2]).all()
    assert module.layer(*arguments) is None
    assert_allclose(y, weights @ t, rtol=1e-14)

    with pytest.raises(InputError, match=r"several arrays \(work, y\): choose with out="):
        ad.vjp(module.layer, 1)
    with pytest.raises(InputError, match="needs a cotangent"):
        ad.grad(module.layer, (0, 1), "y")(*arguments)
    with pytest.raises(InputError, match=r"shape \(3,\), but argument 3 \(y\) of layer has shape \(2,\)"):
        ad.vjp(module.layer, (0, 1), "y")(*arguments, V)
    with pytest.raises(InputError, match="overlaps argument 1"):
        ad.vjp(module.layer, (0, 1), "y")(weights, work, work, y, 2, w)
    with pytest.raises(InputError, match=r"\(work\) of layer is written to, but the array is read-only"):
        module.layer(weights, x, x, y, 2)


def test_float32_in_place_and_by_reference(module):
    x = np.float32([1, 2, 3])
    slope = ad.vjp(module.square_in_place)(x, 3, [1, 1, 2])
    assert slope.dtype == np.float32
    assert_array_equal([slope, x], [[2, 4, 12], [1, 2, 3]])
    by_x, by_weight = ad.grad(module.picked, (0, 2))(x, np.int32([2]), 0.5, True)
    assert (list(by_x), by_weight) == ([0, 0, 6], 18)


def test_derivatives_see_the_modules_variables(module):
    slope = ad.grad(module.amplified)
    module.set_gain(4)
    assert (slope(3), module.amplified(3)) == (24, 36)


def test_structs_and_strings(module):
    class Settings(ctypes.Structure):
        _fields_ = (("power", ctypes.c_int), ("factor", ctypes.c_double))

    assert module.configured(Settings(3, 2), "a", 2) == 17
    assert module.configured(np.array((3, 2), np.dtype(Settings)), b"b", 2) == 16
    with pytest.raises(InputError, match=r"ctypes object or a structured array, as it addresses Settings"):
        module.configured(X, "a", 2)
    with pytest.raises(InputError, match="addresses a pointer"):
        module.indirect(X)
    with pytest.raises(InputError, match="struct by value"):
        module.by_value(Settings())


def test_names(module):
    assert module.only(2) == module["space::only"](2) == -2
    assert module["_ZN5space4twinEf"](2) == 4
    assert "loss" in dir(module) and not hasattr(module, "gain")
    assert repr(module.loss) == "<compiled function loss(x, n, scale)>"
    with pytest.raises(InputError, match=r"2 functions are called 'twin'.*_ZN5space4twinEd"):
        module.twin(1)
    with pytest.raises(InputError, match=r"no function 'los'.*has: loss"):
        module.los(1)
    assert copy.deepcopy(module.loss) is module.loss
    with pytest.raises(InputError, match="cannot be pickled"):
        pickle.dumps(module.loss)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ((X, 3), r"loss\(x, n, scale\) takes 3 arguments, but got 2"),
        ((X.astype(np.float32), 3, 1), r"argument 0 \(x\) of loss must be an array of float64, not float32"),
        ((np.arange(3), 3, 1), "float64, not int64"),
        ((X.astype(">f8"), 3, 1), "float64, not >f8"),
        ((np.zeros(6)[::2], 3, 1), "contiguous"),
        ((np.zeros((3, 2)).T, 3, 1), "contiguous"),
        (([1.0, 2.0], 2, 1), "must be a NumPy array of float64, not list"),
        ((None, 2, 1), "must be a NumPy array"),
        ((X, 3.0, 1), r"argument 1 \(n\) of loss must be an integer, not float"),
        ((X, 2**31, 1), "does not fit in int32"),
        ((X, 3, "1"), "must be a real number, not str"),
        ((X, 3, X), "must be a real number"),
    ],
)
def test_bad_arguments(module, arguments, message):
    for function in (module.loss, ad.grad(module.loss)):
        with pytest.raises(InputError, match=message):
            function(*arguments)


def test_bad_requests(module, tmp_path):
    for wrt, message in [
        (1, "no floating-point"),
        (3, "not an argument"),
        ((0, "x"), "twice"),
        ((), "empty"),
    ]:
        with pytest.raises(InputError, match=message):
            ad.grad(module.loss, wrt)
    with pytest.raises(InputError, match=r"from ad\.load"):
        ad.grad(np.sum)
    with pytest.raises(InputError, match="and then the cotangent"):
        ad.vjp(module.loss)(X, 3, 1.0)
    with pytest.raises(NotDifferentiableError, match=r"ad_functions\.cpp:\d+:\d+: .*inline assembly\nfix"):
        ad.grad(module.noisy)
    for name, text, error, message in [
        ("a.txt", "", InputError, "cannot tell the language"),
        ("a.c", "int f( {", CompileError, r"a\.c:1:8: error"),
        ("a.ll", "define", CompileError, r"a\.ll: LLVM 22 cannot read"),
        ("b.c", "int g(void); int f(void) { return g(); }", CompileError, "'g' is used, but never defined"),
    ]:
        (tmp_path / name).write_text(text)
        with pytest.raises(error, match=message):
            ad.load(tmp_path / name)
    with pytest.raises(InputError, match=r"cannot read .*absent\.c"):
        ad.load(tmp_path / "absent.c")


def test_several_files_of_every_kind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("top.c").write_text(
        '#include "k.h"\ndouble a(double*), b(double*), __enzyme_fwddiff(void*, ...);\n'
        "double top(double* x) { double d[] = {1}; return K * a(x) + __enzyme_fwddiff(b, x, d); }"
    )
    Path("k.h").write_text("#define K L")
    Path("a.c").write_text("double a(double* x) { return *x * *x; }")
    Path("b.c").write_text("static double one = 1; double b(double* x) { return one * *x * *x * *x; }")
    cc(["-c", "-emit-llvm", "a.c"])
    cc(["-c", "b.c"])
    archive([Path("a.bc"), Path("b.o")], Path("lib.a"))
    x = np.array([2.0])
    first = ad.load("top.c", "lib.a", flags="-DL=10")
    assert (first.top(x), ad.grad(first.top)(x)) == (52, [52])
    with pytest.raises(InputError, match="float64, not float32"):
        first.a(np.float32([1]))  # There is no debug information to say so.
    Path("k.h").write_text("#define K 2 * L")
    assert ad.load("top.c", "lib.a", flags=["-DL=10"]).top(x) == 92


def test_a_file_from_windows(tmp_path):
    path = tmp_path / "-mon modèle, v2.c"
    path.write_bytes(b"\xef\xbb\xbf// 5 \xc5\r\ndouble \xc3\xa9nergie(double* x) {\r\n  return *x * *x;\r\n}")
    assert ad.grad(ad.load(path).énergie)(np.array([3.0])) == [6]
    with pytest.raises(InputError, match="flags must be"):
        ad.load(path, flags='-D"')


def test_a_second_process_compiles_nothing(module, monkeypatch):
    expected = ad.grad(module.loss)(X, 3, 1.0)
    monkeypatch.setattr(library, "_loaded", {})
    for owner, name in [(library.Library, "_build"), (library.Library, "_derive"), (languages, "to_llvm")]:
        monkeypatch.setattr(owner, name, None)
    assert_array_equal(ad.grad(ad.load(SOURCE).loss)(X, 3, 1.0), expected)


def test_threads(module):
    slope = ad.grad(module.loss)
    points = np.random.default_rng(0).normal(size=(16, 20_000))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda x: slope(x, len(x), 1.0), points))
    assert_array_equal(found, [slope(x, len(x), 1.0) for x in points])


@pytest.mark.slow
def test_many_calls_leak_nothing(module):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    slope = ad.grad(module.loss)
    for count in (10_000, 200_000):
        before = resident()
        for _ in range(count):
            slope(X, 3, 1.0)
    assert resident() - before < 400_000


needs_rust = pytest.mark.skipif(not shutil.which("rustc"), reason="rustc is not installed")
needs_flang = pytest.mark.skipif(not languages.fortran_libraries(), reason="apt install flang-19")


@pytest.mark.slow
@pytest.mark.parametrize(
    "suffix", ["cpp", pytest.param("rs", marks=needs_rust), pytest.param("f90", marks=needs_flang)]
)
def test_the_example_in_each_language(suffix):
    source = EXAMPLES / f"rosenbrock.{suffix}"
    environment = os.environ | {"PYTHONPATH": str(SOURCE.parents[2])}
    output = subprocess.check_output([sys.executable, EXAMPLES / "minimise.py", source], env=environment)
    assert output == b"minimum at [1. 1. 1. 1. 1.]\n"
    with pytest.raises(InputError, match="float64, not float32"):
        ad.load(source).loss(np.float32([1, 2]), 2)


@pytest.mark.slow
@needs_rust
def test_rust_with_slices_and_vectors(tmp_path):
    (tmp_path / "a.rs").write_text(
        """#[no_mangle] pub fn energy(x: &[f64], k: &f64) -> f64 {
            let mut squares = Vec::new();
            for value in x { squares.push(value * value); }
            squares.iter().enumerate().map(|(i, s)| k * s * x[i]).sum()
        }"""
    )
    x = np.linspace(1, 2, 20)
    slope = ad.grad(ad.load(tmp_path / "a.rs").energy)(x, len(x), np.array(2.0))
    assert_allclose(slope, 6 * x**2, rtol=1e-14)


@pytest.mark.slow
@needs_flang
def test_fortran_with_modules_and_intrinsics(tmp_path):
    (tmp_path / "a.f90").write_text(
        """module constants
          real(8), parameter :: two = 2
        end module"""
    )
    (tmp_path / "b.f90").write_text(
        """module model
        use constants
        contains
          subroutine energy(a, x, n, scale, e)
            real(8) :: a(n, n), x(n), scale, e, y(n)
            real(8), allocatable :: t(:)
            y = matmul(a, x)
            t = x * x
            t(2:) = t(2:) + t(:n - 1)
            e = scale * dot_product(y, x) + two * sum(t) + norm2(x) + product(x) + minval(x) * maxval(x)
          end subroutine
          real(8) function first(x)
            real(8) :: x(:)
            first = x(1)
          end function
        end module"""
    )
    module = ad.load(tmp_path / "a.f90", tmp_path / "b.f90")
    a = np.arange(9.0).reshape(3, 3, order="F")
    by_x, by_scale = ad.grad(module.energy, (1, 3))(a, X, 3, 0.5, np.zeros(1))
    expected = 0.5 * (a + a.T) @ X + [8, 8, 4] * X + X / np.linalg.norm(X) + X.prod() / X + [0, X[2], X[1]]
    assert_allclose([*by_x, by_scale], [*expected, X @ a @ X], rtol=1e-13)
    with pytest.raises(InputError, match="Fortran order"):
        module.energy(a.copy(order="C"), X, 3, 0.5, np.zeros(1))
    with pytest.raises(InputError, match="struct"):
        module.first(X)
