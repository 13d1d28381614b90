import numpy as np
import pytest

from benchmarks.common.lammps import evaluate, potential_file
from benchmarks.si64.by_hand import HAND_PARAMETERS, Gangs, ScalarRoutine, hand_kernel
from benchmarks.si64.silicon import crystal

pytestmark = pytest.mark.slow


def test_baselines_equal_lammps():
    atoms = crystal(2, rattle=0.2)[:-3]  # Uneven counts, and a gang with dead lanes.
    expected = evaluate(atoms, ["pair_style sw", f"pair_coeff * * {potential_file('Si.sw')} Si"])

    routine = ScalarRoutine(atoms)
    np.testing.assert_allclose(routine.forces(atoms.positions), expected["forces"], rtol=0, atol=1e-11)
    assert routine.energy == pytest.approx(expected["energy"], rel=1e-13)
    for widened in (False, True):
        energies, forces = Gangs(atoms, *hand_kernel(widened), HAND_PARAMETERS).energies_and_forces()
        np.testing.assert_allclose(forces, expected["forces"], rtol=0, atol=1e-11)
        assert energies.sum() == pytest.approx(expected["energy"], rel=1e-13)
