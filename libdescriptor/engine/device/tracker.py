"""A calculator's way to a model on a device."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from libdescriptor.engine.device.neighbors import DeviceNeighbors
from libdescriptor.engine.model import Model
from libdescriptor.engine.neighbors import Structure, frame
from libdescriptor.engine.tracker import FORCES, STRESSES, Tracker, add_results
from libdescriptor.support.arrays import Floats

_PARTS = ("positions", "numbers", "cell", "pbc")
_FLATNESS = 1e-11  # As in src/lattice.cpp.


class DeviceTracker(Tracker):
    """It can't `advance`. With a long-range term, set `charges` before each call."""

    model: Model

    def __init__(self, model: Model, skin: float = 0.3) -> None:
        super().__init__(model, skin)
        self._last: Structure | None = None  # With its own copies of the arrays.
        self._level, self._stamp = -1, 0
        self._neighbors: DeviceNeighbors | None = None
        self._earlier_builds = 0

    def calculate(
        self, positions: ArrayLike, numbers: ArrayLike, cell: ArrayLike, pbc: ArrayLike, level: int = FORCES
    ) -> tuple[int, dict[str, Any] | None]:
        model, arrays = self.model, frame(positions, numbers, cell, pbc)
        changed, charges = len(self.changes(*arrays)), self.charges if self.model.reads_charges else None
        is_known = self._last is not None and np.array_equal(charges, self._last.charges)  # type: ignore[arg-type]
        if not changed and is_known and level <= self._level and self._stamp == model.stamp:
            return 0, None
        self._last, stamp = None, model.stamp
        neighbors, count, vectors = self.neighbors(*arrays), len(arrays[0]), arrays[2]
        if level < FORCES:
            energies = model.values(neighbors)[:, 0]
            results = dict.fromkeys(("energy", "free_energy"), float(energies.sum())) | {"energies": energies}
        else:
            shapes: dict[str, Any] = {"energies": count, "forces": (count, 3)}
            if abs(np.linalg.det(vectors)) > _FLATNESS * np.linalg.norm(vectors, axis=1).prod():
                shapes |= {"stress": 6} | ({"stresses": (count, 6)} if level >= STRESSES else {})
            results = {name: np.zeros(shape) for name, shape in shapes.items()} | {"energy": 0.0}
            add_results(results, model.forces(neighbors, virials="stresses" in results), vectors)
        self._last = Structure._make([*map(np.array, arrays), None if charges is None else np.array(charges)])
        self._level, self._stamp = level, stamp
        return changed, results

    def changes(self, positions: ArrayLike, numbers: ArrayLike, cell: ArrayLike, pbc: ArrayLike) -> list[str]:
        arrays, last = frame(positions, numbers, cell, pbc), self._last
        return [x for k, x in enumerate(_PARTS) if last is None or not np.array_equal(arrays[k], last[k])]  # type: ignore[arg-type]

    def state(self) -> tuple[Floats, NDArray[np.int64], Floats, NDArray[np.bool_]] | None:
        last = self._last
        return last and (last.positions.copy(), last.numbers.copy(), last.cell.copy(), last.pbc.copy())

    def reset(self) -> None:
        self._last = None

    @property
    def builds(self) -> int:
        return self._earlier_builds + (self._neighbors.builds if self._neighbors else 0)

    def neighbors(
        self, positions: ArrayLike, numbers: ArrayLike, cell: ArrayLike, pbc: ArrayLike
    ) -> DeviceNeighbors:
        arrays = frame(positions, numbers, cell, pbc)
        neighbors = self.model.neighbors(*arrays, skin=self.skin)
        assert isinstance(neighbors, DeviceNeighbors)
        if self.model.has_long_range:
            neighbors.structure = Structure._make([*arrays, self.charges])
        if self._neighbors and not neighbors.share_list(self._neighbors):
            self._earlier_builds = self.builds
        self._neighbors = neighbors
        return neighbors
