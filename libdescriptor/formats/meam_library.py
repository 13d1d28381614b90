"""MEAM's library file: 19 words for each element, of which a model picks some by their labels."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ase.data import atomic_masses, atomic_numbers, chemical_symbols

from libdescriptor.errors import InputError
from libdescriptor.formats.text import StrPath, TextFile, is_number

# Each lattice that one element can have: its number of first neighbours, and their distance over `alat`.
PURE_LATTICES = {
    "fcc": (12, math.sqrt(0.5)),
    "bcc": (8, math.sqrt(0.75)),
    "hcp": (12, 1.0),
    "dim": (1, 1.0),
    "dia": (4, math.sqrt(3) / 4),
    "dia3": (4, math.sqrt(3) / 4),
    "lin": (2, 1.0),
    "zig": (2, 1.0),
    "tri": (2, 1.0),
    "sc": (6, 1.0),
}
COLUMNS = (
    *("elt", "lat", "z", "ielement", "atwt"),
    *("alpha", "b0", "b1", "b2", "b3", "alat", "esub", "asub"),
    *("t0", "t1", "t2", "t3", "rozero", "ibar"),
)
_MULTI_STATE = 6  # How many more numbers an entry of meam/ms has.

Cells = list[tuple[int, str]]  # The line and the word of each column.


class Element(NamedTuple):
    lattice: str
    atomic_number: int
    mass: float
    alpha: float
    beta: list[float]
    re: float
    Ec: float
    A: float
    t: list[float]
    rho0: float
    ibar: int


class Library:
    def __init__(self, path: StrPath) -> None:
        self.file = file = TextFile(path, "meam")
        refuse_splines(file)
        self.unit = file.energy_unit()
        file.lines = _without_headings([unquoted(text) for text in file.lines])
        self.entries: dict[str, Cells] = {}
        for cells in self._entries():
            self.entries.setdefault(cells[0][1], cells)  # As in LAMMPS, the first of a label counts.
        if not self.entries:
            raise file.error(len(file.lines), "the library has no entries")

    def _entries(self) -> Iterator[Cells]:
        file, size = self.file, len(COLUMNS)
        while line := file.next():
            if "=" in "".join(line.words):
                raise file.error(line.number, "this is a parameter file, but the library must come first")
            cells = [(line.number, word) for word in line.words]
            while len(cells) < size:
                more = file.expect(
                    f"the entry from line {line.number} is complete: it has {len(cells)} of {size} words"
                )
                cells += [(more.number, word) for word in more.words]
            while (following := file.peek()) and all(map(is_number, following.words)):
                cells += [(following.number, word) for word in file.expect("").words]
            if is_number(cells[1][1]) or not is_number(cells[2][1]):
                raise file.error(line.number, "an entry starts with a label, a lattice and a number")
            for (number, word), name in zip(cells[2:size], COLUMNS[2:], strict=True):
                if word[0].isalpha():
                    file.number(number, word, f"{name} in the entry from line {line.number}")
            extra = next(
                (n for n, (_, word) in enumerate(cells[size:]) if not is_number(word)), len(cells) - size
            )
            if extra == _MULTI_STATE:
                raise file.foreign("meam/ms", line.number)
            if extra:
                raise file.error(cells[size][0], f"the entry from line {line.number} has over {size} words")
            yield cells[:size]

    def element(self, label: str) -> Element:
        file = self.file
        if label not in self.entries:
            raise InputError(f"{file.path} has no {label!r}. Its labels are: {', '.join(self.entries):.1000}")
        cells = dict(zip(COLUMNS, self.entries[label], strict=True))
        x = {name: file.number(*cells[name], f"{name} of {label}") for name in COLUMNS[2:]}
        line, lattice = cells["lat"]
        if lattice not in PURE_LATTICES:
            raise file.error(
                line, f"an element's lattice is one of {', '.join(PURE_LATTICES)}, not {lattice:.40}"
            )
        first, spacing = PURE_LATTICES[lattice]
        for name, allowed in (("z", (first,)), ("t0", (1,)), ("ibar", (0, 1, 3, 4, -5))):
            if x[name] not in allowed:
                choices = " or ".join(map(str, allowed)) + f" for {lattice}" * (name == "z")
                raise file.error(cells[name][0], f"{name} of {label} must be {choices}, not {x[name]:g}")
        return Element(
            lattice,
            file.integer(*cells["ielement"], f"ielement of {label}", 0, 1000),
            x["atwt"],
            x["alpha"],
            [x[f"b{n}"] for n in range(4)],
            x["alat"] * spacing,
            x["esub"] * self.unit,
            x["asub"],
            [x[f"t{n}"] for n in (1, 2, 3)],
            x["rozero"],
            int(x["ibar"]),
        )


def unquoted(text: str) -> str:
    return text.replace("'", " ").replace('"', " ")


def _without_headings(lines: Sequence[str]) -> list[str]:
    """Some libraries name their columns with no #. To LAMMPS that is an entry of an element that it skips."""
    for start, text in enumerate(lines):
        words = text.partition("#")[0].split()
        if words and (len(words) < 3 or "=" in "".join(words) or any(map(is_number, words))):
            return [""] * start + list(lines[start:])
    return list(lines)


def symbol_of(label: str, element: Element) -> str | None:
    """The label, or else the element whose atomic number the label's start or the mass confirms."""
    if label in atomic_numbers:
        return label
    if not 0 < (number := element.atomic_number) < len(chemical_symbols):
        return None
    symbol = chemical_symbols[number]
    confirmed = label.startswith(symbol) or math.isclose(element.mass, atomic_masses[number], rel_tol=0.01)
    return symbol if confirmed else None


def text_of(elements: Mapping[str, Element]) -> str:
    lines = ["# UNITS: metal", "# A library for pair_style meam", f"# {' '.join(COLUMNS)}"]
    for label, x in elements.items():
        first, spacing = PURE_LATTICES[x.lattice]
        rows: list[Sequence[Any]] = [
            [f"'{label}'", f"'{x.lattice}'", first, x.atomic_number, x.mass],
            [x.alpha, *x.beta, x.re / spacing, x.Ec, x.A],
            [1.0, *x.t, x.rho0, x.ibar],
        ]
        lines += [" ".join(map(str, row)) for row in rows]
    return "".join(f"{line}\n" for line in lines)


def is_library(lines: Sequence[str]) -> bool:
    """Whether a file that starts with these lines is a library, of meam or of meam/ms."""
    rows = _without_headings(list(map(unquoted, lines)))
    words = [word for text in rows for word in text.partition("#")[0].split()][:8]
    return len(words) == 8 and words[1].lower() in PURE_LATTICES and all(map(is_number, words[2:]))


def spline_style(lines: Sequence[str]) -> str | None:
    """The style of a file of MEAM with splines, which starts with these lines."""
    rows = [text.split() for text in lines[1:] if text.strip()]
    if rows and rows[0][0] == "meam/spline":
        return "meam/spline"
    # A count of knots, two end slopes, four flags, and knots of three numbers. The two styles start alike.
    if [len(row) for row in rows[:5]] == [1, 2, 4, 3, 3] and all(
        is_number(x) for row in rows[:5] for x in row
    ):
        return "meam/spline or meam/sw/spline"
    return None


def refuse_splines(file: TextFile) -> None:
    if style := spline_style(file.lines[:200]):
        raise file.foreign(style, 2)
