"""Our descriptors, from the arguments of `DescriptorKind.init_descriptor`."""

from __future__ import annotations

import functools
import math
import warnings
from typing import Any, NamedTuple

import numpy as np
from ase.data import chemical_symbols
from numpy.typing import NDArray

from libdescriptor.descriptors import arguments
from libdescriptor.descriptors.base import DescriptorBase
from libdescriptor.descriptors.bispectrum import Bispectrum
from libdescriptor.descriptors.soap import SOAP
from libdescriptor.descriptors.symmetry_functions import FIELDS, SymmetryFunctions
from libdescriptor.descriptors.xi import Xi
from libdescriptor.errors import InputError
from libdescriptor.support.arrays import Floats, finite, integers
from libdescriptor.support.parameters import real_array, unknown_name


class Built(NamedTuple):
    descriptor: DescriptorBase
    # Those of the descriptor that the caller sees, if not all in order.
    columns: NDArray[np.intp] | None = None


def symmetry_functions(
    species: Any, cutoff_function: Any, cutoff: Any, types: Any, sizes: Any, parameters: Any
) -> Built:
    _expect(cutoff_function, "cos", "cutoff function")
    names = [name.lower() for name in _strings(types, "types")]
    shapes = integers(sizes, "sizes", 2 * len(names)).reshape(-1, 2).tolist()
    numbers = finite(parameters, "parameters", None)
    for name, (rows, columns) in zip(names, shapes, strict=True):
        check_block(name, rows, columns)
    if len(numbers) != (needed := sum(rows * columns for rows, columns in shapes)):
        raise InputError(f"sizes call for {needed} parameters, but there are {len(numbers)}")

    # A name may come twice, and our class has one block of each.
    blocks: dict[str, list[dict[str, float]]] = {}
    order = []
    stream = iter(numbers.tolist())
    for name, (rows, columns) in zip(names, shapes, strict=True):
        for _ in range(rows):
            row = [next(stream) for _ in range(columns)]
            order.append((name, len(blocks.setdefault(name, []))))
            blocks[name].append(dict(zip(FIELDS[name], row, strict=False)))  # g1's number is ignored.
    ours = {key: i for i, key in enumerate((name, i) for name in blocks for i in range(len(blocks[name])))}
    elements = _stand_ins(species)
    descriptor = SymmetryFunctions(elements, _cutoff(cutoff, len(elements)), blocks)
    return Built(descriptor, None if order == list(ours) else np.array([ours[key] for key in order]))


def check_block(name: str, rows: int, columns: int) -> None:
    if name not in FIELDS:
        raise unknown_name(name, FIELDS, "symmetry function")
    if rows < 0 or (rows > 0 and columns != (len(FIELDS[name]) or 1)):
        raise InputError(
            f"a {name} block has {len(FIELDS[name]) or 1} columns, so can't be {rows} × {columns}"
        )


def bispectrum(
    rfac0: Any,
    twojmax: Any,
    diagonalstyle: Any,
    use_shared_arrays: Any,
    rmin0: Any,
    switch_flag: Any,
    bzero_flag: Any,
    cutoff: Any,
    species: Any,
    weights: Any,
) -> Built:
    elements = _stand_ins(species)
    descriptor = Bispectrum(
        elements,
        _cutoff(cutoff, len(elements)),
        twojmax,
        rfac0=rfac0,
        rmin0=rmin0,
        weights=finite(weights, "weights", len(elements)),
        switch=switch_flag,
        bzero=bzero_flag,
        diagonalstyle=diagonalstyle,
    )
    return Built(descriptor)


def soap(n_max: Any, l_max: Any, cutoff: Any, species: Any, radial_basis: Any, eta: Any) -> Built:
    _expect(radial_basis, "polynomial", "radial basis")
    if (eta := arguments.number(eta, "eta")) <= 0:
        raise InputError(f"eta must be positive, not {eta}")
    elements = _stand_ins(species)
    cutoff = arguments.number(_cutoff(cutoff, len(elements)), "SOAP's cutoff")
    weighting = {"function": "poly", "r0": cutoff, "c": 1, "m": 1}
    descriptor = SOAP(elements, cutoff, n_max, l_max, math.sqrt(0.5 / eta), weighting=weighting)
    kept = sorted((key, i) for i, key in enumerate(descriptor._columns()) if key[2] <= key[3])
    _warn_of_soap()
    return Built(descriptor, np.array([i for _, i in kept]))


@functools.cache  # Once in a process, whatever the warning filters.
def _warn_of_soap() -> None:
    warnings.warn(
        "SOAP's values differ from those of openkim/libdescriptor, which are not continuous at the cutoff: "
        "a model that was fitted with them needs refitting",
        stacklevel=2,
    )


def xi(q: Any, cutoff: Any, species: Any, radial_basis: Any) -> Built:
    _expect(radial_basis, "bessel", "radial basis")
    elements = _stand_ins(species)
    return Built(Xi(elements, arguments.number(_cutoff(cutoff, len(elements)), "Xi's cutoff"), q))


def _expect(value: Any, only: str, what: str) -> None:
    if not isinstance(value, str) or value.lower() != only:
        raise unknown_name(value, [only], what)


def _strings(value: Any, name: str) -> list[str]:
    items: list[Any] = list(value) if np.iterable(value) and not isinstance(value, str) else [None]
    if not all(isinstance(item, str) for item in items):
        raise InputError(f"{name} must be a list of strings, not {value!r:.80}")
    return items


def _stand_ins(species: Any) -> list[str]:
    """Callers give codes, and their labels need not be elements. H, He, Li ... keep the codes' order."""
    count = len(_strings(species, "species"))
    if not 0 < count < len(chemical_symbols):
        raise InputError(f"there must be from 1 to {len(chemical_symbols) - 1} species, not {count}")
    return chemical_symbols[1 : count + 1]


def _cutoff(cutoff: Any, count: int) -> Floats | float:
    """One number where all pairs agree, for which the kernels are faster."""
    array = real_array(cutoff, "cutoff")
    if array.size != 1:
        array = arguments.pair_cutoffs(array, count)
    return array.flat[0] if (array == array.flat[0]).all() else array
