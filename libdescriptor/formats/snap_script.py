"""`.snap` files: the LAMMPS commands that name a SNAP model's data files and add its ZBL overlay."""

from __future__ import annotations

import numpy as np

from libdescriptor.errors import InputError
from libdescriptor.formats import script
from libdescriptor.formats.elements import Elements
from libdescriptor.formats.file_styles import labels_of
from libdescriptor.formats.pair_coefficients import zbl_values
from libdescriptor.formats.pair_styles import split_files
from libdescriptor.formats.snap import Model, read_snap
from libdescriptor.formats.text import StrPath, TextFile


def read_script(path: StrPath, elements: Elements) -> Model:
    file = TextFile(path, "snap")
    if file.path.suffix in (".snapcoeff", ".snapparam"):
        raise InputError(f"{file.path} is half of a model: give SNAP(coefficient file, parameter file)")
    whole = script.read_script(file, gaps=True)
    parts = {}
    for part in (part for part in whole.parts if part.name != "zero" and part.pairs):
        if (
            part.name not in ("snap", "zbl")
            or part.name in parts
            or part.scale != 1
            or whole.units != "metal"
        ):
            raise part.style.error(
                f"SNAP takes one snap and one zbl, unscaled and in metal units: for this {part.name}, use load"
            )
        parts[part.name] = part
    if (
        not (snap := parts.get("snap"))
        or not snap.last
        or snap.style.words
        or snap.pairs != snap.given.keys()
    ):
        raise whole.parts[0].style.error(
            "SNAP needs pair style snap between all its types: otherwise use load"
        )
    labels = labels_of(snap)
    first, *_, second = map(snap.last.find, split_files("snap", snap.last)[0])
    with snap.last.reading():
        model = read_snap(first, second, elements, list(dict.fromkeys(labels.values())))
    if "zbl" in parts:
        types = [labels.get(k, f"type {k + 1}") for k in range(whole.count)]
        chosen = [list(dict.fromkeys(types)).index(label) for label in model.labels.values()]
        for name, value in zbl_values(parts["zbl"], types).items():
            model.values[f"zbl.{name}"] = value[np.ix_(chosen, chosen)] if np.ndim(value) else value
    return model
