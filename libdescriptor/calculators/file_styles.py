"""The pair styles whose parameters are in files: from their commands to our calculators, and back."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from libdescriptor.calculators.ace import ACE
from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.calculators.eam import ADP, EAM
from libdescriptor.calculators.meam import MEAM
from libdescriptor.calculators.mtp import MTP
from libdescriptor.calculators.n2p2 import N2P2
from libdescriptor.calculators.nep import NEP
from libdescriptor.calculators.snap import SNAP
from libdescriptor.calculators.three_body import EDIP, EnzymeSW, Tersoff, Vashishta
from libdescriptor.errors import InputError
from libdescriptor.formats.elements import Elements
from libdescriptor.formats.file_styles import Files
from libdescriptor.formats.script_writer import Listing
from libdescriptor.formats.snap import read_snap

_OF_ONE_FILE: dict[str, Any] = {
    "adp": ADP,
    "edip": EDIP,
    "nep": NEP,
    "pace": ACE,
    "sw": EnzymeSW,
    "vashishta": Vashishta,
}
_ENDINGS = {
    "edip/multi": "edip",
    "mlip": "mtp",
    "pace": "yace",
    "snap": "snapcoeff",
    "tersoff/mod/c": "tersoff.modc",
}


def calculator_of(files: Files) -> ModelCalculator:
    style, paths, labels = files.style, files.paths, files.labels
    elements: Elements = list(labels) if all(a == b for a, b in labels.items()) else labels
    match style.partition("/")[0]:
        case "eam":
            return EAM(paths, elements, style)
        case "tersoff":
            return Tersoff(paths[0], elements, style)
        case "meam":
            return MEAM(paths[0], files.library, paths[1] if paths[1:] else None, elements)
        case "snap":
            return SNAP.of(read_snap(paths[0], paths[1], elements, list(dict.fromkeys(labels.values()))))
        case "mlip":
            return MTP(paths[0], list(labels))
        case "hdnnp":
            return N2P2(paths[0], elements, *files.units)
        case family:
            return _OF_ONE_FILE[family](paths[0], elements)


class FileStyle(NamedTuple):
    """What it takes to write a calculator's commands."""

    name: str
    order: int  # Of its pair_coeff among the others.
    labels: dict[str, str]  # By element, as they were read.
    controls: Sequence[str]

    def listing(self, calculator: Any, types: Sequence[str], stem: str) -> Listing:
        style = "eam/alloy" if self.name == "eam" else self.name
        name = f"{stem}.{_ENDINGS.get(style, style.replace('/', '.'))}"
        # Learned models keep their labels, and the others are written by chemical symbol.
        labels = self.labels if style in ("hdnnp", "nep", "pace") else {x: x for x in self.labels}
        arguments, files, last = list[Any](), [name], [labels.get(x, "NULL") for x in types]
        form = calculator.form()
        if style == "meam":
            files = [f"{stem}.library.meam", *(calculator.species[k] for k in np.argsort(form["rank"])), name]
        elif style == "snap":
            if "sinner" in calculator.named() and calculator.species != list(labels):
                raise InputError(
                    "to write a SNAP model with an inner switch, give its types in its file's order"
                )
            files.append(f"{stem}.snapparam")
        elif style == "mlip":
            arguments, files, last = [f"load_from={name}"], [], []
        elif style == "hdnnp":
            factors = "cflength", 1 / form["length_unit"], "cfenergy", 1 / form["energy_unit"]
            arguments, files = [calculator.cutoff * (1 + 1e-9), "dir", name, *factors, *self.controls], []
        rows: dict[tuple[str, str], Any] = dict.fromkeys(itertools.product(labels, labels), ())
        return Listing(style, arguments, rows, line=[*files, *last], files={name: calculator.write})
