"""The pair styles whose parameters are in files: from their commands to our calculators, and back."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.formats.elements import Elements
from libdescriptor.formats.file_styles import Files
from libdescriptor.formats.script_writer import Listing


class FileStyle(NamedTuple):
    """What it takes to write a calculator's commands."""

    name: str
    order: int  # Of its pair_coeff among the others.
    known: list[str]  # The elements that it acts on.

    def listing(self, calculator: Any, types: Sequence[str], stem: str) -> Listing:
        rows: dict[tuple[str, str], Any] = dict.fromkeys(itertools.product(self.known, repeat=2), ())
        name = f"{stem}.{self.name.replace('/', '.')}"
        line = [name, *(x if x in self.known else "NULL" for x in types)]
        return Listing(self.name, [], rows, line=line, files={name: calculator.write})


def calculator_of(files: Files) -> ModelCalculator:
    import libdescriptor as ld

    style, paths, labels = files.style, files.paths, files.labels
    elements: Elements = list(labels) if all(a == b for a, b in labels.items()) else labels
    match style.partition("/")[0]:
        case "eam":
            return ld.EAM(paths if style == "eam" else paths[0], elements, style)
        case "tersoff":
            return ld.Tersoff(paths[0], elements, style)
        case "meam":
            return ld.MEAM(paths[0], files.library, paths[1] if paths[1:] else None, elements)
        case "snap":
            return ld.SNAP(paths[0], paths[1], elements)
        case "mlip":
            return ld.MTP(paths[0], list(labels))
        case "hdnnp":
            return ld.N2P2(paths[0], elements, *files.units)
        case family:
            name = {
                "adp": "ADP",
                "edip": "EDIP",
                "nep": "NEP",
                "pace": "ACE",
                "sw": "EnzymeSW",
                "vashishta": "Vashishta",
            }
            return getattr(ld, name[family])(paths[0], elements)
