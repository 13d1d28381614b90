"""Neighbour lists against brute force, ASE and vesin."""

import itertools

import numpy as np
import pytest
import vesin
from ase import Atoms
from ase.build import bulk
from ase.neighborlist import neighbor_list
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from libdescriptor.engine.neighbors import Neighbors
from libdescriptor.errors import InputError

seeded = settings(
    derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)


def listed(atoms, **options):
    return Neighbors(atoms.positions, np.zeros(len(atoms), int), atoms.cell.array, atoms.pbc, **options)


def table(i, j, shifts):
    rows = np.column_stack([i, j, shifts]).astype(np.int64)
    return rows[np.lexsort(rows.T[::-1])]


def assert_pairs(neighbors, cutoff, expected, threads=None):
    np.testing.assert_array_equal(table(*neighbors.pairs(cutoff, threads)), table(*expected))


def brute_force(atoms, cutoff):
    cell = atoms.cell.array * atoms.pbc[:, None]
    inverse = np.linalg.pinv(cell) * atoms.pbc
    home = np.floor(atoms.positions @ inverse)
    extents = np.ceil(cutoff * np.linalg.norm(inverse, axis=0)).astype(int)
    images = np.array(list(itertools.product(*(range(-n, n + 1) for n in extents))))
    wrapped = atoms.positions - home @ cell
    distance = np.linalg.norm(wrapped[None, :, None] - wrapped[:, None, None] + images @ cell, axis=-1)
    i, j, image = np.nonzero((distance < cutoff) & (distance > 0))
    return i, j, images[image] - home[j] + home[i]


def random_atoms(seed, count, pbc):
    rng = np.random.default_rng(seed)
    shear = np.eye(3) + np.tril(rng.uniform(-1.2, 1.2, (3, 3)), -1)
    turn = np.linalg.qr(rng.normal(size=(3, 3)))[0] * rng.choice([-1, 1])
    cell = shear @ np.diag(rng.uniform(2.0, 9.0, 3)) @ turn
    positions = (rng.random((count, 3)) + rng.integers(-3, 4, (count, 3)) * pbc) @ cell
    return Atoms(
        numbers=[14] * count, positions=positions, cell=cell * (pbc | (rng.random(3) < 0.5))[:, None], pbc=pbc
    )


structures = st.builds(
    random_atoms, st.integers(0, 2**32), st.integers(0, 40), st.tuples(*[st.booleans()] * 3).map(np.array)
)


@seeded
@given(structures, st.floats(0.5, 4.5), st.sampled_from([0.0, 0.4]))
def test_random_cells_match_brute_force(simd, atoms, cutoff, skin):
    assert_pairs(listed(atoms, skin=skin), cutoff, brute_force(atoms, cutoff))


@seeded
@given(structures, st.integers(0, 2**32))
def test_a_kept_list_stays_complete_as_atoms_move_wrap_and_strain(atoms, seed):
    rng = np.random.default_rng(seed)
    neighbors = listed(atoms, skin=0.5)
    for _ in range(8):
        deformation = np.eye(3) + rng.normal(0, 0.015, (3, 3)) * rng.integers(2)
        jumps = rng.integers(-1, 2, (len(atoms), 3)) * atoms.pbc @ atoms.cell.array
        atoms.positions = (atoms.positions + jumps + rng.normal(0, 0.04, jumps.shape)) @ deformation
        atoms.cell = atoms.cell.array @ deformation
        neighbors.move(atoms.positions, atoms.cell.array)
        assert_pairs(neighbors, 3.0, brute_force(atoms, 3.0))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("pbc", [True, False, (True, False, True)])
def test_a_large_shuffled_structure_matches_vesin(simd, threads, pbc):
    atoms = bulk("Si", a=5.431).repeat((13, 14, 15))
    atoms.rattle(0.3, seed=1)
    atoms = atoms[np.random.default_rng(0).permutation(len(atoms))]
    atoms.pbc = pbc
    expected = vesin.NeighborList(cutoff=4.0, full_list=True).compute(
        atoms.positions, atoms.cell.array, atoms.pbc, "ijS"
    )
    assert_pairs(listed(atoms, skin=0.3), 4.0, expected, threads)


def test_joined_structures_do_not_see_each_other():
    batch = [random_atoms(seed, seed % 9 * 4, np.array([seed % 2, seed % 3, 1], bool)) for seed in range(30)]
    sizes = [len(atoms) for atoms in batch]
    positions = np.concatenate([atoms.positions for atoms in batch])
    cells, flags = [atoms.cell.array for atoms in batch], [atoms.pbc for atoms in batch]
    neighbors = Neighbors(positions, np.zeros(sum(sizes), int), cells, flags, sizes)
    offsets = np.cumsum(sizes) - sizes
    expected = [
        table(*brute_force(atoms, 3.0)) + np.array([k, k, 0, 0, 0])
        for atoms, k in zip(batch, offsets, strict=True)
    ]
    np.testing.assert_array_equal(table(*neighbors.pairs(3.0, 2)), np.concatenate(expected))


def test_the_skin_spares_rebuilds(alloy):
    atoms = alloy(2)
    neighbors = listed(atoms, skin=0.3)

    def builds():
        neighbors.move(atoms.positions, atoms.cell.array)
        assert_pairs(neighbors, 3.77, neighbor_list("ijS", atoms, 3.77))
        return neighbors.builds

    assert builds() == 1
    atoms.positions[0, 0] += 0.2
    atoms.positions[5] += 50 * atoms.cell[1]
    assert builds() == 1
    atoms.wrap()
    atoms.rotate(40, "z", rotate_cell=True)
    atoms.set_cell(atoms.cell * 0.99, scale_atoms=True)
    assert builds() == 1
    atoms.positions[1, 1] += 0.2
    assert builds() == 2
    atoms.set_cell(atoms.cell * 0.9, scale_atoms=True)
    assert builds() == 3


def test_a_list_without_skin_is_kept_until_the_cutoff_grows(alloy):
    atoms = alloy()
    neighbors = listed(atoms)
    for cutoff, builds in [(4.0, 1), (4.0, 1), (3.8, 1), (5.0, 2)]:
        neighbors.move(atoms.positions, atoms.cell.array)
        assert_pairs(neighbors, cutoff, brute_force(atoms, cutoff))
        assert neighbors.builds == builds


@pytest.mark.parametrize("coordinate", [-4e-52, -1e-17, 5.431, 50 * 5.431])
def test_an_atom_on_the_edge_of_the_cell_keeps_its_neighbours(coordinate):
    atoms = bulk("Si", a=5.431, cubic=True)
    atoms.positions[0] = coordinate
    before = atoms.positions.copy()
    assert np.bincount(listed(atoms).pairs(4.0)[0]).tolist() == [16] * 8
    np.testing.assert_array_equal(atoms.positions, before)


@pytest.mark.parametrize("skew", [300, 3e6])
@pytest.mark.parametrize("hand", [1, -1])
def test_a_skewed_cell_is_reduced(skew, hand):
    atoms = Atoms("Si", cell=[(3, 0, 0), (skew, 3, 0), (0, 0, 3 * hand)], pbc=True)
    vectors = listed(atoms).pairs(3.1)[2] @ atoms.cell.array
    assert sorted(vectors.tolist()) == sorted((3.0 * np.vstack([np.eye(3), -np.eye(3)])).tolist())


def test_a_cell_smaller_than_the_cutoff():
    assert len(listed(bulk("Cu", a=3.615)).pairs(5.0)[0]) == 42


def test_the_cutoff_is_strict():
    dimer = listed(Atoms("Si2", [(0, 0, 0), (0, 3, 4)]), skin=1.0)
    assert [len(dimer.pairs(cutoff)[0]) for cutoff in (5.0, 5.0 + 1e-12, 0.0)] == [0, 2, 0]


@pytest.mark.parametrize("pbc", [True, False])
def test_a_cluster_in_a_huge_box_with_escaped_atoms(alloy, pbc):
    cluster = alloy(4)
    cluster.pbc = False
    i, j, _ = neighbor_list("ijS", cluster, 3.77)
    atoms = cluster + Atoms("Si50", np.random.default_rng(0).uniform(100, 9e4, (50, 3)))
    atoms.cell, atoms.pbc = [1e5] * 3, pbc
    assert_pairs(listed(atoms), 3.77, (i, j, np.zeros((len(i), 3))))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"positions": [(0, 0, 0), (1, np.nan, 0)]}, "finite.*atom 1"),
        ({"positions": [(np.inf, 0, 0), (1, 1, 0)]}, "finite.*atom 0"),
        ({"positions": [(1e200, 0, 0), (1, 1, 0)]}, "below 1e\\+12"),
        ({"positions": [(0, 0), (1, 1)]}, "positions must have shape"),
        ({"positions": "abc"}, "positions must hold real numbers"),
        ({"positions": [(0, 0, 0), (0, 0, 0)]}, "atoms 0 and 1 coincide:"),
        ({"positions": [(0, 0, 0), (5, 0, -10)]}, "atoms 0 and 1 coincide through a periodic image"),
        ({"cell": np.diag([5, 5, np.nan]), "pbc": False}, "cell must be finite"),
        ({"cell": np.zeros((3, 3))}, "periodic, but its cell vector is zero"),
        ({"cell": [(5, 0, 0), (0, 5, 0), (5, 5, 0)]}, "cell is degenerate"),
        ({"cell": [(1, 2, 3), (0.1, 0.2, 0.3), (0, 0, 0)], "pbc": (1, 1, 0)}, "cell is degenerate"),
        ({"cell": [(0, 0, 1), (0, 0, 2), (0, 0, 0)], "pbc": (1, 1, 0)}, "cell is degenerate"),
        ({"cell": np.eye(3) * 0.34}, "about 11.* neighbours within 3.77 Å.*units"),
        ({"cell": np.eye(3) * 5e-10}, "units"),
        ({"cell": np.eye(3) * 5e-10, "pbc": (1, 0, 0)}, "units"),
        ({"species": [0, -1]}, "species code -1"),
        ({"species": [0, 0.5]}, "integers"),
        ({"sizes": [3], "cell": [np.eye(3)]}, "add up to 3, but there are 2"),
        ({"sizes": [1, 1], "cell": [np.eye(3) * 5, np.zeros((3, 3))]}, "structure 1: axis 0"),
        ({"skin": -1}, "skin must not be negative"),
        ({"max_neighbors": 0}, "max_neighbors must be a positive integer"),
    ],
)
def test_bad_structures_are_refused(change, message):
    good = {"positions": [(0, 0, 0), (1, 1, 1)], "species": [0, 0], "cell": np.eye(3) * 5, "pbc": True}
    with pytest.raises(InputError, match=message):
        Neighbors(**good | change).pairs(3.77)


def test_the_limit_of_neighbours_is_exact(simd):
    copper = bulk("Cu", a=3.615).repeat(3)
    assert len(listed(copper, max_neighbors=42).pairs(5.0)[0]) == 27 * 42
    with pytest.raises(InputError, match=r"atom \d+ has too many neighbours.*limit is 41.*max_neighbors"):
        listed(copper, max_neighbors=41).pairs(5.0)


def test_a_large_cluster_in_the_wrong_units_is_refused():
    positions = np.random.default_rng(0).uniform(0, 1e-8, (200_000, 3))
    with pytest.raises(InputError, match="units"):
        Neighbors(positions, np.zeros(len(positions), int), np.zeros((3, 3)), False).pairs(3.77)


def test_a_refused_move_changes_nothing(alloy):
    atoms = alloy()
    cells = np.array([atoms.cell.array] * 2)
    neighbors = Neighbors(np.tile(atoms.positions, (2, 1)), [0] * 16, cells, True, [8, 8])
    before = neighbors.pairs(3.77)
    with pytest.raises(InputError, match="structure 1"):
        neighbors.move(np.zeros((16, 3)), cells * [[[2]], [[0]]])
    assert_pairs(neighbors, 3.77, before)
