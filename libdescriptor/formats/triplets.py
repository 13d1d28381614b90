"""Files such as `.sw` and `.tersoff`: three labels and a row of numbers for each triplet of elements."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from libdescriptor.errors import InputError
from libdescriptor.formats.elements import Elements, choose_labels
from libdescriptor.formats.text import StrPath, TextFile, is_number, style_by_ending
from libdescriptor.formats.ties import for_lammps, unequal_twins
from libdescriptor.formats.triplet_styles import LOOKALIKES, STYLES, Style, first_fault
from libdescriptor.support.arrays import Floats
from libdescriptor.support.output import replacing

MAX_ELEMENTS = 64
_LONGEST_BOND = 20.0  # In Å. A file read in another style's columns often has far more.


class Table(NamedTuple):
    name: str
    species: list[str]
    columns: dict[str, Floats]  # Each (S, S, S).
    # Sets of elements that the file never combines. Their entries here have no range.
    uncovered: list[tuple[str, ...]]


class _Entry(NamedTuple):
    line: int
    labels: tuple[str, ...]
    cells: list[tuple[int, str]]  # The line and the word of each column.
    extra: int  # How many numbers follow it.


def recognises(lines: Sequence[str]) -> bool:
    """Whether a file that starts with these lines has the layout of one of these styles."""
    return entry_size(lines) in (len(style.columns) for style in STYLES.values())


def entry_size(lines: Sequence[str]) -> int:
    """How many numbers the first entry has."""
    return next(map(len, _rows(lines)), 0)


def fitting_styles(lines: Sequence[str]) -> list[str]:
    """The pair styles that a file which starts with these lines could be for, ours or not."""
    rows, names = _rows(lines), []
    for style in STYLES.values():
        if rows and all(len(row) == len(style.columns) and _is_plausible(style, row) for row in rows):
            names += [style.name, *filter(None, [LOOKALIKES.get(style.name)])]
    return names


def tersoff_style(path: StrPath) -> Style:
    """The one of Tersoff's family that the content fits, and failing that the one that the ending names."""
    file = TextFile(path, "tersoff")
    family = [name for name, style in STYLES.items() if style.is_tersoff]
    fitting, ending = fitting_styles(file.lines), style_by_ending(file.path)
    ours = [name for name in fitting if name in family]
    if len(ours) == 1:
        return STYLES[ours[0]]
    if ending in (ours or family):
        return STYLES[str(ending)]
    if ours:
        raise InputError(f"{file.path} could be for {' or '.join(ours)}: say which with style=")
    if fitting:
        raise file.foreign(_named(fitting), file.expect("").number)
    return STYLES["tersoff"]


def _rows(lines: Sequence[str]) -> list[list[float]]:
    """The numbers of each entry, but for a last one that the end of these lines has cut short."""
    rows: list[list[float]] = []
    labels = 0  # Of the entry that is being read.
    for text in lines:
        words = text.replace("\u2212", "-").partition("#")[0].split()
        for place, word in enumerate(words):
            if labels == 3 and is_number(word):
                rows[-1].append(float(word.lower().replace("d", "e")))
            elif labels < 3 and not is_number(word):
                labels += 1
                rows += [[]] * (labels == 3)
            elif labels < 3 or not rows[-1]:
                return [row for row in rows if row]
            elif place:
                break  # Words after an entry's last number are a remark.
            else:
                labels = 1
    return rows[:-1] if len(rows) > 1 and len(rows[-1]) < len(rows[0]) else [row for row in rows if row]


def _is_plausible(style: Style, row: Sequence[float]) -> bool:
    x = dict(zip(style.columns, row, strict=True))
    reach = max(x.get(name, 0) for name in ("R", "r0", "cutoffA", "cutoffC"))
    # Tersoff's A stands where Vashishta has a cosine.
    is_cosine = style.name != "vashishta" or abs(x["costheta0"]) <= 1
    columns = {name: np.full((1, 1, 1), value) for name, value in x.items()}
    if style.is_tersoff:  # Only entries i j j need these.
        columns |= {name: columns[name] + (x[name] == 0) for name in ("n", "eta", "d") if name in x}
    return reach < _LONGEST_BOND and is_cosine and first_fault(style, columns) is None


def read(path: StrPath, style: Style, elements: Elements, stated: bool = False) -> Table:
    """With `stated`, the style is the user's word, and the file's name has no say."""
    file = TextFile(path, style.name, stated)
    is_named = file.stated or style_by_ending(file.path) == style.name
    fitting = [] if is_named else fitting_styles(file.lines)
    if fitting and style.name not in fitting:
        raise file.foreign(_named(fitting), file.expect("").number)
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
            rows[index][0] = style.is_tersoff  # Even an unused exponent is 1 or 3.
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
    if fault := first_fault(style, columns) or unequal_twins(style.name, species, columns):
        entry = by_triplet[tuple(chosen[species[i]] for i in fault.triplet)]
        raise file.error(entry.cells[style.columns.index(fault.column)][0], fault.message)
    return Table(str(file.path), species, columns, sorted(uncovered, key=lambda group: (len(group), group)))


def write(path: StrPath, style: Style, table: Table) -> None:
    if fault := first_fault(style, table.columns):
        triplet = " ".join(table.species[i] for i in fault.triplet)
        raise InputError(f"LAMMPS would refuse the entry {triplet}: {fault.message}")
    columns = for_lammps(style.name, table.species, table.columns)
    name = "edip/multi" if style.name == "edip" and len(table.species) > 1 else style.name
    lines = [f"# UNITS: metal\n# For pair_style {name}\n# i j k {' '.join(style.columns)}"]
    for index in itertools.product(range(len(table.species)), repeat=3):
        labels = [table.species[i] for i in index]
        if not any(set(group) == set(labels) for group in table.uncovered):
            lines.append(" ".join(labels + [repr(float(columns[name][index])) for name in style.columns]))
    with replacing(path) as file:
        file.write("".join(f"{line}\n" for line in lines).encode())


def _named(fitting: Sequence[str]) -> str:
    return " or ".join(name for name in fitting if name in STYLES)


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

    if entries[0].extra and (fitting := fitting_styles(file.lines)):
        raise file.foreign(_named(fitting), entries[0].line)
    if stray:
        raise file.error(
            stray, f"expected three element labels, but found numbers. An entry has {size} words"
        )
    if longer := next((entry for entry in entries if entry.extra), None):
        file.warn(
            longer.cells[-1][0], f"ignoring the numbers after the {size} words of this entry, as LAMMPS does"
        )
    return entries
