"""A rough inverse of a loss's curvature, so that one optimiser suits models whose weights have any units.

The curvature is Gauss and Newton's JᵀJ. Random sums of J's rows give its diagonal and its steepest
directions, each for the cost of one frame's gradient.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from libdescriptor.support.arrays import Floats
from libdescriptor.training.residuals import Residuals

_MOST_SAMPLES, _FEWEST_SAMPLES, _MOST_NUMBERS = 1000, 50, 20_000_000
_LEAST_DAMPING = 1e-6


def sample_count(parameters: int) -> int:
    return int(np.clip(min(3 * parameters, _MOST_NUMBERS // parameters), _FEWEST_SAMPLES, _MOST_SAMPLES))


class InverseCurvature:
    """Of the parameters at these `places`. `firmness` is added to the diagonal."""

    def __init__(self, residuals: Residuals, places: NDArray[np.intp], firmness: Floats, seed: int) -> None:
        count = sample_count(len(places))
        generator, frames = np.random.default_rng([seed, 4]), len(residuals.frames)
        rows = np.empty((count, len(places)))
        for row, index in zip(rows, np.resize(generator.permutation(frames), count), strict=True):
            row[:] = residuals.sampled_row(int(index), generator)[places] * np.sqrt(frames / count)
        diagonal = np.einsum("kp,kp->p", rows, rows)

        # The directions that the samples missed are taken to be as steep as the middle one that they found.
        lengths = np.sqrt(diagonal + firmness)
        rows /= lengths
        damping = max(float(np.median(np.linalg.eigvalsh(rows @ rows.T))), _LEAST_DAMPING)
        self._scales = (damping * diagonal + firmness) ** -0.5
        rows *= lengths * self._scales
        # Woodbury's identity: (1 + RᵀR)⁻¹ = 1 − Rᵀ (1 + RRᵀ)⁻¹ R.
        self._rows = np.linalg.solve(np.linalg.cholesky(np.eye(count) + rows @ rows.T), rows)

    def __call__(self, gradient: Floats) -> Floats:
        scaled = self._scales * gradient
        return self._scales * (scaled - (self._rows @ scaled) @ self._rows) / 2
