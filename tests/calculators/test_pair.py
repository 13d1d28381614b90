"""PairPotential, against sums over ASE's neighbour list."""

import pickle

import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.lj import LennardJones
from ase.neighborlist import neighbor_list

import libdescriptor as ld

SPECIES, CUTOFF = ["Si", "O"], 5.0
VALUES = {"A": [[30.0, 1800.0], [1800.0, 1400.0]], "rho": 0.3, "C": [[0.0, 13.0], [13.0, 17.0]]}
FORMULA = "A * std::exp(-d / rho) - C / std::pow(d, 6)"
FILES = {
    "by name": f"""// double pair(int) {{}}
        double pair(double d, double C, const double A, double rho) {{ return {FORMULA}; }}""",
    "own entries": f"""using namespace std;
        extern "C" double pair(double d, const double* p) {{
            const double A = p[0], rho = p[1], C = p[2];
            return {FORMULA};
        }}""",
    "whole": f"""#include "kernel.hpp"
        struct P {{ double rho, C[2][2], A[2][2]; }};
        static double pair(double d, int a, int b, const double* parameters) {{
            const P& p = ld::view<P>(parameters);
            const double A = p.A[a][b], rho = p.rho, C = p.C[a][b];
            return {FORMULA};
        }}
        #include "pair.hpp"
        """,
}


def buckingham(d, A, rho, C):
    return A * np.exp(-d / rho) - C / d**6


@pytest.fixture
def atoms():
    crystal = bulk("SiO", "rocksalt", a=4.4, cubic=True)
    crystal.rattle(0.08, seed=1)
    return crystal


def reference(atoms, shift=False, **changes):
    i, j, d = neighbor_list("ijd", atoms, CUTOFF)
    codes = (atoms.numbers == 8).astype(int)
    own = {k: np.broadcast_to(v, (2, 2))[codes[i], codes[j]] for k, v in (VALUES | changes).items()}
    return 0.5 * np.sum(buckingham(d, **own) - shift * buckingham(CUTOFF, **own))


@pytest.mark.parametrize("shift", [False, True])
def test_energy_and_parameter_gradient(atoms, shift):
    calc = ld.PairPotential(buckingham, CUTOFF, SPECIES, VALUES, shift=shift)
    assert calc.get_potential_energy(atoms) == pytest.approx(reference(atoms, shift), rel=1e-13)
    if shift:
        gradient, step = calc.parameter_gradient(atoms), np.array([[0, 1], [1, 0]])
        moved = reference(atoms, shift, C=VALUES["C"] + step) - reference(atoms, shift)
        assert np.sum(gradient["C"] * step) == pytest.approx(moved, rel=1e-11)
        np.testing.assert_array_equal(gradient["C"], gradient["C"].T)


def test_lennard_jones_equals_ases_and_survives_pickling():
    atoms = bulk("Ar", "fcc", a=5.2, cubic=True)
    atoms.rattle(0.1, seed=0)
    values = {"epsilon": 0.01, "sigma": 3.4}
    calc = ld.PairPotential(
        lambda r, sigma, epsilon: 4 * epsilon * ((sigma / r) ** 12 - (sigma / r) ** 6),
        8.0,
        ["Ar"],
        values,
        shift=True,
    )
    calc, peer = pickle.loads(pickle.dumps(calc)), LennardJones(**values, rc=8.0)
    for name in ("energy", "forces", "stress", "energies"):
        np.testing.assert_allclose(calc.get_property(name, atoms), peer.get_property(name, atoms), atol=1e-14)


@pytest.mark.parametrize(
    "form", ["by name", *(pytest.param(x, marks=pytest.mark.slow) for x in list(FILES)[1:])]
)
def test_each_form_of_cpp(atoms, form, tmp_path):
    (tmp_path / "pair.cpp").write_text("#include <cmath>\n" + FILES[form])
    calc = ld.PairPotential(tmp_path / "pair.cpp", CUTOFF, SPECIES, VALUES, shift=True)
    assert calc.get_potential_energy(atoms) == pytest.approx(reference(atoms, True), rel=1e-13)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"A": [[1, 2], [3, 4]]}, r"A\[0, 1\] is 2.0 and A\[1, 0\] is 3.0"),
        ({"A": [1, 2]}, r"'A' must be one number, or have shape \(2, 2\)"),
        ({"rh": 1}, "did you mean 'rho'"),
        ({"d": 1}, "gets distance as 'd'"),
    ],
)
def test_bad_parameters_are_refused(changes, message):
    with pytest.raises(ld.InputError, match=message):
        ld.PairPotential(buckingham, CUTOFF, SPECIES, VALUES | changes)


def test_a_change_must_stay_symmetric():
    with pytest.raises(ld.InputError, match="symmetric"):
        ld.PairPotential(buckingham, CUTOFF, SPECIES, VALUES).set(C=[[0, 1], [2, 0]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("double phi(double d) { return d; }", "there is no function 'pair'"),
        ("double pair(double d, int A, double rho, double C) { return d; }", "wrong arguments"),
        ("double pair(double d, double A, double rho, double C, double D) { return d; }", "needs 'D'"),
        ("double pair(double d, double A, double rho) { return d; }", "unknown parameter 'C'"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(text, message, tmp_path):
    (tmp_path / "pair.cpp").write_text(text)
    with pytest.raises(ld.Error, match=message):
        ld.PairPotential(tmp_path / "pair.cpp", CUTOFF, SPECIES, VALUES)
