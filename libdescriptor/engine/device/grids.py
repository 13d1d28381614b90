"""How the search on a device cuts each structure into bins. That is little work, so the host does it."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from libdescriptor.engine import _runtime
from libdescriptor.errors import InputError
from libdescriptor.support.arrays import Floats, Integers

MOST_IMAGES = 1000  # Along one axis, in either direction. A link in common.hpp has room for so many.

# As in search.cpp.
_GRID = np.dtype(
    [(name, "f8", (3, 3)) for name in ("combination", "built", "built_inverse")]
    + [("scale", "f8", 3)]
    + [(name, "i8", 3) for name in ("periodic", "slices", "bins", "extent")]
    + [("first_bin", "i8")]
)


def plan_grids(
    cells: Floats, pbc: Integers, sizes: Integers, reach: float, max_neighbors: int
) -> tuple[NDArray[Any], int]:
    """The grids, and the count of all their bins. A cell that is far too small is refused."""
    grids = np.zeros(len(sizes), _GRID)
    combinations, bases, inverses = _runtime.reduced_cells(cells, pbc).swapaxes(0, 1)
    grids["combination"], grids["built"], grids["built_inverse"] = combinations, bases, inverses
    grids["periodic"] = periodic = (pbc != 0) & (sizes > 0)[:, None]
    heights = np.where(periodic, 1 / np.linalg.norm(inverses, axis=1), np.inf)
    images = np.maximum(reach / heights, 1)
    by_volume = periodic.all(axis=1) * sizes * 4 / 3 * np.pi * reach**3 * np.abs(np.linalg.det(inverses))
    if not (np.maximum(images.prod(axis=1), by_volume) <= 2.0 * max_neighbors + 100).all():
        raise InputError("atoms have too many neighbours")
    if (images > MOST_IMAGES).any():
        raise InputError(f"on a device, a cell must be at least 1/{MOST_IMAGES} of the cutoff across")
    grids["slices"] = slices = np.clip(np.floor(heights / reach), 1, 2**30)
    grids["scale"] = np.where(periodic, slices, 1 / reach)
    grids["extent"] = np.ceil(images)

    # About two bins an atom, shared out from the shortest axis on. Three in a row must differ.
    order, rows = np.argsort(slices, axis=1), np.arange(len(sizes))
    left = np.minimum(2.0 * sizes + 1, 2.0**28)
    for done, axis in enumerate(order.T):
        bins = np.minimum(slices[rows, axis], np.maximum(np.floor(left ** (1 / (3 - done))), 3))
        grids["bins"][rows, axis], left = bins, left / bins
    ends = np.cumsum(grids["bins"].prod(axis=1))
    grids["first_bin"][1:] = ends[:-1]
    if ends[-1] >= 2**31 - 1:
        raise InputError("there are too many structures for one call on a device")
    return grids.view(np.uint8), int(ends[-1])
