"""The files of `pair_style table`: sections of distances, energies and forces, each under a keyword."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from libdescriptor.errors import InputError
from libdescriptor.formats.text import Line, StrPath, TextFile, is_number
from libdescriptor.support.arrays import Floats

MAX_POINTS = 1_000_000


class Table(NamedTuple):
    r: Floats
    energy: Floats
    force: Floats


def read_table(path: StrPath, keyword: str, unit: float) -> Table:
    """`unit` is that of the energies in eV, unless the file states its own."""
    file = TextFile(path, "table")
    unit = file.energy_unit() if file.states_units() else unit
    keywords, before = list[str](), ""
    while (line := file.next()) is not None:
        if line.words[0] == keyword:
            header = file.expect(f"the size of the table {keyword:.40}")
            count, grid = _header(file, header)
            r, energy, force = _columns(file, header, grid, _rows(file, count, keyword))
            _check_forces(file, header, table := Table(r, energy * unit, force * unit))
            return table
        if line.words[0] == "N" and before:
            keywords.append(before)
        before = line.words[0]
    raise InputError(
        f"{file.path} has no table {keyword[:40]!r}. It has: {', '.join(keywords) or 'none':.400}"
    )


def table_text(tables: Mapping[str, Table]) -> str:
    lines = ["# UNITS: metal"]
    for keyword, table in tables.items():
        rows = enumerate(np.transpose(table).tolist(), 1)
        lines += ["", keyword, f"N {len(table.r)}", "", *(f"{k} {r!r} {e!r} {f!r}" for k, (r, e, f) in rows)]
    return "\n".join([*lines, ""])


def _header(file: TextFile, header: Line) -> tuple[int, list[str]]:
    """The number of rows, and the three words that give their distances, if any do."""
    words, found = header.words, dict[str, list[str]]()
    while words:
        size = {"N": 2, "R": 3, "RSQ": 3, "BITMAP": 3, "FPRIME": 3}.get(words[0], len(words) + 1)
        if size > len(words):
            raise file.error(
                header.number, f"expected N, R, RSQ or FPRIME with its values, but found {words[0][:40]!r}"
            )
        found[words[0] if words[0] in ("N", "FPRIME") else "grid"], words = words[:size], words[size:]
    if "N" not in found:
        raise file.error(header.number, "expected N and the number of rows")
    return file.integer(header.number, found["N"][1], "the number of rows", 2, MAX_POINTS), found.get(
        "grid", []
    )


def _rows(file: TextFile, count: int, keyword: str) -> list[Line]:
    """LAMMPS skips the line after the header, blank or not. We keep a row there if the table needs it."""
    place = file.position + 1
    skipped = [file.expect("a row")] if (line := file.peek()) and line.number == place else []
    spare = [line for line in skipped if is_number(line.words[0])]
    rows = [file.expect(f"row {k + 1} of the {count} of {keyword:.40}") for k in range(len(spare), count)]
    if spare and (last := file.peek()) and len(last.words) > 3 and is_number(last.words[0]):
        return [*rows, last]
    return spare + rows


def _columns(
    file: TextFile, header: Line, grid: list[str], rows: list[Line]
) -> tuple[Floats, Floats, Floats]:
    if grid[:1] == ["BITMAP"]:
        raise file.error(header.number, "a BITMAP table is not supported: write it with R or RSQ")
    for row in rows:
        if len(row.words) < 4:
            raise file.error(row.number, "expected an index, a distance, an energy and a force")
    r, energy, force = (
        np.array([file.number(row.number, row.words[k], what) for row in rows])
        for k, what in enumerate(("a distance", "an energy", "a force"), 1)
    )
    if grid:
        low, high = (file.number(header.number, word, "a distance") for word in grid[1:])
        if not 0 <= low < high < 1e100:
            raise file.error(header.number, f"{grid[0]} takes the least distance, and then the greatest")
        r = (
            np.linspace(low, high, len(r))
            if grid[0] == "R"
            else np.sqrt(np.linspace(low**2, high**2, len(r)))
        )
    for k in np.flatnonzero(np.diff(r, prepend=-1e-300) <= 0):
        raise file.error(rows[k].number, "distances must rise from row to row, and not be negative")
    return r, energy, force


def _check_forces(file: TextFile, header: Line, table: Table) -> None:
    """LAMMPS moves atoms by the forces, and we by the energies, so the two must be one potential."""
    r, energy, force = table
    starts = np.unique(np.linspace(0, len(r) - 1, 50, endpoint=False).astype(int))
    with np.errstate(over="ignore", invalid="ignore"):
        drop = np.add.reduceat(-np.diff(energy), starts)
        low, high = (
            np.add.reduceat(x(force[:-1], force[1:]) * np.diff(r), starts) for x in (np.fmin, np.fmax)
        )
        size = np.maximum(np.abs(drop), np.abs(low))
        apart = (np.maximum(low - drop, drop - high) > 0.05 * size)[size > 1e-4]
    if 2 * apart.sum() > len(apart):
        raise file.error(header.number, "the forces of this table are not minus the slopes of its energies")
