"""What a structure holds that no potential reads: masses, momenta, tags, constraints and `info`."""

from __future__ import annotations

import copy
from typing import Any, TypeAlias

from ase import Atoms

Extras: TypeAlias = tuple[Any, ...]


def extras_of(atoms: Atoms) -> Extras:
    """This runs in every step of dynamics, where `atoms.copy()` would take longer than the forces."""
    if len(atoms.arrays) == 2 and not atoms._constraints and not atoms.info:
        return {}, (), {}, atoms._celldisp
    arrays = atoms.arrays.copy()
    del arrays["positions"], arrays["numbers"]
    for name in arrays:
        arrays[name] = arrays[name].copy()
    constraints = atoms._constraints and [(each, vars(each).copy()) for each in atoms._constraints]
    return arrays, constraints or (), atoms.info.copy(), atoms._celldisp


def with_extras(atoms: Atoms, extras: Extras | None) -> Atoms:
    if extras is not None:
        arrays, constraints, atoms.info, celldisp = copy.deepcopy(extras)
        for constraint, attributes in constraints:
            vars(constraint).update(attributes)
        atoms.arrays.update(arrays)
        atoms.set_constraint([constraint for constraint, _ in constraints])
        atoms.set_celldisp(celldisp)
    return atoms
