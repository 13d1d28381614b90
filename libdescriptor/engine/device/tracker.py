"""A calculator's way to a model on a device."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from libdescriptor.compiler.kernels import request
from libdescriptor.engine import _runtime
from libdescriptor.engine.device.lists import DeviceList
from libdescriptor.engine.device.neighbors import DeviceNeighbors, downloaded
from libdescriptor.engine.device.steps import Steps
from libdescriptor.engine.model import Model
from libdescriptor.engine.motion import Run, Stretch
from libdescriptor.engine.neighbors import Structure, frame
from libdescriptor.engine.results import Forces, Found
from libdescriptor.engine.tracker import FORCES, STRESSES, Tracker, add_results
from libdescriptor.support.arrays import Floats

_PARTS = ("positions", "numbers", "cell", "pbc")
_FLATNESS = 1e-11  # As in src/lattice.cpp.


@dataclass
class _Moving:
    """What stays on the device from one stretch of dynamics to the next."""

    listed: DeviceList
    skin: _runtime.Skin
    end: Structure
    found: Found


class DeviceTracker(Tracker):
    """With a long-range term, set `charges` before each call."""

    model: Model

    def __init__(self, model: Model, skin: float = 0.3) -> None:
        super().__init__(model, skin)
        self._last: Structure | None = None  # With its own copies of the arrays.
        self._level, self._stamp = -1, 0
        self._neighbors: DeviceNeighbors | None = None
        self._moving: _Moving | None = None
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
        neighbors = self.neighbors(*arrays)
        if level < FORCES:
            energies = model.values(neighbors)[:, 0]
            results = dict.fromkeys(("energy", "free_energy"), float(energies.sum())) | {"energies": energies}
        else:
            virials = level >= STRESSES and _has_volume(arrays[2])
            results = _results(model.forces(neighbors, virials=virials), arrays[2])
        self._last = Structure._make([*map(np.array, arrays), None if charges is None else np.array(charges)])
        self._level, self._stamp = level, stamp
        return changed, results

    def advance(self, run: Run, remaining: Callable[[], Stretch]) -> dict[str, Any]:
        return self.model.attempt(lambda tried: self._advance(run, remaining(), tried), request.FORCES)

    def _advance(self, run: Run, stretch: Stretch, tried: request.Request) -> dict[str, Any]:
        model, stamp, kept = self.model, self.model.stamp, self._moving
        arrays = _, numbers, _, pbc = frame(stretch.positions, stretch.numbers, stretch.cell, stretch.pbc)
        terms, found = [kernel.on_device for kernel in model.kernels], None
        if kept and np.array_equal(numbers, kept.end.numbers) and np.array_equal(pbc, kept.end.pbc):
            listed, skin = kept.listed, kept.skin
            if kept.end is self._last and stamp == self._stamp and not self.changes(*arrays):
                found = kept.found
        else:
            sizes, skin = np.array([len(numbers)], np.int32), _runtime.Skin(self.skin)
            species, flags = model.elements.species(numbers, sizes), pbc[None].astype(np.int32)
            listed = DeviceList(terms[0].device, species, flags, sizes, self.skin, model.max_neighbors)
        # After an error the list isn't kept, since its flags may be unread.
        self._last, self._moving, builds = None, None, listed.builds
        try:
            last: Any = Steps(terms, tried, listed, skin, stretch).take(run, found)
        finally:
            self._earlier_builds += listed.builds - builds
        results = _results(downloaded(last._replace(virials=None), terms).as_forces(), stretch.cell)
        end = Structure(stretch.positions.copy(), numbers, stretch.cell.copy(), pbc)
        self._moving, self._level, self._stamp = _Moving(listed, skin, end, last), FORCES, stamp
        self._last = end
        return results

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


def _has_volume(cell: Floats) -> bool:
    return abs(np.linalg.det(cell)) > _FLATNESS * np.linalg.norm(cell, axis=1).prod()


def _results(found: Forces, cell: Floats) -> dict[str, Any]:
    count = len(found.energies)
    shapes: dict[str, Any] = {"energies": count, "forces": (count, 3)}
    if _has_volume(cell):
        shapes |= {"stress": 6} | ({} if found.virials is None else {"stresses": (count, 6)})
    results = {name: np.zeros(shape) for name, shape in shapes.items()} | {"energy": 0.0}
    add_results(results, found, cell)
    return results
