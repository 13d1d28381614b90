"""Frozen parameters have no derivative, however a kernel reads them, and the others keep theirs."""

from dataclasses import replace

import numpy as np
import pytest
from ase.build import bulk

from libdescriptor.compiler.backend.target import host_target
from libdescriptor.compiler.kernels import request
from libdescriptor.compiler.kernels.code import compile_kernel
from libdescriptor.compiler.kernels.pipeline import build
from libdescriptor.engine.kernel import Kernel
from libdescriptor.engine.results import Tangents
from tests.compiler.kernels.gangs import PARAMETERS, slope, source

PREPARE = 'extern "C" void prepare(const double* p, double* d)'
EACH = "for (int j = 0; j < n; ++j) { const double x = r[3 * j] * r[3 * j] + r[3 * j + 1] * r[3 * j + 2];"
ALL = "s += std::sin(p[0] * x + p[1]) * std::cos(p[2] * x + p[3]) + std::sin(p[4] * p[5] * x);"


def energy(term, before=""):
    return f"{before} ENERGY {{ double s = 0; {EACH} {term} }} return s; }}"


CASES = {
    "fixed places": energy(ALL),
    "by species": energy("s += std::sin(p[species[j]] * x + p[2 + center]) * p[4 + j % 2];"),
    "chosen pointer": energy("const double* q = x > 1 ? p : p + 3; s += std::sin(q[0] * x + q[1]) * q[2];"),
    "copied": energy(
        "double q[6]; std::memcpy(q, p, 8 * (3 + j % 4)); s += std::sin(q[2 + j % 4] * x + q[j % 2]);"
    ),
    "in a callee": energy(
        "s += chain(p, 5, x);",
        "static double chain(const double* p, int k, double x) "
        "{ return k < 0 ? x : std::sin(p[k] * chain(p, k - 1, x)); }",
    ),
    "prepare copies": energy(ALL, PREPARE + "{ for (int i = 0; i < 6; ++i) d[i] = p[i]; }"),
    "prepare shifts": energy(ALL, PREPARE + "{ std::memcpy(d + 1, p, 40); d[0] = p[5]; }"),
    "prepare mixes": energy(
        ALL,
        PREPARE + "{ d[0] = p[1] * p[2]; d[1] = p[0] * p[1]; d[2] = p[2]; d[2] += d[1];"
        "for (int i = 3; i < 6; ++i) d[i] = p[8 - i] * p[1]; }",
    ),
    "prepare calls": energy(
        ALL,
        "static void fill(const double* p, double* d, int k) "
        "{ if (k < 0) return; fill(p, d, k - 1); d[k] = p[5 - k] + (k ? 0.1 * d[k - 1] : 0); }"
        + PREPARE
        + "{ fill(p, d, 5); }",
    ),
}
QUICK = ("by species", "in a callee", "prepare shifts", "prepare mixes")
FROZEN, FREE = ((1, 3), (5, 6)), np.array([1, 0, 0, 1, 1, 0])


def cases(quick):
    names = [x if x in quick else pytest.param(x, marks=pytest.mark.slow) for x in CASES]
    return pytest.mark.parametrize("name", names)


def bound(name):
    kernel = Kernel(replace(source(CASES[name]), frozen=FROZEN), ["Si", "C"], PARAMETERS, 3.0)
    atoms = bulk("SiC", "zincblende", a=4.4, cubic=True)
    atoms.rattle(0.2)
    return kernel, kernel.neighbors_of([atoms])


def along(kernel, direction, measure):
    def moved(step):
        kernel.set_parameters(PARAMETERS + step * direction, 3.0)
        return measure()

    change = slope(moved, 1e-5)
    moved(0)
    return change


@cases(QUICK)
def test_the_gradient_is_zero_where_frozen_and_exact_elsewhere(name):
    kernel, neighbors = bound(name)
    slopes = np.array([along(kernel, unit, lambda: kernel.values(neighbors).sum()) for unit in np.eye(6)])
    assert np.abs(slopes).min() > 1e-3  # The frozen ones are still read at run time.
    gradient = kernel.vjp(neighbors, parameters=True).parameters
    np.testing.assert_allclose(gradient, slopes * FREE, rtol=1e-6, atol=0)


@cases(["by species"])
def test_a_tangent_moves_only_what_is_not_frozen(name):
    kernel, neighbors = bound(name)
    direction = np.random.default_rng(0).normal(size=6)
    change, adjoints = kernel.vjp_tangent(neighbors, Tangents(parameters=direction), parameters=True)
    expected = along(kernel, direction * FREE, lambda: kernel.values(neighbors))
    np.testing.assert_allclose(change, expected, rtol=1e-6, atol=1e-7)
    expected = along(kernel, direction * FREE, lambda: kernel.vjp(neighbors, parameters=True).parameters)
    np.testing.assert_allclose(adjoints.parameters, expected, rtol=1e-6, atol=0)


@pytest.mark.parametrize("before", ["", PREPARE + "{ for (int i = 0; i < 6; ++i) d[i] = p[i]; }"])
def test_nothing_is_differentiated_for_a_frozen_parameter(before):
    """Only the slope by p[1] needs a Bessel function of order 1."""
    text = source(energy("s += p[0] * j0(p[1] * x);", before))

    def operations(frozen):
        module, info = build(
            replace(text, frozen=frozen),
            request.Request(by=request.PARAMETERS),
            host_target(),
            lambda *_: None,
        )
        return {op.name for op in module.functions[info.symbol].body.walk()}

    assert "j1" in operations(((2, 6),))
    assert "j1" not in operations(FROZEN)


def test_other_derivatives_share_their_code_whatever_is_frozen():
    text, values = source(CASES["by species"]), request.VALUES
    assert compile_kernel(replace(text, frozen=FROZEN), values) is compile_kernel(text, values)
