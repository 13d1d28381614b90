"""Structures with their neighbour list."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from libdescriptor.engine import _runtime
from libdescriptor.support.arrays import (
    Floats,
    Integers,
    finite,
    floats,
    integers,
    length,
    numeric,
    positive_integer,
)

MAX_NEIGHBORS = 2000


class Structure(NamedTuple):
    """All that a long-range term reads. `charges` is None where the atoms have none."""

    positions: Floats
    numbers: NDArray[Any]
    cell: Floats
    pbc: NDArray[Any]
    charges: ArrayLike | None = None


def thread_count(threads: int | None) -> int:
    return _runtime.default_threads() if threads is None else min(positive_integer(threads, "threads"), 1024)


def frame(
    positions: ArrayLike, numbers: ArrayLike, cell: ArrayLike, pbc: ArrayLike
) -> tuple[NDArray[Any], ...]:
    """A structure's arrays as ASE would hold them. The runtime calls this when it meets any others."""
    positions = floats(positions, "positions", None, 3)
    return (
        positions,
        integers(numbers, "numbers", len(positions)).astype(np.int64),
        floats(cell, "cell", 3, 3),
        flags_of(pbc, 1)[0] != 0,
    )


def cells_of(cell: ArrayLike, count: int) -> Floats:
    array = numeric(cell, "cell", "real numbers")
    if count == 1 and array.ndim != 3:
        return floats(array, "cell", 3, 3)[None]
    return floats(array, "cell", count, 3, 3)


def flags_of(pbc: ArrayLike, count: int) -> Integers:
    array = numeric(pbc, "pbc", "booleans")
    return integers(np.full((count, 3), array) if array.shape in ((), (3,)) else array, "pbc", count, 3)


class Neighbors:
    """B structures with N atoms in all, and the neighbour list of their C centres.

    It holds copies of its arrays, and no kernel: any kernel with the same species may use it, as often
    as it likes. The list is built on first use, and again only when the atoms or the cutoff outrun it.

    `species` holds indices into the kernel's species. `sizes` gives the atoms of each of several joined
    structures; `cell` is then (B, 3, 3), and `pbc` (B, 3) or (3,). Every atom is a centre, so C = N.
    """

    structure: Structure | None = None  # A tracker sets it, for a model with a long-range term.
    is_for_device = False  # Otherwise even a kernel of a device runs on the CPU.

    def __init__(
        self,
        positions: ArrayLike,
        species: ArrayLike,
        cell: ArrayLike,
        pbc: ArrayLike,
        sizes: ArrayLike | None = None,
        *,
        skin: float = 0.0,
        max_neighbors: int = MAX_NEIGHBORS,
    ) -> None:
        positions = floats(positions, "positions", None, 3)
        counts = integers([len(positions)] if sizes is None else sizes, "sizes", None)
        self._list = _runtime.NeighborList.search(
            positions,
            integers(species, "species", len(positions)),
            cells_of(cell, len(counts)),
            flags_of(pbc, len(counts)),
            counts,
            length(skin, "skin"),
            positive_integer(max_neighbors, "max_neighbors"),
        )

    @classmethod
    def given(
        cls,
        positions: ArrayLike,
        species: ArrayLike,
        centers: ArrayLike,
        counts: ArrayLike,
        neighbors: ArrayLike,
    ) -> Neighbors:
        """A caller's list: one structure with no cell, whose N rows include any ghost atoms.

        `centers` (C,) and `neighbors` are rows of `positions`. `neighbors` joins the centres' lists, and
        `counts` (C,) gives their lengths. Listed atoms beyond the cutoff are left out. Values come in the
        order of `centers`, and gradients are not folded onto the real atoms.
        """
        positions = floats(positions, "positions", None, 3)
        centers = integers(centers, "centers", None)
        return cls._wrap(
            _runtime.NeighborList.given(
                positions,
                integers(species, "species", len(positions)),
                centers,
                integers(counts, "counts", len(centers)),
                integers(neighbors, "neighbors", None),
            )
        )

    @classmethod
    def _wrap(cls, native: _runtime.NeighborList) -> Neighbors:
        self = cls.__new__(cls)
        self._list = native
        return self

    @property
    def atoms(self) -> int:
        """N"""
        return self._list.atoms

    @property
    def centers(self) -> int:
        """C"""
        return self._list.centers

    @property
    def structures(self) -> int:
        """B"""
        return self._list.structures

    @property
    def builds(self) -> int:
        """How often the list has been built."""
        return self._list.builds

    def mean_count(self, cutoff: float, threads: int | None = None) -> float:
        """About how many neighbours a centre has."""
        return self._list.mean_neighbors(cutoff, thread_count(threads))

    def distinct(self, count: float) -> float:
        """About how many different atoms there are among `count` neighbours, which may be periodic copies."""
        return min(count, self.atoms / max(self.structures, 1))

    def move(self, positions: ArrayLike, cell: ArrayLike | None = None, threads: int | None = None) -> None:
        """Give the same atoms new positions, and perhaps new cells. The list is kept if its skin allows."""
        cells = None if cell is None else cells_of(cell, self.structures)
        self.structure = None
        self._list.move(floats(positions, "positions", self.atoms, 3), cells, thread_count(threads))

    def checked(self, array: ArrayLike, name: str, *shape: int) -> Floats:
        """A kernel's input for each atom or each structure, as the list takes it."""
        return finite(array, name, *shape)

    def reach_at_least(self, reach: float) -> None:
        """For terms that share the list, so that it is built once for the longest."""
        self._list.reach_at_least(reach)

    def pairs(
        self, cutoff: float, threads: int | None = None
    ) -> tuple[Integers, Integers, NDArray[np.int64]]:
        """(i, j, shift), sorted by i, for all x[j] - x[i] + shift @ cell strictly shorter than `cutoff`."""
        return self._list.pairs(length(cutoff, "cutoff"), thread_count(threads))
