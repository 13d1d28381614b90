"""Calculators and descriptors on a device equal those on the CPU."""

import pickle

import numpy as np
import pytest

import libdescriptor as ld
from libdescriptor.engine.results import Tangents
from tests.calculators.cases import MODELS, attach
from tests.calculators.electrostatics import salt
from tests.descriptors.cases import custom
from tests.engine.device.twins import SHAPES, assert_same, assert_same_results, mixed, noise, on, results
from tests.training.cases import DATA
from tests.training.test_lost import collided

CRYSTAL = SHAPES["crystal"]
SALT = mixed(CRYSTAL, ["Na", "Cl"])
SALT.set_initial_charges(noise(8) - noise(8).mean())


def morse(d, D, r0):
    return D * ((1 - np.exp(r0 - d)) ** 2 - 1)


def derivatives(calc, atoms):
    weights = noise(len(atoms), 3)
    return calc.hvp(atoms, weights), calc.parameter_gradient(atoms, 0.7, weights, noise(6))


def test_second_derivatives_and_parameter_gradients(device):
    calc = ld.EnzymeSW()
    twin = on(device, calc)
    for atoms in (CRYSTAL, SHAPES["tiny"], SHAPES["several bins"]):
        assert_same(derivatives(twin, atoms), derivatives(calc, atoms))
    for each in (calc, twin):
        each.set(sigma=2.2)
    assert_same(derivatives(twin, CRYSTAL), derivatives(calc, CRYSTAL))


def test_what_stays_on_the_cpu_is_right(device):
    calc, atoms = ld.EnzymeSW(), CRYSTAL.copy()
    atoms.set_momenta(noise(8, 3))
    twin = on(device, calc)
    assert_same(twin.get_hessian(atoms).toarray(), calc.get_hessian(atoms).toarray())
    assert_same(twin.get_heat_flux(atoms), calc.get_heat_flux(atoms))
    assert_same(*(x.get_elastic_constants(atoms, relaxed=False) for x in (twin, calc)))


def test_results_are_kept_and_the_option_is_stored(device):
    atoms = attach(CRYSTAL, ld.EnzymeSW(device=device))
    energy, kept = atoms.get_potential_energy(), atoms.calc.results
    atoms.get_forces()
    assert atoms.calc.results is kept and atoms.calc.atoms == CRYSTAL
    atoms.positions[0] += 0.01
    assert atoms.calc.check_state(atoms) == ["positions"]
    assert atoms.get_potential_energy() != energy
    copy = pickle.loads(pickle.dumps(atoms.calc))
    assert copy.device == device and "On a device" in copy.explain()
    copy.set(device="cpu")
    assert_same(copy.get_forces(atoms), atoms.get_forces())


def test_a_sum_with_a_pair_term_and_a_mesh(device):
    pairs = ld.PairPotential(morse, 5.0, ["Cl", "Na"], {"D": [[0.3, 0.2], [0.2, 0.1]], "r0": 2.5})
    calc = ld.Coulomb({"Na": 1, "Cl": -1}, method="mesh") + pairs
    molecule = salt(1)
    molecule.pbc = False
    twin = assert_same_results(calc, device, [salt(1), molecule, salt(2)])
    assert_same(twin.compute([salt(1), molecule]), calc.compute([salt(1), molecule]))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["charges by atom", "hybrid"])
def test_pair_terms_that_read_values_or_are_scaled_and_idle(device, name):
    script = [
        "pair_style hybrid/scaled 2 lj/cut 6 -0.5 coul/dsf 0.2 5",
        "pair_coeff * * coul/dsf",
        "pair_coeff 2 2 lj/cut 0.1 2",
    ]
    calc = (
        ld.from_lammps(script, ["Na", "Cl"]) if name == "hybrid" else ld.Coulomb(SALT.get_initial_charges())
    )
    twin = assert_same_results(calc, device, [SALT])
    assert_same(*(x.parameter_gradient(SALT, 0.7, noise(8, 3), noise(6)) for x in (twin, calc)))
    other = SALT.copy()
    other.set_initial_charges(SALT.get_initial_charges()[::-1])
    assert_same(twin.get_forces(other), calc.get_forces(other))


def test_a_descriptor(device, tmp_path):
    descriptor = custom(tmp_path)
    twin, batch = on(device, descriptor), [mixed(atoms, ["Si", "C"]) for atoms in SHAPES.values()]
    weights = [noise(len(atoms), 3) for atoms in batch]
    assert_same(twin.compute(batch), descriptor.compute(batch))
    wrt = ("positions", "strain", "parameters")
    assert_same(twin.vjp(batch, weights, wrt), descriptor.vjp(batch, weights, wrt))
    assert not any(request.function == "kernel" for x in twin._kernels.values() for request in x._code)


@pytest.mark.slow
def test_every_derivative_of_a_kernel(device, tmp_path):
    batch = [mixed(SHAPES[name], ["Si", "C"]) for name in ("tiny", "empty", "slab")]
    moves, strains, weights = noise(10, 3), noise(3, 3, 3), noise(10, 3)[::-1]
    found = []
    for each in (custom(tmp_path, device=device), custom(tmp_path)):
        kernel, tangents = each._kernel(frozen=()), Tangents(moves, strains, noise(4))
        neighbors = kernel.neighbors_of(batch)
        found.append(
            [
                kernel.jvp(neighbors, tangents),
                kernel.vjp_tangent(neighbors, tangents, weights, moves, parameters=True),
                kernel.fitting_gradient(neighbors, moves, strains, weights),
                kernel.gradient_along_two(neighbors, moves, weights),
                each.jacobian(batch[0]).toarray(),
            ]
        )
    assert_same(*found)


def test_mixed_precision(device):
    calc, atoms = MODELS["silicon"].build(), SHAPES["several bins"].copy()
    atoms.positions += 3000
    found, expected = results(on(device, calc, precision="mixed"), atoms), results(calc, atoms)
    assert_same(found, expected, 1e-4)
    assert np.abs(found["forces"] - expected["forces"]).max() > 1e-9


@pytest.mark.slow
def test_a_trained_model_warns_of_extrapolation(device):
    calc = ld.NeuralPotential.load(DATA / "model-v1-envelope.npz")
    twin, found = on(device, calc), []
    for each in (calc, twin):
        with pytest.warns(ld.ExtrapolationWarning, match="atom 2[01] is outside .*: a neighbour is closer"):
            found.append(each.get_forces(collided()))
    assert_same(*found)
