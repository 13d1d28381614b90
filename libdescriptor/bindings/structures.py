"""Joined structures as a framework holds them, and the neighbour lists that are kept for them.

A framework differentiates by positions and cell. The runtime does so by positions and a strain ε that moves
both: x @ (1 + ε) and cell @ (1 + ε). `Structures` changes between those variables.
"""

from __future__ import annotations

import hashlib
from collections import OrderedDict
from functools import cached_property
from typing import Any

import numpy as np

from libdescriptor.bindings.functions import Arrays
from libdescriptor.engine.evaluator import Evaluator
from libdescriptor.engine.neighbors import flags_of
from libdescriptor.errors import InputError
from libdescriptor.support.arrays import Floats, floats, integers

KEPT_ATOMS = 200_000


def cells_for(cell: Any, is_batch: bool) -> Floats:
    if is_batch:
        return floats(cell, "with batch=, the cell", None, 3, 3)
    return floats(cell[0] if cell.shape == (1, 3, 3) else cell, "without batch=, the cell", 3, 3)[None]


class Structures:
    """From positions, numbers, cell, pbc and batch. A `batch` with no axis stands for one structure.

    The runtime wants each structure's atoms together: `sorted` and `unsorted` go to that order and back.
    """

    def __init__(self, kernel: Evaluator, inputs: Arrays) -> None:
        positions, numbers, cell, pbc, batch = (np.array(array) for array in inputs)
        positions = floats(positions, "positions", None, 3)
        numbers = integers(numbers, "numbers", len(positions))
        cells = cells_for(cell, bool(batch.ndim))
        batch = integers(batch, "batch", len(positions)) if batch.ndim else np.zeros(len(positions), int)
        if (outside := batch[(batch < 0) | (batch >= len(cells))]).size:
            raise InputError(f"batch holds {outside[0]}, but there are {len(cells)} cells")
        self._order = np.argsort(batch, kind="stable") if (np.diff(batch) < 0).any() else None
        self._sizes = np.bincount(batch, minlength=len(cells))
        self._positions, self._cells = self.sorted(positions), cells
        self._pbc = flags_of(pbc, len(cells)) != 0
        self.neighbors = kernel.neighbors(
            self._positions, self.sorted(numbers), cells, self._pbc, self._sizes
        )
        self.cache: dict[str, Any] = {}

    def sorted(self, rows: Any) -> Any:
        return rows if self._order is None else rows[self._order]

    def unsorted(self, rows: Floats) -> Floats:
        return rows if self._order is None else rows[np.argsort(self._order)]

    def at_rest(self) -> Floats:
        """A tangent of the positions that is zero."""
        return np.zeros_like(self._positions)

    def owners(self) -> Any:
        """The structure of each atom, in the framework's order."""
        return self.unsorted(np.repeat(np.arange(len(self._sizes)), self._sizes))

    def strain_for(self, cell_change: Floats) -> Floats:
        """A strain that changes the periodic cell vectors by this much."""
        return self._inverses @ cell_change.reshape(-1, 3, 3)

    def strained(self, strain: Floats, rows: Floats | None = None) -> Floats:
        """Each atom's position, or other row, times the strain of its structure."""
        rows = self._positions if rows is None else rows
        return np.einsum("ia,iab->ib", rows, np.repeat(strain, self._sizes, axis=0))

    def outer(self, left: Floats, right: Floats) -> Floats:
        """leftᵀ @ right, over the atoms of each structure."""
        sums, filled = np.zeros((len(self._sizes), 3, 3)), self._sizes > 0
        starts = np.cumsum(self._sizes) - self._sizes
        sums[filled] = np.add.reduceat(left[:, :, None] * right[:, None, :], starts[filled])
        return sums

    def by_cell(self, by_positions: Floats, by_strain: Floats) -> Floats:
        """The gradient by the cell at fixed positions."""
        return self._inverses.swapaxes(1, 2) @ (by_strain - self.outer(self._positions, by_positions))

    @cached_property
    def _inverses(self) -> Floats:
        # Nothing depends on the vector of an open axis, which may well be zero.
        return np.linalg.pinv(np.where(self._pbc[:, :, None], self._cells, 0.0)) * self._pbc[:, None, :]


class Kept:
    """The structures last used, up to a count of atoms, and always the very last. Found by their content."""

    def __init__(self, atoms: int) -> None:
        self._limit = atoms
        self._atoms = 0
        self._entries: OrderedDict[bytes, Structures] = OrderedDict()

    def find(self, kernel: Evaluator, inputs: Arrays) -> Structures:
        digest = hashlib.sha256(repr([(array.shape, array.dtype.str) for array in inputs]).encode())
        for array in inputs:
            digest.update(array.tobytes())
        key = digest.digest()
        if key not in self._entries:
            self._entries[key] = Structures(kernel, inputs)
            self._atoms += _weight(self._entries[key])
        self._entries.move_to_end(key)
        while self._atoms > self._limit and len(self._entries) > 1:
            self._atoms -= _weight(self._entries.popitem(last=False)[1])
        return self._entries[key]


def _weight(structures: Structures) -> int:
    return max(structures.neighbors.atoms, 16)  # Even an empty list takes some memory.
