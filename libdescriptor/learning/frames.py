"""Structures with the energies, forces and stresses that a file gives them, under whatever names."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from ase.stress import voigt_6_to_full_3x3_stress

from libdescriptor._frames import read_frames
from libdescriptor._neighbors import Floats
from libdescriptor._parameters import real_array, unknown_name
from libdescriptor.errors import FileFormatError, InputError

QUANTITIES = ("energy", "forces", "stress")
OPTIONS = {"energy": "--energy-key", "forces": "--forces-key", "stress": "--stress-key"}

# A name is a quantity's if it matches, and has none of the words that mark something else.
_NAMES = {
    "energy": re.compile(r"energy|(^|_)(e|ener|epot|etot|poteng|toteng)(_|$)"),
    "forces": re.compile(r"force|(^|_)(f|frc)(_|$)"),
    "stress": re.compile(r"stress|virial"),
}
_OTHERS = re.compile(
    r"weight|sigma$|std|err|varian|fermi|kinetic|formation|hull|cutoff|per_?atom|atomi[sz]ation|gap|stresses"
)
# Numbers are read as eV and Å, so a name that says otherwise would be misread.
_OTHER_UNIT = re.compile(
    r"(?<![a-z])(hartree|ha|bohr|nm|ry|rydberg|mev|[mg]?pa|k?bar|kb|kcal|kj)(mol)?(?![a-z])"
)

# Given a quantity and its candidate names, says which to use.
Ask = Callable[[str, list[str]], str]


class Frame(NamedTuple):
    atoms: Atoms
    energy: float
    forces: Floats | None
    stress: Floats | None  # (3, 3), with ASE's sign.
    origin: str  # Its file and number, for messages.


def read_labelled(
    path: str | os.PathLike[str],
    keys: Mapping[str, str | None],
    ask: Ask | None = None,
    *,
    usual: Mapping[str, str | None] | None = None,
    format: str | None = None,
) -> tuple[list[Frame], dict[str, str | None]]:
    """The frames, and the name under which each quantity was found.

    `keys` fixes the names of some quantities, and None there leaves one out. The others are looked for,
    first under their `usual` names. Every frame needs an energy and forces, but only some may have a stress.
    """
    structures, tables = [], []
    for atoms in read_frames(path, format):
        structures.append(Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=atoms.pbc))
        tables.append({**atoms.arrays, **atoms.info, **getattr(atoms.calc, "results", {})})
    names = list(dict.fromkeys(name for table in tables for name in table))
    found: dict[str, str | None] = {}
    for quantity in QUANTITIES:
        key = keys.get(quantity, (usual or {}).get(quantity))
        if quantity not in keys and key not in names:
            key = _choose(quantity, names, tables, path, ask)
        elif key is not None and key not in names:
            raise FileFormatError(f"{path}: {unknown_name(key, names, f'name for the {quantity}')}")
        if key is not None and (unit := _OTHER_UNIT.search(key.lower())):
            without = "" if quantity == "energy" else f", or do without: {OPTIONS[quantity]} none"
            raise FileFormatError(
                f"{path}: {key!r} names the unit {key[slice(*unit.span())]!r}, but the {quantity} must be in "
                f"eV and Å, with ASE's sign. Convert and rename it{without}"
            )
        found[quantity] = key
    frames = []
    for number, (atoms, table) in enumerate(zip(structures, tables, strict=True)):
        origin = f"{path}, frame {number} (counting from 0)"
        try:
            frames.append(_labelled(atoms, table, found, origin))
        except InputError as error:
            raise FileFormatError(f"{origin}: {error}") from None
    return frames, found


def _choose(
    quantity: str, names: list[str], tables: Sequence[Mapping[str, Any]], path: object, ask: Ask | None
) -> str | None:
    def same(first: str, second: str) -> bool:
        return all(np.array_equal(table.get(first, ()), table.get(second, ())) for table in tables)

    candidates: list[str] = []
    for name in names:
        plain = name.lower().replace("-", "_")
        if _NAMES[quantity].search(plain) and not _OTHERS.search(plain):
            # In a frame of one atom, an array for each atom looks like one for the whole.
            largest = max((table for table in tables if name in table), key=lambda x: len(x["numbers"]))
            sample = np.asarray(largest[name])
            if _fits(quantity, sample) and not any(same(name, other) for other in candidates):
                candidates.append(name)
    candidates = [name for name in candidates if not _OTHER_UNIT.search(name.lower())] or candidates
    # Codes write these pairs for one calculation, so they leave no doubt about which data is meant.
    twins = {name.lower() for name in candidates}
    candidates = [
        name
        for name in candidates
        if (twin := re.sub("virials?", "stress", name.lower().replace("free_", ""))) == name.lower()
        or twin not in twins
    ]
    if len(candidates) > 1:
        if ask is None:
            raise InputError(
                f"{path}: the {quantity} could be any of {', '.join(candidates)}. "
                f"Say which with {OPTIONS[quantity]}"
            )
        return ask(quantity, candidates)
    if not candidates and quantity != "stress":
        otherwise = ", or fit energies alone with --forces-key none" if quantity == "forces" else ""
        raise FileFormatError(
            f"{path} has no {quantity}, only {', '.join(names)}. Name it with {OPTIONS[quantity]}{otherwise}"
        )
    return candidates[0] if candidates else None


def _fits(quantity: str, sample: Any) -> bool:
    if sample.dtype.kind == "b" or (sample.dtype.kind == "U" and not re.match(r"[-+.\d]", str(sample))):
        return False  # A flag or a remark. A malformed number stays, to be reported with its frame.
    if quantity == "energy":
        return sample.size == 1
    return sample.shape[1:] == (3,) if quantity == "forces" else sample.size in (6, 9)


def _labelled(atoms: Atoms, table: Mapping[str, Any], keys: Mapping[str, str | None], origin: str) -> Frame:
    def numbers(quantity: str, *shapes: tuple[int, ...]) -> Floats:
        key = keys[quantity]
        if key is None or key not in table:
            raise InputError(f"it has no {quantity} (looked for {key!r})")
        array = real_array(table[key], repr(key))
        if array.shape not in shapes:
            raise InputError(f"{key!r} has shape {array.shape}, but the {quantity} must have {shapes[0]}")
        return array

    if len(atoms) == 0:
        raise InputError("it has no atoms")
    forces = stress = None
    if keys["forces"] is not None:
        # A lone atom feels none, and files often leave them out.
        lone = len(atoms) == 1 and keys["forces"] not in table
        forces = np.zeros((1, 3)) if lone else numbers("forces", (len(atoms), 3))
    energy = numbers("energy", (), (1,)).item()
    if (key := keys["stress"]) in table and atoms.pbc.any() and atoms.cell.volume > 0:
        stress = numbers("stress", (6,), (9,), (3, 3))
        stress = voigt_6_to_full_3x3_stress(stress) if stress.size == 6 else stress.reshape(3, 3)
        stress = (stress + stress.T) / (-2 * atoms.cell.volume if "virial" in str(key).lower() else 2)
    return Frame(atoms, energy, forces, stress, origin)
