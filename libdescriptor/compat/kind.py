"""`AvailableDescriptors` and `DescriptorKind`."""

from __future__ import annotations

import enum
import inspect
import operator
import os
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from libdescriptor.compat import builders, files
from libdescriptor.compat.errors import CallError, ParameterFileError, SignatureError, raising
from libdescriptor.descriptors.base import DescriptorBase
from libdescriptor.engine.neighbors import Neighbors
from libdescriptor.support.arrays import Floats, floats, integers
from libdescriptor.support.memory import room_for
from libdescriptor.support.parameters import real_array
from libdescriptor.support.versions import check_version

_PICKLE_VERSION = 1


class AvailableDescriptors(enum.IntEnum):
    """Any other integer gives an object named "???": KLIFF counts upwards until it sees that."""

    SymmetryFunctions = 0
    Bispectrum = 1
    SOAP = 2
    Xi = 3

    @classmethod
    def _missing_(cls, value: Any) -> AvailableDescriptors:
        try:
            number = operator.index(value)
        except TypeError:
            raise SignatureError(f"a kind of descriptor is an integer, not {value!r:.80}") from None
        unknown = int.__new__(cls, number)
        unknown._name_, unknown._value_ = "???", number
        return unknown

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return AvailableDescriptors, (int(self),)

    def __str__(self) -> str:
        return f"AvailableDescriptors.{self.name}"


# How to build each kind from its arguments, and how to read those from a file.
_KINDS: dict[int, tuple[Any, Any]] = {
    AvailableDescriptors.SymmetryFunctions: (builders.symmetry_functions, files.symmetry_functions),
    AvailableDescriptors.Bispectrum: (builders.bispectrum, files.bispectrum),
    AvailableDescriptors.SOAP: (builders.soap, files.soap),
    AvailableDescriptors.Xi: (builders.xi, files.xi),
}


class DescriptorKind:
    """A descriptor for a caller who brings the neighbour list. `init_descriptor` makes one."""

    def __init__(self) -> None:
        self.width = -1
        self.kind = AvailableDescriptors(0)
        self.param_file = ""
        self._built: builders.Built | None = None

    @staticmethod
    @raising(CallError)
    def init_descriptor(*arguments: Any) -> DescriptorKind:
        """Make a descriptor from one of these lists of arguments:

        SymmetryFunctions, species, "cos", cutoff, types, sizes, parameters
        Bispectrum, rfac0, twojmax, diagonalstyle, use_shared_arrays, rmin0, switch_flag, bzero_flag,
            cutoff, species, weights
        SOAP, n_max, l_max, cutoff, species, "polynomial", eta
        Xi, q, cutoff, species, "bessel"
        path, kind
        """
        from_file = len(arguments) == 2 and isinstance(arguments[0], str | os.PathLike)
        if not arguments:
            raise SignatureError("init_descriptor needs a kind of descriptor")
        self = DescriptorKind()
        self.kind = AvailableDescriptors(arguments[1 if from_file else 0])
        if self.kind not in _KINDS:
            raise CallError(f"there is no descriptor of kind {int(self.kind)}")
        build, read = _KINDS[self.kind]
        if from_file:
            self.param_file = os.fspath(arguments[0])
            with raising(ParameterFileError):
                rest = read(files.ParameterFile(self.param_file))
            with raising(ParameterFileError, f"{self.param_file}: "):
                self._built = build(*rest)
        elif rest := arguments[1:]:
            if len(rest) != len(names := inspect.signature(build).parameters):
                raise SignatureError(
                    f"{self.kind.name} takes kind, {', '.join(names)}; got {len(arguments)} arguments"
                )
            self._built = build(*rest)
        if self._built is not None:
            self.width = self._column_count()
        return self

    @raising(CallError)
    def compute(self, index: int, species: ArrayLike, neighbors: ArrayLike, coords: ArrayLike) -> Floats:
        """The values, (width,), of the atom in row `index` of `coords`."""
        return self._values(around(index, species, neighbors, coords))[0]

    def __getstate__(self) -> dict[str, Any]:
        descriptor, columns = self._built or (None, None)
        return {
            "version": _PICKLE_VERSION,
            "attributes": {name: value for name, value in vars(self).items() if name != "_built"},
            "descriptor": None if descriptor is None else descriptor.to_dict(),
            "columns": None if columns is None else columns.tolist(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(state["version"], _PICKLE_VERSION, "this pickled descriptor")
        vars(self).update(state["attributes"], _built=None)
        if state["descriptor"] is not None:
            columns = None if state["columns"] is None else np.array(state["columns"])
            self._built = builders.Built(DescriptorBase.from_dict(state["descriptor"]), columns)

    def _parts(self) -> builders.Built:
        if self._built is None:
            raise CallError("this descriptor is empty: give init_descriptor its parameters or their file")
        return self._built

    def _column_count(self) -> int:
        """Callers may overwrite `width`."""
        descriptor, columns = self._parts()
        return descriptor.width if columns is None else len(columns)

    def _values(self, neighbors: Neighbors) -> Floats:
        descriptor, columns = self._parts()
        values = descriptor._kernel().values(neighbors)
        return values if columns is None else values.take(columns, axis=1)

    def _gradient(self, neighbors: Neighbors, cotangent: ArrayLike) -> Floats:
        descriptor, columns = self._parts()
        shape = (neighbors.centers, self._column_count())
        weights = real_array(cotangent, "the cotangent")
        if weights.shape not in (shape, (shape[0] * shape[1],)):
            expected = shape[1:] if shape[0] == 1 else shape
            raise CallError(f"the cotangent must have shape {expected}, not {weights.shape}")
        weights = weights.reshape(shape)
        if columns is not None:
            weights, given = np.zeros((neighbors.centers, descriptor.width)), weights
            weights[:, columns] = given
        return descriptor._kernel().vjp(neighbors, weights).positions

    def _jacobian(self, neighbors: Neighbors) -> Floats:
        descriptor, columns = self._parts()
        size = (
            8
            * neighbors.centers
            * (descriptor.width if columns is None else len(columns))
            * 3
            * neighbors.atoms
        )
        with room_for(size, "this dense Jacobian", "use gradient, which needs none"):
            matrix = descriptor._kernel().jacobian(neighbors)
            if columns is not None:
                matrix = matrix[
                    np.add.outer(descriptor.width * np.arange(neighbors.centers), columns).ravel()
                ]
            return matrix.toarray()


def around(index: int, species: ArrayLike, neighbors: ArrayLike, coords: ArrayLike) -> Neighbors:
    """The list of one centre."""
    rows = integers(neighbors, "neighbors", None)
    return Neighbors.given(floats(coords, "coords", None, 3), species, [index], [len(rows)], rows)
