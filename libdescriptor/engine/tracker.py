"""The quick path from a calculator to its model."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from libdescriptor.compiler.kernels import request
from libdescriptor.engine import _runtime
from libdescriptor.engine.evaluator import Evaluator
from libdescriptor.engine.model import Model
from libdescriptor.engine.motion import Run, Stretch
from libdescriptor.engine.neighbors import Neighbors, Structure, frame
from libdescriptor.engine.results import Forces
from libdescriptor.errors import KernelError
from libdescriptor.support.arrays import Floats, length

# What Tracker.calculate gives. Each level includes those before it.
ENERGY, FORCES, STRESSES = range(3)


class Tracker:
    """Follows one structure from call to call for an ASE calculator, and keeps its neighbour list.

    Its methods take atoms.arrays["positions"], atoms.arrays["numbers"], atoms.cell.array and atoms.pbc.
    They are fastest on ASE's own dtypes, and convert any others. Copies and pickles start with no state.
    """

    charges: ArrayLike | None = None  # Only a `LongRangeTracker` reads them.
    _moved_with: tuple[Any, ...] = ()

    def __init__(self, model: Evaluator, skin: float = 0.3) -> None:
        self.model = model
        self.skin = length(skin, "skin")
        self._state = _runtime.Tracker(model.elements, self.skin, model.max_neighbors)

    def calculate(
        self, positions: ArrayLike, numbers: ArrayLike, cell: ArrayLike, pbc: ArrayLike, level: int = FORCES
    ) -> tuple[int, dict[str, Any] | None]:
        """(changed, results), in one call into C++. `changed` is nonzero if `changes` would list anything.

        `results` is None if the last results still hold: same structure, same parameters, and that level
        or a higher one. Otherwise it is a new dictionary in ASE's conventions. ENERGY gives "energy",
        "free_energy" and "energies" from the value-only code. FORCES adds "forces" and "stress" (6,).
        STRESSES adds "stresses" (N, 6). Both stresses are absent where the cell has no volume.
        An error leaves no state.
        """
        model = self.model
        if terms := model.ready[level]:
            try:
                return self._state.calculate(terms, positions, numbers, cell, pbc, level, model.thread_count)
            except KernelError as error:
                if model.next_try(request.FORCES, error.kind) is None:
                    raise

        def calculate(tried: request.Request) -> tuple[int, dict[str, Any] | None]:
            ready, stamp = model.ready, model.stamp
            terms = _runtime.Terms(model.programs(tried), stamp)
            found = self._state.calculate(terms, positions, numbers, cell, pbc, level, model.thread_count)
            ready[level] = terms if tried.in_double == model.audit.applied(request.FORCES).in_double else None
            return found

        return model.attempt(calculate, request.FORCES if level else request.VALUES)

    def advance(self, run: Run, remaining: Callable[[], Stretch]) -> dict[str, Any]:
        """Take steps of dynamics, and return the FORCES results of the last. Not with a long-range term.

        `remaining` gives the steps that are left, also after some were taken and one failed.
        """
        model = self.model

        def advance(tried: request.Request) -> dict[str, Any]:
            # A copy of the terms takes long if they have tables, so the last is kept.
            if self._moved_with[:2] != (tried, model.stamp):
                self._moved_with = tried, model.stamp, _runtime.Terms(model.programs(tried), model.stamp)
            return self._state.advance(self._moved_with[2], run, remaining(), model.thread_count)

        return model.attempt(advance, request.FORCES)

    def changes(self, positions: ArrayLike, numbers: ArrayLike, cell: ArrayLike, pbc: ArrayLike) -> list[str]:
        """Which of "positions", "numbers", "cell" and "pbc" differ at all from the last calculation's."""
        changed = self._state.changes(positions, numbers, cell, pbc)
        return [
            name for bit, name in enumerate(("positions", "numbers", "cell", "pbc")) if changed >> bit & 1
        ]

    def state(self) -> tuple[Floats, NDArray[np.int64], Floats, NDArray[np.bool_]] | None:
        """Copies of the positions, numbers, cell and pbc last calculated, if any."""
        return self._state.state()

    def reset(self) -> None:
        """Forget the last structure, so that the next call calculates. The neighbour list is kept."""
        self._state.reset()

    @property
    def builds(self) -> int:
        """How often a neighbour list has been built."""
        return self._state.builds

    def neighbors(
        self, positions: ArrayLike, numbers: ArrayLike, cell: ArrayLike, pbc: ArrayLike
    ) -> Neighbors:
        """This structure for the model's methods, on a second list that is also kept from call to call.

        Later calls of the tracker don't disturb the result, and this call doesn't change `state`.
        """
        return Neighbors._wrap(self._state.neighbors(positions, numbers, cell, pbc, self.model.thread_count))

    def __reduce__(self) -> tuple[Callable[..., Tracker], tuple[Evaluator, float]]:
        return type(self), (self.model, self.skin)


class LongRangeTracker(Tracker):
    """For a model with long-range terms. Before each call, set `charges` to the atoms' own, or None."""

    model: Model

    def calculate(
        self, positions: ArrayLike, numbers: ArrayLike, cell: ArrayLike, pbc: ArrayLike, level: int = FORCES
    ) -> tuple[int, dict[str, Any] | None]:
        model, structure = self.model, self._structure(positions, numbers, cell, pbc)
        far = model.long_range(structure)
        # Other charges, or another split, come with a new pair term.
        stamp = max(model.stamp, *(part.pairs.stamp for part in far))

        def calculate(tried: request.Request) -> tuple[int, dict[str, Any] | None]:
            programs = [*model.programs(tried), *(x for part in far for x in part.pairs.programs(tried))]
            return self._state.calculate(
                _runtime.Terms(programs, stamp), *structure[:4], level, model.thread_count
            )

        changed, results = model.attempt(calculate, request.FORCES if level else request.VALUES)
        try:
            for part in far if results else ():
                assert results is not None
                add_results(results, part.smooth_forces("stresses" in results), structure.cell)
        except BaseException:
            self.reset()
            raise
        return changed, results

    def neighbors(
        self, positions: ArrayLike, numbers: ArrayLike, cell: ArrayLike, pbc: ArrayLike
    ) -> Neighbors:
        neighbors = super().neighbors(positions, numbers, cell, pbc)
        neighbors.structure = self._structure(positions, numbers, cell, pbc)
        return neighbors

    def _structure(
        self, positions: ArrayLike, numbers: ArrayLike, cell: ArrayLike, pbc: ArrayLike
    ) -> Structure:
        return Structure._make([*frame(positions, numbers, cell, pbc), self.charges])


def tracker_for(model: Model, skin: float) -> Tracker:
    if model.execution.is_on_device:
        from libdescriptor.engine.device.tracker import DeviceTracker

        return DeviceTracker(model, skin)
    return (LongRangeTracker if model.has_long_range else Tracker)(model, skin)


def add_results(results: dict[str, Any], more: Forces, cell: Floats) -> None:
    results["energy"] = results["free_energy"] = results["energy"] + float(more.energy[0])
    results["energies"] += more.energies
    if "forces" in results:
        results["forces"] += more.forces
    for name, virials in (("stress", more.virial[0]), ("stresses", more.virials)):
        if name in results and virials is not None:
            doubled = (virials + virials.swapaxes(-1, -2))[..., [0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1]]
            results[name] += doubled / (2 * abs(np.linalg.det(cell)))
