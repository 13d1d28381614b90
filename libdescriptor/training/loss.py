"""A potential's errors on some frames, the loss that weighs them, and its gradient."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from libdescriptor.engine.model import Model
from libdescriptor.errors import InputError, KernelError
from libdescriptor.support.arrays import Floats
from libdescriptor.training.frames import Frame

ATOMS_AT_ONCE = 4096

# Past these errors of an energy per atom, a force and a stress (eV, Å), the loss grows in proportion rather
# than as the square, so that a few bad frames don't lead the fit.
_KNEES = (0.02, 0.3, 0.02)


class Weights(NamedTuple):
    """Of a frame's squared error in energy per atom, and the mean squares of its force and stress errors."""

    energy: float
    forces: float
    stress: float


class Prediction:
    """The errors of a model on a batch. A quantity that a frame lacks has the error 0."""

    def __init__(self, model: Model, frames: Sequence[Frame]) -> None:
        self.frames = frames
        self._model = model
        try:
            self._neighbors = model.neighbors_of([frame.atoms for frame in frames])
            result = model.forces(self._neighbors)
        except (InputError, KernelError) as error:
            if len(frames) > 1:
                for frame in frames:
                    Prediction(model, [frame])
            raise error.at(frames[0].origin) from None
        self.sizes = np.array([len(frame.atoms) for frame in frames])
        energies = [
            own if x.energy is None else x.energy for x, own in zip(frames, result.energy, strict=True)
        ]
        misses, (below, above) = result.energy - energies, np.transpose([frame.leeway for frame in frames])
        self.energy_errors = (misses - np.clip(misses, -below, above)) / self.sizes
        self.force_errors, self.stress_errors = result.forces, result.virial
        self._volumes = np.abs(np.linalg.det([frame.atoms.cell.array for frame in frames]))
        start = 0
        for i, frame in enumerate(frames):
            forces, stress = self.force_errors[start : start + self.sizes[i]], self.stress_errors[i]
            forces -= forces if frame.forces is None else frame.forces
            if frame.stress is None:
                self._volumes[i], stress[:] = 1.0, 0.0
            else:
                stress[:] = stress / self._volumes[i] - frame.stress
            start += self.sizes[i]

    def loss(self, weights: Weights, typical_size: float) -> float:
        """A sum over the frames. All forces count alike: those of `typical_size` atoms as one frame."""
        return sum(
            float((weight * 2 * knee**2 * (stretch - 1)).sum())
            for weight, knee, _, stretch in self._terms(weights, typical_size)
        )

    def gradient(self, weights: Weights, typical_size: float) -> Floats:
        """That of `loss`, by the model's parameters."""
        energy, forces, stress = (
            2 * weight * errors / stretch for weight, _, errors, stretch in self._terms(weights, typical_size)
        )
        # Weighted forces and stresses are the energy's slope along one direction of positions and strain.
        strain = stress / self._volumes[:, None, None]
        per_atom = np.repeat(energy / self.sizes, self.sizes)[:, None]
        return self._model.fitting_gradient(self._neighbors, -forces, strain, per_atom)

    def _terms(self, weights: Weights, typical_size: float) -> Iterator[tuple[Floats, float, Floats, Floats]]:
        """The pseudo-Huber loss, on the length of each force or stress error so that no axis is special."""
        errors = (self.energy_errors, self.force_errors, self.stress_errors)
        energy, forces, stress = zip(*(frame.weights for frame in self.frames), strict=True)
        by_atom = np.vstack(
            [np.broadcast_to(x, (size, 1)) for x, size in zip(forces, self.sizes, strict=True)]
        )
        own = (np.array(energy), by_atom, np.reshape(stress, (-1, 1, 1)))
        counts = (1, 3 * typical_size, 9)
        for weight, factors, count, knee, error in zip(weights, own, counts, _KNEES, errors, strict=True):
            squares = (error**2).sum(axis=tuple(range(1, error.ndim)), keepdims=True)
            yield factors * weight / count, knee, error, np.sqrt(1 + squares / knee**2)


def batches(frames: Iterable[Frame], atoms: float) -> Iterator[list[Frame]]:
    """Frames in their order, in groups that first reach this many atoms."""
    batch: list[Frame] = []
    count = 0
    for frame in frames:
        batch.append(frame)
        count += len(frame.atoms)
        if count >= atoms:
            yield batch
            batch, count = [], 0
    if batch:
        yield batch


def predictions(model: Model, frames: Iterable[Frame]) -> Iterator[Prediction]:
    return (Prediction(model, batch) for batch in batches(frames, ATOMS_AT_ONCE))
