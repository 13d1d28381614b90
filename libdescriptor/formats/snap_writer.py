"""Writing a SNAP model: its two data files, and the script that names them and adds its overlay."""

from __future__ import annotations

import itertools
import re
from pathlib import Path

from libdescriptor.errors import InputError
from libdescriptor.formats.snap import Model, snap_texts
from libdescriptor.formats.text import StrPath, write_texts
from libdescriptor.support.output import checked_path

_ENDINGS = (".snapcoeff", ".snapparam")


def write_snap(path: StrPath, parameter_path: StrPath | None, model: Model) -> None:
    path = checked_path(path)
    has_script = parameter_path is None and path.suffix not in _ENDINGS
    if "zbl.inner" in model.values and not has_script:
        raise InputError("the two data files can't hold the ZBL overlay: give one name that ends in .snap")
    stem = path.stem if path.suffix in (".snap", *_ENDINGS) else path.name
    data = [path.parent / (stem + ending) for ending in _ENDINGS]
    if parameter_path is not None:
        data = [path, checked_path(parameter_path)]
    script = [(path, _script(model, data))] if has_script else []
    write_texts([*zip(data, snap_texts(model), strict=True), *script])


def _script(model: Model, data: list[Path]) -> str:
    """Atom types are the species, in their order."""
    if odd := re.search(r"""["'$&\x00-\x1f]""", data[0].name):
        raise InputError(f"a LAMMPS script can't name a file with {odd[0]!r} in its name")
    names = [f'"{each.name}"' if re.search(r"[\s#]", each.name) else each.name for each in data]
    files, values, symbols = " ".join([*names, *model.labels]), model.values, list(model.labels)
    if "zbl.inner" not in values:
        return f"# UNITS: metal\npair_style snap\npair_coeff * * {files}\n"
    lines = [
        "# UNITS: metal",
        f"pair_style hybrid/overlay zbl {values['zbl.inner']} {values['zbl.outer']} snap",
    ]
    for i, j in itertools.combinations_with_replacement(range(len(symbols)), 2):
        entries = [
            sorted(float(values[name][x]) for name in ("zbl.Z_i", "zbl.Z_j")) for x in ((i, j), (j, i))
        ]
        if all(low <= 0 for low, _ in entries):
            continue
        if entries[0] != entries[1] or (i == j and entries[0][0] != entries[0][1]):
            raise InputError(
                f"LAMMPS has one pair of charges for {symbols[i]} with {symbols[j]}: "
                "make zbl.Z_j the transpose of zbl.Z_i"
            )
        charges = " ".join(str(float(values[name][i, j])) for name in ("zbl.Z_i", "zbl.Z_j"))
        lines.append(f"pair_coeff {i + 1} {j + 1} zbl {charges}")
    if len(lines) == 2:  # LAMMPS refuses a style that no pair uses.
        lines[1] = "pair_style hybrid/overlay snap"
    return "\n".join([*lines, f"pair_coeff * * snap {files}"]) + "\n"
