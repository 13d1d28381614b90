"""The search for holes, on springs whose holes are known."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule

import libdescriptor as ld
from libdescriptor.training.anchors import Anchors
from libdescriptor.training.frames import Frame
from libdescriptor.training.loss import Prediction
from libdescriptor.training.scouts import Scouts

BOND, DEPTH = 1.32, 5.0


def morse_with_a_hole(d, hole):
    return 5.0 * ((1 - np.exp(-2.0 * (d - 1.32))) ** 2 - 1) - hole * np.exp(-(((d - 1.85) / 0.15) ** 2))


def potential(hole):
    return ld.PairPotential(morse_with_a_hole, cutoff=5.0, species=["O"], parameters={"hole": hole})


def dimer(length):
    atoms = Atoms("O2", [(0, 0, 0), (0, 0, length)])
    return Frame(atoms, potential(0.0).get_potential_energy(atoms), None, None, "a dimer")


def finds(hole, lengths):
    data = [dimer(x) for x in lengths]
    scouts = Scouts(Anchors(data[:1], {"O": 0.0}, 5.0, 0).molecules, data, 0)
    model = potential(hole).to_model()
    return model, [frame for step in range(79, 99) for frame in scouts.beside(model, step)]


def test_a_hole_is_found_and_gets_a_least_energy_below_the_true_one():
    model, frames = finds(3.0, [BOND])
    assert frames
    for frame in frames:
        assert frame.atoms.get_distance(0, 1) == pytest.approx(1.85, abs=0.3)
        assert -DEPTH + 0.4 < frame.energy < dimer(frame.atoms.get_distance(0, 1)).energy
    assert (Prediction(model, frames).energy_errors < 0).all()
    assert not Prediction(potential(0.0).to_model(), frames).energy_errors.any()


def test_a_sound_model_is_left_alone():
    assert finds(0.0, [BOND])[1] == []


def test_what_the_data_covers_is_left_to_it():
    assert finds(3.0, np.arange(1.2, 2.4, 0.05))[1] == []


def molecules_of(structures):
    frames = [Frame(atoms, -4.0 * len(atoms), None, None, "a frame") for atoms in structures]
    return [x.frame.atoms for x in Anchors(frames, {"C": 0.0, "H": 0.0}, 5.0, 0).molecules]


def test_a_molecule_in_a_box_is_searched_unless_it_feels_its_images():
    whole = molecule("C6H6")
    roomy, tight = (Atoms(whole.numbers, whole.positions % x, cell=[x] * 3, pbc=True) for x in (12, 9))
    (found,) = molecules_of([roomy, tight])
    np.testing.assert_allclose(found.get_all_distances(), whole.get_all_distances(), atol=1e-12)


def test_large_molecules_are_not_searched():
    chain = Atoms("C2000", np.arange(2000)[:, None] * [1.3, 0, 0])
    assert sorted(map(len, molecules_of([chain] * 4 + [molecule("CH4")]))) == [5]


def test_a_crystal_has_no_scouts():
    crystal = Frame(bulk("Cu"), -3.5, None, None, "a crystal")
    assert Scouts(Anchors([crystal], {"Cu": 0.0}, 5.0, 0).molecules, [crystal], 0).state == {}
