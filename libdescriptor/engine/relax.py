"""The runtime's minimiser, on a model or on any other source of forces."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from libdescriptor.compiler.kernels.request import FORCES, Request
from libdescriptor.engine import _runtime
from libdescriptor.engine.model import Model
from libdescriptor.errors import CompileError, DeviceError, Error, InputError, KernelError
from libdescriptor.support.arrays import Floats

if TYPE_CHECKING:
    from ase import Atoms

# The columns of a structure's totals, as in src/python/relax.cpp.
CELL, VIRIAL = slice(9), slice(9, 18)
ENERGY, EVALUATED, CONVERGED, STEPS, RESIDUAL, COLUMNS = range(18, 24)

_PATIENCE = 150  # Steps near a minimum, after which the Hessian may be worth its cost.
_ENDLESS = 2**62


class Goal(NamedTuple):
    """As in src/minimize.hpp."""

    fmax: float
    cell: bool
    pressure: float
    steps: int
    patience: int = _ENDLESS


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
    residual: float
    error: Error | None


# From positions and a cell to the energy, the forces and the virial. It may adjust the positions in place.
Surface = Callable[[Floats, Floats], tuple[float, Floats, Floats]]


def relax_on_model(model: Model, starts: Sequence[Start], goal: Goal) -> list[Outcome]:
    """Each structure as if it were alone, on the model's threads."""
    for atoms, _ in starts:
        model.vouch(atoms.positions, atoms.numbers, atoms.cell.array, atoms.pbc)
    outcomes = _in_runtime(model, starts, goal._replace(patience=_PATIENCE)) if starts else []
    return [
        _finished(model, start, goal, outcome) if _may_go_on(outcome, goal) else outcome
        for start, outcome in zip(starts, outcomes, strict=True)
    ]


def relax_on_surface(
    surface: Surface,
    start: Start,
    goal: Goal,
    faults: tuple[type[Exception], ...],
    solve: Callable[[Floats], None] | None = None,
) -> Outcome:
    """An exception among `faults` ends the relaxation. Any other is raised. `solve` is a `Stiffness`'s."""
    arrays = Joined([start])
    totals = arrays.totals[0]

    def evaluate() -> str | None:
        try:
            energy, forces, virial = surface(arrays.positions, totals[CELL].reshape(3, 3))
        except (CompileError, DeviceError):
            raise
        except faults as error:
            return str(error) or type(error).__name__
        totals[ENERGY], arrays.forces[:], totals[VIRIAL] = energy, forces, virial.ravel()
        is_finite = np.isfinite(totals).all() and np.isfinite(arrays.forces).all()
        return None if is_finite else "the energy, a force or the stress is not finite (NaN or infinity)"

    compliance = solve and partial(solve, arrays.forces.reshape(-1))
    return arrays.relaxed(goal, [], _runtime.Elements([], []), 0, evaluate, compliance, 1)[0]


def _in_runtime(model: Model, starts: Sequence[Start], goal: Goal) -> list[Outcome]:
    assert not model.has_long_range

    def run(chosen: Sequence[Start], request: Request) -> list[Outcome]:
        if model.execution.is_on_device:
            return _on_device(model, chosen, goal, request)
        terms = model.programs(request), model.elements, model.max_neighbors
        return Joined(chosen).relaxed(goal, *terms, None, None, model.thread_count)

    def mended(chosen: Sequence[Start], request: Request) -> list[Outcome]:
        outcomes = run(chosen, request)
        tries = [model.next_try(request, getattr(x.error, "kind", "")) for x in outcomes]
        for following in dict.fromkeys(filter(None, tries)):
            again = [k for k, x in enumerate(tries) if x == following]
            for k, outcome in zip(again, mended([chosen[k] for k in again], following), strict=True):
                outcomes[k] = outcome
        return outcomes

    return mended(starts, model.audit.applied(FORCES))


def _on_device(model: Model, starts: Sequence[Start], goal: Goal, request: Request) -> list[Outcome]:
    from libdescriptor.engine.device.descent import Descent, bytes_for

    room, outcomes = model.kernels[0].on_device.device.workspace, []
    turns = np.cumsum([bytes_for(len(start.atoms)) for start in starts]) // room
    for turn in np.unique(turns):
        joined = Joined([starts[k] for k in np.flatnonzero(turns == turn).tolist()])
        outcomes += joined.outcomes(Descent(model, request, joined, goal).run())
    return outcomes


def _may_go_on(outcome: Outcome, goal: Goal) -> bool:
    return not outcome.converged and outcome.error is None and _PATIENCE <= outcome.steps < goal.steps


def _finished(model: Model, start: Start, goal: Goal, outcome: Outcome) -> Outcome:
    """For a structure that is slow to settle. It gets the Hessian once it has spent as much as that costs."""
    from libdescriptor.engine.stiffness import Stiffness

    atoms = start.atoms.copy()
    start = start._replace(atoms=atoms)
    atoms.positions[:], atoms.cell.array[:] = outcome.positions, outcome.cell
    neighbors = model.neighbors_of([atoms], skin=0.5)
    stiffness = Stiffness(model, neighbors, start.fixed)

    def surface(positions: Floats, cell: Floats) -> tuple[float, Floats, Floats]:
        neighbors.move(positions, cell, model.thread_count)
        found = model.forces(neighbors)
        return found.energy[0], found.forces, found.virial[0]

    while _may_go_on(outcome, goal):
        spent, solve = outcome.steps, None
        rest = goal._replace(steps=goal.steps - spent)
        atoms.positions[:], atoms.cell.array[:] = outcome.positions, outcome.cell
        if stiffness.cost <= spent:
            neighbors.move(outcome.positions, outcome.cell, model.thread_count)
            with contextlib.suppress(KernelError):  # The forces may be finite where their slopes are not.
                solve = stiffness.solver(outcome.residual)
        if solve is None:
            patience = spent if stiffness.cost <= spent else min(stiffness.cost - spent + 1, _ENDLESS)
            (outcome,) = _in_runtime(model, [start], rest._replace(patience=int(patience)))
        else:
            rest = rest._replace(steps=min(rest.steps, spent // 3))
            outcome = relax_on_surface(surface, start, rest, (InputError, KernelError), solve)
        outcome = outcome._replace(steps=spent + max(outcome.steps, 1))
    return outcome


class Joined:
    """Structures joined end to end. The runtime writes to `positions`, `forces` and `totals`."""

    def __init__(self, starts: Sequence[Start]) -> None:
        structures = [start.atoms for start in starts]
        self.sizes = np.array([len(atoms) for atoms in structures], np.int32)
        self.numbers = np.concatenate([atoms.numbers for atoms in structures], dtype=np.int64)
        self.fixed = np.concatenate([start.fixed for start in starts])
        self.pbc = np.array([atoms.pbc for atoms in structures], bool)
        self.positions = np.ascontiguousarray(np.concatenate([x.positions for x in structures]), float)
        self.forces = np.zeros_like(self.positions)
        self.totals = np.zeros((len(starts), COLUMNS))
        self.totals[:, CELL] = [atoms.cell.array.ravel() for atoms in structures]

    def relaxed(self, goal: Goal, *source: Any) -> list[Outcome]:
        *potential, threads = source
        arrays = self.sizes, self.numbers, self.fixed, self.pbc, self.positions, self.forces, self.totals
        errors: dict[int, Error] = {
            k: KernelError(message, kind) if kind else InputError(message)
            for k, message, kind in _runtime.relax(*potential, tuple(goal), *arrays, threads)
        }
        return self.outcomes(errors)

    def outcomes(self, errors: dict[int, Error]) -> list[Outcome]:
        cells, virials = (self.totals[:, columns].reshape(-1, 3, 3) for columns in (CELL, VIRIAL))
        bounds = [0, *np.cumsum(self.sizes).tolist()]
        return [
            Outcome(
                self.positions[bounds[k] : bounds[k + 1]],
                cells[k],
                row[ENERGY] if row[EVALUATED] else None,
                self.forces[bounds[k] : bounds[k + 1]],
                virials[k],
                bool(row[CONVERGED]),
                int(row[STEPS]),
                row[RESIDUAL],
                errors.get(k),
            )
            for k, row in enumerate(self.totals.tolist())
        ]
