"""Free atoms' energies, and the made-up frames on the way to them."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from ase.data import atomic_numbers

from libdescriptor import InputError
from libdescriptor.training.anchors import Anchors
from libdescriptor.training.frames import Frame, read_labelled
from libdescriptor.training.free_atoms import COHESIVE, free_atoms, parse
from tests.training.cases import alloys

SPECIES = ["Cu", "Au"]
BY_EMT = {symbol: EMT().get_potential_energy(Atoms(symbol)) for symbol in SPECIES}


@pytest.fixture(scope="module")
def frames():
    return read_labelled(alloys(30), {})[0]


def frame(atoms, energy):
    return Frame(atoms, energy, None, None, "a frame")


def test_the_table_lines_up_with_the_atomic_numbers():
    known = {"H": 2.24, "Ar": 0.08, "Kr": 0.12, "Xe": 0.16, "W": 8.90, "Rn": 0.20, "Cm": 3.99}
    assert {symbol: COHESIVE[atomic_numbers[symbol]] for symbol in known} == known
    assert len(COHESIVE) == 119


@pytest.mark.parametrize("zeros", [(0, 0), (-44_000, -3_000)])
def test_the_estimate_finds_the_labels_own_free_atoms_on_any_scale(frames, zeros):
    moved = [x._replace(energy=x.energy + np.where(x.atoms.numbers == 29, *zeros).sum()) for x in frames]
    expected = {symbol: BY_EMT[symbol] + zero for symbol, zero in zip(SPECIES, zeros, strict=True)}
    assert free_atoms(moved, SPECIES, {}).energies == pytest.approx(expected, abs=0.15)


def test_isolated_frames_come_before_the_option_and_a_primitive_cell_is_not_one(frames):
    more = [frame(Atoms("Cu", cell=[12] * 3, pbc=True), 3.2), frame(bulk("Au"), 0.0)]
    found = free_atoms([*frames, *more], SPECIES, {"Cu": 3.0, "Au": 4.0})
    assert found.energies == {"Cu": 3.2, "Au": 4.0}
    assert found.summary == "Cu 3.200 eV, from isolated atoms in the data; Au 4.000 eV, from --e0"


def test_with_no_energies_nothing_is_estimated(frames):
    assert free_atoms([x._replace(energy=None) for x in frames], SPECIES, {}).energies == {}


@pytest.mark.parametrize("word", ["Si", "Si=", "Si=nan", "Xy=1", "Si=1,Si=2", "-0.8"])
def test_a_bad_option_is_refused(word):
    with pytest.raises(InputError, match="--e0 takes each element once"):
        parse([word])


def test_a_free_atom_below_its_crystal_is_refused():
    with pytest.raises(InputError, match=r"free Cu atom at -3\.5 eV, below every frame"):
        free_atoms([frame(bulk("Cu"), 0.0)], ["Cu"], {"Cu": -3.5})


def test_free_atoms_on_another_scale_than_the_labels_are_refused():
    with pytest.raises(InputError, match="693 eV an atom above the frames"):
        free_atoms([frame(molecule("H2O"), -2080.0)], ["H", "O"], {"H": 0.0, "O": 0.0})


def test_the_end_of_a_scan_of_volumes_yields_to_a_lone_atom():
    scan = [frame(bulk("Cs", "sc", a=a), energy) for a, energy in ((5.0, -0.8), (6.5, -0.5), (8.0, -0.2))]
    assert free_atoms([*scan, frame(Atoms("Cs"), 0.0)], ["Cs"], {}).energies == {"Cs": 0.0}
    assert free_atoms(scan, ["Cs"], {}).energies == {"Cs": -0.2}


@pytest.mark.parametrize("box", [{}, {"cell": [15] * 3, "pbc": True}])
def test_a_dimer_beyond_the_cutoff_gives_the_free_atoms(box):
    scan = [frame(Atoms("Si2", [(0, 0, 0), (0, 0, r)], **box), x) for r, x in ((2.2, -5.0), (5.5, -1.6))]
    found = free_atoms(scan, ["Si"], {}, 5.0)
    assert found.energies == {"Si": pytest.approx(-0.8)} and "further apart" in found.summary
    assert "estimated" in free_atoms(scan, ["Si"], {}, 6.0).summary
    assert free_atoms(scan, ["Si"], {"Si": -1.0}, 5.0).energies == {"Si": -1.0}


def test_a_dopant_is_not_blamed_for_its_hosts_cohesive_energy():
    """Without spin, DFT binds silicon by 5.4 eV, and the table by 4.63."""
    host = bulk("Si", cubic=True).repeat(2)
    doped = host.copy()
    doped.symbols[0] = "Ge"
    frames = [frame(host, -5.4 * 64), frame(doped, -5.4 * 63 - 4.6)]
    with pytest.warns(UserWarning, match="no frame has 5% of Ge"):
        found = free_atoms(frames, ["Si", "Ge"], {"Si": 0.0})
    assert found.energies == pytest.approx({"Si": 0.0, "Ge": -4.6 + 3.85})


def made_from(frames, free, count):
    anchors = Anchors(frames, free, 5.0, 0)
    return [anchors.beside(frames[:1], step)[-1] for step in range(count)]


def test_made_up_energies_are_near_the_labels_own_method(frames):
    made = [x for x in made_from(frames, BY_EMT, 100) if x.leeway[1] < np.inf]
    errors = [(x.energy - EMT().get_potential_energy(x.atoms)) / len(x.atoms) for x in made]
    assert {x.atoms.pbc.any() for x in made} == {False, True}
    assert np.sqrt(np.mean(np.square(errors))) < 0.4


def test_a_squeezed_frame_has_only_a_least_energy(frames):
    made = [x for x in made_from(frames, BY_EMT, 200) if x.leeway[1] == np.inf]
    assert {x.atoms.pbc.any() for x in made} == {False, True}
    spare = [(EMT().get_potential_energy(x.atoms) - x.energy + x.leeway[0]) / len(x.atoms) for x in made]
    assert min(spare) > -0.1
    assert max((x.energy - sum(BY_EMT[symbol] for symbol in x.atoms.symbols)) for x in made) > 0


def test_an_expanded_frame_is_not_squeezed():
    crystals = [bulk("Cu", a=a) for a in (3.5, 3.55, 3.6, 3.65, 3.7, 5.0, 5.5)]
    frames = [frame(atoms, EMT().get_potential_energy(atoms)) for atoms in crystals]
    made = [x for x in made_from(frames, {"Cu": BY_EMT["Cu"]}, 140) if x.leeway[1] == np.inf]
    assert made and all(EMT().get_potential_energy(x.atoms) > x.energy - x.leeway[0] for x in made)


def is_cleft(methane):
    return np.sum(np.isclose(methane.get_all_distances(), 1.0897, atol=1e-3)) == 2 * 3


def test_cleaving_methane_costs_up_to_a_quarter_of_its_atomisation():
    made = made_from([frame(molecule("CH4"), -17.0)], {"C": 0.0, "H": 0.0}, 16)
    costs = [x.energy + 17 for x in made if len(x.atoms) == 5 and is_cleft(x.atoms)]
    assert min(costs) > 0 and max(costs) == pytest.approx(17 / 4, rel=0.15)
