"""Derivatives through BLAS and LAPACK, against differences of the library's own results."""

import ctypes.util
import shutil
from pathlib import Path

import numpy as np
import pytest

from libdescriptor import ad
from libdescriptor.compiler.autodiff.libraries.blas import BLAS, LAPACK
from libdescriptor.errors import InputError, NotDifferentiableError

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
    """The integers and the arrays. Large matrices span several of the blocks that we cut them into."""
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


@SLOW
@pytest.mark.parametrize(
    ("letter", "defined"),
    [
        ("d", ("OVERWRITE",)),
        ("s", ("FORTRAN",)),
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


@pytest.mark.parametrize(("flags", "count"), [("-O2", 20), pytest.param("-O0 -DNESTED", 15, marks=SLOW)])
def test_programs(shop, flags, count):
    output = shop.output(f"{flags} -ffp-contract=off", HERE / "programs.cpp", "-lopenblas")
    assert [line for line in output.splitlines() if not line.startswith("right")] == []
    assert output.count("right") == count


def test_an_operand_is_copied_only_if_it_is_overwritten(shop):
    shop.write(
        main_c="""#include <cblas.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <sys/resource.h>
        void __enzyme_autodiff(void*, ...); extern int enzyme_const;
        double power(double* restrict x, const double* restrict a) {
            for (int step = 0; step < 100; step++) {
                double y[500];
                cblas_dgemv(CblasRowMajor, CblasNoTrans, 500, 500, 1, a, 500, x, 1, 0, y, 1);
                cblas_dcopy(500, y, 1, x, 1);
            }
            return *x;
        }
        int main() {
            double x[500] = {1}, bar[500] = {0}, *a = calloc(500 * 500, 8);
            struct rusage usage;
            a[0] = 2;
            __enzyme_autodiff(power, x, bar, enzyme_const, a);
            getrusage(RUSAGE_SELF, &usage);
            printf("%a %ld", *bar, usage.ru_maxrss);
        }"""
    )
    shop.cc("-O2 main.c -lopenblas")
    # The shell keeps this process's own memory out of the count.
    slope, kilobytes = shop.run("sh", "-c", "./a.out; true").stdout.split()
    assert float.fromhex(slope) == 2.0**100
    assert int(kilobytes) < 100_000  # A copy of the matrix for each step is 200 MB.


@SLOW
def test_several_directions_split_mode_and_a_gradient_of_a_gradient(shop):
    shop.write(
        main_c="""#include <lapacke.h>
        #include <stdio.h>
        double __enzyme_autodiff(void*, ...), __enzyme_reverse(void*, ...);
        void* __enzyme_augmentfwd(void*, ...); extern int enzyme_width;
        void f(double* a, double* b) { int p[2]; LAPACKE_dgesv(LAPACK_ROW_MAJOR, 2, 1, a, 2, p, b, 1); }
        double g(double x) { double a[4] = {1, x, 3, 5}, b[2] = {1, 2}; f(a, b); return b[1]; }
        double slope(double x) { return __enzyme_autodiff(g, x); }
        #define START double a[4] = {1, 2, 3, 5}, b[2] = {1, 2}, da[2][4] = {0}, db[2][2] = {{1, 0}, {0, 1}}
        int main() {
            { START; __enzyme_autodiff(f, enzyme_width, 2, a, da[0], da[1], b, db[0], db[1]);
              printf("%g %g ", da[0][1], da[1][1]); }
            { START; void* tape = __enzyme_augmentfwd(f, a, da[0], b, db[0]);
              a[0] = a[3] = b[1] = 7; __enzyme_reverse(f, a, da[0], b, db[0], tape);
              printf("%g ", da[0][1]); }
            printf("%g", __enzyme_autodiff(slope, 2.0));
        }"""
    )
    # The solution is (5 - 2x, -1) / (5 - 3x). The program names no BLAS.
    assert shop.output("-O2 main.c -llapacke") == "5 -3 5 18"


@SLOW
@pytest.mark.skipif(not shutil.which("flang-new-19"), reason="needs flang")
def test_fortran(shop):
    shop.write(
        trace_f90="""function trace(a, n) result(t) bind(c)
          integer, value :: n
          real(8) :: a(n, n), c(n, n), t
          call dgemm('Transposed', 'n', n, n, n, 2d0, a, n, a, n, 0d0, c, n)
          t = c(1, 1) + c(n, n)
        end"""
    )
    a = np.asfortranarray([[1.0, 2], [3, 4]])
    np.testing.assert_array_equal(ad.grad(ad.load("trace.f90", flags="-lopenblas").trace)(a, 2), 4 * a)


@SLOW
def test_threads_and_aliases(shop, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    shop.write(
        main_c="""#include <cblas.h>
        #include <stdio.h>
        double __enzyme_autodiff(void*, ...), __enzyme_fwddiff(void*, ...); extern int enzyme_const;
        double aliased(double* x, double* y) { cblas_dscal(4, 2, x, 1); return cblas_ddot(2, y, -1, x, 1); }
        double shared(double* x) {
            double sum = 0;
            #pragma omp parallel for reduction(+ : sum)
            for (int i = 0; i < 3000; i++) {
                double y[20] = {i};
                cblas_daxpy(20, 1, x, 1, y, 1), sum += cblas_ddot(20, y, 1, y, 1);
            }
            return sum;
        }
        int main() {
            double x[20] = {1, 2}, bar[20] = {0}, u[20] = {1, 1};
            __enzyme_autodiff(shared, x, bar);
            printf("%.0f %.0f %.0f", bar[0], bar[1], __enzyme_fwddiff(shared, x, u)), fflush(stdout);
            for (int i = 4; i > 2; i--)
                __enzyme_autodiff(aliased, x, bar, enzyme_const, x + i), perror("ran");
        }"""
    )
    shop.cc("-O2 -fopenmp main.c -lopenblas")
    done = shop.run("./a.out", check=False)
    assert done.stdout == "9003000 12000 9015000"
    assert done.stderr.count("ran") == 1 and "main.c:4:" in done.stderr


def test_wide_integers_and_decorated_names(shop):
    """NumPy's own OpenBLAS has both."""
    libraries = list(Path(np.__file__).parents[1].glob("numpy.libs/libscipy_openblas64_*"))
    if not libraries:
        pytest.skip("needs NumPy's wheel")
    shop.write(
        solve_c="""void scipy_dgesv_64_(long*, long*, double*, long*, long*, double*, long*, long*);
        void solve(double* a, double* b, long n) {
            long pivots[n], one = 1, info;
            scipy_dgesv_64_(&n, &one, a, &n, pivots, b, &n, &info);
        }"""
    )
    a, (b, seed) = np.random.default_rng(0).normal(size=(5, 5)), np.arange(10.0).reshape(2, 5)
    found = ad.vjp(ad.load("solve.c", libraries[0]).solve, "a", "b")(a, b, 5, seed)
    np.testing.assert_allclose(found, -np.outer(np.linalg.solve(a.T, b), np.linalg.solve(a, seed)), 1e-10)


def test_short_arrays_and_routines_without_rules_are_refused(shop):
    shop.write(
        both_c="""double ddot_(int*, double*, int*, double*, int*); void dgetri_(int*, double*);
        double dot(double* x, double* y, int n, int step) { return ddot_(&n, x, &step, y, &step); }
        double inverse(double* x, int n) { dgetri_(&n, x); return *x; }"""
    )
    module, x = ad.load("both.c", flags="-lopenblas"), np.arange(3.0)
    assert module.dot(x, x, 2, -2) == 4
    with pytest.raises(InputError, match=r"both\.c:2.*outside"):
        module.dot(x, x, 2, -3)
    with pytest.raises(NotDifferentiableError, match=r"both\.c:3.*'dgetri_'"):
        ad.grad(module.inverse)
