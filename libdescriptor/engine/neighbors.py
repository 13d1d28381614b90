"""Structures with their neighbour list, and the checks on arrays that go to the runtime."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from libdescriptor.engine import _runtime
from libdescriptor.errors import InputError

Floats = NDArray[np.float64]
Integers = NDArray[np.int32]

MAX_NEIGHBORS = 2000


def floats(value: ArrayLike, name: str, *shape: int | None) -> Floats:
    """`value` as a contiguous float64 array of that shape. None stands for any length."""
    return _native(_shaped(_numeric(value, name, "real numbers"), name, shape), np.float64)


def finite(value: ArrayLike, name: str, *shape: int | None) -> Floats:
    array = floats(value, name, *shape)
    # A NaN reaches both extremes. A mask would take memory in proportion to a large cotangent.
    if not (math.isfinite(array.min(initial=0)) and math.isfinite(array.max(initial=0))):
        raise InputError(f"{name} must be finite, but holds NaN or infinity")
    return array


def integers(value: ArrayLike, name: str, *shape: int | None) -> Integers:
    array = _shaped(_numeric(value, name, "integers"), name, shape)
    with np.errstate(invalid="ignore"):
        narrow = _native(array, np.int32)
    if narrow is not array and (narrow != array).any():
        raise InputError(f"{name} must hold 32-bit integers, not {array[narrow != array][0]}")
    return narrow


def positive_integer(value: Any, name: str) -> int:
    try:
        if not isinstance(value, bool) and 0 < operator.index(value) < 2**62:
            return operator.index(value)
    except TypeError:
        pass
    raise InputError(f"{name} must be a positive integer, not {value!r}")


def length(value: Any, name: str) -> float:
    number = float(finite(value, name))
    if number < 0:
        raise InputError(f"{name} must not be negative, but is {number}")
    return number


def thread_count(threads: int | None) -> int:
    return _runtime.default_threads() if threads is None else min(positive_integer(threads, "threads"), 1024)


def frame(
    positions: ArrayLike, numbers: ArrayLike, cell: ArrayLike, pbc: ArrayLike
) -> tuple[NDArray[Any], ...]:
    """A structure's arrays as ASE would hold them. The runtime calls this when it meets any others."""
    positions = floats(positions, "positions", None, 3)
    return (
        positions,
        integers(numbers, "numbers", len(positions)).astype(np.int64),
        floats(cell, "cell", 3, 3),
        _flags(pbc, 1)[0] != 0,
    )


def _numeric(value: ArrayLike, name: str, noun: str) -> NDArray[Any]:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of {noun}: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold {noun}, not {array.dtype}")
    return array


def _native(array: NDArray[Any], dtype: type) -> NDArray[Any]:
    return array.astype(dtype, order="C", copy=not array.flags.aligned)


def _shaped(array: NDArray[Any], name: str, shape: Sequence[int | None]) -> NDArray[Any]:
    if array.shape == (0,) and shape and not shape[0]:
        return array.reshape([size or 0 for size in shape])
    if array.ndim != len(shape) or any(a not in (None, b) for a, b in zip(shape, array.shape, strict=True)):
        wanted = str(tuple(shape)).replace("None", "any")
        raise InputError(f"{name} must have shape {wanted}, not {array.shape}")
    return array


def _cells(cell: ArrayLike, count: int) -> Floats:
    array = _numeric(cell, "cell", "real numbers")
    if count == 1 and array.ndim != 3:
        return floats(array, "cell", 3, 3)[None]
    return floats(array, "cell", count, 3, 3)


def _flags(pbc: ArrayLike, count: int) -> Integers:
    array = _numeric(pbc, "pbc", "booleans")
    return integers(np.full((count, 3), array) if array.shape in ((), (3,)) else array, "pbc", count, 3)


class Neighbors:
    """B structures with N atoms in all, and the neighbour list of their C centres.

    It holds copies of its arrays, and no kernel: any kernel with the same species may use it, as often
    as it likes. The list is built on first use, and again only when the atoms or the cutoff outrun it.

    `species` holds indices into the kernel's species. `sizes` gives the atoms of each of several joined
    structures; `cell` is then (B, 3, 3), and `pbc` (B, 3) or (3,). Every atom is a centre, so C = N.
    """

    def __init__(
        self,
        positions: ArrayLike,
        species: ArrayLike,
        cell: ArrayLike,
        pbc: ArrayLike,
        sizes: ArrayLike | None = None,
        *,
        skin: float = 0.0,
        max_neighbors: int = MAX_NEIGHBORS,
    ) -> None:
        positions = floats(positions, "positions", None, 3)
        counts = integers([len(positions)] if sizes is None else sizes, "sizes", None)
        self._list = _runtime.NeighborList.search(
            positions,
            integers(species, "species", len(positions)),
            _cells(cell, len(counts)),
            _flags(pbc, len(counts)),
            counts,
            length(skin, "skin"),
            positive_integer(max_neighbors, "max_neighbors"),
        )

    @classmethod
    def given(
        cls,
        positions: ArrayLike,
        species: ArrayLike,
        centers: ArrayLike,
        counts: ArrayLike,
        neighbors: ArrayLike,
    ) -> Neighbors:
        """A caller's list: one structure with no cell, whose N rows include any ghost atoms.

        `centers` (C,) and `neighbors` are rows of `positions`. `neighbors` joins the centres' lists, and
        `counts` (C,) gives their lengths. Listed atoms beyond the cutoff are left out. Values come in the
        order of `centers`, and gradients are not folded onto the real atoms.
        """
        positions = floats(positions, "positions", None, 3)
        centers = integers(centers, "centers", None)
        return cls._wrap(
            _runtime.NeighborList.given(
                positions,
                integers(species, "species", len(positions)),
                centers,
                integers(counts, "counts", len(centers)),
                integers(neighbors, "neighbors", None),
            )
        )

    @classmethod
    def _wrap(cls, native: _runtime.NeighborList) -> Neighbors:
        self = cls.__new__(cls)
        self._list = native
        return self

    @property
    def atoms(self) -> int:
        """N"""
        return self._list.atoms

    @property
    def centers(self) -> int:
        """C"""
        return self._list.centers

    @property
    def structures(self) -> int:
        """B"""
        return self._list.structures

    @property
    def builds(self) -> int:
        """How often the list has been built."""
        return self._list.builds

    def distinct(self, count: float) -> float:
        """About how many different atoms there are among `count` neighbours, which may be periodic copies."""
        return min(count, self.atoms / max(self.structures, 1))

    def move(self, positions: ArrayLike, cell: ArrayLike | None = None, threads: int | None = None) -> None:
        """Give the same atoms new positions, and perhaps new cells. The list is kept if its skin allows."""
        cells = None if cell is None else _cells(cell, self.structures)
        self._list.move(floats(positions, "positions", self.atoms, 3), cells, thread_count(threads))

    def pairs(
        self, cutoff: float, threads: int | None = None
    ) -> tuple[Integers, Integers, NDArray[np.int64]]:
        """(i, j, shift), sorted by i, for all x[j] - x[i] + shift @ cell strictly shorter than `cutoff`."""
        return self._list.pairs(length(cutoff, "cutoff"), thread_count(threads))
