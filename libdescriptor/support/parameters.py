"""Named numbers, and the flat array in which a kernel reads them."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from libdescriptor.errors import InputError


def real_array(value: object, what: str) -> NDArray[np.float64]:
    """`value` as a contiguous array of finite doubles. It is copied only where it isn't one."""
    try:
        array = np.asarray(value)
        # Left to NumPy, "1.5" would be parsed, None would be NaN, and 1j would be 0.
        if array.dtype.kind not in "biuf":
            raise TypeError
    except (TypeError, ValueError):
        raise InputError(
            f"{what} must be a real number or a regular array of them, not {value!r:.80}"
        ) from None
    array = np.asarray(array, dtype=np.float64, order="C")
    if not np.isfinite(array).all():
        raise InputError(f"{what} must be finite, but holds {array[~np.isfinite(array)].flat[0]}")
    return array


def unknown_name(name: object, known: Iterable[str], what: str = "parameter") -> InputError:
    """The error for a name that is not among `known`, with the likeliest one."""
    known = list(known)
    by_lower = {candidate.lower(): candidate for candidate in reversed(known)}
    close = difflib.get_close_matches(str(name).lower(), by_lower, n=1)
    hint = f"did you mean {by_lower[close[0]]!r}? " if close else ""
    return InputError(f"unknown {what} {name!r}: {hint}(known: {', '.join(known) or 'none'})")


def named_values(value: object, what: str) -> dict[str, Any]:
    """A dictionary argument, for which None means an empty one."""
    if value is None:
        return {}
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value):
        raise InputError(f"{what} must be a dictionary with names as keys, not {value!r:.80}")
    return dict(value)


class Parameters(Mapping[str, Any]):
    """An immutable dictionary of floats and read-only arrays.

    `flat` joins the values in the dictionary's order, arrays in C order. Nothing can change in
    place, so whatever was computed from one of these objects stays true of it.
    """

    def __init__(self, values: Mapping[str, object]) -> None:
        arrays = {
            name: real_array(value, f"parameter {name!r}")
            for name, value in named_values(values, "parameters").items()
        }
        self._shapes = {name: array.shape for name, array in arrays.items()}
        self.flat: NDArray[np.float64] = np.concatenate([np.empty(0), *(a.ravel() for a in arrays.values())])
        self.flat.flags.writeable = False
        self._values = self._split(self.flat)

    def updated(self, changes: Mapping[str, object] | None = None, /, **keywords: object) -> Parameters:
        """A copy with some values changed. Shapes stay: one number fills a whole array."""
        values = dict(self._values)
        for name, value in {**named_values(changes, "the changes"), **keywords}.items():
            if name not in values:
                raise unknown_name(name, values)
            array, shape = real_array(value, f"parameter {name!r}"), self._shapes[name]
            if array.shape not in (shape, ()):
                expected = f"have shape {shape}" if shape else "be one number"
                raise InputError(f"parameter {name!r} must {expected}, but has shape {array.shape}")
            values[name] = np.broadcast_to(array, shape)
        return Parameters(values)

    def unflatten(self, flat: NDArray[np.float64]) -> dict[str, Any]:
        """Name the entries of an array that is laid out like `flat`, such as a gradient."""
        return self._split(np.array(flat, dtype=np.float64).reshape(self.flat.shape))

    def plain(self) -> dict[str, Any]:
        """The values as floats and nested lists, for JSON."""
        return {name: np.asarray(value).tolist() for name, value in self._values.items()}

    def _split(self, flat: NDArray[np.float64]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        start = 0
        for name, shape in self._shapes.items():
            stop = start + int(np.prod(shape))
            values[name] = flat[start:stop].reshape(shape) if shape else float(flat[start])
            start = stop
        return values

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __setitem__(self, name: str, value: object) -> None:
        raise InputError(f"parameters are read-only: call set({{{name!r}: value}}) on their owner")

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping):
            return NotImplemented
        return self.keys() == other.keys() and all(np.array_equal(self[k], other[k]) for k in self)

    def __repr__(self) -> str:
        return repr(self._values)

    def __reduce__(self) -> tuple[type[Parameters], tuple[dict[str, Any]]]:
        return Parameters, (dict(self._values),)
