"""ACE and MTP against LAMMPS, and their derivatives against differences."""

import json
import pickle

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.stress import voigt_6_to_full_3x3_strain

import libdescriptor as ld
from benchmarks.common.lammps import potential_file
from benchmarks.common.models import published
from libdescriptor.calculators.ace_products import Products
from libdescriptor.formats.mtp import read as read_mtp
from tests.calculators.cases import SHEAR, assert_close, dimer, strained
from tests.calculators.expansions import REFERENCES, bond, in_lammps, mtp, saved, structures, yace

QUICK = ["zbl.yace", "ours.mtp"]


def load(path):
    return ld.load(path, ["Si", "Ge"] if path.suffix == ".mtp" else None)


def assert_agrees(calculator, atoms, expected, tolerance=1e-9):
    for key, value in expected.items():
        scale = max(1.0, np.abs(value).max())
        np.testing.assert_allclose(calculator.get_property(key, atoms), value, rtol=0, atol=tolerance * scale)


def refitted(calculator):
    """Every fitted number moves, those that are 0 too."""
    random = np.random.default_rng(0)
    names = [name for name in calculator.parameters if "coeff" in name or name in ("E0", "prehc", "scaling")]
    calculator.set({x: random.normal(calculator.parameters[x], 0.01) for x in names})
    return calculator


@pytest.mark.parametrize("name", QUICK)
def test_results_are_those_stored_from_lammps(tmp_path, name):
    calculator = pickle.loads(pickle.dumps(load(saved(tmp_path, name))))
    for atoms, expected in zip(
        structures(["Si", "Ge"]), json.loads(REFERENCES.read_text())[name], strict=True
    ):
        assert_agrees(calculator, atoms, expected, 1e-8)


@pytest.mark.parametrize("name", QUICK)
def test_a_refitted_model_is_still_invariant_and_is_written_whole(tmp_path, name):
    calculator, atoms = refitted(load(saved(tmp_path, name))), structures(["Si", "Ge"])[1]
    calculator.write(tmp_path / name)
    turned = atoms.copy()
    turned.rotate(37, (1, 2, 3), rotate_cell=True)
    energies = calculator.get_property("energies", atoms)
    assert_close(load(tmp_path / name).get_property("energies", turned), energies, 1e-11)


@pytest.mark.parametrize("seed", range(10))
def test_shared_sub_products_give_the_plain_complex_products(seed):
    random = np.random.default_rng(seed)
    ls = random.integers(0, 4, 3)
    zeros = np.repeat(np.cumsum(2 * ls + 1) - ls, 2 * ls + 1)
    entries = [1.0, *random.normal(size=len(zeros))]
    A = {
        i: entries[zero + abs(i - zero)] + 1j * np.sign(i - zero) * entries[zero - abs(i - zero)]
        for i, zero in enumerate(zeros, 1)
    }
    terms = [sorted(random.integers(1, len(entries), random.integers(2, 8)).tolist()) for _ in range(60)]
    products = Products([0, *zeros.tolist()])
    products.add((tuple(term), index, 1.0) for index, term in enumerate(terms))
    for parts in products.polynomials.products.values():
        entries.append(sum(factor * entries[a] * entries[b] for a, b, factor in parts))
    found = np.zeros(len(terms))
    for a, b, index, factor in products.polynomials.terms:
        found[index] += factor * entries[a] * entries[b]
    assert_close(found, [np.prod([A[i] for i in term]).real for term in terms], 1e-13)


@pytest.mark.parametrize("name", [*QUICK, "linear.yace", "julia.yace", "plain.ace"])
@pytest.mark.slow
def test_lammps_agrees_before_and_after_a_refit(tmp_path, name):
    path = saved(tmp_path, name)
    calculator = load(path)
    for atoms in structures(calculator.species):
        assert_agrees(calculator, atoms, in_lammps(path, calculator.species, atoms), 1e-8)
    refitted(calculator)
    atoms = structures(calculator.species)[1]
    for ending in [path.suffix] if len(calculator.species) > 1 else [".ace", ".yace"]:
        calculator.write(path := tmp_path / f"new{ending}")
        expected = in_lammps(path, calculator.species, atoms)
        assert_agrees(calculator, atoms, expected, 1e-8)
        assert_agrees(load(path), atoms, expected, 1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("basis", ["RBShapeev", "RBTaylor", "BChebyshev_repuls"])
def test_each_radial_basis_of_mlip(tmp_path, basis):
    path = saved(tmp_path, "other.mtp", mtp(basis))
    for atoms in structures(["Si", "Ge"])[1:4]:
        assert_agrees(load(path), atoms, in_lammps(path, ["Si", "Ge"], atoms))


@pytest.mark.slow
def test_some_elements_alone_give_the_same_and_are_written(tmp_path):
    path, atoms = saved(tmp_path, "zbl.yace"), structures(["Si"])[1]
    calculator = ld.ACE(path, ["Si"])
    calculator.write(tmp_path / "Si.yace")
    for file in (path, tmp_path / "Si.yace"):
        assert_agrees(calculator, atoms, in_lammps(file, ["Si"], atoms), 1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("name", QUICK)
def test_second_derivatives_and_parameter_gradients(tmp_path, name):
    calculator, atoms, step = load(saved(tmp_path, name)), structures(["Si", "Ge"])[1], 1e-6
    random = np.random.default_rng(1)
    v = random.normal(size=(len(atoms), 3))
    moved = [Atoms(atoms.numbers, atoms.positions + x * v, cell=atoms.cell, pbc=True) for x in (step, -step)]
    change = (calculator.get_forces(moved[1]) - calculator.get_forces(moved[0])) / (2 * step)
    assert_close(calculator.get_hessian(atoms) @ v.ravel(), change.ravel(), 1e-6)

    strain = random.normal(size=6)
    tensor = voigt_6_to_full_3x3_strain(strain) - np.eye(3)
    ahead, behind = (calculator.get_stress(strained(atoms, x * tensor)) for x in (step, -step))
    constants = calculator.get_elastic_constants(atoms, relaxed=False)
    assert_close(constants @ strain, (ahead - behind) / (2 * step), 1e-6)

    gradient = calculator.parameter_gradient(atoms, forces=v)
    for key, value in dict(calculator.named()).items():
        direction, losses = random.normal(size=np.shape(value)), []
        for x in (step, -step, 0):
            calculator.set({key: value + x * direction})
            losses.append(calculator.get_potential_energy(atoms) + np.vdot(v, calculator.get_forces(atoms)))
        expected = (losses[0] - losses[1]) / (2 * step)
        assert np.vdot(gradient[key], direction) == pytest.approx(expected, rel=1e-5, abs=1e-5), key


@pytest.mark.slow
def test_elements_may_differ_in_their_numbers_of_densities(tmp_path):
    """LAMMPS writes past its arrays on such a file, so it is given a second density that has no weight."""
    bonds, atoms = [bond("ChebExpCos", "density", 4.6)] * 4, structures(["Si", "Ge"])[1]
    full = yace(["Si", "Ge"], [("FinnisSinclair", [1, 0.5])] * 2, bonds)
    short = yace(["Si", "Ge"], [("FinnisSinclair", [1, 0.5]), ("FinnisSinclair", [1])], bonds)
    head, _, rest = full.rpartition("0.9, 0.5]")
    expected = in_lammps(saved(tmp_path, "full.yace", head + "0, 0.5]" + rest), ["Si", "Ge"], atoms)
    assert_agrees(load(saved(tmp_path, "short.yace", short)), atoms, expected, 1e-8)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "pattern"), [(potential_file, "*.*ace"), (published, "*.*ace"), (published, "*.mtp")]
)
def test_every_published_model(tmp_path, folder, pattern):
    """The elements of an MTP are only labels."""
    paths = sorted(folder().glob(pattern))
    assert paths
    for path in paths:
        is_mtp = path.suffix == ".mtp"
        species = ["Nb", "Mo", "Ta", "W"][: len(read_mtp(path).form["types"])] if is_mtp else None
        calculator = ld.load(path, species)
        calculator.write(copy := tmp_path / path.name)
        crystal = strained(bulk("Cu", a=3.9).repeat((2, 2, 3)), SHEAR)
        crystal.rattle(0.15, seed=0)
        cases = [(path, x) for x in (crystal, dimer(1.48), dimer(2.4), Atoms("Si"))]
        for file, atoms in [*cases, (copy, crystal)]:
            atoms.symbols = np.resize(calculator.species, len(atoms))
            # pace interpolates between points that are 0.001 Å apart.
            assert_agrees(
                calculator, atoms, in_lammps(file, calculator.species, atoms), 1e-9 if is_mtp else 1e-6
            )
