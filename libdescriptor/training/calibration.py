"""Measuring the bounds of the training data, so that a model can tell when it has left them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers, covalent_radii

from libdescriptor.calculators.envelope import Envelope, excess
from libdescriptor.calculators.neural import NeuralPotential
from libdescriptor.descriptors.base import DescriptorBase
from libdescriptor.engine.neighbors import Neighbors
from libdescriptor.support.arrays import Floats
from libdescriptor.training.frames import Frame

# Each pair is for the warning, and for the stop. With hundreds of DFT frames, held-out ones have an excess
# under 0.1, and sound dynamics far above the data's temperatures under 2.5. Most holes lie at 4 to 15.
_LEAST_EXCESS = np.array([0.15, 4.0])
_EXCESS_PER_HELD_OUT = np.array([2.0, 10.0])
_DISTANCE_PER_CLOSEST = np.array([0.85, 0.65])
# A pair that the data has only far apart, or not at all, counts as seen at so many covalent bonds.
_LONGEST_CLOSEST = np.array([1.3, 1.0])
# The other frames may be one of a kind, as a dimer is, and raise the limit no further than this.
_USUAL_FRAMES, _MOST_FOR_UNUSUAL = 0.98, 0.5


def calibrated(
    model: NeuralPotential, frames: Sequence[Frame], start: NeuralPotential | None = None
) -> NeuralPotential:
    """A copy that knows the bounds of these frames, and those of any model that it was tuned from.

    If that one knew none, the frames are not all of its data, and the model stays as it is.
    """
    if start is not None and start.envelope is None:
        return model
    descriptor, structures = _descriptor(model), [frame.atoms for frame in frames]
    closest, elements = _neighborhoods(model, structures)
    radii = covalent_radii[[atomic_numbers[symbol] for symbol in model.species]]
    bonds = np.multiply.outer(_LONGEST_CLOSEST, np.add.outer(radii, radii))
    distance = _DISTANCE_PER_CLOSEST[:, None, None] * np.minimum(closest, bonds)
    most = np.array([elements, len(radii)], float)

    ranges = [_Range(descriptor.compute(Atoms([symbol]))[0]) for symbol in model.species]
    least = np.repeat(_LEAST_EXCESS[:, None], len(radii), axis=1)
    if start is not None and (old := start.envelope) is not None:
        # Tuning has moved the descriptor, on the old data presumably no more than on the new.
        moves = np.zeros(old.low.shape[1:])
        before, after = (_rows(x, structures) for x in (_descriptor(start), descriptor))
        for (kind, rows), (_, moved) in zip(before, after, strict=True):
            moves[kind] = np.maximum(moves[kind], abs(moved - rows).max(axis=0))
        for own, low, high in zip(ranges, old.low[0] - moves, old.high[0] + moves, strict=True):
            for _ in range(2):  # No frame that is left out takes these with it.
                own.add(np.array([low, high]))
        least = np.maximum(least, old.excess)
        distance, most = np.minimum(distance, old.distance), np.maximum(most, old.elements)
    for kind, rows in _rows(descriptor, structures):
        ranges[kind].add(rows)

    # Each frame in turn is held out, and measured against the others' ranges.
    held_out: list[list[float]] = [[] for _ in ranges]
    for kind, rows in _rows(descriptor, structures):
        held_out[kind] += ranges[kind].held_out(rows)
    usual, worst = np.transpose([np.quantile(each or [0.0], [_USUAL_FRAMES, 1]) for each in held_out])
    least = np.maximum(least, np.minimum(1.5 * worst, _MOST_FOR_UNUSUAL))
    limits = np.maximum(least, np.outer(_EXCESS_PER_HELD_OUT, usual))
    low, high = np.array([own.bounds() for own in ranges]).transpose(2, 1, 0, 3)
    return model.with_envelope(Envelope(low, high, limits, distance, most))


class _Range:
    """For one element: each column's two lowest and two highest values that come from different frames."""

    def __init__(self, free: Floats) -> None:
        self._free, self._count = free, 0
        # The runner-up and the largest, of -x and of x.
        self._extremes: Floats = np.full((2, 2, len(free)), -np.inf)

    def add(self, rows: Floats) -> None:
        """Free atoms are left out: a range from them to the solid would hide all that lies between."""
        if (peaks := self._peaks(rows)) is not None:
            self._extremes = np.sort([*self._extremes, peaks], axis=0)[1:]
            self._count += 1

    def held_out(self, rows: Floats) -> list[float]:
        """The largest excess of a frame that was added, if it can be measured without that frame."""
        if self._count < 2 or (peaks := self._peaks(rows)) is None:
            return []
        second, first = self._extremes
        low, high = np.where(peaks >= first, second, first)
        return [float(excess(self._bound(rows), *_padded(-low, high)).max())]

    def bounds(self) -> Floats:
        """(2, 2, width): for each limit, the low and the high ends. An atom that leaves is not lost."""
        peaks: Floats = self._extremes[1] if self._count else np.array([-self._free, self._free])
        low, high = -peaks[0], peaks[1]
        wider = _padded(np.minimum(low, self._free), np.maximum(high, self._free))
        return np.array([_padded(low, high), wider])

    def _bound(self, rows: Floats) -> Floats:
        return rows[(rows != self._free).any(axis=1)]

    def _peaks(self, rows: Floats) -> Floats | None:
        rows = self._bound(rows)
        return np.array([-rows.min(axis=0), rows.max(axis=0)]) if len(rows) else None


def _padded(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """A column that hardly varies in the data, as in perfect crystals, gets some room."""
    sizes = np.maximum(abs(low), abs(high))
    least = 0.05 * sizes + 1e-4 * (np.mean(sizes) or 1.0)
    room = np.maximum(least - (high - low), 0.0) / 2
    return low - room, high + room


def _descriptor(model: NeuralPotential) -> DescriptorBase:
    return DescriptorBase.from_dict(
        model.descriptor.to_dict(), threads=model.threads, max_neighbors=model.max_neighbors
    )


def _rows(descriptor: DescriptorBase, structures: Sequence[Atoms]) -> Iterator[tuple[int, Floats]]:
    """For each element of each structure: its code, and its atoms' descriptors."""
    codes = {atomic_numbers[symbol]: code for code, symbol in enumerate(descriptor.species)}
    for atoms in structures:
        values = descriptor.compute(atoms)
        for number in np.unique(atoms.numbers):
            yield codes[number], values[atoms.numbers == number]


def _neighborhoods(model: NeuralPotential, structures: Sequence[Atoms]) -> tuple[Floats, int]:
    """The shortest distances by species, and the most elements among an atom and its neighbours."""
    reach = model.descriptor.kernel_inputs(()).cutoffs
    codes = {atomic_numbers[symbol]: code for code, symbol in enumerate(model.species)}
    closest, most = np.full(reach.shape, np.inf), 1
    for atoms in structures:
        kinds, cell = np.array([codes[number] for number in atoms.numbers]), atoms.cell.array
        neighbors = Neighbors(atoms.positions, kinds, cell, atoms.pbc, max_neighbors=model.max_neighbors)
        i, j, shift = neighbors.pairs(reach.max(), 1)
        distances = np.linalg.norm(atoms.positions[j] - atoms.positions[i] + shift @ cell, axis=1)
        i, j, distances = (x[distances < reach[kinds[i], kinds[j]]] for x in (i, j, distances))
        np.minimum.at(closest, (kinds[i], kinds[j]), distances)
        present = np.eye(len(reach), dtype=bool)[kinds]
        present[i, kinds[j]] = True
        most = max(most, int(present.sum(axis=1).max()))
    return closest, most
