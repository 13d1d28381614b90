"""Checks on what users give to descriptors."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers, chemical_symbols

from libdescriptor.errors import InputError
from libdescriptor.support.arrays import Floats, floats
from libdescriptor.support.parameters import real_array
from libdescriptor.support.species import checked_symbols


def symbols(species: Any) -> list[str]:
    """Chemical symbols, from a list of symbols or of atomic numbers."""
    items = species if np.iterable(species) and not isinstance(species, str) else [species]
    found = checked_symbols([_symbol(item) for item in items], "species")
    # A set's own order changes from run to run.
    return sorted(found, key=atomic_numbers.__getitem__) if isinstance(species, set | frozenset) else found


def _symbol(item: Any) -> Any:
    is_number = isinstance(item, int | np.integer) and not isinstance(item, bool)
    return chemical_symbols[item] if is_number and 0 <= item < len(chemical_symbols) else item


def by_atomic_number(species: Sequence[str]) -> list[int]:
    """Positions in `species`, in the order of the blocks of columns."""
    return sorted(range(len(species)), key=lambda i: atomic_numbers[species[i]])


def whole(value: Any, name: str, least: int, most: int) -> int:
    try:
        is_whole = isinstance(value, float | np.floating) and value.is_integer()
        number = operator.index(int(value) if is_whole else value)
    except TypeError:
        number = least - 1
    if not least <= number <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most}, not {value!r}")
    return number


def flag(value: Any, name: str) -> bool:
    if not isinstance(value, int | float | np.number | np.bool_) or value not in (0, 1):
        raise InputError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def number(value: Any, name: str) -> float:
    array = real_array(value, name)
    if array.ndim:
        raise InputError(f"{name} must be one number, but has shape {array.shape}")
    return float(array)


def per_species(value: Any, name: str, species: Sequence[str]) -> Floats:
    """From one number for all, a list in the order of `species`, or a dictionary by symbol."""
    if isinstance(value, Mapping):
        if set(value) != set(species):
            raise InputError(f"{name} must have the keys {list(species)}, not {list(value)}")
        value = [value[symbol] for symbol in species]
    array = real_array(value, name)
    if array.shape not in ((), (len(species),)):
        raise InputError(f"{name} must hold one number for each of {list(species)}, not {array.tolist()}")
    return np.broadcast_to(array, len(species))


def pair_cutoffs(value: Any, count: int) -> Floats:
    array = real_array(value, "cutoff")
    if array.shape not in ((), (count, count)):
        raise InputError(
            f"cutoff must be a number or a {count} × {count} matrix, but has shape {array.shape}"
        )
    return array


def check_cutoff(cutoff: Any) -> None:
    """In a matrix, 0 switches a pair of species off."""
    if np.min(cutoff) < 0 or np.max(cutoff) == 0:
        raise InputError(f"cutoff must be positive, not {np.asarray(cutoff).tolist()}")


def check_positive(parameters: Mapping[str, Any], *names: str, or_zero: bool = False) -> None:
    """Of those among `names` that exist."""
    for name in names:
        if name in parameters and ((least := np.min(parameters[name])) < 0 or (least == 0 and not or_zero)):
            raise InputError(f"{name} must {'not be negative' if or_zero else 'be positive'}, but is {least}")


class Batch:
    """One structure or several. Arrays with a row per atom come and go in the same way: one, or a list."""

    def __init__(self, atoms: Atoms | Iterable[Atoms]) -> None:
        self.single = isinstance(atoms, Atoms)
        several = not self.single and np.iterable(atoms) and not isinstance(atoms, str)
        self.structures: list[Atoms] = list(atoms) if several else [atoms]
        for item in self.structures:
            if not isinstance(item, Atoms):
                raise InputError(f"expected an ase.Atoms or a list of them, but got a {type(item).__name__}")

    def join(self, arrays: Any, name: str, columns: int) -> Floats:
        if self.single:
            return floats(arrays, name, len(self.structures[0]), columns)
        arrays = list(arrays) if np.iterable(arrays) else [arrays]
        if len(arrays) != len(self.structures):
            raise InputError(
                f"{name} must be a list of {len(self.structures)} arrays, one for each structure"
            )
        parts = [
            floats(array, f"{name} of structure {i}", len(atoms), columns)
            for i, (array, atoms) in enumerate(zip(arrays, self.structures, strict=True))
        ]
        return np.concatenate([np.empty((0, columns)), *parts])

    def split(self, joined: Floats) -> Any:
        if self.single:
            return joined
        return np.split(joined, np.cumsum([len(atoms) for atoms in self.structures], dtype=int))[:-1]
