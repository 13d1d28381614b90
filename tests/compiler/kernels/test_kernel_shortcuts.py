"""Branches at equality in kernels, against g++ and differences, whose steps stay clear of the equality."""

import numpy as np
import pytest

from libdescriptor.compiler.backend.target import host_target
from tests.compiler.kernels.gangs import neighbourhoods, reference, run, slope, source

PARAMETERS = np.array([0.0, 1.0, 2.0, 0.4, 1.9, 3.0])
# Some atoms of each gang have neighbours in the plane z = 0, or no dipole, and others don't.
ATOMS = neighbourhoods((4, 0, 2, 3, 4, 2, 1, 4, 2))
for r, _ in ATOMS[::2]:
    r[0, 2], r[1::2] = 0, -r[: len(r) // 2 * 2 : 2]
    r[1:2, 2] = 0

SMOOTH = {
    "skipped_terms": """ENERGY { double e = 0;
        for (int j = 0; j < n; ++j) { const double* d = r + 3 * j;
            if (p[0] != 0) e += p[0] * std::exp(d[0]);
            if (d[2] == 0) continue;
            e += d[2] * (p[1] == 1 ? d[0] + d[2] : std::pow(2 + d[1] * d[1], p[1] - 1) * (d[0] + d[2])); }
        return e * e + e; }""",
    "columns": """DESCRIBE { double h[3] = {1, 2, 3};
        for (int j = 0; j < n; ++j) { const double z = r[3 * j + 2];
            if (std::fabs(z) >= 2.2250738585072014e-308) for (int k = 0; k < 3; ++k) h[(j + k) % 3] += z * h[k]; }
        for (int k = 0; k < 3; ++k) out[k] = h[k] * h[(k + 1) % 3]; }""",
    "dipole": """ENERGY { double x = 0, z = 0;
        for (int j = 0; j < n; ++j) x += r[3 * j], z += r[3 * j + 2];
        const double square = x * x + z * z, length = std::sqrt(square);
        const double guarded = length == 0 ? 1 - square / 2 : std::cos(length);
        return guarded + (square > 0 ? std::sin(x + p[3] * z) : 0); }""",
    "recursive": """static double chain(const double* r, int n) { if (!n) return 1;
            const double rest = chain(r + 3, n - 1); return r[2] == 0 ? std::sin(rest) : std::sin(rest + r[2]); }
        ENERGY { return chain(r, n); }""",
}


@pytest.mark.parametrize(
    "name", [x if x == "skipped_terms" else pytest.param(x, marks=pytest.mark.slow) for x in SMOOTH]
)
def test_a_shortcut_costs_no_derivative(name, tmp_path):
    kernel, rng = source(SMOOTH[name]), np.random.default_rng(1)
    values = reference(kernel, tmp_path)
    moves, by = [rng.normal(size=r.shape) for r, _ in ATOMS], rng.normal(size=6)
    first = {"r_dot": moves, "parameters_dot": by}

    def along(t, s=0.0):
        pairs = zip(ATOMS, moves, strict=True)
        return np.array(
            [values(r + t * v + s * v[:, ::-1], kinds, PARAMETERS + t * by) for (r, kinds), v in pairs]
        )

    for target in (host_target(), host_target().with_width(1)):
        back = run(kernel, ATOMS, ["out", "r_bar", "parameters_bar"], parameters=PARAMETERS, target=target)
        found = (
            sum(np.vdot(*pair) for pair in zip(back["r_bar"], moves, strict=True))
            + back["parameters_bar"] @ by
        )
        assert found == pytest.approx(slope(along).sum(), rel=1e-8)
        np.testing.assert_allclose(back["out"], along(0), rtol=1e-13)
    np.testing.assert_allclose(
        run(kernel, ATOMS, ["out_dot"], first, PARAMETERS)["out_dot"], slope(along), atol=1e-8
    )
    changes = run(kernel, ATOMS, ["r_bar_dot"], first, PARAMETERS)["r_bar_dot"]
    found = sum(np.vdot(change, v[:, ::-1]) for change, v in zip(changes, moves, strict=True))
    assert found == pytest.approx(slope(lambda t: slope(lambda s: along(t, s), 3e-4), 7e-4).sum(), rel=1e-6)


def test_a_general_path_that_is_unsafe_is_left_alone():
    kernel = source(
        """ENERGY { const double z = p[0]; double e = 0, h[4] = {p[2], p[3], p[4], p[5]};
            if (z != 0) { if (std::fabs(z) < 1e-3) throw "too small"; e += z; }
            if (z != 0) { double x = z; while (std::fabs(x) < 1) x *= 2; e += z * x; }
            e += z == 0 ? 5 : z;
            e += z == 0 ? z : std::sqrt(z);
            if (z != 0) h[n % 4] += z * p[1];
            return e + h[n % 4] - p[2 + n % 4]; }"""
    )
    found = run(kernel, ATOMS[:3], ["out", "parameters_bar"], parameters=PARAMETERS)
    np.testing.assert_allclose(found["out"], 5, rtol=1e-15)
    assert list(found["parameters_bar"]) == [6, 0, 0, 0, 0, 0]


def test_the_value_is_the_shortcuts():
    kernel = source(
        """DESCRIBE { if (p[0] == 0) out[0] = 1; else for (int k = 0; k < n; ++k) out[k % 2] = k % 2 ? 0 : 1 + 1e-12 + p[0];
            out[2] = p[1] == 1 ? p[2] : p[2] * p[1] + 1e-12; }"""
    )
    assert list(run(kernel, ATOMS[:1], ["out"], None, PARAMETERS)["out"][0]) == [1, 0, 2]
    found = run(kernel, ATOMS[:1], ["out_dot"], {"parameters_dot": np.ones(6)}, PARAMETERS)
    assert list(found["out_dot"][0]) == [1, 0, 3]
