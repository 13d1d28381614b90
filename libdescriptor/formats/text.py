"""What all potential files share: comments, numbers, the units tag, and errors that name a line."""

from __future__ import annotations

import contextlib
import math
import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from libdescriptor.errors import FileFormatError, InputError
from libdescriptor.support.output import checked_path, output_file, replacing
from libdescriptor.support.text import read_text

StrPath = str | os.PathLike[str]

KCAL_PER_MOL = 1 / 23.060549  # In eV, as LAMMPS rounds it.

_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eEdD][+-]?[0-9]+)?")
_UNITS = re.compile(r"(?<!\S)UNITS:\s+(\S+)")

# Pair styles by the ends of their files' names. Several would parse as one of ours, and give wrong energies.
_STYLES = {
    **{f".{name}": name for name in ("sw", "tersoff", "eam", "snap")},
    **{f".{name}": name for name in ("adp", "edip", "extep", "gw", "meam", "mliap", "table", "vashishta")},
    ".cdeam": "eam/cd",
    ".eam.alloy": "eam/alloy",
    ".eam.fs": "eam/fs",
    ".eam.he": "eam/he",
    ".gw.zbl": "gw/zbl",
    ".meam.spline": "meam/spline",
    ".msmeam": "meam/ms",
    ".nb3b.harmonic": "nb3b/harmonic",
    ".poly": "polymorphic",
    ".snapcoeff": "snap",
    ".snapparam": "snap",
    ".sw.quip": "quip",
    ".sw.spline": "meam/sw/spline",
    ".tersoff.mod": "tersoff/mod",
    ".tersoff.modc": "tersoff/mod/c",
    ".tersoff.zbl": "tersoff/zbl",
}
_CALCULATORS = {
    "sw": "EnzymeSW",
    **dict.fromkeys(("tersoff", "tersoff/zbl", "tersoff/mod", "tersoff/mod/c"), "Tersoff"),
    **dict.fromkeys(("eam", "eam/alloy", "eam/fs", "eam/he"), "EAM"),
    "adp": "ADP",
    "edip": "EDIP",
    "meam": "MEAM",
    "snap": "SNAP",
    "vashishta": "Vashishta",
}


class Line(NamedTuple):
    number: int
    words: list[str]


class Stated(str):
    """The path of a file whose style is settled, so that its ending has no say."""


def located(path: StrPath) -> Path:
    """The file at this path, or else in $LAMMPS_POTENTIALS."""
    given = checked_path(path)
    folders = filter(None, os.environ.get("LAMMPS_POTENTIALS", "").split(os.pathsep))
    places = (Path(folder, name) for folder in folders for name in (given, given.name))
    return given if os.path.exists(given) else next(filter(os.path.isfile, places), given)


def is_number(word: str) -> bool:
    return _NUMBER.fullmatch(word) is not None


def style_by_ending(path: StrPath) -> str | None:
    """The pair style that a file's name suggests, be it one of ours or not."""
    name = checked_path(path).name.lower()
    return next((style for ending, style in _STYLES.items() if name.endswith(ending)), None)


def write_texts(files: Sequence[tuple[StrPath, str]]) -> None:
    """Write the files of one model. None takes its place until all could be opened and written."""
    if len({output_file(path) for path, _ in files}) < len(files):
        raise InputError(f"each file needs a name of its own: {', '.join(str(path) for path, _ in files)}")
    with contextlib.ExitStack() as stack:
        for path, text in files:
            file = stack.enter_context(replacing(path))
            file.write(text.encode())
            file.flush()


class TextFile:
    """A file of one pair style, taken line by line. As in LAMMPS, it may lie in $LAMMPS_POTENTIALS.

    A name that ends as another calculator's files do is refused, unless the user has `stated` the style.
    """

    def __init__(self, path: StrPath, style: str, stated: bool = False, until: bytes = b"") -> None:
        self.style, self.stated = style, stated or isinstance(path, Stated)
        from_lammps = style in _CALCULATORS  # The names of other files mean nothing.
        self.path = located(path) if from_lammps else checked_path(path)
        # Text pasted from a paper has true minus signs.
        text = read_text(self.path, until).replace("\u2212", "-")
        self.lines, self._ends_its_line = text.removesuffix("\n").split("\n"), text.endswith("\n")
        self.position = 0
        other = style_by_ending(self.path)
        if from_lammps and other and not self.stated and _CALCULATORS.get(other) != _CALCULATORS[style]:
            raise self.foreign(other)

    def error(self, line: int, message: str) -> FileFormatError:
        return FileFormatError(f"{self.path}, line {line}: {message}")

    def warn(self, line: int, message: str) -> None:
        warnings.warn(f"{self.path}, line {line}: {message}", stacklevel=2)

    def foreign(self, style: str, line: int | None = None) -> FileFormatError:
        readers = dict.fromkeys(_CALCULATORS[x] for x in style.split(" or ") if x in _CALCULATORS)
        advice = f"read it with {' or '.join(readers)}" if readers else "that is not supported"
        message = f"this is a file for pair style {style}, not {self.style}: {advice}"
        return FileFormatError(f"{self.path}: {message}") if line is None else self.error(line, message)

    def states_units(self) -> bool:
        return _UNITS.search(next((text for text in self.lines if text.strip()), "")) is not None

    def energy_unit(self) -> float:
        """The file's unit of energy in eV, by the tag on its first line that isn't blank."""
        number, text = next(((n, text) for n, text in enumerate(self.lines, 1) if text.strip()), (1, ""))
        tag = _UNITS.search(text)
        if tag is None and re.search(r"(?i)units:\s*real", text):
            self.warn(
                number, "taking energies as eV, as LAMMPS does: it knows only the two words 'UNITS: real'"
            )
        if tag is None or tag[1] == "metal":
            return 1.0
        if tag[1] == "real" and self.style != "snap":
            return KCAL_PER_MOL
        raise self.error(
            number, f"can't convert {self.style} parameters from UNITS: {tag[1]:.40} to eV and Å"
        )

    def next(self) -> Line | None:
        """The next line that holds more than a comment, if any."""
        while self.position < len(self.lines):
            self.position += 1
            if words := self.lines[self.position - 1].partition("#")[0].split():
                return Line(self.position, words)
        return None

    def peek(self) -> Line | None:
        position, line = self.position, self.next()
        self.position = position
        return line

    def expect(self, what: str) -> Line:
        if (line := self.next()) is None:
            raise self.error(len(self.lines), f"the file ends before {what}")
        return line

    def refuse_cut_row(self) -> None:
        """For a file that ends with a table. Part of a number is a number too, but its row is too short."""
        *rows, last = map(len, self.lines[-9:])
        if not self._ends_its_line and self.lines[-1].strip() and len(set(rows)) == 1 and last < rows[0]:
            raise self.error(
                len(self.lines), "the file ends in the middle of this line. If it is whole, add a line break"
            )

    def number(self, line: int, word: str, what: str) -> float:
        if is_number(word) and math.isfinite(value := float(word.lower().replace("d", "e"))):
            return value
        raise self.error(line, f"expected a number for {what}, but found {word[:40]!r}")

    def integer(self, line: int, word: str, what: str, least: int, most: int) -> int:
        value = self.number(line, word, what)
        if not (value.is_integer() and least <= value <= most):
            raise self.error(line, f"{what} must be a whole number from {least} to {most}, not {word:.40}")
        return int(value)

    def positive(self, line: int, word: str, what: str) -> float:
        if (value := self.number(line, word, what)) <= 0:
            raise self.error(line, f"{what} must be positive, not {word:.40}")
        return value
