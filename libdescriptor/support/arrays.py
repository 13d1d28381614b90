"""Checks on the arrays and numbers that users pass."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from libdescriptor.errors import InputError

Floats = NDArray[np.float64]
Integers = NDArray[np.int32]


def floats(value: ArrayLike, name: str, *shape: int | None) -> Floats:
    """`value` as a contiguous float64 array of that shape. None stands for any length."""
    return _native(_shaped(numeric(value, name, "real numbers"), name, shape), np.float64)


def finite(value: ArrayLike, name: str, *shape: int | None) -> Floats:
    array = floats(value, name, *shape)
    # A NaN reaches both extremes. A mask would take memory in proportion to a large cotangent.
    if not (math.isfinite(array.min(initial=0)) and math.isfinite(array.max(initial=0))):
        raise InputError(f"{name} must be finite, but holds NaN or infinity")
    return array


def integers(value: ArrayLike, name: str, *shape: int | None) -> Integers:
    array = _shaped(numeric(value, name, "integers"), name, shape)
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


def numeric(value: ArrayLike, name: str, noun: str) -> NDArray[Any]:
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
