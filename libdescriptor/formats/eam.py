"""EAM tables: funcfl (one element a file), and setfl as `eam/alloy`, `eam/fs`, `eam/he` and `adp` use it."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from ase.data import chemical_symbols

from libdescriptor.errors import InputError
from libdescriptor.formats.elements import Elements, choose_labels
from libdescriptor.formats.text import Line, StrPath, TextFile, is_number, style_by_ending
from libdescriptor.support.arrays import Floats

STYLES = ("eam", "eam/alloy", "eam/fs", "eam/he", "adp")
MAX_POINTS = 10_000_000
MAX_ELEMENTS = 118
# Hartree times bohr in eV Å, rounded as the format's fits assumed.
COULOMB = 27.2 * 0.529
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
    style: str
    headers: list[list[str]]  # The words of each element's line, which has its mass.
    angular: Floats | None = None  # u and w of `adp`, each laid out like rphi.


class _Grid(NamedTuple):
    nrho: int
    drho: float
    nr: int
    dr: float
    cutoff: float
    sixth: float  # The next number on the line, or 0.


class _Funcfl(NamedTuple):
    label: str
    header: list[str]
    grid: _Grid
    F: Floats
    Z: Floats
    rho: Floats


def recognises(lines: Sequence[str]) -> bool:
    """Whether a file that starts with these lines is a funcfl or a setfl file."""
    rows = [
        [words for text in lines[start:] if (words := text.partition("#")[0].split())] for start in (1, 3)
    ]
    return (_starts_setfl(rows[1][:1]) and _is_grid(rows[1][1:2])) or _starts_funcfl(rows[0][:2])


def style_of(path: StrPath) -> str:
    """Which of STYLES a file is for, by its content, and by its ending where that leaves a doubt."""
    file = TextFile(path, "adp" if style_by_ending(path) == "adp" else "eam")
    if not _is_setfl(file):
        return "eam"
    labels = _labels(file)
    return _setfl_style(file, len(labels), _grid(file, least=3))


def read_eam(paths: Sequence[StrPath], elements: Elements, style: str | None = None) -> Tables:
    """Without a `style`, it is any but `adp`."""
    if not paths:
        raise InputError("EAM needs at least one file")
    files = [TextFile(path, style or "eam", stated=style not in (None, "adp")) for path in paths]
    setfl = next(filter(_is_setfl, files), None)
    if setfl and len(files) > 1:
        raise InputError(f"{setfl.path} is a setfl file, and only funcfl files can be mixed")
    if style and (style == "eam") == bool(setfl):
        kind = "setfl" if setfl else "funcfl"
        raise files[0].error(
            4 if setfl else 2, f"this is a {kind} file, which pair style {style} doesn't read"
        )
    with np.errstate(invalid="ignore", over="ignore"):
        if setfl:
            tables = _read_setfl(setfl, elements, style)
        else:
            tables = _mix(list(map(_read_funcfl, files)), elements, ", ".join(str(f.path) for f in files))
    for table in (tables.F, tables.rho, tables.rphi, tables.angular):
        if table is not None:
            table[~(np.abs(table) < NO_VALUE)] = NO_VALUE
    return tables


def _starts_setfl(rows: Sequence[Sequence[str]]) -> bool:
    return any(len(x) > 1 and x[0].isdigit() and not any(map(is_number, x[1:])) for x in rows)


def _is_grid(rows: Sequence[Sequence[str]]) -> bool:
    return any(len(x) >= 5 and all(map(is_number, x[:5])) for x in rows)


def _starts_funcfl(rows: Sequence[Sequence[str]]) -> bool:
    return (
        _is_grid(rows[1:]) and rows[1][0].isdigit() and len(rows[0]) <= 4 and all(map(is_number, rows[0][:2]))
    )


def _is_setfl(file: TextFile) -> bool:
    """By content where that is plain, since both kinds are often named `.eam`."""
    file.position = 3
    names = file.peek()
    if names and _starts_setfl([names.words]):
        return True
    file.position = 1
    element, grid = file.next(), file.next()
    if element and grid and len(grid.words) >= 5 and all(map(is_number, element.words[:2] + grid.words[:5])):
        return False
    return not file.path.name.lower().endswith((".eam", ".funcfl"))


def _read_funcfl(file: TextFile) -> _Funcfl:
    file.position = 1
    unit = file.energy_unit()
    header = _element_line(file, "the element")
    number = int(float(header[0]))
    # The common grid loses a point, and its interpolation needs four.
    grid = _grid(file, least=4)
    F = _table(file, grid.nrho, "F") * unit
    Z = _table(file, grid.nr, "Z") * math.sqrt(unit)
    rho = _table(file, grid.nr, "rho")
    _finish(file)
    label = chemical_symbols[number] if 0 < number < len(chemical_symbols) else str(number)
    return _Funcfl(label, header, grid, F, Z, rho)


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
    headers = [p.header for p in parts]
    return Tables(list(chosen), F, rho, COULOMB * Z[i] * Z[j], drho, dr, rho_max, cutoff, "eam", headers)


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


def _labels(file: TextFile) -> list[str]:
    file.position = 3
    line = file.expect("the list of elements")
    count = file.integer(line.number, line.words[0], "the number of elements", 1, MAX_ELEMENTS)
    labels = line.words[1:]
    if len(labels) != count:
        raise file.error(line.number, f"expected {count} elements, but found {' '.join(labels)!r:.200}")
    return labels


def _read_setfl(file: TextFile, elements: Elements, style: str | None) -> Tables:
    unit, labels = file.energy_unit(), _labels(file)
    chosen = choose_labels(labels, elements, file.path)
    grid = _grid(file, least=3)
    if style is None:
        style = _setfl_style(file, len(labels), grid)
        if style == "adp":
            raise file.foreign(style, file.position)
    if style == "eam/he" and not grid.sixth > 0:
        raise file.error(file.position, "eam/he needs the largest density as a sixth number on this line")
    by_host = style in ("eam/fs", "eam/he")
    F, rho, headers = [], [], []
    for label in labels:
        headers.append(_element_line(file, label))
        F.append(_table(file, grid.nrho, f"F of {label}"))
        hosts = [f"{label} at {host}" for host in labels] if by_host else [label]
        rho.append([_table(file, grid.nr, f"rho of {name}") for name in hosts])
    order = [labels.index(label) for label in chosen.values()]

    def by_pair(name: str) -> Floats:
        pairs = [(i, j) for i in range(len(labels)) for j in range(i + 1)]
        tables = {(i, j): _table(file, grid.nr, f"{name} of {labels[i]}-{labels[j]}") for i, j in pairs}
        return np.array([tables[max(i, j), min(i, j)] for n, i in enumerate(order) for j in order[: n + 1]])

    rphi = unit * by_pair("r·phi")
    angular = math.sqrt(unit) * np.array([by_pair("u"), by_pair("w")]) if style == "adp" else None
    _finish(file)
    return Tables(
        list(chosen),
        unit * np.array(F)[order],
        np.array(rho)[np.ix_(order, order)] if by_host else np.array(rho)[order, 0],
        rphi,
        grid.drho,
        grid.dr,
        grid.sixth if style == "eam/he" else (grid.nrho - 1) * grid.drho,
        grid.cutoff,
        style,
        [headers[i] for i in order],
        angular,
    )


def _setfl_style(file: TextFile, count: int, grid: _Grid) -> str:
    """`file` stands just after the line of the grid."""
    name, pairs, left = file.path.name.lower(), count * (count + 1) // 2, _numbers_left(file)
    # Each element's line adds a few numbers. Up to one whole table more is padding.
    tables = (left - count * (grid.nrho + 2)) // grid.nr
    if tables == count + 3 * pairs or name.endswith(".adp"):
        return "adp"
    if name.endswith((".fs", ".alloy", ".he")):
        return f"eam/{name.rpartition('.')[2]}"
    by_host = count > 1 and left >= count * grid.nrho + (count**2 + pairs) * grid.nr
    # eam/he has the layout of eam/fs, and a sixth number that moves the start of F below 0.
    if 0 < grid.sixth < (grid.nrho - 1.5) * grid.drho and (by_host or count == 1):
        raise file.error(
            file.position,
            'the sixth number suggests pair style eam/he. Give style="eam/he", "eam/fs" or "eam/alloy", '
            "or end the file's name in .he, .fs or .alloy",
        )
    return "eam/fs" if by_host else "eam/alloy"


def _header(file: TextFile, count: int, what: str) -> Line:
    """A line of at least `count` words. As in LAMMPS, it runs on if it is short."""
    number, words = file.expect(what)
    while len(words) < count:
        words += file.expect(f"the end of {what}").words
    return Line(number, words)


def _element_line(file: TextFile, name: str) -> list[str]:
    """Its words, from the atomic number on. It is checked since a table of the wrong length ends here."""
    line = _header(file, 2, f"the line for {name}")
    hint = f"{name} (is the table before it the right length?)"
    # A table's value may be whole too, but then it has an exponent, or stands alone on its line.
    if not re.fullmatch(r"[+-]?[0-9]{1,9}" + r"(\.0*)?" * (file.position == line.number), line.words[0]):
        raise file.error(
            line.number, f"expected the atomic number of {hint}, but found {line.words[0][:40]!r}"
        )
    file.number(line.number, line.words[1], f"the mass of {hint}")
    return line.words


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
