"""Kernels that can't be inlined whole."""

import numpy as np
import pytest

from libdescriptor.compiler.kernels.code import compile_kernel
from libdescriptor.errors import CompileError
from tests.compiler.kernels.gangs import PARAMETERS, neighbourhoods, reference, request, run, slope, source

RECURSIVE = """
static double chain(const double* r, int n, double a) {
    if (n == 0) return a;
    std::vector<double> t(n, a);
    for (int k = 0; k < n; ++k) t[k] *= std::pow(1 + r[3 * k] * r[3 * k], a);
    return std::sin(chain(r + 3, n - 1, a * r[1]) * t[n / 2]) + chain(r, n / 2, a) * t[0];
}
ENERGY { return chain(r, n, p[0]); }
"""


def test_recursion_runs_at_width_one(tmp_path):
    kernel, atoms = source(RECURSIVE), neighbourhoods()
    values = reference(kernel, tmp_path)
    moves = [np.cos(7 * r) for r, _ in atoms]

    def gradients(t):
        moved = [(r + t * v, s) for (r, s), v in zip(atoms, moves, strict=True)]
        return run(kernel, moved, ["r_bar"])["r_bar"]

    for (r, s), v, gradient in zip(atoms, moves, gradients(0), strict=True):
        right = slope(lambda t, r=r, s=s, v=v: values(r + t * v, s, PARAMETERS))
        assert np.vdot(gradient, v) == pytest.approx(right[0], abs=1e-8)
    second = np.concatenate(run(kernel, atoms, ["r_bar_dot"], {"r_dot": moves})["r_bar_dot"])
    np.testing.assert_allclose(second, slope(lambda t: np.concatenate(gradients(t))), atol=1e-7)
    assert compile_kernel(kernel, request(["r_bar"])).info.width == 1


def test_realloc_is_refused():
    text = """ENERGY { double* a = (double*)std::malloc(8); *a = p[0];
        for (int j = 0; j < n; ++j) { a = (double*)std::realloc(a, 8 * j + 16); a[j + 1] = a[j / 2] * r[j]; }
        return a[n]; }"""
    with pytest.raises(CompileError, match="realloc"):
        compile_kernel(source(text), request(["out"]))
