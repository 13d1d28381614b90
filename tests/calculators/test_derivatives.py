"""Second derivatives and parameter gradients, against finite differences of our forces."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.optimize import BFGS
from ase.units import GPa

from libdescriptor import EnzymeSW, InputError
from tests.calculators.cases import (
    MODELS,
    SHEAR,
    STRUCTURES,
    assert_close,
    attach,
    diamond,
    dimer,
    models,
    strained,
)

VOIGT = [(0, 0), (1, 1), (2, 2), (1, 2), (0, 2), (0, 1)]
SMOOTH = ("silicon", "sw", "tersoff", "eam/fs", "snap", "chem")
SMOOTH += ("vashishta", "edip")


def slope(function, step=1e-5):
    """Central differences: with these steps, good to about 1e-8."""
    return (function(step) - function(-step)) / (2 * step)


def force_change(calc, atoms, direction):
    def forces(step):
        moved = atoms.copy()
        moved.positions += step * direction
        return calc.get_forces(moved)

    return slope(forces, 1e-6)


def stress_changes(calc, atoms, relax=False):
    def stress(i, j, step):
        strain = np.zeros((3, 3))
        strain[i, j] += step / 2
        strain[j, i] += step / 2
        moved = attach(strained(atoms, strain), calc)
        if relax:
            BFGS(moved, logfile=None).run(fmax=1e-9)
        return moved.get_stress()

    return np.array([slope(lambda step, i=i, j=j: stress(i, j, step)) for i, j in VOIGT]).T


@pytest.mark.parametrize("name", models("silicon", "tersoff", "eam/fs", among=(*SMOOTH, "meam", "adp")))
def test_second_derivatives_equal_finite_differences(name):
    model = MODELS[name]
    calc = model.build()
    for structure in (diamond(), dimer(2.33), *STRUCTURES.values()):
        atoms = model.decorate(structure)
        size = 3 * len(atoms)
        expected = -np.array([force_change(calc, atoms, row.reshape(-1, 3)).ravel() for row in np.eye(size)])
        hessian = calc.get_hessian(atoms).toarray()
        assert_close(hessian, expected, 1e-7)
        assert_close(hessian, hessian.T, 1e-13)
        assert np.abs(hessian.reshape(size, -1, 3).sum(axis=1)).max() < 1e-12 * np.abs(hessian).max()

        v = np.cos(np.arange(size)).reshape(-1, 3)
        assert_close(calc.hvp(atoms, v).ravel(), hessian @ v.ravel(), 1e-12)
        if atoms.pbc.all():
            assert_close(calc.get_elastic_constants(atoms, relaxed=False), stress_changes(calc, atoms), 1e-6)


@pytest.mark.parametrize("atoms", [bulk("Si", a=5.431), diamond(3)], ids=["primitive", "supercell"])
def test_elastic_constants_of_silicon(atoms):
    C = EnzymeSW().get_elastic_constants(atoms) / GPa
    assert [C[0, 0], C[0, 1], C[3, 3]] == pytest.approx([151.4, 76.4, 56.4], abs=0.05)
    assert np.abs(C[:3, 3:]).max() < 1e-8


def test_relaxed_constants_of_a_stressed_cell_with_a_free_atom():
    calc = EnzymeSW()
    slab = strained(diamond((1, 1, 2)), SHEAR)
    slab.cell[2, 2] += 14
    slab += Atoms("Si", [[1, 1, 17]])
    for atoms in (strained(diamond(), SHEAR), slab):
        atoms.calc = calc
        BFGS(atoms, logfile=None).run(fmax=1e-9)
        assert_close(calc.get_elastic_constants(atoms), stress_changes(calc, atoms, relax=True), 2e-5)


def test_relaxed_constants_warn_away_from_equilibrium():
    with pytest.warns(UserWarning, match="relax the positions first") as caught:
        EnzymeSW().get_elastic_constants(diamond(rattle=0.05))
    assert caught.pop(UserWarning).filename == __file__


def test_force_constants_give_phonopys_own_frequencies():
    phonopy = pytest.importorskip("phonopy")
    crystal, calc = bulk("Si", a=5.431), EnzymeSW()
    cell = phonopy.structure.atoms.PhonopyAtoms(
        ["Si", "Si"], cell=crystal.cell[:], positions=crystal.positions
    )
    phonon = phonopy.Phonopy(cell, 3 * np.eye(3, dtype=int), primitive_matrix=np.eye(3))

    def frequencies():
        phonon.run_qpoints([[0.5, 0, 0.5], [0.1, 0.2, 0.3]])
        return phonon.qpoints.frequencies.copy()

    phonon.generate_displacements(distance=1e-4, is_plusminus=True)
    phonon.forces = [
        calc.get_forces(Atoms(each.symbols, each.positions, cell=each.cell, pbc=True))
        for each in phonon.supercells_with_displacements
    ]
    phonon.produce_force_constants()
    expected, constants = frequencies(), phonon.force_constants.copy()
    assert_close(calc.get_force_constants(phonon.supercell), constants, 1e-6)
    for rows in (None, phonon.primitive.p2s_map):
        phonon.force_constants = calc.get_force_constants(phonon.supercell, rows)
        assert_close(frequencies(), expected, 1e-6)


def assert_gradient_is_right(calc, atoms, step=1e-6, **weights):
    def loss(name, value):
        calc.set({name: value})
        total = weights.get("energy", 1.0) * calc.get_potential_energy(atoms)
        return total + sum(
            np.vdot(weights[k], calc.get_property(k, atoms)) for k in ("forces", "stress") if k in weights
        )

    gradient, start = calc.parameter_gradient(atoms, **weights), dict(calc.parameters)
    assert list(gradient) == list(start)
    for name, value in start.items():
        assert np.shape(gradient[name]) == np.shape(value)
        if name in ("m", "tol"):
            assert not np.any(gradient[name])
            continue
        # Relative steps leave alone the zeros that stand for "unused" and "hard step".
        direction = (value if np.any(value) else 1.0) * np.cos(np.arange(np.size(value))).reshape(
            np.shape(value)
        )
        direction = calc.named().unflatten(calc.named().tangent({name: direction}))[name]  # Ties hold.
        expected = slope(lambda h, n=name, v=value, d=direction: loss(n, v + h * d), step)
        size = abs(loss(name, value))
        assert np.vdot(gradient[name], direction) == pytest.approx(
            expected, rel=1e-6, abs=1e-8 * (1 + size)
        ), name


@pytest.mark.parametrize("name", models("silicon", "tersoff", "eam/fs", among=SMOOTH))
def test_parameter_gradient_equals_finite_differences(name):
    model, rng = MODELS[name], np.random.default_rng(0)
    calc = model.build()
    for atoms in map(model.decorate, (STRUCTURES["melt"], STRUCTURES["tiny"])):
        forces, stress = rng.normal(size=(len(atoms), 3)), 100 * rng.normal(size=6)
        assert_gradient_is_right(calc, atoms, energy=0.7, forces=forces, stress=stress)
        assert_gradient_is_right(calc, atoms, energy=0, stress=stress)
        assert_gradient_is_right(calc, atoms, energy=-2)
    assert_gradient_is_right(calc, model.decorate(dimer(2.33)), forces=rng.normal(size=(2, 3)))


@pytest.mark.slow
def test_meams_gradient_passes_through_its_reference_structures():
    """Its table's rounding errors call for a longer step."""
    model, rng = MODELS["meam"], np.random.default_rng(0)
    for atoms in map(model.decorate, (STRUCTURES["melt"], dimer(2.33))):
        assert_gradient_is_right(
            model.build(), atoms, 2e-5, energy=0.7, forces=rng.normal(size=(len(atoms), 3))
        )


def test_tersoff_gamma_has_a_gradient_at_0():
    calc, atoms = MODELS["tersoff"].build(), MODELS["tersoff"].decorate(STRUCTURES["melt"])
    calc.set(n=1, gamma=0)
    gradient, step, energies = calc.parameter_gradient(atoms)["gamma"].sum(), 1e-6, []
    for steps in range(3):  # One-sided, as gamma can't be negative.
        calc.set(gamma=steps * step)
        energies.append(calc.get_potential_energy(atoms))
    assert gradient == pytest.approx(np.dot([-1.5, 2, -0.5], energies) / step, rel=1e-7)


def test_no_atoms():
    calc, atoms = EnzymeSW(), Atoms(cell=[5, 5, 5], pbc=True)
    assert calc.hvp(atoms, np.zeros((0, 3))).shape == (0, 3)
    assert calc.get_hessian(atoms).shape == (0, 0)
    assert not calc.get_elastic_constants(atoms).any()
    assert not any(calc.parameter_gradient(atoms).values())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda calc: calc.hvp(diamond(), np.ones(24)), r"v must have shape \(8, 3\)"),
        (lambda calc: calc.hvp(diamond(), np.full((8, 3), np.nan)), "v must be finite"),
        (lambda calc: calc.get_hessian("Si.xyz"), "expected an ase.Atoms"),
        (lambda calc: calc.get_hessian(), "expected an ase.Atoms"),
        (lambda calc: calc.get_elastic_constants(dimer(2.3)), "volume"),
        (lambda calc: calc.parameter_gradient(dimer(2.3), stress=np.ones(6)), "volume"),
        (lambda calc: calc.parameter_gradient(diamond(), stress=np.eye(3)), r"stress must have shape \(6,\)"),
        (lambda calc: calc.parameter_gradient(diamond(), energy=np.inf), "energy must be finite"),
        (lambda calc: calc.get_force_constants(diamond(), rows=[8]), "from 0 to 7"),
        (lambda calc: calc.get_force_constants(diamond(12)), "GiB: pass rows="),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(InputError, match=message):
        call(EnzymeSW())
