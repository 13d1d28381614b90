"""Frames on their way through `libdescriptor relax`, which keeps all that the input says of them."""

from __future__ import annotations

import io
import re
import warnings
from typing import Any

import numpy as np
from ase import Atoms
from ase.constraints import FixAtoms, FixCartesian
from ase.io.extxyz import per_atom_properties, write_xyz
from numpy.typing import NDArray

from libdescriptor.formats.comment_line import LABELS, is_structural

# Under these names, programs would take the labels of a structure's old shape for those of its new one.
_RESULT = re.compile(r"(free_)?energy|energies|forces?|stress(es)?|virials?", re.IGNORECASE)
_PREFIX = "input_"


def relabelled(atoms: Atoms) -> Atoms:
    """The same object, with all its labels in `info` and `arrays`, and none under a result's name."""
    for constraint in atoms.constraints:
        if not isinstance(constraint, FixAtoms | FixCartesian):
            name = type(constraint).__name__
            warnings.warn(f"{name} is obeyed, but the output's format can't hold it", stacklevel=1)
    nested = atoms.info.pop(LABELS) if isinstance(atoms.info.get(LABELS), dict) else {}
    results = getattr(atoms.calc, "results", {})
    columns = {name: np.asarray(value) for name, value in results.items() if name in per_atom_properties}
    pairs = [*atoms.info.items(), *nested.items(), *(x for x in results.items() if x[0] not in columns)]
    atoms.calc = None
    atoms.info = _renamed([(str(key), value) for key, value in pairs if not is_structural(str(key), value)])
    atoms.arrays = _renamed([*atoms.arrays.items(), *columns.items()])
    return atoms


def text_of(atoms: Atoms) -> str:
    """In extended XYZ. It changes the labels that ASE would refuse, or write so that none can read them."""
    atoms.info = {key: _one_line(x) if isinstance(x, str) else x for key, x in atoms.info.items()}
    atoms.arrays = {name: _columns(array) for name, array in atoms.arrays.items()}
    write_xyz(text := io.StringIO(), atoms)
    return text.getvalue()


def _renamed(labels: list[tuple[str, Any]]) -> dict[str, Any]:
    given, found = {name for name, _ in labels}, dict[str, Any]()
    for own, value in labels:
        name = own
        while _RESULT.fullmatch(name) or name in found or (name != own and name in given):
            name = _PREFIX + name
        found[name] = value
    return found


def _one_line(text: str) -> str:
    # ASE writes nothing for an empty value, and then reads the next pair in its place.
    return " ".join(text.splitlines()) or " "


def _columns(array: NDArray[Any]) -> NDArray[Any]:
    if array.ndim > 2:
        array = array.reshape(len(array), np.prod(array.shape[1:]))
    if array.dtype.kind in "fib":
        return array
    if array.dtype.kind == "u":
        return array.astype(np.int64)
    words = ["_".join((x.decode() if isinstance(x, bytes) else str(x)).split()) or "_" for x in array.flat]
    return np.array(words, str).reshape(array.shape)
