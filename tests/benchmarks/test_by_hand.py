import numpy as np
import pytest

from benchmarks.si64.by_hand import HAND_PARAMETERS, Gangs, ScalarRoutine, hand_kernel
from benchmarks.si64.silicon import crystal, in_lammps

pytestmark = pytest.mark.slow


def test_baselines_equal_lammps():
    atoms = crystal(2, rattle=0.2)[:-3]  # Uneven counts, and a gang with dead lanes.
    with in_lammps(atoms) as lammps:
        expected = lammps.results()

    routine = ScalarRoutine(atoms)
    np.testing.assert_allclose(routine.forces(atoms.positions), expected["forces"], rtol=0, atol=1e-11)
    assert routine.energy == pytest.approx(expected["energy"], rel=1e-13)
    for widened in (False, True):
        gangs = Gangs(atoms, *hand_kernel(widened), HAND_PARAMETERS)
        np.testing.assert_allclose(gangs.forces(), expected["forces"], rtol=0, atol=1e-11)
        assert gangs.energies().sum() == pytest.approx(expected["energy"], rel=1e-13)
