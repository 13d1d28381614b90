"""The files that a pair style names, and the label in them of each element."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from libdescriptor.formats.commands import Command
from libdescriptor.formats.eam import read_eam
from libdescriptor.formats.pair_styles import FILE_STYLES, HDNNP_KEYWORDS, TWINS, Part, split_files
from libdescriptor.formats.text import KCAL_PER_MOL, TextFile

NAMES = FILE_STYLES | {"eam"}

# Arguments of pair_style that choose only how the same energy is computed.
_IDLE = {"pace": r"( ?(product|recursive|chunksize \d+))*", "sw": "(threebody (on|yes))?"}
_CONVERTED = ("eam", "sw", "tersoff", "vashishta")  # LAMMPS follows the units that their files state.
_WITH_CONSTANTS = ("tersoff/zbl", "vashishta")  # Their formulas hold Coulomb's, which goes by the units.
_MLIP_FILE = ("load_from", "mtp-filename", "mlip:load-from")
_MLIP_DEFAULTS = {"mlip": "mtpr", "abinitio": "void", "calculate-efs": "true", "fit": "false"}


class Files(NamedTuple):
    style: str
    paths: list[Path]
    labels: dict[str, str]  # By element, in the order of the atom types.
    library: Sequence[str] = ()  # The elements that MEAM takes from its library.
    units: Sequence[float] = ()  # Those of an n2p2 model's lengths and energies, in Å and eV.
    scale: float = 1.0  # The unit of the energy in eV, where the files don't state it.
    controls: Sequence[str] = ()  # Arguments of pair_style that matter to LAMMPS alone.


def labels_of(part: Part) -> dict[int, str]:
    """The label of each atom type that a part knows, where its commands or its files tell."""
    assert part.last
    if part.name == "eam":
        return {i: _funcfl_label(line) for (i, _), line in sorted(part.given.items())}
    labels = split_files(part.name, part.last)[1]
    if part.name == "nep" and not labels:  # Then the types are in the file's order.
        with part.style.reading():
            header = TextFile(part.style.find("".join(part.style.words)), "nep").expect("the elements")
        labels = header.words[2 : 3 + max(j for _, j in part.given)]
    return {i: label for i, label in enumerate(labels) if label != "NULL"}


def files_of(part: Part, types: Sequence[str], units: str) -> Files:
    assert part.last
    line, labels = part.last, _by_element(part, types)
    words = split_files(part.name, line)[0]
    if part.name == "hdnnp":
        return _hdnnp(part.style, labels, units)
    if part.name == "mlip":
        files = Files("mlip", [_mtp(part.style)], labels)
    elif part.name == "nep" and len(names := part.style.words + words) == 1:
        files = Files("nep", [line.find(names[0])], labels)
    elif not re.fullmatch(_IDLE.get(part.name, ""), " ".join(part.style.words)):
        raise part.style.error(
            f"pair style {part.name} with {' '.join(part.style.words):.60} is not supported"
        )
    elif part.name == "eam":
        files = Files("eam", _funcfl_paths(part), labels)
    elif part.name.startswith("meam"):
        paths = [line.find(x) for x in (words[0], words[-1]) if x != "NULL"]
        files = Files("meam", paths, labels, words[1:-1])
    else:
        files = Files(part.name, [line.find(x) for x in words[:1] + words[1:][-1:]], labels)
    return files if units == "metal" else files._replace(scale=_real_scale(part.name, line, files.paths))


def _real_scale(name: str, line: Command, paths: Sequence[Path]) -> float:
    """In units real, LAMMPS takes the numbers of a file that states no units as kcal/mol."""
    if not name.startswith(_CONVERTED):
        raise line.error(f"{name} is not supported in units real, but only in metal")
    with line.reading():
        stated = [TextFile(path, "script").states_units() for path in paths]
    if all(stated):
        return 1.0
    if any(stated) or name in _WITH_CONSTANTS:
        raise line.error(f"in units real, {name} is supported only where each file states its UNITS:")
    return KCAL_PER_MOL


def _by_element(part: Part, types: Sequence[str]) -> dict[str, str]:
    assert part.last
    by_type = {i: str(i) for i in range(len(types))} if part.name == "mlip" else labels_of(part)
    found: dict[str, str] = {}
    for i, label in by_type.items():
        if found.setdefault(types[i], label) != label:
            raise part.last.error(
                f"atom types {types.index(types[i]) + 1} and {i + 1} are both {types[i]}, but differ in "
                f"{part.name}. {TWINS}"
            )
    for symbol, label in found.items():
        if found.get(label, label) != label:
            raise part.last.error(
                f"species makes {symbol} of the atom type that is {label} here: "
                "list it in the order of the types"
            )
    return found


def _funcfl_label(line: Command) -> str:
    if len(line.words) != 1:
        raise line.error(
            "pair style eam takes one file. One that lists its elements is for eam/alloy or eam/fs"
        )
    with line.reading():
        return read_eam([line.find(line.words[0])], None, "eam").species[0]


def _funcfl_paths(part: Part) -> list[Path]:
    paths = [line.find(line.words[0]) for _, line in sorted(part.given.items())]
    return list({os.path.realpath(path): path for path in paths}.values())


def _hdnnp(style: Command, labels: dict[str, str], units: str) -> Files:
    cutoff, *words = style.words or [""]
    style.positive(cutoff, "the cutoff")
    if len(words) % 2 or not set(words[::2]) <= set(HDNNP_KEYWORDS):
        raise style.error(
            f"hdnnp takes a cutoff, and then any of {', '.join(HDNNP_KEYWORDS)}, each with a value"
        )
    settings = dict(zip(words[::2], words[1::2], strict=True))
    length, energy = (1 / style.positive(settings.get(x, "1"), x) for x in ("cflength", "cfenergy"))
    folder = style.find(settings.get("dir", "hdnnp"))
    energy *= KCAL_PER_MOL if units == "real" else 1
    controls = [
        x for pair in settings.items() if pair[0] not in ("dir", "cflength", "cfenergy") for x in pair
    ]
    return Files("hdnnp", [folder], labels, units=(length, energy), controls=controls)


def _mtp(style: Command) -> Path:
    """The model of `load_from=FILE`, or of a file of settings."""
    if len(style.words) == 1 and "=" not in style.words[0]:
        with style.reading():
            rows = [line.words for line in iter(TextFile(style.find(style.words[0]), "script").next, None)]
    else:
        rows = [word.split("=") for word in style.words]
    settings = {key.lstrip("-"): "".join(values[:1]) for key, *values in rows}
    for key, default in _MLIP_DEFAULTS.items():
        if (value := settings.get(key, settings.get(f"mlip:{key}", default))).lower() != default:
            raise style.error(f"mlip with {key} {value:.40} is not supported")
    for key in settings.keys() & _MLIP_FILE:
        return style.find(settings[key])
    raise style.error("mlip takes load_from=FILE, or a file of settings that names the model")
