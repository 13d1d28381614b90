"""Parts that are scaled and kept to some species, against the parts run apart on their own atoms."""

import pickle

import numpy as np
import pytest

from libdescriptor import Coulomb, EnzymeSW, InputError, PairPotential
from libdescriptor.calculators.hybrid import Hybrid, Share
from tests.calculators.cases import MODELS, STRUCTURES, assert_close, attach

SPECIES = ["Ar", "Ge", "Si"]


def repulsion(d, A):
    return A * np.exp(-d)


def pair(A=3.0):
    return PairPotential(repulsion, 4.0, SPECIES, {"A": np.broadcast_to(A, (3, 3))})


def mixture():
    atoms = STRUCTURES["crystal"].repeat((2, 1, 1))
    atoms.symbols[1::3] = "Ge"
    atoms.symbols[2::5] = "Ar"
    return atoms


def hybrid():
    shares = [Share(EnzymeSW(), 0.7), Share(MODELS["eam/fs"].build(), -1.5, [("Ge", "Ge")])]
    return Hybrid(SPECIES, [*shares, Share(pair(), 2.0, [("Si", "Ar"), ("Ar", "Ar")])])


def apart(atoms, quantity):
    """`quantity(calc, atoms)` has a row for each atom."""
    total = 2.0 * quantity(pair([[3, 0, 3], [0, 0, 0], [3, 0, 0]]), atoms, slice(None))
    for symbol, scale, calc in (("Si", 0.7, EnzymeSW()), ("Ge", -1.5, MODELS["eam/fs"].build())):
        own = atoms.symbols == symbol
        total[own] += scale * quantity(calc, atoms[own], own)
    return total


@pytest.mark.parametrize("name", ["energies", "forces", "stresses"])
def test_results_are_those_of_the_parts_on_their_own_atoms(name):
    atoms = mixture()
    expected = apart(atoms, lambda calc, own, _: calc.get_property(name, own))
    for calc in (hybrid(), pickle.loads(pickle.dumps(hybrid())), Hybrid(SPECIES, [Share(hybrid())])):
        assert_close(calc.get_property(name, atoms), expected, 1e-13)


@pytest.mark.slow
def test_second_derivatives():
    atoms, calc = mixture(), hybrid()
    v = np.random.default_rng(0).normal(size=(len(atoms), 3))
    expected = apart(atoms, lambda part, own, rows: part.hvp(own, v[rows]))
    assert_close(calc.hvp(atoms, v), expected, 1e-13)
    assert_close(calc.get_hessian(atoms) @ v.ravel(), expected.ravel(), 1e-13)


@pytest.mark.slow
def test_parameter_gradients_are_scaled():
    atoms = mixture()
    calc = Hybrid(SPECIES, [Share(EnzymeSW(), 0.7)])
    expected = EnzymeSW().parameter_gradient(atoms[atoms.symbols == "Si"])
    for name, value in expected.items():
        assert calc.parameter_gradient(atoms)[f"0.{name}"] == pytest.approx(0.7 * value, rel=1e-12)


def test_a_sum_keeps_the_shares():
    atoms = mixture()
    expected = hybrid().get_forces(atoms) + pair().get_forces(atoms)
    assert_close(attach(atoms, pair() + hybrid()).get_forces(), expected, 1e-13)


def test_check_sees_each_part_as_it_acts():
    calc = Hybrid(SPECIES, [Share(EnzymeSW()), Share(pair(), 2.0, [("Si", "Ar")])])
    (energy, _) = calc.check(mixture())
    assert f"the energy of Ar-Si jumps by {6 * np.exp(-4):.3g} eV at the cutoff" in energy


@pytest.mark.parametrize(
    ("share", "message"),
    [
        (lambda: Share(EnzymeSW(), 1.0, [("Si", "Ge")]), "can't act between Ge and Si"),
        (lambda: Share(EnzymeSW(), np.nan), "finite"),
        (lambda: Share(Coulomb(), 0.5), "Coulomb can't be scaled"),
    ],
)
def test_bad_shares(share, message):
    with pytest.raises(InputError, match=message):
        Hybrid(SPECIES, [share()])
