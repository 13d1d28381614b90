"""Energies, forces and stresses of many structures, joined so that small ones share lanes and threads."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from ase import Atoms

from libdescriptor.calculators.derivatives import stresses_of
from libdescriptor.descriptors.arguments import Batch
from libdescriptor.descriptors.datasets import chunks_of
from libdescriptor.engine.tracker import tracker_for
from libdescriptor.errors import InputError, KernelError

if TYPE_CHECKING:
    from libdescriptor.calculators.base import ModelCalculator

Results = dict[str, Any]

_ATOMS_A_THREAD = 1024  # With more, their lists and periodic images outgrow the cache.
_DEVICE_SCALE = 32  # Then a chunk has about as many atoms as a GPU runs at once.


def compute(calc: ModelCalculator, structures: Atoms | Iterable[Atoms]) -> Any:
    batch, found = Batch(structures), list[Results]()
    calc._follow_edits()
    chunks = chunks_of(batch.structures, 1, _ATOMS_A_THREAD * calc._model.thread_count)
    if calc._model.execution.is_on_device:
        chunks = chunks_of(batch.structures, 1, scale=_DEVICE_SCALE)
    for first, chunk in chunks:
        try:
            if calc._joins:
                found += _together(calc, chunk)
                continue
        except (InputError, KernelError):
            pass  # Alone, the structure at fault gets its number.
        lone = bystander(calc)
        for number, atoms in enumerate(chunk, first):
            lone._place = "" if batch.single else f" of structure {number}"
            try:
                found.append(_alone(lone, atoms))
            except (InputError, KernelError) as error:
                raise (error if batch.single else error.at(f"structure {number} (counting from 0)")) from None
        calc._warned = lone._warned
    return found[0] if batch.single else found


def _together(calc: ModelCalculator, structures: Sequence[Atoms]) -> list[Results]:
    model = calc._model
    for atoms in structures if model.uncovered else ():
        model.check_elements(atoms.numbers)
    got = model.forces(model.neighbors_of(structures))
    stresses = stresses_of(got.virial, np.array([atoms.cell.array for atoms in structures]))
    found, end = [], 0
    for atoms, energy, stress in zip(structures, got.energy.tolist(), stresses, strict=True):
        start, end = end, end + len(atoms)
        found.append({"energy": energy, "forces": got.forces[start:end].copy()})
        if stress is not None:
            found[-1]["stress"] = stress
    return found


def bystander(calc: ModelCalculator) -> ModelCalculator:
    """A calculator on the same model, whose results leave this one's as they are."""
    other = object.__new__(type(calc))
    other.__dict__.update(vars(calc), _tracker=tracker_for(calc._model, 0.0), _atoms=None, results={})
    return other


def _alone(calc: ModelCalculator, atoms: Atoms) -> Results:
    found = {"energy": calc.get_potential_energy(atoms), "forces": calc.get_forces(atoms)}
    if stresses_of(np.zeros((1, 3, 3)), atoms.cell.array[None])[0] is not None:
        found["stress"] = calc.get_stress(atoms)
    return found
