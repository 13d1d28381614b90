"""The bounds of a model's training data, which potentials/learned/envelope.hpp checks for every atom."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from libdescriptor.errors import InputError
from libdescriptor.support.arrays import Floats
from libdescriptor.support.parameters import real_array


class Envelope(NamedTuple):
    """Each array's first axis is for the two limits, `Watch.FAR` and `Watch.LOST`. Species are the model's.

    An atom's *excess* is the root mean square of how far its descriptor's columns lie outside their ranges,
    each in units of half its range.
    """

    low: Floats  # (2, S, width): the ranges,
    high: Floats
    excess: Floats  # (2, S): and the largest excess.
    distance: Floats  # (2, S, S): the shortest from a centre to a neighbour.
    elements: Floats  # (2,): the most among a centre and its neighbours.

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any], species: int, width: int) -> Envelope:
        shapes = (2, species, width), (2, species, width), (2, species), (2, species, species), (2,)
        names = [f"envelope.{name}" for name in cls._fields]
        own = [real_array(arrays[name], name) for name in names]
        for name, array, shape in zip(names, own, shapes, strict=True):
            if array.shape != shape:
                raise InputError(f"{name} must have the shape {shape}, not {array.shape}")
        if not (own[0] < own[1]).all() or any((array < 0).any() for array in own[2:]):
            raise InputError("the envelope has an empty range or a negative limit")
        return cls(*own)

    def arrays(self) -> dict[str, Floats]:
        return {f"envelope.{name}": array for name, array in self._asdict().items()}

    def constants(self) -> Floats:
        """The kernel's two `Limits`."""
        scale = 2 / (self.high - self.low)
        squared_excess = self.excess**2 * self.low.shape[2]
        parts = self.elements, self.distance**2, squared_excess, scale, -1 - scale * self.low
        return np.hstack([part.reshape(2, -1) for part in parts]).ravel()


def excess(rows: Floats, low: Floats, high: Floats) -> Floats:
    outside = 2 * (rows - np.clip(rows, low, high)) / (high - low)
    return np.sqrt(np.mean(outside**2, axis=-1))
