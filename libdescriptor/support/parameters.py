"""Named numbers, and the flat array in which a kernel reads them."""

from __future__ import annotations

import difflib
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from libdescriptor.errors import InputError

Entry: TypeAlias = tuple[str, tuple[int, ...]]  # A parameter's name, and an index into it.
Tie: TypeAlias = str | Sequence[Entry]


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

    Each of the `ties` lists entries that are one number, as in [("A", (0, 1)), ("B", (1, 0))], or is the name
    of a parameter that equals its transpose. Values in which tied entries differ are refused. They share
    their number's gradient evenly, so a step along it keeps them equal, and Σ gradient·step is the change.
    """

    def __init__(self, values: Mapping[str, object], ties: Iterable[Tie] = ()) -> None:
        arrays = {
            name: real_array(value, f"parameter {name!r}")
            for name, value in named_values(values, "parameters").items()
        }
        self._shapes = {name: array.shape for name, array in arrays.items()}
        ends = itertools.pairwise(itertools.accumulate((a.size for a in arrays.values()), initial=0))
        self._spans = dict(zip(arrays, ends, strict=True))
        self.ties = tuple(ties)
        self._groups = self._tied_groups()
        self._hold(np.concatenate([np.empty(0), *(a.ravel() for a in arrays.values())]))

    def updated(self, changes: Mapping[str, object] | None = None, /, **keywords: object) -> Parameters:
        """A copy with some values changed. Shapes and ties stay: one number fills a whole array."""
        changed = object.__new__(Parameters)
        vars(changed).update(vars(self))
        changed._hold(self._filled(self.flat.copy(), named_values(changes, "the changes") | keywords))
        return changed

    def tangent(self, changes: Mapping[str, object]) -> NDArray[np.float64]:
        """A direction laid out like `flat`, with 0 for names left out. Tied entries move by their mean."""
        return self._evened(self._filled(np.zeros_like(self.flat), changes))

    def unflatten(self, flat: NDArray[np.float64]) -> dict[str, Any]:
        """Name the entries of an array laid out like `flat`, such as a gradient. Tied ones get their mean."""
        return self._split(self._evened(np.array(flat, dtype=np.float64).reshape(self.flat.shape)))

    def spans(self, names: Collection[str]) -> tuple[tuple[int, int], ...]:
        """(start, stop) in `flat` for each of these parameters, in the order of `flat`."""
        if unknown := set(names) - self._spans.keys():
            raise unknown_name(min(unknown), self)
        return tuple(span for name, span in self._spans.items() if name in names)

    def places(self) -> dict[str, NDArray[np.intp]]:
        """Each parameter's indices in `flat`, in its own shape."""
        return {name: np.arange(*self._spans[name]).reshape(np.shape(x)) for name, x in self._values.items()}

    def plain(self) -> dict[str, Any]:
        """The values as floats and nested lists, for JSON."""
        return {name: np.asarray(value).tolist() for name, value in self._values.items()}

    def _tied_groups(self) -> list[dict[int, Entry]]:
        """The entries of each number that has several, by their positions in `flat`."""
        groups: dict[int, dict[int, Entry]] = {}
        for tie in self.ties:
            for entries in self._mirrored(tie) if isinstance(tie, str) else [tie]:
                group = {self._position(*entry): entry for entry in entries}
                for position in list(group):
                    group |= groups.get(position, {})
                groups |= dict.fromkeys(group, group)
        return [group for position, group in groups.items() if len(group) > 1 and position == min(group)]

    def _mirrored(self, name: str) -> list[Sequence[Entry]]:
        return [[(name, index), (name, index[::-1])] for index in np.ndindex(self._shapes[name])]

    def _position(self, name: str, index: tuple[int, ...]) -> int:
        return self._spans[name][0] + int(np.ravel_multi_index(index, self._shapes[name]) if index else 0)

    def _hold(self, flat: NDArray[np.float64]) -> None:
        for group in self._groups:
            if np.ptp(flat[list(group)]):
                first = min(group)
                pair = first, next(i for i in sorted(group) if flat[i] != flat[first])
                a, b = (f"{group[i][0]}{list(group[i][1]) or ''} is {flat[i]}" for i in pair)
                where = "in a symmetric matrix " if group[first][0] in self.ties else ""
                raise InputError(f"{a} and {b}, but {where}they are one number: give both the same value")
        flat.flags.writeable = False
        self.flat = flat
        self._values = self._split(flat)

    def _filled(self, flat: NDArray[np.float64], changes: Mapping[str, object]) -> NDArray[np.float64]:
        for name, value in changes.items():
            if name not in self._shapes:
                raise unknown_name(name, self)
            array, shape = real_array(value, f"parameter {name!r}"), self._shapes[name]
            if array.shape not in (shape, ()):
                expected = f"have shape {shape}" if shape else "be one number"
                raise InputError(f"parameter {name!r} must {expected}, but has shape {array.shape}")
            flat[slice(*self._spans[name])] = array.ravel()
        return flat

    def _evened(self, flat: NDArray[np.float64]) -> NDArray[np.float64]:
        for group in self._groups:
            flat[list(group)] = flat[list(group)].mean()
        return flat

    def _split(self, flat: NDArray[np.float64]) -> dict[str, Any]:
        parts = {name: flat[slice(*span)].reshape(self._shapes[name]) for name, span in self._spans.items()}
        return {name: part if part.ndim else float(part) for name, part in parts.items()}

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

    def __reduce__(self) -> tuple[type[Parameters], tuple[dict[str, Any], tuple[Tie, ...]]]:
        return Parameters, (dict(self._values), self.ties)
