"""`relax`: structures at their nearest minimum of the energy or the enthalpy."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, overload

import numpy as np
from ase import Atoms
from ase.calculators.calculator import BaseCalculator, PropertyNotImplementedError
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms
from tqdm import tqdm

from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.calculators.batches import bystander
from libdescriptor.calculators.derivatives import stresses_of
from libdescriptor.descriptors.arguments import Batch, flag, number, whole
from libdescriptor.engine.relax import Goal, Outcome, Start, relax_on_model, relax_on_surface
from libdescriptor.errors import InputError, KernelError
from libdescriptor.support.arrays import Floats
from libdescriptor.support.farm import Chunk

# What a structure may be to blame for: our errors, and those of ASE's constraints and calculators.
_FAULTS = (ValueError, RuntimeError, LookupError, ArithmeticError)
_LIKE_A_DEVICE = 256  # Threads. Their chunk has 2,000 structures, or two million atoms.


@overload
def relax(
    structures: Atoms,
    calc: BaseCalculator,
    fmax: float = ...,
    cell: bool = ...,
    pressure: float = ...,
    steps: int = ...,
) -> Atoms: ...
@overload
def relax(  # type: ignore[overload-cannot-match]
    structures: Iterable[Atoms],
    calc: BaseCalculator,
    fmax: float = ...,
    cell: bool = ...,
    pressure: float = ...,
    steps: int = ...,
) -> list[Atoms]: ...
def relax(
    structures: Atoms | Iterable[Atoms],
    calc: BaseCalculator,
    fmax: float = 0.01,
    cell: bool = False,
    pressure: float = 0.0,
    steps: int = 1000,
) -> Atoms | list[Atoms]:
    """Relaxed copies, each with its energy, forces and stress attached. One structure gives one.

    `fmax` bounds each atom's force, in eV/Å. With `cell`, the periodic cell vectors relax too, under a
    `pressure` in eV/Å³, and `fmax` also bounds the stress's departure from that, times the volume per atom.
    `steps` limits each structure's evaluations of the forces. ASE's constraints are kept.

    Each copy's `info` has "converged" and "relax_steps". One that fails stays where its last good step led,
    and `info["relax_error"]` says why.
    """
    goal, batch, relaxed = goal_of(fmax, cell, pressure, steps), Batch(structures), list[Atoms]()
    if not isinstance(calc, BaseCalculator):
        raise InputError(f"expected a calculator, not {calc!r:.80}")
    threads = threads_of(calc)
    # It appears only on a terminal, and only in a long run.
    with tqdm(desc="Relaxing", total=len(batch.structures), unit=" structures", delay=2, disable=None) as bar:
        for _, chunk in chunks_for(threads, batch.structures):
            relaxed += relax_chunk(chunk, calc, goal)
            bar.update(len(chunk))
    if failed := [k for k, atoms in enumerate(relaxed) if "relax_error" in atoms.info]:
        which = (
            ""
            if batch.single
            else f" for {len(failed)} of {len(relaxed)} structures, first number {failed[0]}"
        )
        warnings.warn(f"relaxation failed{which}: {relaxed[failed[0]].info['relax_error']}", stacklevel=2)
    return relaxed[0] if batch.single else relaxed


def goal_of(fmax: float, cell: bool, pressure: float, steps: int) -> Goal:
    goal = Goal(
        number(fmax, "fmax"),
        flag(cell, "cell"),
        number(pressure, "pressure"),
        whole(steps, "steps", 0, 10**15),
    )
    if not goal.fmax > 0:
        raise InputError(f"fmax must be positive, not {fmax}")
    if goal.pressure and not goal.cell:
        raise InputError("a pressure does nothing to a fixed cell: let the cell relax too")
    return goal


def threads_of(calc: BaseCalculator) -> int:
    """For `chunks_for`."""
    if not isinstance(calc, ModelCalculator):
        return 1
    return _LIKE_A_DEVICE if calc._model.execution.is_on_device and calc._joins else calc._model.thread_count


def chunks_for(threads: int, structures: Iterable[Atoms]) -> Iterator[Chunk]:
    """They start small, to show progress soon and to share a short list among workers, and then grow."""
    chunk, size, done = Chunk(0, []), 0, 0
    for count, atoms in enumerate(structures, 1):
        chunk.structures.append(atoms)
        size += len(atoms) + 1
        # Some structures take far longer than others, so each thread needs several.
        is_even = len(chunk.structures) > 8 * (threads - 1) or size > 8192 * threads
        if is_even and size >= min(128 + done / 32, 2048 * threads):
            yield chunk
            chunk, size, done = Chunk(count, []), 0, done + size
    if chunk.structures:
        yield chunk


def relax_chunk(structures: Sequence[Atoms], calc: BaseCalculator, goal: Goal) -> list[Atoms]:
    outcomes: dict[int, Outcome] = {}
    if isinstance(calc, ModelCalculator):
        calc._follow_edits()
        joins = calc._joins
        starts = {k: x for k, atoms in enumerate(structures) if joins and (x := _start(atoms, calc))}
        for _ in range(3):  # Past its tables, or its data, a kernel throws until the user has been warned.
            outcomes |= zip(starts, relax_on_model(calc._model, list(starts.values()), goal), strict=True)
            errors = {k: error for k in starts if isinstance(error := outcomes[k].error, KernelError)}
            starts = {k: starts[k] for k, error in errors.items() if error.kind == "extrapolation"}
            for k in starts:
                calc._recover(errors[k])
    for k, atoms in enumerate(structures):
        if k not in outcomes:
            outcomes[k] = _through_ase(atoms, calc, goal)
    ends = [outcomes[k] for k in range(len(structures))]
    stresses = stresses_of(np.array([x.virial for x in ends]), np.array([x.cell for x in ends]))
    return list(map(_copy_at, structures, ends, stresses))


def _start(atoms: Atoms, calc: ModelCalculator) -> Start | None:
    """None unless the runtime can take it from here."""
    fixed = np.zeros(len(atoms), bool)
    try:
        calc._model.check_elements(atoms.numbers)
        for constraint in atoms.constraints:
            if type(constraint) is not FixAtoms:
                return None
            fixed[constraint.index] = True
    except (InputError, IndexError):
        return None
    return Start(atoms, fixed)


def _through_ase(start: Atoms, calc: BaseCalculator, goal: Goal) -> Outcome:
    """The same minimiser, with ASE to keep the constraints and call the calculator."""
    atoms = start.copy()
    atoms.calc = bystander(calc) if isinstance(calc, ModelCalculator) else calc
    strains = goal.cell and atoms.pbc.any()

    def surface(positions: Floats, cell: Floats) -> tuple[float, Floats, Floats]:
        virial = np.zeros((3, 3))
        if strains:
            # An open axis may have no vector, and ASE's stress needs a volume.
            atoms.set_cell(cell, scale_atoms=True, apply_constraint=False)
            atoms.cell = atoms.cell.complete()
        atoms.set_positions(positions)
        positions[:] = atoms.positions
        forces = atoms.get_forces()
        if strains:
            virial = atoms.get_stress(voigt=False) * atoms.get_volume()
        return atoms.get_potential_energy(), forces, virial

    free = Start(start, np.zeros(len(start), bool))
    end = relax_on_surface(surface, free, goal, _FAULTS)
    if end.energy is None:
        return end
    # What is attached is the calculator's own, since ASE applies the constraints to it again.
    atoms.set_constraint()
    atoms.positions, atoms.cell = end.positions, end.cell
    try:
        virial = atoms.get_stress(voigt=False) * atoms.cell.volume
    except (PropertyNotImplementedError, ValueError):
        virial = np.full((3, 3), np.nan)
    return end._replace(energy=atoms.get_potential_energy(), forces=atoms.get_forces(), virial=virial)


def _copy_at(start: Atoms, end: Outcome, stress: Floats | None) -> Atoms:
    atoms = start.copy()
    atoms.positions[:], atoms.cell.array[:] = end.positions, end.cell
    atoms.info.pop("relax_error", None)
    atoms.info.update(converged=end.converged, relax_steps=end.steps)
    if end.error is not None:
        atoms.info["relax_error"] = str(end.error)
    if end.energy is not None:
        results: dict[str, Any] = {"energy": end.energy, "free_energy": end.energy, "forces": end.forces}
        atoms.calc = SinglePointCalculator(atoms, **results, stress=stress)
    return atoms
