"""The bridge to LAMMPS is an oracle for other tests, so it is checked against ASE's own potential."""

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, fcc111
from ase.calculators.lj import LennardJones

from benchmarks.common.lammps import Lammps, evaluate
from benchmarks.common.worker import WorkerError

pytestmark = pytest.mark.slow

PAIR = ["pair_style lj/cut 5.0", "pair_coeff * * 0.4 2.3", "pair_modify shift yes"]


def sheared(matrix):
    atoms = bulk("Cu").repeat((2, 2, 1))
    atoms.rattle(0.1, seed=1)
    atoms.cell = np.array(matrix) @ atoms.cell
    return atoms


def slab():
    atoms = fcc111("Cu", (2, 2, 3))
    atoms.rattle(0.1, seed=1)
    atoms.rotate(40, (1, 2, 3), rotate_cell=True)
    return atoms


STRUCTURES = {
    "on the faces": bulk("CuAu", "rocksalt", a=5.1).repeat(2),
    "skewed": sheared([[1, 0, 0], [3, 1, 0], [0, -2, 1]]),
    "left-handed": sheared([[0, 1, 0], [1, 0, 0], [0, 0, 1]]),
    "slab": slab(),
    "wire": Atoms("Cu2", [(0, 0, 0), (1, 1.5, 2)], cell=[0, 3, 0], pbc=(False, True, False)),
    "cluster": Atoms("CuAuCu", [(0, 0, 0), (2.5, 0, 0), (-1, -2, -1)]),
}


@pytest.mark.parametrize("name", STRUCTURES)
def test_results_equal_ases(name):
    atoms = STRUCTURES[name]
    expected = LennardJones(epsilon=0.4, sigma=2.3, rc=5.0)
    expected.calculate(atoms)

    actual = evaluate(atoms, PAIR)

    assert ("stress" in actual) == (atoms.cell.rank == 3)
    for key, value in actual.items():
        np.testing.assert_allclose(value, expected.results[key], rtol=1e-11, atol=1e-11, err_msg=key)


def test_velocities_arrive_and_atoms_move():
    atoms = bulk("Cu", cubic=True).repeat(2)
    atoms.set_velocities(np.random.default_rng(1).normal(0, 0.002 / units.fs, (len(atoms), 3)))
    with Lammps(atoms, [*PAIR, "fix md all nve"]) as lammps:
        lammps.run(0)
        # LAMMPS's unit of kinetic energy has eight digits.
        assert lammps.thermo("ke") == pytest.approx(atoms.get_kinetic_energy(), rel=1e-6)
        assert lammps.run(20) > 0
        assert np.abs(lammps.results()["forces"]).max() > 0.1


def test_an_error_carries_lammpss_message_and_the_next_call_works():
    atoms = STRUCTURES["cluster"]
    with pytest.raises(WorkerError, match="Unrecognized pair style"):
        evaluate(atoms, ["pair_style nonsense"])
    assert evaluate(atoms, PAIR)["energy"] < 0
