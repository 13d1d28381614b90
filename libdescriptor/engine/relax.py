"""The runtime's minimiser, on a model or on any other source of forces."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from libdescriptor.compiler.kernels.request import FORCES, Request
from libdescriptor.engine import _runtime
from libdescriptor.engine.model import Model
from libdescriptor.errors import Error, InputError, KernelError
from libdescriptor.support.arrays import Floats

if TYPE_CHECKING:
    from ase import Atoms

# The columns of a structure's totals, as in src/python/relax.cpp.
_CELL, _VIRIAL = slice(9), slice(9, 18)
_ENERGY, _EVALUATED, _CONVERGED, _STEPS, _COLUMNS = range(18, 23)


class Goal(NamedTuple):
    """As in src/minimize.hpp."""

    fmax: float
    cell: bool
    pressure: float
    steps: int


class Start(NamedTuple):
    atoms: Atoms
    fixed: NDArray[np.bool_]  # (N,)


class Outcome(NamedTuple):
    """Where the last step led. The energy is None if even the start had none."""

    positions: Floats
    cell: Floats
    energy: float | None
    forces: Floats
    virial: Floats
    converged: bool
    steps: int
    error: Error | None


# From positions and a cell to the energy, the forces and the virial. It may adjust the positions in place.
Surface = Callable[[Floats, Floats], tuple[float, Floats, Floats]]


def relax_on_model(model: Model, starts: Sequence[Start], goal: Goal) -> list[Outcome]:
    """Each structure as if it were alone, on the model's threads. The model has no long-range term."""

    def run(chosen: Sequence[Start], request: Request) -> list[Outcome]:
        terms = model.programs(request), model.elements, model.max_neighbors
        return _Arrays(chosen).relaxed(goal, *terms, None, model.thread_count)

    outcomes = run(starts, FORCES) if starts else []
    # Where a zero met an infinite slope, careful products may help.
    if again := [k for k, x in enumerate(outcomes) if getattr(x.error, "kind", "") == "derivative"]:
        careful = Request(FORCES.values, FORCES.by)
        for k, outcome in zip(again, run([starts[k] for k in again], careful), strict=True):
            outcomes[k] = outcome
    return outcomes


def relax_on_surface(
    surface: Surface, start: Start, goal: Goal, faults: tuple[type[Exception], ...]
) -> Outcome:
    """An exception among `faults` ends this structure's relaxation, and any other is raised."""
    arrays = _Arrays([start])
    totals = arrays.totals[0]

    def evaluate() -> str | None:
        try:
            energy, forces, virial = surface(arrays.positions, totals[_CELL].reshape(3, 3))
        except faults as error:
            return str(error) or type(error).__name__
        totals[_ENERGY], arrays.forces[:], totals[_VIRIAL] = energy, forces, virial.ravel()
        is_finite = np.isfinite(totals).all() and np.isfinite(arrays.forces).all()
        return None if is_finite else "the energy, a force or the stress is not finite (NaN or infinity)"

    return arrays.relaxed(goal, [], _runtime.Elements([], []), 0, evaluate, 1)[0]


class _Arrays:
    """Structures joined end to end. The runtime writes to `positions`, `forces` and `totals`."""

    def __init__(self, starts: Sequence[Start]) -> None:
        structures = [start.atoms for start in starts]
        self.sizes = np.array([len(atoms) for atoms in structures], np.int32)
        self.numbers = np.concatenate([atoms.numbers for atoms in structures], dtype=np.int64)
        self.fixed = np.concatenate([start.fixed for start in starts])
        self.pbc = np.array([atoms.pbc for atoms in structures], bool)
        self.positions = np.ascontiguousarray(np.concatenate([x.positions for x in structures]), float)
        self.forces = np.zeros_like(self.positions)
        self.totals = np.zeros((len(starts), _COLUMNS))
        self.totals[:, _CELL] = [atoms.cell.array.ravel() for atoms in structures]

    def relaxed(self, goal: Goal, *source: Any) -> list[Outcome]:
        *potential, threads = source
        arrays = self.sizes, self.numbers, self.fixed, self.pbc, self.positions, self.forces, self.totals
        errors: dict[int, Error] = {
            k: KernelError(message, kind) if kind else InputError(message)
            for k, message, kind in _runtime.relax(*potential, tuple(goal), *arrays, threads)
        }
        cells, virials = (self.totals[:, columns].reshape(-1, 3, 3) for columns in (_CELL, _VIRIAL))
        bounds = [0, *np.cumsum(self.sizes).tolist()]
        return [
            Outcome(
                self.positions[bounds[k] : bounds[k + 1]],
                cells[k],
                row[_ENERGY] if row[_EVALUATED] else None,
                self.forces[bounds[k] : bounds[k + 1]],
                virials[k],
                bool(row[_CONVERGED]),
                int(row[_STEPS]),
                errors.get(k),
            )
            for k, row in enumerate(self.totals.tolist())
        ]
