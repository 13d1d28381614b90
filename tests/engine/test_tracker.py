import numpy as np
import pytest
from ase import Atoms
from ase.stress import full_3x3_to_voigt_6_stress as voigt
from numpy.testing import assert_allclose, assert_array_equal

from libdescriptor.compiler.kernels.abi import KernelSource
from libdescriptor.engine.kernel import Kernel
from libdescriptor.engine.tracker import ENERGY, FORCES, STRESSES, Tracker
from libdescriptor.errors import InputError


def arrays(atoms):
    return atoms.positions, atoms.numbers, atoms.cell.array, atoms.pbc


def assert_fresh(tracker, atoms):
    results = tracker.calculate(*arrays(atoms), STRESSES)[1]
    expected = tracker.model.forces(tracker.model.neighbors_of([atoms]), virials=True)
    assert_allclose([results["energy"], results["free_energy"]], expected.energy[0], rtol=1e-12)
    assert_allclose(results["energies"], expected.energies, atol=1e-11)
    assert_allclose(results["forces"], expected.forces, atol=1e-11)
    assert_allclose(results["stress"], voigt(expected.virial[0]) / atoms.get_volume(), atol=1e-12)
    assert_allclose(results["stresses"], voigt(expected.virials) / atoms.get_volume(), atol=1e-12)
    return results


def test_every_change_in_place_is_seen(embedding, alloy):
    atoms, tracker = alloy(2), Tracker(embedding())
    assert tracker.state() is None
    assert tracker.changes(*arrays(atoms)) == ["positions", "numbers", "cell", "pbc"]
    first = assert_fresh(tracker, atoms)["forces"]
    kept = first.copy()
    for name, array, index, value in [
        ("positions", atoms.positions, (63, 2), np.nextafter(atoms.positions[63, 2], 0)),
        ("numbers", atoms.numbers, 63, 20 - atoms.numbers[63]),
        ("cell", atoms.cell.array, (1, 0), 0.1),
        ("pbc", atoms.pbc, 2, False),
    ]:
        assert tracker.calculate(*arrays(atoms)) == (0, None)
        array[index] = value
        assert tracker.changes(*arrays(atoms)) == [name]
        assert_fresh(tracker, atoms)
    del atoms[3]
    assert_fresh(tracker, atoms)
    for state, array in zip(tracker.state(), arrays(atoms), strict=True):
        assert_array_equal(state, array, strict=True)
    for parameters, cutoff in [([0.02, 0, -1, 0, 3.77], None), ([0.02, 0, -1, 0, 3.77], 5.0)]:
        tracker.model.set_parameters(parameters, cutoff)
        assert_fresh(tracker, atoms)
    assert_array_equal(first, kept)


def test_levels(embedding, alloy):
    atoms, tracker = alloy(), Tracker(embedding())
    energies = {"energy", "free_energy", "energies"}
    assert tracker.calculate(*arrays(atoms), ENERGY)[1].keys() == energies
    changed, results = tracker.calculate(*arrays(atoms), FORCES)
    assert (changed, results.keys()) == (0, energies | {"forces", "stress"})
    assert tracker.calculate(*arrays(atoms), ENERGY) == (0, None)
    tracker.reset()
    assert tracker.calculate(*arrays(atoms), ENERGY)[0]
    assert tracker.builds == 1
    atoms.pbc[2], atoms.cell[2] = False, 0
    assert tracker.calculate(*arrays(atoms), STRESSES)[1].keys() == energies | {"forces"}
    nothing = tracker.calculate(*arrays(Atoms()))[1]
    assert (nothing["energy"], nothing["forces"].shape) == (0.0, (0, 3))


def test_other_arrays_are_converted(embedding, alloy):
    atoms, tracker = alloy(), Tracker(embedding())
    tracker.calculate(*arrays(atoms))
    assert (
        tracker.changes(np.asfortranarray(atoms.positions), atoms.numbers.astype(np.uint8), atoms.cell, True)
        == []
    )
    assert tracker.changes(*(array.tolist() for array in arrays(atoms))) == []
    with pytest.raises(InputError, match="numbers must have shape"):
        tracker.calculate(atoms.positions, atoms.numbers[1:], atoms.cell.array, atoms.pbc)


def test_it_works_after_each_error(embedding, alloy):
    atoms, tracker = alloy(2), Tracker(embedding())
    for array, index, value, message in [
        (atoms.positions, (9, 1), np.nan, "finite.*atom 9"),
        (atoms.positions, (63, 0), -np.inf, "finite.*atom 63"),
        (atoms.positions, (5, 1), 1e300, "below 1e.*atom 5"),
        (atoms.positions, 1, atoms.positions[0], "atoms 0 and 1 coincide"),
        (atoms.numbers, 2, 32, "atom 2 is Ge"),
        (atoms.numbers, 2, 999, "atomic number 999"),
        (atoms.cell.array, 0, 0, "cell"),
        (atoms.cell.array, ..., atoms.cell.array / 20, "units"),
    ]:
        assert_fresh(tracker, atoms)
        good = array.copy()
        array[index] = value
        for _ in range(2):
            with pytest.raises(InputError, match=message):
                tracker.calculate(*arrays(atoms))
        assert tracker.state() is None
        array[:] = good


def test_lent_neighbours_stay_as_they_were(embedding, alloy):
    kernel = embedding()
    tracker, atoms, other = Tracker(kernel), alloy(), alloy(seed=1)
    assert_fresh(tracker, atoms)
    lent = tracker.neighbors(*arrays(other))
    values = kernel.values(lent)
    assert tracker.changes(*arrays(atoms)) == []
    assert_allclose(
        kernel.values(tracker.neighbors(*arrays(atoms))), kernel.values(kernel.neighbors_of([atoms]))
    )
    assert_fresh(tracker, alloy(2))
    assert_array_equal(kernel.values(lent), values)


def test_forces_fall_back_to_the_careful_code_once():
    text = """
    #include <cmath>
    extern "C" double energy(int n, const double* r, const int*, int, const double* p) {
        double sum = 0;
        for (int j = 0; j < n; ++j)
            sum += r[3 * j] * r[3 * j] + p[0] * std::sqrt(r[3 * j + 1] * r[3 * j + 1]);
        return sum;
    }
    """
    tracker = Tracker(Kernel(KernelSource("root.cpp", text, "energy", 1, 1, 2), ["H"], [0.0, 3.0]))
    for x, y, modes in [(2, 1, [True]), (2, 0, [True, False]), (1, 0, [True, False]), (1, 1, [True, False])]:
        forces = tracker.calculate(*arrays(Atoms("H2", [(0, 0, 0), (x, y, 0)])))[1]["forces"]
        assert_array_equal(forces, [(4 * x, 0, 0), (-4 * x, 0, 0)])
        assert [mode.plain_products for mode in tracker.model._code] == modes
