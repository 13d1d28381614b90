"""Third derivatives of a model's energy by the positions, a few atoms' rows at a time.

A *cluster* is the atoms that one term of the energy depends on: a centre with its neighbours, or one pair. A
row needs only the clusters that hold its atom. Each gets its own copy of its atoms, in a list of our making,
so one pass of the kernel moves a different two atoms in every cluster.
"""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from libdescriptor.engine.kernel import Kernel
from libdescriptor.engine.model import Model
from libdescriptor.engine.neighbors import Neighbors, Structure
from libdescriptor.errors import InputError, KernelError
from libdescriptor.support.arrays import Floats, Integers

_COPIES = 1 << 14  # Of atoms, in one list.


class _Clusters(NamedTuple):
    """Cluster c has the pairs from starts[c] to starts[c + 1], which share their centre."""

    starts: NDArray[Any]
    centers: Integers
    others: Integers
    vectors: Floats


def third_order_rows(model: Model, neighbors: Neighbors, structure: Structure, atoms: Integers) -> Floats:
    """(len(atoms), N, N, 3, 3, 3)"""
    if model.has_long_range:
        raise InputError("Coulomb has no third-order force constants: take them of the other terms alone")
    count = neighbors.atoms
    species = model.elements.species(structure.numbers.astype(np.int32), np.array([count], np.int32))
    rows = np.zeros((len(atoms), count, count, 3, 3, 3))
    for kernel in model.kernels:
        clusters = _clusters(kernel, neighbors, structure, species)
        sizes = np.diff(clusters.starts)
        owners = np.repeat(np.arange(len(sizes)), sizes)
        members = np.concatenate([clusters.centers, clusters.others]), np.tile(owners, 2)
        holds = csr_matrix((np.ones(2 * len(owners)), members), shape=(count, len(sizes)))
        row, cluster = holds[atoms].nonzero()
        at_once = _COPIES // (sizes.max(initial=0) + 1) + 1
        for first in range(0, len(row), at_once):
            some = slice(first, first + at_once)
            copies, members_of = _copied(clusters, cluster[some], species)
            try:
                _add(kernel, copies, members_of, atoms[row[some]], row[some], rows)
            except KernelError as error:
                raise _by_real_atoms(error, members_of.ravel()) from None
    return rows


def _clusters(kernel: Kernel, neighbors: Neighbors, structure: Structure, species: Integers) -> _Clusters:
    i, j, shifts = neighbors.pairs(kernel.cutoffs.max(), kernel.thread_count)
    vectors = structure.positions[j] - structure.positions[i] + shifts @ structure.cell
    near = np.linalg.norm(vectors, axis=1) < kernel.cutoffs[species[i], species[j]]
    i, j, vectors = i[near], j[near], vectors[near]
    starts = np.arange(len(i)) if kernel.place.pairs else np.flatnonzero(np.diff(i, prepend=-1))
    return _Clusters(np.append(starts, len(i)), i, j, vectors)


def _copied(clusters: _Clusters, chosen: NDArray[Any], species: Integers) -> tuple[Neighbors, Integers]:
    """The list, and the atom behind each copy. A cluster's row starts with its centre, which also pads it."""
    starts, sizes = clusters.starts[chosen], np.diff(clusters.starts)[chosen]
    places = np.arange(-1, sizes.max())
    listed = (places >= 0) & (places < sizes[:, None])
    pairs = starts[:, None] + places * listed
    members = np.where(listed, clusters.others[pairs], clusters.centers[pairs])
    positions = (clusters.vectors[pairs] * listed[..., None]).reshape(-1, 3)
    centers = len(places) * np.arange(len(chosen))
    return Neighbors.given(
        positions, species[members].ravel(), centers, sizes, np.flatnonzero(listed)
    ), members


def _add(
    kernel: Kernel, copies: Neighbors, members: Integers, first: Integers, row: NDArray[Any], rows: Floats
) -> None:
    count = rows.shape[1]

    def moves(atoms: Integers) -> Floats:
        """Of one atom in each cluster, with its periodic images, along each axis."""
        return (members == atoms[:, None]).reshape(1, -1, 1) * np.eye(3)[:, None]

    # Each cluster's different atoms, and then `count`, which moves nothing.
    distinct = np.sort(members)
    distinct[:, 1:][distinct[:, 1:] == distinct[:, :-1]] = count
    distinct.sort()
    first_moves, flat = moves(first), rows.reshape(-1)
    for second in distinct.T[distinct.min(axis=0) < count]:
        block = (row.astype(np.int64) * count + second % count)[:, None] * count + members
        entries, second_moves = (27 * block.reshape(-1, 1) + np.arange(3)).ravel(), moves(second)
        for a, b in np.ndindex(3, 3):
            change = kernel.gradient_along_two(copies, first_moves[a], second_moves[b])
            np.add.at(flat[9 * a + 3 * b :], entries, change.ravel())


def _by_real_atoms(error: KernelError, atoms: Integers) -> KernelError:
    return KernelError(re.sub(r"(?<= at atom )\d+", lambda x: str(atoms[int(x[0])]), str(error)), error.kind)
