"""Values against LAMMPS, DScribe and the definitions."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk

from libdescriptor import SOAP, Bispectrum, SymmetryFunctions, Xi
from tests.descriptors import formulas
from tests.descriptors.cases import REFERENCES, assert_close, mixed, reference
from tests.descriptors.make_references import FUNCTIONS, references

QUICK = {"Bispectrum-two-species", "SymmetryFunctions-resolved", "SOAP-poly"}


@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in REFERENCES]
)
def test_values_equal_the_peers(name):
    descriptor, atoms, expected = reference(name)
    # DScribe's basis is good to 2e-10 at n_max 8, and the files hold 13 digits.
    assert_close(descriptor.compute(atoms)[:2], expected, 1e-9 if name.startswith("SOAP") else 1e-11)
    assert len(set(descriptor.labels)) == descriptor.width == expected.shape[1]


@pytest.mark.slow
def test_the_stored_references_are_what_dscribe_gives():
    pytest.importorskip("dscribe")
    for name, case in references("dscribe").items():
        assert_close(REFERENCES[name]["values"], case["values"], 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SymmetryFunctions-resolved", "SOAP-poly", "Bispectrum-resolved"])
def test_blocks_go_by_atomic_number(name):
    descriptor, atoms, expected = reference(name, species=REFERENCES[name]["arguments"]["species"][::-1])
    assert_close(descriptor.compute(atoms)[:2], expected, 1e-9)
    assert descriptor.labels == reference(name)[0].labels


def test_labels_name_the_columns():
    functions = {"g4": FUNCTIONS["g4"][:2], "g1": None}
    assert SymmetryFunctions(["Si", "C"], 4, functions).labels == ["g4[0]", "g4[1]", "g1"]
    resolved = SymmetryFunctions(["Si", "C"], 4, functions, resolve_species=True).labels
    assert resolved[:5] == ["g1:C", "g1:Si", "g4[0]:C-C", "g4[1]:C-C", "g4[0]:C-Si"]
    assert Bispectrum("Si", 4, 2).labels == ["B(0,0,0)", "B(1,0,1)", "B(1,1,2)", "B(2,0,2)", "B(2,2,2)"]
    assert SOAP(["Si", "C"], 4, 1, 1).labels[:3] == ["p(0,0,0):C-C", "p(0,0,1):C-C", "p(0,0,0):C-Si"]
    order = ["000000", "000110", "100000", "000220", "000211", "100110", "100011", "200000", "110000"]
    assert Xi("Si", 4, 2).labels == [f"Xi({','.join(column)})" for column in order]


def test_widths():
    assert [SymmetryFunctions("Si", 4, name).width for name in ("set30", "set51")] == [30, 51]
    assert [Bispectrum("Si", 4, 8, diagonalstyle=style).width for style in range(4)] == [125, 35, 9, 55]
    assert [Xi("Si", 4, q).width for q in range(7)] == [1, 3, 9, 23, 51, 103, 196]


def set51():
    """Written out apart from the product's table."""
    g2 = [{"eta": eta / 0.529177**2, "Rs": 0} for eta in (0.001, 0.01, 0.02, 0.035, 0.06, 0.1, 0.2, 0.4)]
    g4 = [
        {"eta": eta / 0.529177**2, "zeta": zeta, "lambda": sign}
        for eta in (0.0001, 0.003, 0.008, 0.015, 0.025, 0.045, 0.08)
        for zeta in ((1, 2) if eta < 0.01 else (1, 2, 4, 16))
        for sign in (-1, 1)
        if (eta, zeta, sign) != (0.08, 16, -1)
    ]
    return [("g2", g2), ("g4", g4)]


def test_set51_equals_the_definition():
    atoms = bulk("Si", cubic=True)
    atoms.rattle(0.1, seed=1)
    expected = formulas.symmetry_functions(atoms, ["Si"], 5.0, set51())
    np.testing.assert_allclose(SymmetryFunctions(["Si"], 5.0, "set51").compute(atoms), expected, rtol=1e-12)


@pytest.mark.slow
def test_a_cutoff_for_each_pair_of_species():
    cutoff = [[4.3, 3.5], [3.5, 0.0]]
    expected = formulas.symmetry_functions(mixed(), ["Si", "C"], cutoff, FUNCTIONS.items())
    assert_close(SymmetryFunctions(["Si", "C"], cutoff, FUNCTIONS).compute(mixed()), expected, 1e-13)


@pytest.mark.parametrize("q", [2, pytest.param(15, marks=pytest.mark.slow)])
def test_xi_equals_the_definition(q):
    # A close neighbour tests the Bessel functions at small arguments, and two lie on axes.
    d = np.array([[0.1, 0.2, -0.3], [0, 0, 1.9], [-2.4, 0, 0], [1.3, -2.0, 0.8], [1.0, 2.5, 2.7]])
    descriptor = Xi(["Si", "C"], 4.0, q)
    chosen = np.arange(descriptor.width)[:: 1 + descriptor.width // 150]
    labels = descriptor.labels
    columns = [tuple(map(int, labels[i][3:-1].split(","))) for i in chosen]
    values = descriptor.compute(Atoms("Si3C3", [[0, 0, 0], *d]))[0]
    assert_close(values[chosen], formulas.xi(d, 4.0, columns), 1e-12)


def test_the_poly_weighting_makes_soap_continuous():
    descriptor = reference("SOAP-poly")[0]
    inside, outside = (
        descriptor.compute(Atoms("SiC", [[0, 0, 0], [0, 0, z]])) for z in (4.3 - 1e-5, 4.3 + 1e-5)
    )
    assert_close(inside, outside, 1e-13)


@pytest.mark.slow
def test_soap_keeps_its_digits_where_the_basis_is_ill_conditioned():
    import mpmath

    n_max, cutoff, eta, r = 12, 5, 2, mpmath.mpf("2.25")
    with mpmath.workdps(50):
        alpha = [mpmath.log(1000) / radius**2 for radius in mpmath.linspace(1, cutoff, n_max)]
        overlap = mpmath.matrix([[mpmath.gamma(1.5) / 2 / (a + b) ** 1.5 for a in alpha] for b in alpha])
        values, vectors = mpmath.eigsy(overlap)
        sums = [(mpmath.pi / (a + eta)) ** 1.5 * (1 + mpmath.exp(-a * eta / (a + eta) * r**2)) for a in alpha]
        c = vectors * mpmath.diag([x**-0.5 for x in values]) * vectors.T * mpmath.matrix(sums)
        expected = [float(c[n] * c[m] / mpmath.sqrt(2)) for n in range(n_max) for m in range(n, n_max)]
    dimer = Atoms("Si2", [[0, 0, 0], [2.25, 0, 0]])
    assert_close(SOAP(["Si"], cutoff, n_max, 0, 0.5).compute(dimer)[0], expected, 1e-9)
