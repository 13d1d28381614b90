"""What a data file of LAMMPS says about the potential. Its atoms are ASE's to read."""

from __future__ import annotations

import gzip
import os
import re
import zlib
from collections.abc import Iterable, Iterator

from libdescriptor.formats.commands import Command
from libdescriptor.support.text import text_stream

_BONDED = ("bonds", "angles", "dihedrals", "impropers")
_BOX = re.compile(r"\s*[-+.\d]\S*\s+\S+\s+xlo\s+xhi\b")


def recognises(lines: Iterable[str]) -> bool:
    return any(map(_BOX.match, lines))


def commands_in(command: Command) -> Iterator[Command]:
    """The commands that a `read_data` amounts to. The structure comes from ASE, so the file may be absent."""
    path = command.find(command.words[1])
    if not os.path.isfile(path):
        return
    try:
        with gzip.open(path) if path.suffix == ".gz" else open(path, "rb") as file:
            yield from _commands(command, text_stream(file))  # type: ignore[arg-type]
    except (OSError, EOFError, zlib.error) as error:
        raise command.error(f"cannot read '{path}': {error}") from None


def _commands(command: Command, lines: Iterable[str]) -> Iterator[Command]:
    name, options, section = command.words[1], command.words[2:], ""
    lines = iter(lines)
    next(lines, "")  # The title.
    for line in lines:
        if section in ("Atoms", "Velocities") and not line.lstrip()[:1].isalpha():
            continue
        words = line.partition("#")[0].split()
        if not words:
            continue
        if words[0][0].isalpha() and words[0] in "Atom Atoms Masses Pair PairIJ Velocities".split():
            section = " ".join(words)
        elif words[0][0].isalpha() and not any(x[-1].isdigit() for x in words):
            section = "another"
        elif not section and words[-1] in _BONDED and words[0] != "0":
            raise command.error(f"{name} has {words[-1]}, which are not supported")
        elif not section and words[1:] == ["atom", "types"] and not options:
            yield command.having(["create_box", words[0]])
        elif section == "Atom Type Labels" and "offset" not in options:
            yield command.having(["labelmap", "atom", *words])
        elif section in ("Pair Coeffs", "PairIJ Coeffs") and "nocoeff" not in options:
            if "offset" in options:
                raise command.error(f"{name} has {section}, which are not supported with an offset")
            yield command.having(["pair_coeff", *words[: section == "Pair Coeffs"], *words])
