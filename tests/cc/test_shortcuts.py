"""Branches at equality in general programs, against differences and numbers worked by hand."""

import os
from pathlib import Path

import numpy as np
import pytest

from libdescriptor import ad

HERE = Path(__file__).parent
SLOW = pytest.mark.slow


def assert_all_right(output, count):
    assert [line for line in output.splitlines() if not line.startswith("right")] == []
    assert output.count("right") == count


@pytest.mark.parametrize("level", ["-O2", pytest.param("-O0", marks=SLOW)])
def test_a_shortcut_costs_neither_the_derivative_nor_a_bit_of_the_value(shop, level):
    shop.cc(f"{level} -ffp-contract=off", HERE / "shortcuts.cpp")
    done = shop.run("./a.out")
    assert_all_right(done.stdout, 90)
    assert done.stderr.count("once") == 5  # Three plain calls, and two derivatives.


def test_a_guard_keeps_its_own_slope(shop):
    lines = [line.split() for line in shop.output("-O2", HERE / "guarded.cpp").splitlines()]
    assert len(lines) == 14
    assert [line for line in lines if line[1:] != ["0", "0", "2", "2"]] == []


@SLOW
@pytest.mark.skipif(not os.path.isdir("/usr/include/eigen3"), reason="apt install libeigen3-dev")
def test_eigens_solvers_at_zeros(shop):
    assert_all_right(shop.output("-O2 -I/usr/include/eigen3", HERE / "solvers.cpp"), 24)


def test_from_python(tmp_path):
    (tmp_path / "blas.c").write_text(
        """#include <math.h>
        void update(const double* a, const double* x, double* y, int n) {
            for (int j = 0; j < n; j++)
                if (x[j] != 0) for (int i = 0; i < n; i++) y[i] += x[j] * x[j] * a[n * i + j] + x[j]; }
        double lengths(const double* x, int n) { double r[n], sum = 0;
            for (int i = 0; i < n; i++) r[i] = sqrt(x[i] * x[i]);
            for (int i = 0; i < n; i++) if (r[n - 1 - i] != 0) sum += r[n - 1 - i];
            return sum; }"""
    )
    module, rng = ad.load(tmp_path / "blas.c"), np.random.default_rng(0)
    a, x, (w, v) = rng.normal(size=(3, 3)), np.array([0, -2, 0.0]), rng.normal(size=(2, 3))
    arguments, jacobian = (a, x, np.zeros(3), 3), 2 * a * x + 1
    np.testing.assert_allclose(ad.vjp(module.update, "x")(*arguments, w), w @ jacobian, rtol=1e-14)
    np.testing.assert_allclose(ad.jvp(module.update, "x")(*arguments, v), jacobian @ v, rtol=1e-14)
    np.testing.assert_allclose(
        ad.hvp(module.update, "x")(*arguments, v, cotangent=w), 2 * (w @ a) * v, rtol=1e-14
    )
    assert list(ad.grad(module.lengths)(x, 3)) == [0, -1, 0]


def test_a_test_that_only_the_outer_derivative_varies(shop):
    shop.write(
        mixed_c="""#include <math.h>
        #include <stdio.h>
        double __enzyme_autodiff(void*, ...), __enzyme_fwddiff(void*, ...); int enzyme_const, n = 3;
        double f(double x, double a) { for (int i = 0; i < n; i++) if (a != 0) x += a * sin(x); return x; }
        double slope(double a) { return __enzyme_autodiff(f, 0.5, enzyme_const, a); }
        int main(void) {
          printf("%.17g %.17g", __enzyme_fwddiff(slope, 0.0, 1.0), __enzyme_autodiff(slope, 0.0)); }"""
    )
    assert list(map(float, shop.output("-O2 mixed.c").split())) == pytest.approx(
        [3 * np.cos(0.5)] * 2, rel=1e-14
    )
