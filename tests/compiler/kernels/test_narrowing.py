"""Narrowed kernels against the same in double precision. No audit runs here, as it would hide a fault."""

import numpy as np
import pytest

from libdescriptor.compiler.kernels.execution import Execution
from libdescriptor.compiler.kernels.request import VALUES
from libdescriptor.engine.kernel import Kernel
from libdescriptor.engine.neighbors import Neighbors
from libdescriptor.engine.results import Tangents
from libdescriptor.errors import KernelError
from tests.compiler.kernels.gangs import PARAMETERS, source
from tests.compiler.kernels.test_kernels_differentiate import CASES, LENGTH

# Terms of one neighbour at the distance d, from 1.2 to 3, that plain floats would get wrong.
TRAPS = {
    "an integer of over 24 bits among the parameters": "d * (long(p[0]) % 7)",
    "such an integer in a test": "p[0] == 16777217.0 ? d : -d",
    "an index whose bounds check was proved away": "d * STEPS[int(std::fmin(2 * d, 3.9999999999))]",
    "a guard below the range": "std::sqrt(std::fmax(d - 2, 0.0) * std::fmax(d - 2, 0.0) + 1e-300)",
    "a limit above the range": "std::fmin(d < 2 ? 1e300 : d, 1e200) * 1e-200 + d",
    "SI units": "(1.602e-19 * d) * (1.602e-19 * d) * 1e-3 / (1e-40 * (1 + d))",
    "a steep logistic function": "std::exp(25 * d) * d / (1 + std::exp(25 * d))",
    "a limit on an exponent": "d + 1 / (1 + std::exp(std::fmin(100 * d, 300.0)))",
    "a clamp by a hair": "1e-12 * d / (1 - std::fmin(d, 1 - 1e-12))",
    "a clamp by a thick hair": "1e-6 * d / (1 - std::fmin(d, 1 - 1e-6))",
    "rounding by a large term": "d * ((d + 6755399441055744.0) - 6755399441055744.0)",
    "Tersoff's angular term": "1 + p[1] * p[1] / 263 - p[1] * p[1] / (263 + 0.01 * d * d)",
    "an angle near 180°": "std::acos(-1 / std::sqrt(1 + 1e-4 * d * d))",
    "such an angle's sine": "std::sqrt(std::fmax(0.0, 1 - std::pow(std::cos(0.002 * d), 2)))",
    "a shortcut at equality": "(s == 0 ? d : (std::exp(s * d) - 1) / s)",
}


def surroundings(atoms=37):
    rng = np.random.default_rng(2)
    grid = np.stack(np.unravel_index(np.arange(atoms), (3, 4, 4)), axis=1)
    positions = 1.7 * grid + rng.uniform(-0.2, 0.2, (atoms, 3))
    return Neighbors(positions, rng.integers(0, 2, atoms), np.zeros((3, 3)), False)


def both(text, parameters=PARAMETERS, outputs=3):
    ways = Execution(), Execution(precision="mixed")
    return [Kernel(source(text, outputs), ["H", "O"], parameters, execution=way) for way in ways]


def over_neighbours(*terms):
    sums = "".join(f"out[{k}] += {term};\n" for k, term in enumerate(terms))
    return f"""{LENGTH} constexpr double STEPS[] = {{1, 2, 3, 4}};
    DESCRIBE {{ for (int j = 0; j < n; ++j) {{
        const double d = length(r + 3 * j);
        const double s = p[2];
        {sums} }} }}"""


def assert_near(mixed, double, tolerance=1e-5):
    np.testing.assert_allclose(mixed, double, rtol=0, atol=tolerance * np.abs(double).max())


@pytest.fixture(scope="module")
def trapped():
    kernels = both(over_neighbours(*TRAPS.values()), [2.0**24 + 1, 1e5, 0.0, 0, 0, 3.0], len(TRAPS))
    neighbors = surroundings()
    found = [
        (x.values(neighbors), x.jacobian(neighbors).toarray().reshape(37, len(TRAPS), -1)) for x in kernels
    ]
    assert kernels[1].audit.repeats == 0
    assert not np.array_equal(found[0][0], found[1][0])
    return found


@pytest.mark.parametrize("name", TRAPS)
def test_what_floats_cannot_hold_stays_double(trapped, name):
    column = list(TRAPS).index(name)
    for double, mixed in zip(*trapped, strict=True):
        assert_near(mixed[:, column], double[:, column])


# Each finds the cube root of d, with a tolerance that no float meets.
LOOPS = """
#define STEP(x) (((x) * (x) * (x) - d) / (3 * (x) * (x)))
static double plain(double d) {
    double x = d, step;
    do x -= step = STEP(x); while (std::fabs(step) > 1e-14);
    return x;
}
static double breaks(double d) {
    double x = d;
    for (int k = 0; k < 200; ++k) { x -= STEP(x); if (std::fabs(STEP(x)) < 1e-14) return x; }
    return -1;
}
static double counts(double d) {
    double x = 1;
    for (double t = d * 1e8; t < d * 1e8 + 9.5; t += 1) x -= STEP(x);
    return x;
}
static double through_a_float(double d) {
    double x = d;
    for (int k = 0; k < 200; ++k) { x -= STEP(x); if (std::fabs(float(STEP(x))) < 1e-14f) return x; }
    return -1;
}
static double bisects(double d) {
    double low = 0, high = d;
    for (int k = 0; k < 200; ++k) {
        const double x = (low + high) / 2;
        if (std::fabs(x * x * x - d) < 1e-12) return x + d;
        (std::log(x) < std::log(d) / 3 ? low : high) = x;
    }
    return -1;
}
static double flags(double d, int n) {
    double x[n];
    char done[n];
    for (int k = 0; k < n; ++k) x[k] = d + k;
    for (int turn = 0; turn < 200; ++turn) {
        for (int k = 0; k < n; ++k) x[k] -= STEP(x[k]), done[k] = std::fabs(STEP(x[k])) < 1e-14;
        int count = 0;
        for (int k = 0; k < n; ++k) count += done[k];
        if (count == n) return x[0];
    }
    return -1;
}
static double in_the_output(double d, double* x, int n) {
    for (int k = 0; k < 2; ++k) x[k] = d;
    for (int turn = 0; turn < 200; ++turn) {
        x[n % 2] -= STEP(x[n % 2]);
        const double y = x[n * n % 4];
        if (std::fabs(STEP(y)) < 1e-14) return y;
    }
    return -1;
}
"""


@pytest.mark.slow
def test_loops_meet_their_tolerances():
    calls = [f"{name}(d)" for name in ("plain", "breaks", "counts", "through_a_float", "bisects")]
    calls += ["flags(d, n)", "in_the_output(d, out + 7, n)"]
    double, mixed = (x.values(surroundings()) for x in both(LOOPS + over_neighbours(*calls), outputs=9))
    assert double.min() > 0
    np.testing.assert_allclose(mixed, double, rtol=1e-5)


def test_both_sweeps_take_the_same_branch():
    """An index keeps the first one's test in 64 bits, and the second one has no use for the index."""
    text = """ENERGY {
        double e = 1;
        for (int j = 0; j < 3 * n; j += 3)
            for (int k = 0; k < 3 * n; k += 3) {
                const double c = r[j] * r[k] + r[j + 1] * r[k + 1] + r[j + 2] * r[k + 2];
                if (c < p[0] * p[0]) e += std::exp(std::sin(c)) * p[1 + int(std::exp(c / 7)) % 3];
            }
        return e * e;
    }"""
    rng = np.random.default_rng(0)
    bonds = rng.normal(size=(512, 3))
    bonds *= (2.3 * rng.uniform(1 - 2e-7, 1 + 2e-7, 512) / np.linalg.norm(bonds, axis=1))[:, None]
    grid = 8.0 * np.indices((8, 8, 8)).reshape(3, -1).T
    dimers = Neighbors(np.concatenate([grid, grid + bonds]), np.zeros(1024, int), np.zeros((3, 3)), False)
    found = both(text, [2.3, 1, 1, 1, 1, 3.0])[1].forces(dimers)
    is_inside = found.energies > 1
    assert 0.3 < is_inside.mean() < 0.7
    np.testing.assert_array_equal(found.forces.any(axis=1), is_inside)


def test_an_offset_does_not_swamp_the_energy():
    text = """ENERGY {
        double sum = 0, last[2];
        for (int j = 0; j < 3 * n; ++j) sum += std::cos(r[j]);
        for (int k = 0; k < 2; ++k) last[k] = p[2] * std::tanh(0.01 * sum + k) + p[center];
        return p[3] * (last[species[0]] + last[0]);
    }"""
    double, mixed = (x.values(surroundings()) for x in both(text, [-1e5, -3e4, 1.0, 0.5, 0, 3.0]))
    assert 0 < np.abs(mixed - double).max() < 1e-6


@pytest.mark.parametrize(
    "term", ["std::exp(40 * d) * std::exp(-39 * d)", "std::pow(1 + std::pow(20 * d, p[0]), -1 / p[0])"]
)
def test_a_call_that_overflows_is_repeated_in_double(term):
    double, mixed = both(over_neighbours(term), [22.956, 0, 0, 0, 0, 3.0], 1)
    neighbors = surroundings()
    np.testing.assert_allclose(mixed.values(neighbors), double.values(neighbors), rtol=1e-13)
    assert mixed.audit.repeats == 1
    with pytest.warns(UserWarning, match="32 bits overflowed in 10 calls"):
        for _ in range(9):
            mixed.values(neighbors)


def test_a_float_that_was_never_set_is_found():
    text = """ENERGY {
        double a[8];
        for (int j = 0; j < n && j < 8; ++j) if (r[3 * j] > 0) a[j] = r[3 * j] * r[3 * j];
        return a[species[0]] * 1e-30;
    }"""
    with pytest.raises(KernelError, match="never set"):
        both(text)[1].values(surroundings())


def test_subnormals_are_flushed_only_inside_the_kernel():
    mixed = both(over_neighbours("std::exp(-20 * d) * std::exp(-p[0] * d * d)"), [50.0, 0, 0, 0, 0, 3.0], 1)[
        1
    ]
    values = mixed.values(surroundings())
    assert mixed.info(VALUES).is_mixed
    assert not ((values > 0) & (values < 1e-38)).any()
    assert np.float32(1e-30) * np.float32(1e-10) > 0


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_every_style_of_kernel(name):
    double, mixed = both(LENGTH + CASES[name])
    neighbors = surroundings()
    weights = np.random.default_rng(0).normal(size=(37, double.outputs))
    for found, expected in zip(
        *(x.vjp(neighbors, weights, parameters=True) for x in (mixed, double)), strict=True
    ):
        assert_near(found, expected, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("environment", [("TARGET", "sse2"), ("WIDTH", "1")])
def test_other_widths(environment, monkeypatch):
    monkeypatch.setenv(f"LIBDESCRIPTOR_{environment[0]}", environment[1])
    double, mixed = both(LENGTH + CASES["bond_order"])
    neighbors, direction = (
        surroundings(),
        Tangents(np.random.default_rng(0).normal(size=(37, 3)), None, np.ones(6)),
    )
    assert mixed.info(VALUES).width == (4 if environment[0] == "TARGET" else 1)
    assert_near(*(x.vjp_tangent(neighbors, direction)[1].positions for x in (mixed, double)), 1e-4)
