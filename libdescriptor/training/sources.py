"""Structures from files and from memory, each with all that is said of it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from ase import Atoms

from libdescriptor.errors import InputError
from libdescriptor.formats.structures import labels, read_frames
from libdescriptor.support.output import checked_path
from libdescriptor.training.names import Table

Source: TypeAlias = str | os.PathLike[str] | Atoms
Sources: TypeAlias = Source | Iterable[Source]

_GEOMETRY = {"positions", "numbers", "cell", "pbc"}


class Entry(NamedTuple):
    atoms: Atoms  # A copy with only what a potential reads.
    table: Table
    source: str
    origin: str  # Its source and number, for messages.


def listed(sources: Sources) -> list[Source]:
    single = isinstance(sources, str | bytes | os.PathLike | Atoms) or not np.iterable(sources)
    items: list[Any] = [sources] if single else list(sources)  # type: ignore[arg-type]
    if not items:
        raise InputError("there are no frames: the list is empty")
    files = set()
    for item in items:
        if isinstance(item, str | os.PathLike):
            if (path := os.path.realpath(checked_path(item))) in files:
                raise InputError(f"'{item}' is given twice")
            files.add(path)
        elif not isinstance(item, Atoms):
            raise InputError(f"frames must be ase.Atoms or the names of files, not {type(item).__name__}")
    return items


def origin(source: object, number: int) -> str:
    return f"{source}, frame {number} (counting from 0)"


def entries(sources: Sources, format: str | None, noun: str) -> Iterator[Entry]:
    for position, item in enumerate(listed(sources)):
        if not isinstance(item, Atoms):
            yield from (_entry(x, str(item), number) for number, x in enumerate(read_frames(item, format)))
        elif _is_stale(item):
            raise InputError(
                f"{origin(noun, position)}: its calculator's results are those of another structure. Give "
                "each frame a calculator of its own, and don't move it after the calculation"
            )
        else:
            yield _entry(item, noun, position)


def _entry(atoms: Atoms, source: str, number: int) -> Entry:
    charges = atoms.arrays.get("initial_charges")
    bare = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=atoms.pbc, charges=charges)
    return Entry(bare, labels(atoms), source, origin(source, number))


def _is_stale(atoms: Atoms) -> bool:
    if not (getattr(atoms.calc, "results", None) and hasattr(atoms.calc, "check_state")):
        return False
    return bool(_GEOMETRY.intersection(atoms.calc.check_state(atoms)))
