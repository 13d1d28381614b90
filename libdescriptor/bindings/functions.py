"""What the bindings need of a function, on NumPy arrays: its value and its derivatives to second order."""

from __future__ import annotations

import importlib
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from libdescriptor.errors import InputError, MissingDependencyError
from libdescriptor.support import arrays
from libdescriptor.support.arrays import Floats

Arrays: TypeAlias = Sequence[NDArray[Any]]
# Arrays that are shaped like some of the inputs, by the position of that input.
ByInput: TypeAlias = Mapping[int, NDArray[Any]]


class Function(Protocol):
    """One array from several. Integer inputs have no derivative. No input is changed."""

    def shape(self, shapes: Sequence[Sequence[Any]]) -> tuple[Any, ...]:
        """That of the value, from those of the inputs, whose lengths may be symbolic."""

    def value(self, inputs: Arrays) -> Floats: ...

    def vjp(self, inputs: Arrays, cotangent: NDArray[Any], wanted: Sequence[int]) -> list[Floats]:
        """The gradient of Σ cotangent·value by each of the `wanted` inputs."""

    def jvp(self, inputs: Arrays, tangents: ByInput) -> Floats:
        """The derivative of the value along `tangents`. It is all that a force loss needs besides."""

    def vjp_tangent(
        self, inputs: Arrays, cotangent: NDArray[Any], tangents: ByInput, wanted: Sequence[int]
    ) -> list[Floats]:
        """The `jvp`, and then the derivative of each result of `vjp` along `tangents`."""


def framework(name: str) -> Any:
    """The package that the extra of that name installs."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        message = (
            f"No module named '{name}'. Run pip install {name}, or in our clone, pip install '.[{name}]'"
        )
        raise MissingDependencyError(message, name=name) from None


def numeric(value: Any) -> NDArray[Any]:
    """A copy of an argument that is not one of the framework's own arrays."""
    return np.array(arrays.numeric(value, "each argument", "numbers"), order="C")


def check_real(dtype: str, what: str) -> None:
    if dtype not in ("float32", "float64"):
        raise InputError(f"{what} must be float32 or float64, not {dtype}")
