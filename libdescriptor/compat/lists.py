"""Padding atoms, and neighbour lists without a cell."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from libdescriptor.compat.errors import CallError, raising
from libdescriptor.engine.neighbors import Neighbors
from libdescriptor.errors import InputError
from libdescriptor.support.arrays import Floats, Integers, finite, floats, integers, length
from libdescriptor.support.versions import check_version

CLOSEST = 1e-5  # Å

# This interface has no option for the limit, so it is only a guard against running out of memory.
MAX_NEIGHBORS = 10_000

_PICKLE_VERSION = 1


@raising(CallError)
def create_paddings(
    influence_distance: float, cell: ArrayLike, pbc: ArrayLike, coords: ArrayLike, species: ArrayLike
) -> tuple[Floats, Integers, Integers]:
    """The coordinates, species and originals of the periodic copies within reach of any atom."""
    positions = floats(coords, "coords", None, 3)
    codes = integers(species, "species", len(positions))
    vectors = floats(cell, "cell", 3, 3)
    # A copy's coordinates are rounded, which may bring it just within reach.
    reach = length(influence_distance, "influence_distance") * (1 + 1e-9)
    _, others, shifts = _search(positions, vectors, integers(pbc, "pbc", 3) != 0).pairs(reach)
    copies = np.column_stack([others, shifts])[shifts.any(axis=1)]
    copies = copies[np.lexsort(copies.T)]
    first = np.ones(len(copies), bool)
    first[1:] = (copies[1:] != copies[:-1]).any(axis=1)
    originals = copies[first, 0].astype(np.int32)
    return positions[originals] + copies[first, 1:] @ vectors, codes[originals], originals


class NeighList:
    """Full neighbour lists of a cloud of atoms, one for each of several cutoffs."""

    def __init__(self) -> None:
        # For each cutoff: the cutoff, where each atom's neighbours start, and all of them joined.
        self._lists: list[tuple[float, np.ndarray, Integers]] = []

    @raising(CallError)
    def build(
        self, coords: ArrayLike, influence_distance: float, cutoffs: ArrayLike, need_neigh: ArrayLike
    ) -> None:
        """Fill the lists. Atoms whose `need_neigh` is 0 get no neighbours."""
        positions = floats(coords, "coords", None, 3)
        length(influence_distance, "influence_distance")
        needed = integers(need_neigh, "need_neigh", len(positions)) != 0
        search = _search(positions, np.zeros((3, 3)), False)
        lists = []
        for cutoff in finite(cutoffs, "cutoffs", None).tolist():
            centers, others, _ = search.pairs(cutoff)
            starts = np.searchsorted(centers[needed[centers]], np.arange(len(positions) + 1))
            lists.append((cutoff, starts, others[needed[centers]]))
        centers, others, _ = search.pairs(CLOSEST)
        for i, j in zip(centers, others, strict=True):
            if needed[i]:
                raise InputError(f"atoms {i} and {j} are within {CLOSEST} Å of each other")
        self._lists = lists

    @raising(CallError)
    def get_neigh(
        self, cutoffs: ArrayLike, neighbor_list_index: int, particle_number: int
    ) -> tuple[int, Integers]:
        """How many neighbours an atom has in one of the lists, and their rows."""
        asked = finite(cutoffs, "cutoffs", None)
        index = _index(neighbor_list_index, "neighbor_list_index", min(len(self._lists), len(asked)))
        cutoff, starts, others = self._lists[index]
        if asked[index] > cutoff:
            raise InputError(f"list {index} was built for a cutoff of {cutoff}, less than {asked[index]}")
        atom = _index(particle_number, "particle_number", len(starts) - 1)
        rows = others[starts[atom] : starts[atom + 1]].copy()
        return len(rows), rows

    def __getstate__(self) -> dict[str, Any]:
        # Plain lists, since NumPy 1 can't read the arrays that NumPy 2 pickles.
        lists = [(cutoff, starts.tolist(), others.tolist()) for cutoff, starts, others in self._lists]
        return {"version": _PICKLE_VERSION, "lists": lists}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(state["version"], _PICKLE_VERSION, "this pickled list")
        self._lists = [(cutoff, np.array(a), np.array(b, np.int32)) for cutoff, a, b in state["lists"]]


def create() -> NeighList:
    """An empty list."""
    return NeighList()


def get_neigh_kim() -> NoReturn:
    raise CallError(
        "get_neigh_kim is not supported, since a NeighList is not a C++ object here: "
        "for the KIM API, use the lists of kimpy.neighlist"
    )


def _search(positions: Floats, cell: Floats, pbc: ArrayLike) -> Neighbors:
    return Neighbors(positions, np.zeros(len(positions), np.int32), cell, pbc, max_neighbors=MAX_NEIGHBORS)


def _index(value: int, name: str, count: int) -> int:
    index = int(integers(value, name))
    if not 0 <= index < count:
        raise InputError(f"{name} is {index}, but must be at least 0 and below {count}")
    return index
