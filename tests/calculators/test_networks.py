"""NEP and n2p2, against their own programs."""

import pickle

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.data import chemical_symbols

import libdescriptor as ld
from benchmarks.common.models import published
from benchmarks.common.networks import ATOMIC_UNITS, liquid_water
from tests.calculators.cases import SHEAR, STRUCTURES, assert_close, diamond, dimer, models, strained
from tests.calculators.networks import (
    MODELS,
    N2P2S,
    NEPS,
    UNITS,
    Nep,
    assert_agrees,
    in_lammps,
    in_nep_peer,
    mixed,
    results_of,
    stored,
    structures,
)
from tests.calculators.test_derivatives import assert_gradient_is_right, force_change, stress_changes

FAMILIES = ["universal", "range"]


def made(name, folder, **options):
    return MODELS[name].load(MODELS[name].save(folder), **options)


def perturbed(calc):
    rng = np.random.default_rng(0)
    calc.set({name: x + 0.05 * rng.normal(size=np.shape(x)) for name, x in calc.parameters.items()})
    return calc


@pytest.mark.parametrize("name", models(*NEPS[0], *N2P2S[0], "version 3", among=MODELS))
def test_results_equal_the_stored_ones_of_the_oracle(tmp_path, name):
    calc = made(name, tmp_path)
    for structure, atoms in structures(MODELS[name].symbols).items():
        assert_agrees(calc, atoms, stored(name, structure))


@pytest.mark.parametrize("name", FAMILIES)
def test_load_and_pickles_give_the_same_model(tmp_path, name):
    model = MODELS[name]
    calc = ld.load(model.save(tmp_path), **({} if isinstance(model, Nep) else UNITS))
    atoms = structures(model.symbols)["melt"]
    assert_agrees(calc, atoms, stored(name, "melt"))
    kept = pickle.dumps(perturbed(calc))
    for file in tmp_path.iterdir():
        file.unlink()
    np.testing.assert_array_equal(pickle.loads(kept).get_forces(atoms), calc.get_forces(atoms))


@pytest.mark.parametrize("name", ["flexible", "factors", "range"])
def test_results_ignore_the_order_of_atoms_and_follow_a_rotation(tmp_path, name):
    calc, rng = made(name, tmp_path), np.random.default_rng(1)
    for count in range(1, 20):
        atoms = Atoms(rng.choice(MODELS[name].symbols, count), rng.uniform(0, 7, (count, 3)))
        order, (rotation, _) = rng.permutation(count), np.linalg.qr(rng.normal(size=(3, 3)))
        other = Atoms(atoms.numbers[order], atoms.positions[order] @ rotation)
        expected = results_of(calc, atoms)
        assert_agrees(calc, other, expected | {"forces": expected["forces"][order] @ rotation})


@pytest.mark.parametrize("name", models("flexible", among=["flexible", "range"]))
def test_picking_elements_keeps_their_results(tmp_path, name):
    elements = ["Si", "Ge"] if name == "flexible" else ["Ge"]
    atoms = mixed(STRUCTURES["melt"], elements)
    expected = results_of(made(name, tmp_path), atoms)
    assert_agrees(calc := made(name, tmp_path, elements=elements), atoms, expected)
    with pytest.raises(ld.InputError, match="Sn"):
        calc.get_forces(Atoms("Sn"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["flexible", "typewise", "version 5", "two layers", "range", "every type"])
def test_the_oracle_reads_what_we_write(tmp_path, name):
    calc, atoms = perturbed(made(name, tmp_path)), structures(MODELS[name].symbols)["melt"]
    calc.write(tmp_path / "new")
    assert_agrees(calc, atoms, MODELS[name].oracle(tmp_path / "new", atoms))
    assert abs(calc.get_potential_energy(atoms) - stored(name, "melt")["energy"]) > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("name", ["flexible", "angles"])
def test_second_derivatives_and_parameter_gradients_equal_finite_differences(tmp_path, name):
    calc, rng = made(name, tmp_path), np.random.default_rng(0)
    straight = Atoms("Si3", [(0, 0, 0), (0, 0, 1.5), (0, 0, 3.1)])  # An angle has no slope there.
    for structure in (straight, diamond(), STRUCTURES["melt"]):
        atoms = mixed(structure, MODELS[name].symbols)
        v = rng.normal(size=(len(atoms), 3))
        assert_close(calc.get_hessian(atoms) @ v.ravel(), -force_change(calc, atoms, v).ravel(), 1e-6)
    assert_close(calc.get_elastic_constants(atoms, relaxed=False), stress_changes(calc, atoms), 1e-6)
    assert_gradient_is_right(calc, atoms, energy=0.7, forces=v, stress=100 * rng.normal(size=6))


@pytest.mark.slow
def test_every_element_has_gpumds_radius_and_repulsion(tmp_path):
    model = Nep(
        symbols=tuple(chemical_symbols[1:95]), zbl="1 4 0.8", cutoff="5 4.5 90 60", sizes=(0, 0, 0, 0)
    )
    path = model.save(tmp_path)
    positions = [(8 * (i // 10), 8 * (i % 10), z) for i in range(94) for z in (0, 0.6)]
    atoms = Atoms(np.repeat(np.arange(1, 95), 2), positions, cell=[80, 80, 20], pbc=True)
    expected = model.oracle(path, atoms)["forces"]
    np.testing.assert_allclose(ld.NEP(path).get_forces(atoms)[:, 2], expected[:, 2], rtol=1e-8)


def awkward(crystal):
    """A rattled and sheared cell, a dimer within the reach of ZBL, and a lone atom."""
    crystal = strained(crystal, SHEAR)
    crystal.rattle(0.1, seed=1)
    return crystal, dimer(1.3, crystal.numbers[[0, 1]]), Atoms(crystal.numbers[:1])


@pytest.mark.slow
def test_every_published_nep():
    paths = sorted(published().glob("*nep*.txt"))
    assert len(paths) >= 3
    for path in paths:
        calc, crystal = ld.load(path), bulk("Cu", a=4.3, cubic=True).repeat(2)
        crystal.symbols = np.resize(calc.species, len(crystal))
        for atoms in awkward(crystal):
            assert_agrees(calc, atoms, in_nep_peer("calorine", path, atoms))


@pytest.mark.slow
def test_every_published_n2p2():
    folders = sorted(path.parent for path in published().glob("*/input.nn"))
    assert len(folders) >= 2
    for folder in folders:
        calc = ld.load(folder, **ATOMIC_UNITS)
        for atoms in awkward(liquid_water() if "O" in calc.species else mixed(diamond(2), calc.species)):
            expected = in_lammps(folder, atoms, calc.species, calc.cutoff + 0.01, ATOMIC_UNITS)
            assert_agrees(calc, atoms, expected)
