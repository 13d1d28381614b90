"""The Fourier modes of a split in a box, and the linear map from a routine's density to them."""

from __future__ import annotations

import math
from functools import cache

import numpy as np
from numpy.polynomial import Polynomial

from libdescriptor.engine.coulomb.split import Box, Split
from libdescriptor.support.arrays import Floats


class Modes:
    """A density is the self-energy and then the waves or the mesh. `forward` makes what `reciprocal` reads."""

    def __init__(self, split: Split, box: Box) -> None:
        cell = box.cell
        dual, lengths = np.linalg.inv(cell).T, np.linalg.norm(cell, axis=1)
        self.split, self.box, self.order = split, box, split.order
        largest = np.floor(lengths * split.last / (2 * np.pi)).astype(int)
        if self.order:
            from scipy.fft import next_fast_len

            # In a skewed cell the aliases have higher wave numbers, and so give larger forces.
            skew = (lengths * np.linalg.norm(dual, axis=1)) ** (1 / (self.order - 1))
            wanted = np.maximum(np.ceil(lengths * skew / split.spacing), self.order)
            self.grid = tuple(next_fast_len(int(points), real=True) for points in wanted)
            self.padded = tuple(points + self.order - 1 for points in self.grid)
            self.shape = (*self.grid[:2], self.grid[2] // 2 + 1)
            largest = np.minimum(largest, (np.array(self.grid) - 1) // 2)
            self.size = 1 + math.prod(self.padded)
        else:
            self.grid = tuple(largest.tolist())
            self.shape = (2 * self.grid[0] + 1, 2 * self.grid[1] + 1, self.grid[2] + 1)
            self.size = 1 + 2 * math.prod(self.shape)
        self.routine = f"spread{self.order}" if self.order else "waves"
        self.splines = _spline_pieces(self.order or 1)

        h, k, l = np.ogrid[-largest[0] : largest[0] + 1, -largest[1] : largest[1] + 1, : largest[2] + 1]  # noqa: E741
        g = 4 * np.pi**2 * dual @ dual.T
        squares = g[0, 0] * h * h + 2 * g[0, 1] * h * k + g[1, 1] * k * k
        squares = squares + (2 * g[0, 2] * h + 2 * g[1, 2] * k + g[2, 2] * l) * l
        found = np.nonzero((squares > 0) & (squares < split.last**2))
        indices = [np.concatenate([[0], axis.ravel()[at]]) for axis, at in zip((h, k, l), found, strict=True)]
        shifts = (0, 0, 0) if self.order else (*self.grid[:2], 0)
        self._places = np.ravel_multi_index(
            [x + y for x, y in zip(indices, shifts, strict=True)], self.shape, "wrap"
        )
        self._copies = np.where(indices[2] > 0, 2.0, 1.0)  # A mode stands for its opposite too.
        weights = self._copies * _truncation(box, *indices)
        for axis, at, points in zip((h, k, l), found, self.grid if self.order else (), strict=False):
            weights[1:] *= (np.sinc(axis.ravel() / points) ** (-2 * self.order))[at]
        self.table = np.stack([*indices, weights, 1 - 2 * (indices[2] & 1)], axis=1)[1:]

    def forward(self, density: Floats, workers: int) -> Floats:
        """It overwrites `density`."""
        if self.order:
            from scipy.fft import rfftn

            mesh = density[1:].reshape(self.padded)
            for axis, points in enumerate(self.grid):
                mesh = mesh.swapaxes(0, axis)
                mesh[: self.order - 1] += mesh[points:]
                mesh = mesh[:points].swapaxes(0, axis)
            spectrum = rfftn(mesh, workers=workers).ravel()
        else:
            spectrum = density[1:].view(complex)
        return np.concatenate([density[:1], spectrum.take(self._places).view(float)])

    def transposed(self, modes: Floats, workers: int) -> Floats:
        density = np.zeros(self.size)
        density[0], given = modes[0], modes[1:].view(complex)
        if not self.order:
            density[1:].view(complex)[self._places] = given
            return density
        from scipy.fft import irfftn

        spectrum = np.zeros(self.shape, complex)
        spectrum.ravel()[self._places] = given / self._copies
        mesh, (a, b, c), extra = density[1:].reshape(self.padded), self.grid, self.order - 1
        mesh[:a, :b, :c] = irfftn(spectrum, self.grid, norm="forward", overwrite_x=True, workers=workers)
        mesh[:a, :b, c:] = mesh[:a, :b, :extra]
        mesh[:a, b:] = mesh[:a, :extra]
        mesh[a:] = mesh[:extra]
        return density


def _truncation(box: Box, h: Floats, k: Floats, l: Floats) -> Floats:  # noqa: E741
    """What cutting Coulomb's law off at half the box does to the modes of a molecule or a wire.

    These are the factors of Rozzi et al., Phys. Rev. B 73, 205119 (2006). A slab's change with the strain.
    """
    if box.periodic == 0:
        return 1 - np.cos(np.pi * np.sqrt(h * h + k * k + l * l))
    if box.periodic > 1:
        return np.ones(len(h))
    from scipy.special import j0, j1, k0, k1

    across, along = np.pi * np.hypot(k, l), np.pi * box.width * np.maximum(np.abs(h), 1)
    return np.where(h, 1 + across * j1(across) * k0(along) - along * j0(across) * k1(along), 1 - j0(across))


@cache
def _spline_pieces(order: int) -> Floats:
    """[power][point], by the recursion of Cox and de Boor."""
    t, zero = Polynomial([0.5, 1]), Polynomial([0.0])
    pieces = [Polynomial([1.0])]
    for n in range(1, order):
        padded = [zero, *pieces, zero]
        pieces = [((t + n - k) * padded[k] + (k + 1 - t) * padded[k + 1]) / n for k in range(n + 1)]
    return np.array([piece.coef for piece in pieces]).T.copy()
