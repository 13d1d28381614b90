"""The passes find what they should, and change no result: against g++ and finite differences."""

import os

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk

from libdescriptor import KernelError, PairPotential, Potential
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
WEIGH_V = "double e = 0; for (double x : v) e = e / 2 + x * x; return e;"
COPY = "struct P { double a[2][2], b, c; } q = *reinterpret_cast<const P*>(p); double e = 0;"
HOISTED, SCRATCH, ONCE, TRIMMED = "Hoisted", "Growing vectors", "computed once", "end at the last"
CASES = {
    "a mixing rule and a shift": (
        f"""double e = 0; {EACH} {{ const double s = std::sqrt(p[center] * p[species[j]]);
        e += std::exp(-s * {D}) - std::exp(-s * p[5]); }} return e;""",
        [HOISTED],
    ),
    "even powers of a distance": (
        f"""double e = 0; {EACH} {{ const double d = {D}, x = p[0] / d, y = d * p[1];
        if (d < 2.5) e += std::pow(x, 6) - x * x + y * x + y / d + 1 / (y * y) + std::pow(y / 3, -4); }}
        return e;""",
        [],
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
    "a vector that starts full": (
        f"std::vector<double> v{{p[0], 2}}; {EACH} if ({D} < 2) v.push_back({D}); {WEIGH_V}",
        [SCRATCH],
    ),
    "a vector that starts with n elements": (
        f"std::vector<double> v(n, p[0]); {EACH} v.push_back({D}); {WEIGH_V}",
        [],
    ),
    "vectors that trade places": (
        f"std::vector<double> v, w; {EACH} {{ v.push_back({D}); v.swap(w); }} {WEIGH_V}",
        [],
    ),
    "iterators over pairs": (
        f"""struct Bond {{ double d, x; int kind; }}; std::vector<Bond> v; double e = 0;
        {EACH} if ({D} < 2) v.push_back({{{D}, r[3 * j], species[j]}});
        for (auto a = v.begin(); a != v.end(); ++a) for (auto b = a + 1; b != v.end(); ++b)
            e += std::exp(a->kind - a->d) * std::exp(b->kind - b->d) * a->x * b->x;
        return e;""",
        [SCRATCH, ONCE],
    ),
    "a vector of n distances": (
        f"""std::vector<double> d(n); double e = 0; {EACH} d[j] = {D};
        {EACH} for (int k = 0; k < j; ++k) e += std::exp(-d[k]) * d[j]; return e;""",
        [ONCE],
    ),
    "a copy of the parameters": (
        f"{COPY} {EACH} e += std::exp(q.a[center][species[j]] * q.b) * {D}; return e;",
        [HOISTED],
    ),
    "a copy of the parameters that changes": (
        f"""{COPY} {EACH} {{ e += std::exp(q.a[center][species[j]]) * {D}; q.a[1][species[j]] *= 0.9; }}
        return e;""",
        [],
    ),
    "lists of parameters": (
        f"""const double a[] = {{p[0], p[1]}}, b[] = {{p[2], 2 * p[3], p[center]}}; double e = 0;
        {EACH} e += std::sqrt(a[center] * a[species[j]]) * std::exp(-{D} / b[1 + species[j]]); return e;""",
        [HOISTED],
    ),
    "a list of parameters that changes": (
        f"""double a[] = {{p[0], p[1]}}, e = 0;
        {EACH} {{ e += std::exp(a[species[j]]) * {D}; if (r[j] > 0) a[0] = p[2]; }} return e;""",
        [],
    ),
    "a long chain of branches on parameters": (
        "double s = 1, e = 0;"
        + "".join(f"if (p[{i % 6}] > {i / 10 + 0.05}) s = s / 2 + std::exp(-p[1] * s);" for i in range(30))
        + f"{EACH} e += std::cos(s * {D}); return e;",
        [HOISTED],
    ),
    "a huge cap on a loop": (
        f"""const int most = p[5] > 1 ? 2000000000 : 3; double e = 0;
        {EACH} for (int k = 0; k < std::min(j, most); ++k) e += std::exp(r[3 * k]) * r[3 * j]; return e;""",
        [],
    ),
    "scratch that is set only where it is used": (
        f"""double d[n + 1], e = 0; {EACH} if (species[j]) d[j] = {D};
        {EACH} for (int k = 0; k < n; ++k)
            if (species[j] * species[k]) e += std::exp(-p[0] * (d[k] * d[k])) * r[3 * j];
        return e;""",
        [ONCE],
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


def test_a_pair_of_even_powers_takes_no_root_and_clears_nothing(tmp_path, monkeypatch):
    def lennard_jones(d, sigma):
        return (sigma / d) ** 12 - (sigma / d) ** 6

    monkeypatch.setenv("LIBDESCRIPTOR_DUMP", str(tmp_path))
    dimer = Atoms("Ar2", [(0, 0, 0), (0, 0, 2)])
    forces = PairPotential(lennard_jones, 3, ["Ar"], {"sigma": 2}).get_forces(dimer)
    assert forces[1, 2] == pytest.approx(3, rel=1e-14)
    (code,) = (path.read_text() for path in tmp_path.glob("*r_bar*.ir") if len(path.suffixes) == 1)
    assert "sqrt" not in code and code.count(" store ") <= 5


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


@pytest.mark.parametrize(
    "body",
    [
        f"v.push_back(1); const double& first = v[0]; {EACH} v.push_back({D}); return first + v.back();",
        f"const double* first = r; {EACH} {{ v.push_back({D}); if (!j) first = &v[0]; }} return *first;",
    ],
)
def test_an_address_that_is_kept_while_a_vector_grows_still_dangles(body):
    with pytest.raises(Failed, match="freed"):
        run(kernel(f"std::vector<double> v; {body}"), neighbourhoods([20]), ["out"])


@pytest.mark.parametrize("tested", ["p[0]", "kept[j]"])
def test_a_shortcut_keeps_the_slope_of_a_product_of_parameters(tested, tmp_path):
    case = kernel(
        f"""double e = 0, kept[n + 1]; {EACH} kept[j] = p[0];
        {EACH} {{ e += std::exp(p[2] * p[3]) * {D}; if ({tested} != 0) e += p[0] * p[1] * std::exp(-{D}); }}
        return e;"""
    )
    values, atoms, first = reference(case, tmp_path), neighbourhoods(), np.eye(6)[0]
    at = PARAMETERS * (1 - first)
    expected = slope(lambda t: sum(values(*atom, at + t * first)[0] for atom in atoms))
    assert run(case, atoms, ["parameters_bar"], parameters=at)["parameters_bar"][0] == pytest.approx(expected)


def test_tables_together_have_a_limit():
    terms = "+".join(f"std::cos(p[{i}] * a + b) * r[3 * j + {i % 3}]" for i in range(6))
    a, b = (f"std::min(std::max(int(999 * r[3 * j + {i}]), 0), 1999)" for i in range(2))
    case = kernel(f"double e = 0; {EACH} {{ const int a = {a}, b = {b}; e += {terms}; }} return e;")
    assert (compile_kernel(case, request(["out"])).info.derived_size or 0) < 1 << 20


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
