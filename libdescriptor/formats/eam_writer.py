"""Writing EAM's and ADP's tables."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from ase.data import atomic_masses, atomic_numbers

from libdescriptor.errors import InputError
from libdescriptor.formats.eam import COULOMB, NO_VALUE, Tables
from libdescriptor.formats.text import StrPath, is_number, style_by_ending, write_texts
from libdescriptor.support.arrays import Floats
from libdescriptor.support.output import checked_path


def write_eam(path: StrPath, tables: Tables) -> None:
    style = _style(path, tables)
    lines = _funcfl(tables) if style == "eam" else _setfl(tables, style)
    title = f"UNITS: metal COMMENT: for pair_style {style}"
    write_texts([(path, "".join(f"{line}\n" for line in (title, *lines)))])


def _style(path: StrPath, tables: Tables) -> str:
    name, own, alone = checked_path(path).name.lower(), tables.style, len(tables.species) == 1
    asked = (
        f"eam/{name.rpartition('.')[2]}" if name.endswith((".alloy", ".fs", ".he")) else style_by_ending(name)
    )
    if asked is None or (asked == "eam" and own != "adp"):  # Files of every style are often named `.eam`.
        asked = "eam/alloy" if own == "eam" and not alone else own
    if asked == "eam" and (tables.rphi < 0).any():
        raise InputError("a funcfl file can't hold a negative rphi: end the file's name in .eam.alloy")
    general = ("eam/fs", "eam/alloy") if alone or tables.rho.ndim == 2 else ("eam/fs",)
    if asked != own and (own in ("adp", "eam/he") or asked not in general):
        raise InputError(f"the name {name!r} is that of a file for pair style {asked}, but this is {own}")
    return asked


def _funcfl(tables: Tables) -> Iterator[str]:
    """LAMMPS drops each table's last point, so they get one more."""
    yield _header(tables, 0)
    yield f"{tables.F.size + 1} {tables.drho!r} {tables.rphi.size + 1} {tables.dr!r} {tables.cutoff!r}"
    Z = np.where(tables.rphi < NO_VALUE, np.sqrt(tables.rphi / COULOMB), NO_VALUE)
    for (table,) in (tables.F, Z, tables.rho):
        yield from _rows(np.append(table, 2 * table[-1] - table[-2]))


def _setfl(tables: Tables, style: str) -> Iterator[str]:
    count = len(tables.species)
    yield from ("", "", f"{count} {' '.join(tables.species)}")
    grid = f"{tables.F.shape[1]} {tables.drho!r} {tables.rphi.shape[1]} {tables.dr!r} {tables.cutoff!r}"
    yield f"{grid} {tables.rho_max!r}" if style == "eam/he" else grid
    hosts = count if style in ("eam/fs", "eam/he") else 1
    for i in range(count):
        yield _header(tables, i)
        for table in (tables.F[i], *np.broadcast_to(tables.rho[i], (hosts, tables.rho.shape[-1]))):
            yield from _rows(table)
    for by_pair in (tables.rphi, *(() if tables.angular is None else tables.angular)):
        for table in by_pair:
            yield from _rows(table)


def _header(tables: Tables, i: int) -> str:
    """LAMMPS takes an atom type's mass from this line, so the one that was read stays."""
    number = atomic_numbers[tables.species[i]]
    words = tables.headers[i][1:4] if tables.headers else [str(atomic_masses[number])]
    numbers = [str(float(word.lower().replace("d", "e"))) if is_number(word) else word for word in words]
    return " ".join([str(number), *numbers, *["0.0", "none"][len(words) - 1 :]])


def _rows(table: Floats) -> Iterator[str]:
    words = list(map(repr, np.where(np.abs(table) < NO_VALUE, table, np.inf).tolist()))
    return (" ".join(words[start : start + 5]) for start in range(0, len(words), 5))
