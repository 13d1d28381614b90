import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc111, molecule
from ase.neighborlist import neighbor_list

import libdescriptor as lds
from libdescriptor.neighbor import NeighborList, NeighborListError, assemble_forces
from tests.descriptors.cases import mixed


def unwrapped():
    atoms = mixed()
    atoms.positions[2] += [3, -4, 5] @ atoms.cell
    return atoms


STRUCTURES = {
    "sheared": mixed(),
    "unwrapped": unwrapped(),
    "tiny cell": bulk("Cu"),
    "slab": fcc111("Cu", (2, 1, 3)),
    "no cell": molecule("CH3OH"),
    "one atom": Atoms("Si"),
}


def in_order(vectors):
    return vectors[np.lexsort(vectors.round(6).T)]


@pytest.mark.parametrize("name", STRUCTURES)
def test_neighbours_equal_ases(name):
    atoms = STRUCTURES[name]
    found = NeighborList(atoms, infl_dist=4.6)
    counts, joined = found.get_numneigh_and_neighlist_1D()
    i, j, vectors = neighbor_list("ijD", atoms, 4.6)
    np.testing.assert_array_equal(found.coords[: len(atoms)], atoms.positions)
    np.testing.assert_array_equal(counts, np.bincount(i, minlength=len(atoms)))
    assert counts.dtype == joined.dtype == found.image.dtype == np.int32
    for atom, listed in enumerate(np.split(joined, np.cumsum(counts))[:-1]):
        rows, coords, symbols = found.get_neigh(atom)
        np.testing.assert_array_equal(rows, listed)
        assert list(symbols) == [atoms[k].symbol for k in found.image[rows]]
        actual = np.column_stack([coords - atoms.positions[atom], found.image[rows]])
        np.testing.assert_allclose(
            in_order(actual), in_order(np.column_stack([vectors, j])[i == atom]), atol=1e-12
        )


def test_the_padding_and_its_getters():
    found = NeighborList(mixed(), 3.0)
    np.testing.assert_array_equal(found.get_padding_coords(), found.get_coords()[8:])
    assert found.get_padding_image().tolist() == found.get_image()[8:].tolist()
    assert found.get_padding_species() == list(found.get_species()[8:])
    codes = {"Si": 5, "C": 2}
    assert found.get_padding_species_code(codes).tolist() == [codes[s] for s in found.padding_species]
    found.get_coords()[:] = 0
    assert found.coords.any()
    assert len(found.get_neigh(8)[0]) == 0
    for atoms in (molecule("H2O"), Atoms()):
        bare = NeighborList(atoms, 3.0)
        assert (bare.padding_coords.shape, bare.padding_image.shape, bare.padding_species) == (
            (0, 3),
            (0,),
            [],
        )


def test_padding_atoms_get_neighbours_on_request():
    found = NeighborList(mixed(), 3.0, padding_need_neigh=True)
    distances = np.linalg.norm(found.coords[:, None] - found.coords, axis=2)
    counts, joined = found.get_numneigh_and_neighlist_1D(request_padding=True)
    assert counts.tolist() == ((distances < 3.0).sum(axis=1) - 1).tolist()
    assert len(joined) == counts.sum()
    assert len(found.get_numneigh_and_neighlist_1D()[0]) == 8


def test_the_cutoff_is_strict_and_the_list_can_be_rebuilt():
    found = NeighborList(Atoms("Si2", [[0, 0, 0], [0, 0, 2]]), 2.0)
    assert len(found.get_neigh(0)[0]) == 0
    found.conf.positions[1, 2] = 1.9
    found.create_neigh()
    assert found.get_neigh(0)[0].tolist() == [1]


def test_assemble_forces_folds_into_a_new_array():
    forces = np.arange(15.0).reshape(5, 3)
    assert assemble_forces(forces, 2, [1, 1, 0]).tolist() == [[12, 14, 16], [18, 21, 24]]
    assert not np.shares_memory(assemble_forces(forces, 5, []), forces)
    assert forces.ravel().tolist() == list(range(15))


def test_the_lower_layer_takes_lists():
    coords, species, image = lds.create_paddings(2.5, np.diag([2, 9, 9]), [1, 0, 0], [[0, 0, 0]], [7])
    assert (sorted(coords[:, 0]), species.tolist(), image.tolist()) == ([-2, 2], [7, 7], [0, 0])
    lists = lds.create()
    assert lists.build([[0, 0, 0], [0, 0, 1], [0, 0, 3]], 3.5, [1.5, 3.5], need_neigh=[1, 1, 0]) is None
    assert [lists.get_neigh([1.5, 3.5], k, atom)[0] for k in (0, 1) for atom in range(3)] == [
        1,
        1,
        0,
        2,
        2,
        0,
    ]
    for cutoffs, index, atom in [([1.6], 0, 0), ([1, 1, 1], 2, 0), ([1], 0, 3), ([1], 0, -1)]:
        with pytest.raises(RuntimeError):
            lists.get_neigh(cutoffs, index, atom)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: NeighborList(Atoms("Si2", [[0, 0, 0], [0, 0, 5e-6]]), 3.0), "0 and 1"),
        (lambda: NeighborList(Atoms("Si2"), 3.0), "0 and 1"),
        (lambda: NeighborList(Atoms("Si", pbc=True), 3.0), "cell"),
        (lambda: NeighborList(mixed(), -1.0), "negative"),
        (lambda: NeighborList("Si.xyz", 3.0), "ase.Atoms"),
        (lambda: NeighborList(mixed(), 3.0).get_neigh(10**6), "particle_number"),
        (lambda: NeighborList(mixed(), 3.0).get_species_code({"Si": 0}), "no code for C"),
        (lambda: NeighborList(mixed(), 3.0).get_species_code(["Si", "C"]), "expected a dictionary"),
        (lambda: NeighborList(mixed(), 3.0).get_numneigh_and_neighlist_1D(True), "padding_need_neigh"),
        (lambda: assemble_forces(np.zeros((3, 3)), 2, [2]), "padding_image"),
        (lambda: assemble_forces(np.zeros((4, 3)), 2, [1]), "forces"),
    ],
)
def test_failures(call, message):
    with pytest.raises(NeighborListError, match=message) as caught:
        call()
    assert caught.value.msg == str(caught.value)
