"""Kernels as users write them, in every mode, against g++ and finite differences."""

import numpy as np
import pytest

from libdescriptor.backend.target import host_target, missing_features, named_target
from libdescriptor.compiler.abi import Mode
from libdescriptor.compiler.kernels import compile_kernel, kernel_object
from tests.compiler.gangs import PARAMETERS, neighbourhoods, reference, run, slope, source

LENGTH = "static double length(const double* v) { return std::sqrt(v[0]*v[0] + v[1]*v[1] + v[2]*v[2]); }\n"

CASES = {
    "compacted vector of structs": """
        struct Leg { double x, y, z, d, g; int s; };
        ENERGY { std::vector<Leg> a(n); int m = 0; double e = 0;
          for (int j = 0; j < n; ++j) { double d = length(r + 3*j); if (d >= p[4]) continue;
            a[m++] = {r[3*j], r[3*j+1], r[3*j+2], d, std::exp(p[0] / (d - p[4])), species[j]}; }
          for (int j = 0; j < m; ++j) for (int k = j + 1; k < m; ++k) {
            double c = (a[j].x*a[k].x + a[j].y*a[k].y + a[j].z*a[k].z) / (a[j].d * a[k].d) + p[a[j].s + a[k].s];
            e += c * c * a[j].g * a[k].g; }
          return e; }""",
    "early returns and breaks": """
        ENERGY { if (n == 0) return p[0] * p[1]; double e = 0;
          for (int j = 0; j < n; ++j) { double d = length(r + 3*j);
            if (d < 0.8) return e * d;
            for (int k = 0; k < n; ++k) { if (k == j) continue; if (r[3*k] > 1.2) break; e += p[2] * r[3*k+1] / d; }
            if (e > 3) break; }
          return std::sin(e); }""",
    "bond order": """
        ENERGY { double e = 0;
          for (int j = 0; j < n; ++j) { double zeta = 0;
            for (int k = 0; k < n; ++k) if (k != j) zeta += std::exp(p[3] * (length(r + 3*j) - length(r + 3*k)));
            e += std::pow(1 + std::pow(zeta, p[0]), -0.5 / p[0]) * p[species[j] + 2 * center] / length(r + 3*j); }
          return 0.5 * e; }""",
    "iteration to convergence": """
        ENERGY { double e = 1;
          for (int j = 0; j < n; ++j) { double d = length(r + 3*j) * p[1], x = d + 1, step;
            do { step = (x * x * x - d) / (3 * x * x); x -= step; } while (std::fabs(step) > 1e-14);
            e *= x; }
          return e; }""",
    "overwritten scratch": """
        DESCRIBE { double a[n + 1], h[4] = {1, p[0], 0, 0};
          for (int j = 0; j <= n; ++j) a[j] = p[1];
          for (int round = 0; round < 2 + center; ++round)
            for (int j = 0; j < n; ++j) { a[j + 1] = std::sin(a[j] * r[3*j] + a[j + 1]); h[(j + species[j]) % 4] *= a[j]; }
          for (int j = 0; j < n; ++j) { out[species[j]] += a[j] * h[j % 4]; out[2] = out[2] * 0.5 + r[3*j+2] * a[j]; }
          out[0] *= p[2]; }""",
    "private recurrence": """
        DESCRIBE { double c[12] = {};
          for (int j = 0; j < n; ++j) { int top = 9 + center; double t[12], x = std::cos(length(r + 3*j) * p[0]);
            t[0] = 1; t[1] = x;
            for (int k = 2; k < top; ++k) t[k] = 2 * x * t[k-1] - t[k-2];
            for (int k = 0; k < top; ++k) c[k] += t[k] * r[3*j + k % 3]; }
          for (int k = 0; k < 9; ++k) out[k % 3] += c[k] * c[k + 1]; }""",
    "growing vector": """
        struct Item { double d; int s; float w; };
        ENERGY { std::vector<Item> items;
          for (int j = 0; j < n; ++j) if (r[3*j] > -0.9) items.push_back({length(r + 3*j) * p[0], species[j], 0.5f * j});
          double e = 0;
          for (const Item& a : items) { std::vector<double> v(items.size(), a.d);
            for (size_t k = 0; k < v.size(); ++k) v.at(k) *= items[k].d + a.w;
            e += std::accumulate(v.begin(), v.end(), p[a.s]); }
          return e; }""",
    "table lookup": """
        static const int order[6] = {3, 1, 4, 0, 5, 2};
        ENERGY { double rho = 0;
          for (int j = 0; j < n; ++j) { double d = length(r + 3*j); int k = std::min(int(d), 2); double t = d - k;
            switch (species[j] + k) {
              case 0: rho += p[order[j % 6]] * t; break;
              case 1: rho -= t * t; [[fallthrough]];
              default: rho += p[k] + t * (p[k+1] + t * (p[k+2] + t * p[k+3])); } }
          return -std::sqrt(rho * rho + 1); }""",
    "complex numbers and struct copies": """
        struct Best { double d, x; int j; };
        DESCRIBE { std::complex<double> q = 0; Best all[n + 1]; all[0] = {9, p[0], -1};
          for (int j = 0; j < n; ++j) { std::complex<double> z(r[3*j], r[3*j+1]); q += z * z * z / std::abs(z);
            int k = j + 1; Best now = {length(r + 3*j), r[3*j+2], j};
            for (; k > 0 && all[k-1].d > now.d; --k) all[k] = all[k-1];
            all[k] = now; }
          out[0] = std::norm(q); out[1] = all[0].d * all[0].x; out[2] = all[n / 2].x * p[1] * all[n / 2].j; }""",
    "memset and memmove": """
        ENERGY { double a[3*n + 2], e = 0;
          for (int round = 0; round < 2 + center; ++round) { std::memset(a, 0, sizeof a);
            std::memcpy(a, r, 24 * n); a[3*n] += p[round]; std::memmove(a + 1, a, 8 * (3*n + 1));
            for (int k = 0; k <= 3*n; ++k) e += a[k] * a[k + 1] * (k + round); }
          return e; }""",
}
QUICK = ["compacted vector of structs", "early returns and breaks", "overwritten scratch"]
ATOMS = neighbourhoods()


def cases():
    return [pytest.param(name, marks=[] if name in QUICK else [pytest.mark.slow]) for name in CASES]


def assert_close(actual, expected, tolerance):
    actual, expected = (np.concatenate([np.ravel(x) for x in xs]) for xs in (actual, expected))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def directions(kernel):
    rng = np.random.default_rng(1)
    return {
        "r_dot": [rng.normal(size=r.shape) for r, _ in ATOMS],
        "parameters_dot": rng.normal(size=6),
        "out_bar": [rng.normal(size=kernel.outputs) for _ in ATOMS],
        "out_bar_dot": [rng.normal(size=kernel.outputs) for _ in ATOMS],
    }


def check_gradient(kernel, values, target=None):
    seeds = directions(kernel)["out_bar"]
    found = run(kernel, ATOMS, ["out", "r_bar", "parameters_bar"], {"out_bar": seeds}, target=target)

    def gradient(function, x):
        units = np.eye(x.size).reshape(x.size, *x.shape)
        return np.array([slope(lambda t, unit=unit: function(x + t * unit)) for unit in units])

    pairs = list(zip(ATOMS, seeds, strict=True))
    by_r = [gradient(lambda x, s=s, w=w: w @ values(x, s, PARAMETERS), r) for (r, s), w in pairs]
    by_parameters = gradient(lambda p: sum(w @ values(r, s, p) for (r, s), w in pairs), PARAMETERS)
    assert_close(found["out"], [values(r, s, PARAMETERS) for r, s in ATOMS], 1e-13)
    assert_close(found["r_bar"], by_r, 1e-8)
    assert_close([found["parameters_bar"]], [by_parameters], 1e-8)
    return found


@pytest.mark.parametrize("name", CASES)
def test_gradient_at_full_width(name, tmp_path):
    kernel = source(LENGTH + CASES[name])
    check_gradient(kernel, reference(kernel, tmp_path))
    mode = Mode(frozenset(["out", "r_bar", "parameters_bar"]), frozenset(["out_bar"]))
    assert compile_kernel(kernel, mode).info.width == host_target().width


@pytest.mark.parametrize("name", cases())
def test_other_modes_agree(name, tmp_path):
    kernel = source(LENGTH + CASES[name])
    values, given = reference(kernel, tmp_path), directions(kernel)
    first = check_gradient(kernel, values, host_target().with_width(1))
    assert_close(run(kernel, ATOMS, ["out"])["out"], first["out"], 1e-13)

    tangents = {key: given[key] for key in ("r_dot", "parameters_dot")}
    out_dot = run(kernel, ATOMS, ["out_dot"], tangents)["out_dot"]
    forwards = sum(u @ v for u, v in zip(given["out_bar"], out_dot, strict=True))
    backwards = sum(np.vdot(u, v) for u, v in zip(first["r_bar"], given["r_dot"], strict=True))
    assert forwards == pytest.approx(backwards + first["parameters_bar"] @ given["parameters_dot"], rel=1e-12)

    def moved(t):
        atoms = [(r + t * v, s) for (r, s), v in zip(ATOMS, given["r_dot"], strict=True)]
        seeds = [w + t * v for w, v in zip(given["out_bar"], given["out_bar_dot"], strict=True)]
        parameters = PARAMETERS + t * given["parameters_dot"]
        found = run(kernel, atoms, ["out", "r_bar", "parameters_bar"], {"out_bar": seeds}, parameters)
        return np.concatenate([x.ravel() for x in (*found["r_bar"], found["parameters_bar"])])

    second = run(kernel, ATOMS, ["r_bar_dot", "parameters_bar_dot"], given)
    assert_close([*second["r_bar_dot"], second["parameters_bar_dot"]], [slope(moved)], 1e-7)


@pytest.mark.parametrize("level", ["avx2", "sse2"])
@pytest.mark.parametrize("name", cases())
def test_older_processors(name, level, tmp_path):
    target = named_target(level)
    if missing_features(target):
        pytest.skip(f"this processor can't run {level}")
    kernel = source(LENGTH + CASES[name])
    check_gradient(kernel, reference(kernel, tmp_path), target)


def test_widens_for_arm():
    mode = Mode(frozenset(["out", "r_bar"]))
    code, info = kernel_object(source(LENGTH + CASES[QUICK[0]]), mode, named_target("aarch64"))
    assert info.width == 2
    assert int.from_bytes(code[18:20], "little") == 183  # The ELF machine number of AArch64.
