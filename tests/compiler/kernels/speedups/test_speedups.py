"""The passes find what they should, and change no result: against g++ and finite differences."""

import os

import numpy as np
import pytest
from ase.build import bulk

from libdescriptor import KernelError, Potential
from libdescriptor.compiler.kernels.code import compile_kernel
from tests.compiler.kernels.gangs import (
    HEAD,
    PARAMETERS,
    Failed,
    neighbourhoods,
    reference,
    request,
    run,
    slope,
    source,
)
from tests.compiler.kernels.speedups.random_nests import PREAMBLE, kernel_text
from tests.compiler.kernels.test_kernels_differentiate import assert_close, check_gradient, check_other_modes

EACH = "for (int j = 0; j < n; ++j)"
D = "length(r + 3 * j)"
HOISTED, SCRATCH, ONCE, TRIMMED = "Hoisted", "Growing vectors", "computed once", "end at the last"
CASES = {
    "a mixing rule and a shift": (
        f"""double e = 0; {EACH} {{ const double s = std::sqrt(p[center] * p[species[j]]);
        e += std::exp(-s * {D}) - std::exp(-s * p[5]); }} return e;""",
        [HOISTED],
    ),
    "a loop over parameters": (
        f"double e = 0; {EACH} e += series(p[species[j]]) * {D}; return e;",
        [HOISTED],
    ),
    "a table over a short loop": (
        f"""double e = 0; {EACH} for (int k = 0; k < 20; ++k) e += std::cos({D} * std::pow(p[1], 0.1 * k));
        return e;""",
        [HOISTED],
    ),
    "the intervals of a spline": (
        f"""double e = 0; {EACH} {{ const double d = {D}; const int m = std::min(std::max(int(d), 0), 4);
        e += p[m] + (d - m) * std::log(p[m + 1] / p[m]); }} return e;""",
        [HOISTED],
    ),
    "species kept in scratch": (
        f"""int kinds[n + 1], m = 0; double d[n + 1], e = 0;
        {EACH} if ({D} < 2) d[m] = {D}, kinds[m++] = species[j];
        for (int a = 0; a < m; ++a) e += std::erfc(p[kinds[a]]) * d[a]; return e;""",
        [HOISTED],
    ),
    "an entry that is infinite and unused": (
        f"""double e = 0; {EACH} if (p[species[j]] > 1) e += std::log(p[species[j]] - 1) * {D}; return e;""",
        [HOISTED],
    ),
    "vectors that grow together": (
        f"""std::vector<double> d; std::vector<std::array<double, 2>> u; double e = 0;
        {EACH} if ({D} < 2) d.push_back({D}), u.push_back({{r[3 * j], r[3 * j + 1]}});
        for (size_t a = 0; a < d.size(); ++a) for (size_t b = a + 1; b < d.size(); ++b)
            e += std::exp(-d[a]) * std::exp(-d[b]) * (u[a][0] * u[b][1] + u[b][0] * u[a][1]);
        for (double x : d) e += x; return e;""",
        [SCRATCH, ONCE],
    ),
    "a vector for each neighbour": (
        f"""double e = 0; {EACH} {{ std::vector<double> v;
        for (int k = 0; k < n; ++k) if (dot(r + 3 * j, r + 3 * k) > 0) v.push_back(r[3 * k] * r[3 * j]);
        if (!v.empty()) e += v.back() * v.front() / v.size(); }} return e;""",
        [SCRATCH],
    ),
    "a vector of all pairs": (
        f"""std::vector<double> v; double e = 0;
        {EACH} for (int k = 0; k < n; ++k) if (k != j) v.push_back(r[3 * k] * r[3 * j + 1]);
        for (double x : v) e += x * x; return e;""",
        [],
    ),
    "a vector whose capacity is used": (
        f"""std::vector<double> v; {EACH} v.push_back({D});
        return v.capacity() >= v.size() && n ? v[0] : -1;""",
        [],
    ),
    "an inner cutoff": (
        f"""double e = 0; {EACH} {{ if ({D} >= p[2]) continue;
        for (int k = j + 1; k < n; ++k) {{ const double d = length(r + 3 * k);
            if (d < p[2]) e += std::exp(1 / ({D} - p[2]) + 1 / (d - p[2])) * r[3 * j] * r[3 * k]; }} }}
        return p[0] * e;""",
        [ONCE, TRIMMED],
    ),
    "an exponent whose terms may be large": (
        f"""double e = 0;
        {EACH} for (int k = 0; k < j; ++k) e += std::exp(p[0] * (8 / (3 + r[3 * j]) + std::cos(r[3 * k])));
        return e;""",
        [ONCE],
    ),
    "scratch that the nest changes": (
        f"""double d[n + 1], e = 0; {EACH} d[j] = {D};
        {EACH} for (int k = 0; k < n; ++k) {{ e += std::exp(-d[k]); d[j] *= 0.9; }} return e;""",
        [],
    ),
}


def check_forces_where_lanes_agree(case, values):
    """Two gangs of near copies, and then one with a stranger."""
    rng = np.random.default_rng(2)
    (r, species), stranger = neighbourhoods([7, 7], seed=3)
    atoms = [(r + 1e-4 * rng.normal(size=r.shape), species) for _ in range(23)] + [stranger]
    found = run(case, atoms, ["out", "r_bar"])
    assert_close(found["out"], [values(*atom, PARAMETERS) for atom in atoms], 1e-13)
    v = rng.normal(size=r.shape)
    expected = [slope(lambda t, x=x, s=s: values(x + t * v, s, PARAMETERS)) for x, s in atoms]
    assert_close([np.vdot(x, v) for x in found["r_bar"]], expected, 1e-8)


def kernel(body):
    return source(f"{PREAMBLE} ENERGY {{ {body} }}")


@pytest.mark.parametrize("name", CASES)
def test_each_pass_acts_where_it_may_and_keeps_the_gradient(name, tmp_path):
    case, expected = kernel(CASES[name][0]), CASES[name][1]
    check_gradient(case, reference(case, tmp_path))
    said = compile_kernel(case, request(["out", "r_bar", "parameters_bar"], ["out_bar"])).info.explanation
    assert [x for x in (HOISTED, SCRATCH, ONCE, TRIMMED) if x in said] == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_other_modes_agree(name, tmp_path):
    check_other_modes(kernel(CASES[name][0]), tmp_path)


def seeds():
    first, last = map(int, os.environ.get("LIBDESCRIPTOR_TEST_KERNELS", "0-16").split("-"))
    return [pytest.param(seed, marks=[pytest.mark.slow] * (seed > 1)) for seed in range(first, last)]


@pytest.mark.parametrize("seed", seeds())
def test_random_nests(seed, tmp_path):
    case = source(kernel_text(seed))
    values = reference(case, tmp_path)
    check_gradient(case, values)
    check_forces_where_lanes_agree(case, values)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (f"double e = 0; {EACH} e += std::exp(p[6 * species[j]]) * r[j]; return e;", "'parameters'"),
        (
            f"std::vector<double> v; {EACH} if (r[j] > 0) v.push_back(r[j]); return v.data()[v.size()];",
            "never set",
        ),
        (
            f"double e = 0; {EACH} for (int k = 0; k <= n; ++k) e += r[j] * std::exp(r[3 * k]); return e;",
            "'r'",
        ),
    ],
)
def test_a_mistake_is_still_caught_after_its_code_has_moved(body, message):
    with pytest.raises(Failed, match=message):
        run(kernel(body), neighbourhoods(), ["out", "r_bar"])


def potential(tmp_path, body, parameters, **options):
    (tmp_path / "case.cpp").write_text(f"{HEAD}{PREAMBLE} ENERGY {{ {body} }}")
    return Potential(tmp_path / "case.cpp", 6.0, ["Cu", "Ni"], parameters, **options)


def alloy():
    atoms = bulk("Cu", a=3.6, cubic=True).repeat(2)
    atoms.symbols[::3] = "Ni"
    atoms.rattle(0.1, seed=0)
    return atoms


def test_a_shortcut_still_guards_a_root_of_parameters(tmp_path):
    body = f"""double e = 0; {EACH} {{ const double s = p[center] * p[species[j]];
        if (s != 0) e += std::sqrt(s) / {D}; }} return e;"""
    calc, atoms = potential(tmp_path, body, {"epsilon": [2.0, 0.0]}), alloy()
    gradient = calc.parameter_gradient(atoms)["epsilon"]
    assert gradient == pytest.approx([calc.get_potential_energy(atoms) / 2, 0], rel=1e-12)


def test_an_infinite_entry_that_is_used_is_an_error(tmp_path):
    calc = potential(tmp_path, f"double e = 0; {EACH} e += {D} / p[species[j]]; return e;", {"a": [1.0, 0.0]})
    with pytest.raises(KernelError, match="not finite"):
        calc.get_forces(alloy())


def test_near_neighbours_come_first_for_a_kernel_with_an_inner_cutoff(tmp_path):
    body = f"""double last = 0, steps_back = 0;
        {EACH} {{ if ({D} < last - 0.3) steps_back += 1 + std::exp(-last) * std::cos(last); last = {D}; }}
        return steps_back;"""
    assert np.all(potential(tmp_path, body, {}).get_potential_energies(alloy()) == 0)
