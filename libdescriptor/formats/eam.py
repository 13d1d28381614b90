"""EAM tables: funcfl (one element a file), and setfl as `eam/alloy` and `eam/fs` use it."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from ase.data import chemical_symbols

from libdescriptor.errors import InputError
from libdescriptor.formats.elements import Elements, choose_labels
from libdescriptor.formats.text import Line, StrPath, TextFile, is_number
from libdescriptor.support.arrays import Floats

MAX_POINTS = 10_000_000
MAX_ELEMENTS = 118
# Hartree times bohr in eV Å, rounded as the format's fits assumed.
_COULOMB = 27.2 * 0.529
# Parameters are finite, so this stands for a knot that isn't. eam.cpp stops at an atom that needs one.
NO_VALUE = 1e250
_NOT_FINITE = re.compile(r"(?i)[+-]?(?:inf|infinity|nan(?:\(\w*\))?)")


class Tables(NamedTuple):
    species: list[str]
    F: Floats  # (S, Nrho)
    rho: Floats  # (S, Nr), or (source, host, Nr)
    rphi: Floats  # (S (S + 1) / 2, Nr), for the pairs 00, 10, 11, 20 …
    drho: float
    dr: float
    rho_max: float  # F is extrapolated from here on.
    cutoff: float


class _Grid(NamedTuple):
    nrho: int
    drho: float
    nr: int
    dr: float
    cutoff: float
    sixth: float  # The next number on the line, or 0.


class _Funcfl(NamedTuple):
    label: str
    grid: _Grid
    F: Floats
    Z: Floats
    rho: Floats


def read_eam(paths: Sequence[StrPath], elements: Elements) -> Tables:
    if not paths:
        raise InputError("EAM needs at least one file")
    files = [TextFile(path, "eam") for path in paths]
    setfl = next(filter(_is_setfl, files), None)
    if setfl and len(files) > 1:
        raise InputError(f"{setfl.path} is a setfl file, and only funcfl files can be mixed")
    with np.errstate(invalid="ignore", over="ignore"):
        if setfl:
            tables = _read_setfl(setfl, elements)
        else:
            tables = _mix(list(map(_read_funcfl, files)), elements, ", ".join(str(f.path) for f in files))
    for table in (tables.F, tables.rho, tables.rphi):
        table[~(np.abs(table) < NO_VALUE)] = NO_VALUE
    return tables


def _is_setfl(file: TextFile) -> bool:
    """By content where that is plain, since both kinds are often named `.eam`."""
    file.position = 3
    names = file.peek()
    if (
        names
        and len(names.words) > 1
        and names.words[0].isdigit()
        and not any(map(is_number, names.words[1:]))
    ):
        return True
    file.position = 1
    element, grid = file.next(), file.next()
    if element and grid and len(grid.words) >= 5 and all(map(is_number, element.words[:2] + grid.words[:5])):
        return False
    return not file.path.name.lower().endswith((".eam", ".funcfl"))


def _read_funcfl(file: TextFile) -> _Funcfl:
    file.position = 1
    unit = file.energy_unit()
    number = _element_line(file, "the element")
    # The common grid loses a point, and its interpolation needs four.
    grid = _grid(file, least=4)
    F = _table(file, grid.nrho, "F") * unit
    Z = _table(file, grid.nr, "Z") * math.sqrt(unit)
    rho = _table(file, grid.nr, "rho")
    _finish(file)
    return _Funcfl(
        chemical_symbols[number] if 0 < number < len(chemical_symbols) else str(number), grid, F, Z, rho
    )


def _mix(parts: Sequence[_Funcfl], elements: Elements, names: str) -> Tables:
    """Put funcfl files, even a lone one, on LAMMPS's common grid: the largest step and the largest range."""
    labels = [part.label for part in parts]
    if len(set(labels)) < len(labels):
        raise InputError(f"{names}: two files are for the same element")
    chosen = choose_labels(labels, elements, names)
    parts = [parts[labels.index(label)] for label in chosen.values()]
    drho, dr = max(p.grid.drho for p in parts), max(p.grid.dr for p in parts)
    rho_max = max((p.grid.nrho - 1) * p.grid.drho for p in parts)
    r_max = max((p.grid.nr - 1) * p.grid.dr for p in parts)
    densities, distances = drho * np.arange(int(rho_max / drho + 0.5)), dr * np.arange(int(r_max / dr + 0.5))
    F = np.array([_lagrange(p.F, densities / p.grid.drho) for p in parts])
    rho = np.array([_lagrange(p.rho, distances / p.grid.dr) for p in parts])
    Z = np.array([_lagrange(p.Z, distances / p.grid.dr) for p in parts])
    i, j = np.tril_indices(len(parts))
    cutoff = max(p.grid.cutoff for p in parts)
    return Tables(list(chosen), F, rho, _COULOMB * Z[i] * Z[j], drho, dr, rho_max, cutoff)


def _lagrange(table: Floats, x: Floats) -> Floats:
    """The cubic through the four knots around each x, in steps. Past the table, its last value."""
    k = np.clip(np.minimum(x, len(table)).astype(int), 1, len(table) - 3)
    t = np.minimum(x - k, 2)
    return (
        -t * (t - 1) * (t - 2) / 6 * table[k - 1]
        + (t * t - 1) * (t - 2) / 2 * table[k]
        - t * (t + 1) * (t - 2) / 2 * table[k + 1]
        + t * (t * t - 1) / 6 * table[k + 2]
    )


def _read_setfl(file: TextFile, elements: Elements) -> Tables:
    file.position = 3
    unit = file.energy_unit()
    line = file.expect("the list of elements")
    count = file.integer(line.number, line.words[0], "the number of elements", 1, MAX_ELEMENTS)
    labels = line.words[1:]
    if len(labels) != count:
        raise file.error(line.number, f"expected {count} elements, but found {' '.join(labels)!r:.200}")
    chosen = choose_labels(labels, elements, file.path)
    grid = _grid(file, least=3)
    by_host = _is_finnis_sinclair(file, count, grid)
    # eam/he has the layout of eam/fs, and a sixth number that moves the start of F below 0.
    shifted = 0 < grid.sixth < (grid.nrho - 1.5) * grid.drho
    if shifted and (by_host or count == 1) and not file.path.name.lower().endswith((".fs", ".alloy")):
        raise file.error(
            file.position,
            "the sixth number suggests pair style eam/he, which is not supported. "
            "If the file is for eam/alloy or eam/fs, end its name in .alloy or .fs",
        )
    F, rho = [], []
    for label in labels:
        _element_line(file, label)
        F.append(_table(file, grid.nrho, f"F of {label}"))
        hosts = [f"{label} at {host}" for host in labels] if by_host else [label]
        rho.append([_table(file, grid.nr, f"rho of {name}") for name in hosts])
    rphi = {
        (i, j): _table(file, grid.nr, f"r·phi of {labels[i]}-{labels[j]}")
        for i in range(count)
        for j in range(i + 1)
    }
    if _numbers_left(file) == 2 * len(rphi) * grid.nr:
        raise file.foreign("adp", file.position + 1)
    _finish(file)

    order = [labels.index(label) for label in chosen.values()]
    pairs = [rphi[max(i, j), min(i, j)] for n, i in enumerate(order) for j in order[: n + 1]]
    densities = np.array(rho)[np.ix_(order, order)] if by_host else np.array(rho)[order, 0]
    rho_max = (grid.nrho - 1) * grid.drho
    return Tables(
        list(chosen),
        unit * np.array(F)[order],
        densities,
        unit * np.array(pairs),
        grid.drho,
        grid.dr,
        rho_max,
        grid.cutoff,
    )


def _is_finnis_sinclair(file: TextFile, count: int, grid: _Grid) -> bool:
    name = file.path.name.lower()
    if name.endswith((".fs", ".alloy")):
        return name.endswith(".fs")
    return (
        count > 1
        and _numbers_left(file) >= count * grid.nrho + (count**2 + count * (count + 1) // 2) * grid.nr
    )


def _header(file: TextFile, count: int, what: str) -> Line:
    """A line of at least `count` words. As in LAMMPS, it runs on if it is short."""
    number, words = file.expect(what)
    while len(words) < count:
        words += file.expect(f"the end of {what}").words
    return Line(number, words)


def _element_line(file: TextFile, name: str) -> int:
    """Its atomic number. The line is checked mostly because a table of the wrong length ends up here."""
    line = _header(file, 2, f"the line for {name}")
    hint = f"{name} (is the table before it the right length?)"
    # A table's value may be whole too, but then it has an exponent, or stands alone on its line.
    if not re.fullmatch(r"[+-]?[0-9]{1,9}" + r"(\.0*)?" * (file.position == line.number), line.words[0]):
        raise file.error(
            line.number, f"expected the atomic number of {hint}, but found {line.words[0][:40]!r}"
        )
    file.number(line.number, line.words[1], f"the mass of {hint}")
    return int(float(line.words[0]))


def _grid(file: TextFile, least: int) -> _Grid:
    number, words = _header(file, 5, "the line with Nrho, drho, Nr, dr and the cutoff")
    # Where a number is missing, the line runs on into the element's, or into a table.
    if file.position > number and len(words) > 5:
        raise file.error(number, "expected Nrho, drho, Nr, dr and the cutoff, but the line is short")
    grid = _Grid(
        file.integer(number, words[0], "Nrho", least, MAX_POINTS),
        file.positive(number, words[1], "drho"),
        file.integer(number, words[2], "Nr", least, MAX_POINTS),
        file.positive(number, words[3], "dr"),
        file.positive(number, words[4], "the cutoff"),
        file.number(number, words[5], "the sixth word") if len(words) > 5 and is_number(words[5]) else 0.0,
    )
    if not all(1e-100 < step < 1e100 for step in (grid.drho, grid.dr)):
        raise file.error(number, "drho and dr must lie between 1e-100 and 1e100")
    return grid


def _table(file: TextFile, size: int, name: str) -> Floats:
    """`size` numbers that start on a new line. The rest of their last line is dropped."""
    lines = []
    words: list[str] = []
    while len(words) < size:
        line = file.next()
        if line is None:
            raise file.error(
                len(file.lines), f"the file ends after {len(words)} of the {size} values of {name}"
            )
        lines.append(line)
        words += line.words
    values = _numbers(file, lines, words[:size], name)
    if len(words) > size and is_number(words[size]):
        # Padding on the last line is harmless. After a short line, it more likely means a stray value there.
        *full, last = lines
        width = max([len(last.words) - len(words) + size, *(len(line.words) for line in full)])
        if short := next((line for line in full if len(line.words) < width), None):
            file.warn(short.number, f"this line is short, and {name} has numbers left over. Is it a stray?")
    return values


def _numbers(file: TextFile, lines: list[Line], words: list[str], name: str) -> Floats:
    # Python reads more as a number than LAMMPS does, but only words with other characters than these.
    if not "".join(words).encode().translate(None, b"0123456789+-.eE"):
        try:
            if np.isfinite(values := np.array(words, dtype=float)).all():
                return values
        except ValueError:
            pass
    placed = [(line.number, word) for line in lines for word in line.words][: len(words)]
    return np.array(
        [math.nan if _NOT_FINITE.fullmatch(word) else file.number(n, word, name) for n, word in placed]
    )


def _numbers_left(file: TextFile) -> int:
    words = (word for line in file.lines[file.position :] for word in line.partition("#")[0].split())
    return sum(is_number(word) or bool(_NOT_FINITE.fullmatch(word)) for word in words)


def _finish(file: TextFile) -> None:
    if (line := file.next()) and is_number(line.words[0]):
        file.warn(line.number, "ignoring numbers after the last table. A table before it may be too long")
