"""Choosing frames to label: those that a model is unsure of, and that are unlike each other."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from ase import Atoms

from libdescriptor.calculators.neural import NeuralPotential
from libdescriptor.support.arrays import Floats

_ROWS_AT_ONCE = 128
_LEAST_UNCERTAINTY = 1e-9  # In eV/Å. Symmetry alone can make the members agree, and then variety decides.


class Candidate(NamedTuple):
    atoms: Atoms
    uncertainty: Floats  # Of each atom.
    element: int  # That of the least certain atom,
    environment: Floats  # and its descriptor.


class Selector:
    """A frame counts by its least certain atom, and less if a chosen frame has an atom like that one."""

    def __init__(self, model: NeuralPotential) -> None:
        model.members()
        self._model, self._descriptor = model, model.descriptor
        self._descriptor.threads = model.threads
        # A network's first layer measures each column from its mean in the training data, in its spreads.
        self._scales = {key: x[0][1:] if x[0][0] == "scale" else (1, 0) for key, x in model.networks.items()}

    def candidate(self, atoms: Atoms) -> Candidate:
        uncertainty = self._model.get_uncertainty(atoms)
        worst = int(uncertainty.argmax())
        return Candidate(atoms, uncertainty, atoms.numbers[worst], self._environments(atoms)[worst].copy())

    def ranked(self, candidates: Sequence[Candidate]) -> Iterator[int]:
        """Their indices, the most useful first. One that repeats an earlier one never comes."""
        if not candidates:
            return
        uncertainty = np.array([max(x.uncertainty.max(), _LEAST_UNCERTAINTY) for x in candidates])
        elements, points = (
            np.array([x.element for x in candidates]),
            np.array([x.environment for x in candidates]),
        )
        lengths, novelty = np.square(points).sum(axis=1), np.ones(len(points))
        while novelty.any():
            yield (best := int((uncertainty * np.sqrt(novelty)).argmax()))
            novelty[best], atoms = 0.0, candidates[best].atoms
            rows = self._environments(atoms)
            for start in range(0, len(rows), _ROWS_AT_ONCE):
                own, numbers = (x[start : start + _ROWS_AT_ONCE] for x in (rows, atoms.numbers))
                squares = np.square(own).sum(axis=1) - 2 * (points @ own.T)
                # The lengths are shortened by more than rounding, so that a copy is at no distance at all.
                squares += (1 - 1e-12) * lengths[:, None]
                nearest = squares.min(axis=1, where=elements[:, None] == numbers, initial=np.inf)
                nearest = np.maximum(nearest, 0.0)
                # Far from the data a small move changes a descriptor much, so its length counts too.
                novelty = np.minimum(novelty, 1 - 1 / (1 + nearest / (rows.shape[1] + lengths)))

    def _environments(self, atoms: Atoms) -> Floats:
        values = self._descriptor.compute(atoms)
        for symbol in atoms.symbols.species():
            own, (weight, bias) = atoms.symbols == symbol, self._scales[symbol]
            values[own] = weight * values[own] + bias
        return values
