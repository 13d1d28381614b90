import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule

from libdescriptor import ClusterExpansion, NeuralPotential
from libdescriptor.training.ensemble import mean_model
from libdescriptor.training.first_guess import Survey
from libdescriptor.training.frames import Frame
from libdescriptor.training.training import held_out
from tests.calculators.test_neural import by_numpy, network
from tests.descriptors.cases import assert_close, custom, mixed
from tests.training.cases import alloys


@pytest.mark.parametrize("depth", [0, 2])
@pytest.mark.parametrize("shared", [False, True])
def test_the_joined_model_is_the_mean_of_its_members(tmp_path, depth, shared):
    atoms, members = mixed() if shared else alloys(1)[0], []
    for seed in range(2):
        descriptor = custom(tmp_path) if shared else ClusterExpansion(["Cu", "Au"], 4.5, 3, 2, 5, seed=seed)
        networks = {}
        for i, element in enumerate(descriptor.species):
            scale, *layers = network(descriptor.width, [("silu",)] * depth, seed=2 * seed + i)
            common = network(descriptor.width, [], seed=i)[0]
            networks[element] = [common if shared else scale, *layers, ("scale", [2.0], [float(seed)])]
        members.append(NeuralPotential(descriptor, networks))
    joined, *apart = (by_numpy(x.descriptor, x.networks, atoms) for x in (mean_model(members), *members))
    assert_close(joined, np.mean(apart, axis=0), 1e-13)


def frames_of(*structures):
    return [Frame(atoms, 0.0, None, None, "") for atoms in structures]


@pytest.mark.parametrize(
    ("atoms", "cutoff"),
    [(bulk("Si", a=5.43), 6.1), (bulk("Fe", a=2.87), 6.5), (bulk("Cs", a=6.05), 8.0), (molecule("H2O"), 5.0)],
)
def test_the_cutoff_follows_the_bonds(atoms, cutoff):
    assert Survey(frames_of(atoms, Atoms(atoms.numbers[:1]), Atoms(atoms.numbers[:1]))).cutoff == cutoff


def test_the_repulsion_begins_where_the_data_ends_or_at_a_covalent_bond():
    survey = Survey(frames_of(Atoms("OH", [(0, 0, 0), (0, 0, 0.9)]), Atoms("H2", [(0, 0, 0), (0, 0, 2)])))
    closest = survey.closest(ClusterExpansion(["O", "H"], 5.0))
    assert closest.tolist() == [[2 * 0.66, 0.9], [0.9, 2 * 0.31]]


def test_rare_frames_are_never_held_out():
    frames = frames_of(*[Atoms("Si2")] * 20, Atoms("Si"), Atoms("SiC"), Atoms("SiC"))
    fitted, validation = held_out(frames, 0.9, 0)
    assert [frame.atoms.get_chemical_formula() for frame in validation] == ["Si2"] * 17
    assert len(fitted) == 6
