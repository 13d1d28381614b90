"""`precision="mixed"` against double precision, which other tests compare with LAMMPS."""

import copy

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk

import libdescriptor as ld
from benchmarks.common.lammps import potential_file
from benchmarks.mixed import drift
from libdescriptor.errors import KernelError
from tests.calculators import expansions, networks
from tests.calculators.cases import MODELS, STRUCTURES, assert_close, attach, diamond, dimer, models

FAR = np.array([3000.0, -5000.0, 7000.0])
HOT = diamond(2, rattle=0.1)


def in_mixed(calc):
    twin = copy.deepcopy(calc)
    twin.set(precision="mixed")
    return twin


def assert_agree(calc, structures, way=0):
    mixed = in_mixed(calc)
    for atoms in structures:
        atoms = atoms.copy()
        atoms.positions += FAR
        assert_close(mixed.get_forces(atoms), calc.get_forces(atoms), 1e-4)
        assert not np.array_equal(mixed.results["forces"], calc.results["forces"])
        for name in calc.results.keys() & {"energies", "stress"}:
            assert_close(mixed.results[name], calc.results[name], 1e-4 if way == 0 else 1e-3)
    assert (mixed._model.audit.way, mixed._model.audit.repeats) == (way, 0)


@pytest.mark.parametrize(
    "name",
    models(
        "silicon", among=("silicon", "tersoff/zbl", "tersoff/mod", "vashishta", "edip", "meam", "adp", "snap")
    ),
)
def test_potentials_far_from_the_origin(name):
    model = MODELS[name]
    assert_agree(model.build(), map(model.decorate, [HOT, *STRUCTURES.values()]))


@pytest.mark.slow
def test_learned_potentials(tmp_path):
    structures = [MODELS["sw"].decorate(x) for x in (HOT, STRUCTURES["tiny"])]
    assert_agree(ld.load(expansions.saved(tmp_path, "zbl.yace")), structures)
    nep = networks.MODELS["universal"]
    calc = nep.load(nep.save(tmp_path))
    assert_agree(calc, [networks.mixed(HOT, calc.species)])


@pytest.mark.slow
def test_a_fit_that_cancels_keeps_its_sums_in_64_bits():
    calc = ld.load(potential_file("Cu-PBE-core-rep.ace"))
    atoms = bulk("Cu", a=3.615, cubic=True).repeat(3)
    atoms.rattle(0.05, seed=1)
    assert_agree(calc, [atoms], way=1)


def edged(d, cutoff):
    return 1.0 + np.exp(0.01 / (d - cutoff))


def test_a_neighbour_that_rounds_onto_the_cutoff_is_dropped():
    cutoff, rng = 3.7711, np.random.default_rng(0)
    calc = ld.PairPotential(edged, cutoff, ["Si"], precision="mixed")
    gaps = np.concatenate([[1e-12, 3e-8], np.linspace(0, 2e-6, 200)])
    axes = rng.normal(size=(len(gaps), 3))
    ends = axes / np.linalg.norm(axes, axis=1)[:, None] * cutoff * (1 - gaps[:, None])
    energies = np.array([x["energy"] for x in calc.compute([Atoms("Si2", [[0, 0, 0], end]) for end in ends])])
    assert set(energies[gaps < 1e-7]) == {0.0}
    assert set(energies[gaps > 5e-7]) == {1.0}
    assert calc._model.audit.repeats == 0


def test_sums_with_charges():
    atoms = bulk("NaCl", "rocksalt", a=5.64, cubic=True).repeat(2)
    atoms.rattle(0.1, seed=1)
    pairs = ld.PairPotential(edged, 3.5, ["Na", "Cl"])
    assert_agree(pairs + ld.Coulomb({"Na": 1, "Cl": -1}), [atoms])


def test_changing_the_precision_gives_new_results():
    calc = ld.EnzymeSW()
    double = calc.get_forces(HOT)
    calc.set(precision="mixed")
    assert 0 < np.abs(calc.get_forces(HOT) - double).max() < 1e-4
    assert "differed from double by" in calc.explain()
    calc.set(precision="double")
    assert_close(calc.get_forces(HOT), double, 1e-13)


@pytest.mark.parametrize("quick", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_higher_derivatives(quick):
    atoms, calc, v = STRUCTURES["crystal"], ld.EnzymeSW(), np.sin(np.arange(24.0)).reshape(8, 3)
    calls = [lambda x: x.hvp(atoms, v), lambda x: x.get_hessian(atoms).toarray()]
    if not quick:
        calls = [
            lambda x: np.concatenate([np.ravel(y) for y in x.parameter_gradient(atoms, forces=v).values()]),
            lambda x: x.get_force_constants(atoms, rows=[0], order=3),
            lambda x: x.get_elastic_constants(atoms, relaxed=False),
        ]
    for call in calls:
        found, expected = call(in_mixed(calc)), call(calc)
        assert_close(found, expected, 1e-4)
        assert not np.array_equal(found, expected)


def test_energy_is_conserved_for_100_ps():
    assert abs(drift(attach(diamond(2), ld.EnzymeSW(precision="mixed")), 1.0)) < 0.1 * 1e-3 * units.eV


def test_relaxation():
    relaxed = ld.relax(HOT, ld.EnzymeSW(precision="mixed"), fmax=1e-3, cell=True)
    assert relaxed.info["converged"]
    assert np.abs(ld.EnzymeSW().get_forces(relaxed)).max() < 1.1e-3


def cancelling(d, big):
    return (np.sqrt(d * d + big * d) - np.sqrt(big * d)) * np.sqrt(big)


def test_a_model_that_needs_more_digits_gets_them():
    calc = ld.PairPotential(cancelling, 3.0, ["Si"], {"big": 1.0})
    mixed = in_mixed(calc)
    assert 0 < np.abs(mixed.get_forces(HOT) - calc.get_forces(HOT)).max() < 1e-5
    for each in calc, mixed:
        each.set(big=1e6)
    mixed.get_forces(dimer(4.0))  # This shows nothing, and neither do the forces of a perfect crystal.
    with pytest.warns(UserWarning, match="needs more digits.*computes in double"):
        mixed.get_forces(diamond(2))
    assert_close(mixed.get_forces(HOT), calc.get_forces(HOT), 1e-8)
    assert_close(mixed.compute(HOT)["forces"], calc.get_forces(HOT), 1e-8)


def assert_noticed(calc, first, then):
    mixed = in_mixed(calc)
    for atoms in first:
        mixed.get_forces(atoms)
    with pytest.warns(UserWarning, match="needs more digits"):
        assert_close(mixed.get_forces(then), calc.get_forces(then), 1e-8)
    return mixed


def test_a_gas_vouches_for_nothing():
    gas = HOT.copy()
    gas.set_cell(3 * gas.cell, scale_atoms=True)
    assert_noticed(ld.PairPotential(cancelling, 3.0, ["Si"], {"big": 1e6}), [gas], HOT)


@pytest.mark.slow
def test_a_new_pair_of_elements_is_audited_and_the_verdict_stands():
    calc = ld.PairPotential(cancelling, 3.0, ["Si", "C"], {"big": [[1.0, 1e6], [1e6, 1.0]]})
    carbon, alloy = HOT.copy(), HOT.copy()
    carbon.numbers[:] = alloy.numbers[::2] = 6
    mixed = assert_noticed(calc, [HOT, carbon], alloy)
    for atoms in [HOT] * 8 + [alloy]:
        assert_close(mixed.get_forces(atoms), calc.get_forces(atoms), 1e-8)


def test_later_calls_are_audited_now_and_then():
    calc = ld.PairPotential(cancelling, 3.0, ["Si"], {"big": 1e6})
    mixed = in_mixed(calc)
    mixed._model.audit.atoms = 64  # As after a structure that hid the fault.
    for _ in range(7):
        mixed.get_forces(HOT)
    with pytest.warns(UserWarning, match="needs more digits"):
        assert_close(mixed.get_forces(HOT), calc.get_forces(HOT), 1e-8)


def test_a_scan_of_a_parameter_is_audited_at_each_large_step():
    mixed = ld.PairPotential(cancelling, 3.0, ["Si"], {"big": 1.0}, precision="mixed")
    for step in range(9):
        mixed.set(big=1.01 + 0.01 * step)
    mixed.get_forces(HOT)
    mixed.set(big=1e6)
    with pytest.warns(UserWarning, match="needs more digits"):
        mixed.get_forces(HOT)


def shifted(d, big):
    return np.sqrt((big + np.cos(d)) ** 2) - big


@pytest.mark.slow
def test_energies_are_audited_too():
    calc = ld.PairPotential(shifted, 3.0, ["Si"], {"big": 1e6})
    assert_close(assert_noticed(calc, [], HOT).results["energies"], calc.results["energies"], 1e-8)


def checked(d):
    assert abs(np.sin(d) ** 2 + np.cos(d) ** 2 - 1) < 1e-12
    assert d > 1
    return np.sin(d)


@pytest.mark.slow
def test_an_assertion_that_only_floats_fail_is_no_error():
    calc = ld.PairPotential(checked, 3.0, ["Si"])
    mixed = in_mixed(calc)
    assert_close(mixed.get_forces(HOT), calc.get_forces(HOT), 1e-12)
    with pytest.raises(KernelError, match="test_mixed"):
        mixed.get_forces(dimer(0.5))


def steep(d, rate):
    return np.exp(rate / d) * np.exp(-0.99 * rate / d)


def test_an_overflow_costs_one_call_only():
    calc = ld.PairPotential(steep, 3.0, ["Si"], {"rate": 100.0})
    mixed = in_mixed(calc)
    before = mixed.get_forces(HOT)
    assert_close(mixed.get_forces(dimer(1.0)), calc.get_forces(dimer(1.0)), 1e-12)
    assert_close(mixed.get_forces(HOT), before, 1e-6)
    assert not np.allclose(mixed.get_forces(HOT), calc.get_forces(HOT), rtol=0, atol=1e-10)
    assert "repeated in 64 bits: 1" in mixed.explain()
    with pytest.raises(KernelError, match="not finite"):
        mixed.get_forces(dimer(0.1))


@pytest.mark.slow
def test_descriptors_and_their_layers():
    torch = pytest.importorskip("torch")
    from libdescriptor.torch import DescriptorModule

    soap = ld.SOAP(["Si"], 4.0, n_max=4, l_max=3)
    mixed, weights = in_mixed(soap), np.cos(np.arange(64.0 * soap.width)).reshape(64, -1)
    assert_close(mixed.compute(HOT), soap.compute(HOT), 1e-5)
    assert_close(mixed.vjp(HOT, weights), soap.vjp(HOT, weights), 1e-4)
    found = DescriptorModule(mixed)(torch.tensor(HOT.positions), HOT.numbers, HOT.cell.array, True).numpy()
    assert_close(found, mixed.compute(HOT), 1e-6)
    assert not np.allclose(found, soap.compute(HOT), rtol=1e-10, atol=0)


@pytest.mark.slow
def test_a_basis_too_dense_for_floats_gets_doubles():
    soap = ld.SOAP(["Si"], 5.0, n_max=11, l_max=0, sigma=0.5)
    with pytest.warns(UserWarning, match="soap.cpp needs more digits"):
        found = in_mixed(soap).compute(HOT)
    np.testing.assert_array_equal(found, soap.compute(HOT))
