"""A model and the runtime as a KIM API portable model.

That is a folder that KIM's CMake builds: machine code for each kind of processor, the sources in kim/,
and those of the runtime. The user's compiler builds the C++, so that it matches the simulator's.
"""

from __future__ import annotations

import os
import string
from collections.abc import Sequence
from pathlib import Path

from ase.data import atomic_masses, atomic_numbers, covalent_radii, reference_states

from libdescriptor import __version__
from libdescriptor.engine.model import Model
from libdescriptor.errors import InputError
from libdescriptor.export.contents import levels, model_files, published_parameters
from libdescriptor.export.folder import check_folder, write_folder
from libdescriptor.export.names import checked_model_name
from libdescriptor.support.output import checked_path
from libdescriptor.support.shipped import RUNTIME

_TEMPLATES = Path(__file__).with_name("kim")
# Parts of the runtime that would only lengthen the user's build.
_UNUSED = ("descent", "minimize", "relax", "sparse", "tracker")


class _Template(string.Template):
    delimiter = "@"  # CMake and LAMMPS both have their own use for $.


def export_model(model: Model, folder: str | os.PathLike[str], name: str | None = None) -> Path:
    """Write the model, which publishes its named parameters."""
    if model.has_long_range:
        raise InputError(
            "Coulomb can't be exported, as KIM has no long range: export the other terms, and add the "
            "charges in the simulator, as with LAMMPS's pair_style coul/long"
        )
    path = checked_path(folder)
    name = checked_model_name(path.absolute().name if name is None else name)
    if "X" in model.species:
        raise InputError("KIM has no species X: give the potential a chemical element")
    check_folder(path)

    published = published_parameters(model.named)
    files = model_files(model, name, published)
    for subfolder, sources in (("model", _TEMPLATES), ("runtime", RUNTIME)):
        for source in sorted(sources.iterdir()):
            if source.suffix in (".h", ".hpp", ".cpp") and source.stem not in _UNUSED:
                files[f"{subfolder}/{source.name}"] = source.read_bytes()
    fields = {
        "name": name,
        "version": __version__,
        "architecture": levels()[0].architecture,
        "parameters": "\n".join(f"    {entry.name:<12} {entry.description}" for entry in published),
        **_demonstration(model.species),
    }
    for template in sorted(_TEMPLATES.glob("*.in")):
        files[template.stem] = _Template(template.read_text("utf-8")).substitute(fields).encode()
    write_folder(path, files)
    return path


def _demonstration(species: Sequence[str]) -> dict[str, object]:
    """What in.lammps needs to run as it stands: the crystal of the first element that has a cubic one."""
    masses = atomic_masses[[atomic_numbers[symbol] for symbol in species]]
    lattices = [_cubic_lattice(symbol) or _dense_lattice(symbol) for symbol in species]
    choice = 'if "${{elements}} == {}" then "variable lattice string \'{}\'"'
    return {
        "species": " ".join(species),
        "count": len(species),
        "symbol": next(filter(_cubic_lattice, species), species[0]),
        "lattices": "\n".join(map(choice.format, species, lattices)),
        "masses": "\n".join(map("variable mass_of_{} equal {}".format, species, masses)),
        "timestep": 0.001 if masses.min() > 4 else 0.00025,
    }


def _cubic_lattice(symbol: str) -> str | None:
    state = reference_states[atomic_numbers[symbol]] or {}
    return "{symmetry} {a}".format_map(state) if state.get("symmetry") in ("fcc", "bcc", "diamond") else None


def _dense_lattice(symbol: str) -> str:
    return f"fcc {2**0.5 * max(2 * covalent_radii[atomic_numbers[symbol]], 2.5):.2f}"
