"""The runtime around a hand-written kernel, against the same formula in NumPy."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.neighborlist import neighbor_list
from numpy.testing import assert_allclose, assert_array_equal

from libdescriptor.engine.neighbors import Neighbors
from libdescriptor.engine.results import Tangents
from libdescriptor.errors import InputError, KernelError

CUTOFFS = np.array([[3.77, 3.0], [3.5, 2.6]])


def reference(atoms, cutoffs=CUTOFFS, a=0.01, c=3.77):
    """The energies, forces and per-atom virials of embedding.cpp."""
    species = (atoms.numbers == 6).astype(int)
    i, j, r = neighbor_list("ijD", atoms, 3.8) if len(atoms) else (*np.empty((2, 0), int), np.empty((0, 3)))
    inside = np.linalg.norm(r, axis=1) < cutoffs[species[i], species[j]]
    i, j, r = i[inside], j[inside], r[inside]
    weight, gap = (1 + species[i] + 2 * species[j]) / 100, c**2 - (r**2).sum(axis=1)
    rho = np.bincount(i, weight * gap**2, len(atoms))
    r_bar = (-4 * (1 + 2 * a * rho[i]) * weight * gap)[:, None] * r
    forces, virials = np.zeros((len(atoms), 3)), np.zeros((len(atoms), 3, 3))
    np.add.at(forces, i, r_bar)
    np.subtract.at(forces, j, r_bar)
    np.add.at(virials, i, r[:, :, None] * r_bar[:, None])
    return rho + a * rho**2, forces, virials


def close(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    assert_allclose(actual, expected, rtol=1e-11, atol=1e-10)


@pytest.fixture(scope="module")
def large(alloy):
    atoms = alloy(6, rattle=0.3)
    atoms = atoms[np.random.default_rng(0).permutation(len(atoms))]
    return atoms, reference(atoms)


@pytest.fixture(scope="module")
def mixed(alloy):
    slab, wire = alloy(2, seed=1), alloy(seed=2)
    slab.pbc, slab.cell[2] = (True, True, False), 0
    wire.pbc, wire.cell[:2] = (False, False, True), 0
    dimer = Atoms("SiC", [(0, 0, 0), (2, 0, 0)], cell=[1e5] * 3, pbc=True)
    odd = [Atoms(), slab, wire, Atoms("C"), bulk("Si", "fcc", a=3.615), Atoms(), dimer, Atoms()]
    return [*odd, *(alloy(2, seed=seed) for seed in range(12)), Atoms()]


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("width", [1, 2, 4, 8])
def test_forces_at_every_width(embedding, simd, large, width, threads):
    atoms, (energies, forces, virials) = large
    kernel = embedding(width, CUTOFFS, threads=threads)
    neighbors = kernel.neighbors_of([atoms], skin=0.3)
    for got in kernel.forces(neighbors), kernel.forces(neighbors, virials=True):
        close(got.energies, energies)
        close(got.energy, [energies.sum()])
        close(got.forces, forces)
        close(got.virial, [virials.sum(axis=0)])
    close(got.virials, virials)


@pytest.mark.parametrize("threads", [1, 3])
def test_joined_structures_have_their_own_totals(embedding, mixed, threads):
    kernel = embedding(cutoff=CUTOFFS, threads=threads)
    # ASE's list wants a cell, and would bin all of a huge one.
    boxed = [
        Atoms(atoms, cell=np.where(atoms.cell.lengths()[:, None] % 1e5, atoms.cell, 30 * np.eye(3)))
        for atoms in mixed
    ]
    energies, forces, virials = zip(*map(reference, boxed), strict=True)
    got = kernel.forces(kernel.neighbors_of(mixed))
    close(got.energies, np.concatenate(energies))
    close(got.energy, [e.sum() for e in energies])
    close(got.forces, np.concatenate(forces))
    close(got.virial, [v.sum(axis=0) for v in virials])


@pytest.mark.parametrize("structures", [[], [Atoms()], [Atoms(cell=[1e-3] * 3, pbc=True)]])
def test_no_atoms(embedding, structures):
    kernel = embedding()
    neighbors = kernel.neighbors_of(structures)
    got = kernel.forces(neighbors)
    assert (got.energy.tolist(), got.forces.shape) == ([0.0] * len(structures), (0, 3))
    assert kernel.values(neighbors).shape == (0, 1)
    assert kernel.hessian(neighbors).shape == kernel.jacobian(neighbors).shape == (0, 0)
    assert_array_equal(kernel.vjp(neighbors, parameters=True).parameters, np.zeros(5))


@pytest.mark.parametrize("threads", [1, 2])
def test_a_callers_list_with_ghosts_and_chosen_centres(embedding, large, threads):
    atoms, (energies, forces, _) = large
    i, j, shift = neighbor_list("ijS", atoms, 4.5)
    positions = np.vstack([atoms.positions, atoms.positions[j] + shift @ atoms.cell.array])
    owner = np.concatenate([np.arange(len(atoms)), j])
    rows = np.where(shift.any(axis=1), len(atoms) + np.arange(len(j)), j)
    kernel = embedding(cutoff=CUTOFFS, threads=threads)
    folded = np.zeros_like(forces)
    for centers in np.array_split(np.random.default_rng(1).permutation(len(atoms)), [1, 600]):
        lists = [rows[i == center] for center in centers]
        given = Neighbors.given(
            positions, atoms.numbers[owner] == 6, centers, list(map(len, lists)), np.concatenate(lists)
        )
        got = kernel.forces(given)
        close(got.energies, energies[centers])
        np.add.at(folded, owner, got.forces)
    close(folded, forces)


@pytest.mark.parametrize(
    ("species", "centers", "counts", "neighbors", "message"),
    [
        ([0, 0], [2], [1], [1], "centre 2 is not among the 2 atoms"),
        ([0, 0], [0], [1], [2], "neighbour 2 is not among"),
        ([0, 0], [0], [1], [-1], "neighbour -1 is not among"),
        ([0, 0], [0], [2], [1], "add up to 2, but 1"),
        ([0, 0], [0, 1], [-1, 1], [0], "negative count"),
        ([0, 0], [0], [1], [0], "atom 0 is its own neighbour"),
        ([0, 2], [0], [1], [1], "atom 1 has species code 2"),
    ],
)
def test_a_bad_callers_list_is_refused(embedding, species, centers, counts, neighbors, message):
    with pytest.raises(InputError, match=message):
        embedding().values(Neighbors.given([(0, 0, 0), (2, 0, 0)], species, centers, counts, neighbors))


@pytest.mark.parametrize(("width", "threads"), [(1, 1), (2, 2), (4, 1), (8, 3)])
def test_sparse_matrices_match_products(embedding, simd, mixed, width, threads):
    kernel = embedding(width, threads=threads)
    neighbors = kernel.neighbors_of(mixed, skin=0.3)
    rng = np.random.default_rng(0)
    tangent, cotangent = rng.normal(size=(neighbors.atoms, 3)), rng.normal(size=(neighbors.atoms, 1))
    jvp, hvp = kernel.vjp_tangent(neighbors, Tangents(tangent), cotangent)
    hessian = kernel.hessian(neighbors, cotangent)
    close(hessian @ tangent.ravel(), hvp.positions.ravel())
    close(kernel.jacobian(neighbors) @ tangent.ravel(), jvp.ravel())
    assert hessian.has_canonical_format


def test_results_repeat_bit_for_bit(embedding, large):
    kernel = embedding(threads=3)

    def results():
        neighbors = kernel.neighbors_of([large[0]], skin=0.3)
        return [*kernel.vjp(neighbors, parameters=True), kernel.hessian(neighbors).data]

    first = results()
    for _ in range(4):
        for expected, actual in zip(first, results(), strict=True):
            assert_array_equal(actual, expected)


def test_scratch_grows_without_spoiling_sums(embedding, large):
    neighbors = embedding().neighbors_of([large[0]])
    cotangent = np.random.default_rng(0).normal(size=(neighbors.atoms, 1))
    for parameters, scratch in [(True, 2e7), (False, 1e8)]:
        expected = embedding(threads=2).vjp(neighbors, cotangent, parameters=parameters)
        actual = embedding(threads=2, scratch=scratch).vjp(neighbors, cotangent, parameters=parameters)
        assert_array_equal(actual.positions, expected.positions)
        assert_array_equal(actual.parameters, expected.parameters)
    with pytest.raises(KernelError, match=r"scratch memory \(max_scratch is 1000000 bytes"):
        embedding(scratch=2e6, max_scratch=10**6).values(neighbors)


def test_errors_name_the_atom_and_its_structure(embedding, alloy):
    line = Atoms("Si4", [(0, 0, 0), (2, 0, 0), (4, 0, 0), (50, 0, 0)])
    neighbors = embedding().neighbors_of([alloy(), line])
    with pytest.raises(KernelError, match="failed at atom 3 of structure 1"):
        embedding(failing_count=0).values(neighbors)
    crowded = embedding().neighbors_of([Atoms("Si3", [(50, 0, 0), (0, 0, 0), (0.5, 0, 0)])])
    with pytest.raises(KernelError, match=r"value that is not finite.*atom [12], whose nearest .* 0.5 Å"):
        embedding(a=1e308).forces(crowded)
    for operation in ("vjp", "hessian", "jacobian"):
        with pytest.raises(KernelError, match=r"not finite.*atom [12]"):
            getattr(embedding(c=1e150, cutoff=3.0), operation)(crowded)
    with pytest.raises(InputError, match=r"atom 1 of structure 1 is Ge, .* known species: Si, C"):
        embedding().neighbors_of([line, Atoms("SiGe")])


def test_arguments_are_checked_and_converted(embedding, alloy):
    kernel = embedding()
    neighbors = kernel.neighbors_of([alloy()])
    cotangent = np.arange(16, dtype=np.float32).reshape(8, 2)[:, :1]
    assert_array_equal(
        kernel.vjp(neighbors, cotangent).positions, kernel.vjp(neighbors, cotangent.tolist()).positions
    )
    for call, message in [
        (lambda: kernel.vjp(neighbors, np.ones((7, 1))), r"cotangent must have shape \(8, 1\), not \(7, 1\)"),
        (lambda: kernel.vjp(neighbors, cotangent * np.nan), "cotangent must be finite"),
        (lambda: kernel.jvp(neighbors, Tangents(strain=np.ones(6))), "tangent of the strain"),
        (lambda: kernel.set_parameters([1, 2]), "parameters must have shape"),
        (lambda: embedding(c=-1), "cutoff must not be negative"),
        (lambda: embedding(cutoff=np.ones((3, 3))), "cutoff must have shape"),
        (lambda: embedding(threads=0), "threads must be a positive integer"),
        (lambda: embedding(threads=1.5), "threads must be a positive integer"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
