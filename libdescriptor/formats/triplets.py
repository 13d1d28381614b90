"""`.sw` and `.tersoff` files: three labels and a row of numbers for each triplet of elements."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from libdescriptor.errors import InputError
from libdescriptor.formats.elements import Elements, choose_labels
from libdescriptor.formats.text import StrPath, TextFile, is_number
from libdescriptor.formats.ties import for_lammps
from libdescriptor.support.arrays import Floats
from libdescriptor.support.output import replacing

MAX_ELEMENTS = 64
_EXPONENT = re.compile(r"[13](\.0*)?([eEdD][+-]?0+)?")


class Style(NamedTuple):
    name: str
    columns: tuple[str, ...]
    energies: tuple[str, ...]  # The columns that carry the unit of energy.
    signed: tuple[str, ...]  # The columns that LAMMPS allows to be negative.
    # Styles that start like this one, by how many more numbers their entries have.
    longer: Mapping[int, str]


SW = Style(
    "sw",
    ("epsilon", "sigma", "a", "lambda", "gamma", "costheta0", "A", "B", "p", "q", "tol"),
    energies=("epsilon",),
    signed=("costheta0",),
    longer={3: "tersoff"},
)
TERSOFF = Style(
    "tersoff",
    ("m", "gamma", "lambda3", "c", "d", "costheta0", "n", "beta", "lambda2", "B", "R", "D", "lambda1", "A"),
    energies=("A", "B"),
    signed=("lambda3", "costheta0"),
    longer={3: "tersoff/mod", 4: "tersoff/zbl or tersoff/mod/c"},
)


class Table(NamedTuple):
    name: str
    species: list[str]
    columns: dict[str, Floats]  # Each (S, S, S).
    # Sets of elements that the file never combines. Their entries here have no range.
    uncovered: list[tuple[str, ...]]


class Fault(NamedTuple):
    triplet: tuple[int, ...]
    column: str
    message: str


class _Entry(NamedTuple):
    line: int
    labels: tuple[str, ...]
    cells: list[tuple[int, str]]  # The line and the word of each column.
    extra: int  # How many numbers follow it.


def read(path: StrPath, style: Style, elements: Elements) -> Table:
    file = TextFile(path, style.name)
    unit = file.energy_unit()
    entries = _entries(file, style)
    labels = list(dict.fromkeys(label for entry in entries for label in entry.labels))
    if len(labels) > MAX_ELEMENTS:
        raise file.error(entries[-1].line, f"there are {len(labels)} labels, and the limit is {MAX_ELEMENTS}")
    chosen = choose_labels(labels, elements, file.path)
    combined = {frozenset(entry.labels) for entry in entries}
    if isinstance(elements, Mapping):
        # A file of alternatives, such as three kinds of silicon, combines each with different elements.
        chosen = {
            symbol: label
            for symbol, label in chosen.items()
            if symbol in elements or all(frozenset({label, other}) in combined for other in elements.values())
        }
    by_triplet: dict[tuple[str, ...], _Entry] = {}
    values = {}
    for entry in entries:
        if set(entry.labels) <= set(chosen.values()):
            where = f"in the entry {' '.join(entry.labels):.80} from line {entry.line}"
            cells = zip(entry.cells, style.columns, strict=True)
            values[entry.labels] = [file.number(*cell, f"{name} {where}") for cell, name in cells]
            first = by_triplet.setdefault(entry.labels, entry)
            if first is not entry:
                raise file.error(
                    entry.line, f"{' '.join(entry.labels)} was already given on line {first.line}"
                )

    species = list(chosen)
    rows = np.zeros((len(species),) * 3 + (len(style.columns),))
    uncovered = set()
    asked = set(chosen) if isinstance(elements, Sequence) else set(elements or ())
    for index in np.ndindex(rows.shape[:3]):
        triplet = tuple(chosen[species[i]] for i in index)
        group = tuple(species[i] for i in sorted(set(index)))
        if triplet in by_triplet:
            rows[index] = values[triplet]
        elif len(group) > 1 and frozenset(triplet) not in combined and not asked.issuperset(group):
            uncovered.add(group)
            rows[index][0] = style is TERSOFF  # Even an unused m is 1 or 3.
        else:
            hint = f". Its labels are {', '.join(labels)!r:.200}"
            if len(species) > 1 and not asked.issuperset(group):
                hint += ". Leave an element out with elements=[...]"
            raise file.error(
                len(file.lines), f"the file ends with no entry for the triplet {' '.join(triplet)}{hint}"
            )
    columns = {
        name: rows[..., n] * (unit if name in style.energies else 1) for n, name in enumerate(style.columns)
    }
    if fault := _lammps_fault(style, columns):
        entry = by_triplet[tuple(chosen[species[i]] for i in fault.triplet)]
        raise file.error(entry.cells[style.columns.index(fault.column)][0], fault.message)
    return Table(str(file.path), species, columns, sorted(uncovered, key=lambda group: (len(group), group)))


def write(path: StrPath, style: Style, table: Table) -> None:
    if fault := _lammps_fault(style, table.columns):
        triplet = " ".join(table.species[i] for i in fault.triplet)
        raise InputError(f"LAMMPS would refuse the entry {triplet}: {fault.message}")
    columns = for_lammps(style.name, table.species, table.columns)
    lines = [f"# UNITS: metal\n# For pair_style {style.name}\n# i j k {' '.join(style.columns)}"]
    for index in itertools.product(range(len(table.species)), repeat=3):
        labels = [table.species[i] for i in index]
        if not any(set(group) == set(labels) for group in table.uncovered):
            lines.append(" ".join(labels + [repr(float(columns[name][index])) for name in style.columns]))
    with replacing(path) as file:
        file.write("".join(f"{line}\n" for line in lines).encode())


def tersoff_fault(columns: Mapping[str, Floats]) -> Fault | None:
    """The first value for which Tersoff's formulas make no sense, if any."""
    ranged = columns["R"] + columns["D"] > 0
    used = ranged & np.einsum("ijj->ij", ranged)[..., None]
    bonds = used & np.eye(len(used), dtype=bool)
    rules = [
        ("m", (columns["m"] != 1) & (columns["m"] != 3), "be 1 or 3"),
        ("d", used & (columns["d"] == 0), "differ from 0"),
        ("n", bonds & (columns["n"] < 0), "not be negative"),
        ("beta", bonds & (columns["beta"] < 0), "not be negative"),
        ("gamma", used & (columns["gamma"] < 0), "not be negative"),
    ]
    return _first_fault(columns, rules)


def _lammps_fault(style: Style, columns: Mapping[str, Floats]) -> Fault | None:
    rules = [
        (name, columns[name] < 0, "not be negative") for name in style.columns if name not in style.signed
    ]
    if style is not TERSOFF:
        return _first_fault(columns, rules)
    rules.append(("D", columns["D"] > columns["R"], "not exceed R"))
    return _first_fault(columns, rules) or tersoff_fault(columns)


def _first_fault(columns: Mapping[str, Floats], rules: Sequence[tuple[str, np.ndarray, str]]) -> Fault | None:
    for name, broken, rule in rules:
        if broken.any():
            index = tuple(np.argwhere(broken)[0])
            return Fault(index, name, f"{name} must {rule}, but is {columns[name][index]:g}")
    return None


def _entries(file: TextFile, style: Style) -> list[_Entry]:
    size = 3 + len(style.columns)
    entries = []
    stray = None
    while line := file.next():
        words = [(line.number, word) for word in line.words]
        while len(words) < size:
            more = file.expect(
                f"the entry from line {line.number} is complete: it has {len(words)} of {size} words"
            )
            words += [(more.number, word) for word in more.words]
        labels = tuple(word for _, word in words[:3])
        if any(map(is_number, labels)) and not all(label.isdigit() for label in labels):
            raise file.error(
                line.number, f"an entry starts with three element labels, not {' '.join(labels)!r:.80}"
            )
        # Other elements' entries are never parsed, so a title would pass for one, and hide the next.
        where = f"in the entry {' '.join(labels)!r:.80} from line {line.number} (a comment starts with #)"
        file.number(*words[3], f"{style.columns[0]} {where}")
        extra = len(list(itertools.takewhile(is_number, (word for _, word in words[size:]))))
        # A longer style may wrap its entries just where ours end.
        while not labels[0].isdigit() and (following := file.peek()) and all(map(is_number, following.words)):
            stray = stray or following.number
            extra += len(file.expect("").words)
        entries.append(_Entry(line.number, labels, words[3:size], extra))
    if not entries:
        raise file.error(len(file.lines), "the file has no entries")

    other = style.longer.get(entries[0].extra)
    # Every style of Tersoff's family starts with an exponent that is 1 or 3.
    if other and all(
        entry.extra == entries[0].extra and _EXPONENT.fullmatch(entry.cells[0][1]) for entry in entries
    ):
        raise file.foreign(other, entries[0].line)
    if stray:
        raise file.error(
            stray, f"expected three element labels, but found numbers. An entry has {size} words"
        )
    if longer := next((entry for entry in entries if entry.extra), None):
        file.warn(
            longer.cells[-1][0], f"ignoring the numbers after the {size} words of this entry, as LAMMPS does"
        )
    return entries
