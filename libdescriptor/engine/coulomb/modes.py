"""The Fourier modes of a split in a box, and the linear map from a routine's density to them."""

from __future__ import annotations

import math
import threading
from functools import cache
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial
from numpy.typing import NDArray

from libdescriptor.engine.coulomb.split import Box, Split
from libdescriptor.support.arrays import Floats


class Modes:
    """A density is the self-energy, and then the waves or the mesh. `reciprocal` reads `forward` of it."""

    def __init__(self, split: Split, box: Box) -> None:
        cell = box.cell
        dual, lengths = np.linalg.inv(cell).T, np.linalg.norm(cell, axis=1)
        self.split, self.box, order = split, box, split.order
        largest = np.floor(lengths * split.last / (2 * np.pi)).astype(int)
        self.grid = tuple(largest.tolist())
        if order:
            from scipy.fft import next_fast_len

            # In a skewed cell the aliases have higher wave numbers, and so give larger forces.
            skew = (lengths * np.linalg.norm(dual, axis=1)) ** (1 / (order - 1))
            wanted = np.maximum(np.ceil(lengths * skew / split.spacing), order)
            self.grid = tuple(next_fast_len(int(points), real=True) for points in wanted)
            largest = np.minimum(largest, (np.array(self.grid) - 1) // 2)
        self._axes = [np.arange(-n * (axis < 2), n + 1) for axis, n in enumerate(largest)]
        self._kept = threading.local()
        self._padded = tuple(points + order - 1 for points in self.grid)
        self._shape = tuple(map(len, self._axes))
        self.size = 1 + (math.prod(self._padded) if order else 2 * math.prod(self._shape))
        self.routine, self.splines = f"spread{order}" if order else "waves", _spline_pieces(order or 1)

        (h, k, m), g = np.ix_(*self._axes), 4 * np.pi**2 * dual @ dual.T
        squares = g[0, 0] * h * h + 2 * g[0, 1] * h * k + g[1, 1] * k * k
        squares = squares + (2 * g[0, 2] * h + 2 * g[1, 2] * k + g[2, 2] * m) * m
        inside = np.flatnonzero((squares > 0) & (squares < split.last**2))
        self._places = np.concatenate([[np.ravel_multi_index((*largest[:2], 0), self._shape)], inside])
        found = np.unravel_index(self._places, self._shape)
        indices = [axis[at] for axis, at in zip(self._axes, found, strict=True)]
        self._halves = np.where(indices[2] > 0, 0.5, 1.0)  # Such a mode stands for its opposite too.
        weights = _truncation(box, *indices) / self._halves
        for axis, at, points in zip(self._axes, found, self.grid, strict=True):
            weights *= (np.sinc(axis / points) ** (-2 * order))[at] if order else 1
        self.table = np.array([*indices, weights, 1 - 2 * (indices[2] & 1)])[:, 1:].copy()

    def empty_density(self) -> Floats:
        """Zeros, which last until this thread's next call of this or of `transposed`."""
        return self._zeros("density", (self.size,), float)

    def _zeros(self, name: str, shape: tuple[int, ...], dtype: type) -> NDArray[Any]:
        """Kept from call to call: fresh pages would take as long as the transforms."""
        if (array := vars(self._kept).get(name)) is None:
            array = vars(self._kept)[name] = np.empty(shape, dtype)
        array.view(np.uint8).fill(0)  # As bytes it is a memset.
        return array

    def forward(self, density: Floats, workers: int) -> Floats:
        """It overwrites `density`."""
        spectrum = self._transformed(density[1:], workers) if self.split.order else density[1:].view(complex)
        return np.concatenate([density[:1], spectrum.take(self._places).view(float)])

    def transposed(self, modes: Floats, workers: int) -> Floats:
        density, spectrum = self.empty_density(), self._zeros("modes", (math.prod(self._shape),), complex)
        density[0] = modes[0]
        if self.split.order:
            spectrum[self._places] = modes[1:].view(complex) * self._halves
            self._transform_back(spectrum.reshape(self._shape), density[1:].reshape(self._padded), workers)
        else:
            spectrum[self._places] = modes[1:].view(complex)
            density[1:] = spectrum.view(float)
        return density

    def _transformed(self, flat: Floats, workers: int) -> NDArray[np.complex128]:
        """One axis at a time, so that lines with no mode that we need are left out."""
        from scipy.fft import fft, rfft

        mesh, (a, b, c), extra = flat.reshape(self._padded), self.grid, self.split.order - 1
        mesh[:extra] += mesh[a:]
        mesh[:a, :extra] += mesh[:a, b:]
        mesh[:a, :b, :extra] += mesh[:a, :b, c:]
        spectrum = rfft(mesh[:a, :b, :c], workers=workers)[..., : self._shape[2]]
        spectrum = fft(spectrum, axis=1, overwrite_x=True, workers=workers)[:, self._axes[1]]
        return fft(spectrum, axis=0, overwrite_x=True, workers=workers)[self._axes[0]]

    def _transform_back(self, spectrum: NDArray[np.complex128], mesh: Floats, workers: int) -> None:
        from scipy.fft import ifft, irfft

        (a, b, c), extra = self.grid, self.split.order - 1
        options: dict[str, Any] = {"norm": "forward", "overwrite_x": True, "workers": workers}
        lines = self._zeros("lines", (a, *self._shape[1:]), complex)
        planes = self._zeros("planes", (a, b, c // 2 + 1), complex)
        lines[self._axes[0]] = spectrum
        needed = planes[..., : self._shape[2]]
        needed[:, self._axes[1]] = ifft(lines, axis=0, **options)
        transformed = ifft(needed, axis=1, **options)
        if not np.may_share_memory(transformed, planes):
            needed[:] = transformed
        mesh[:a, :b, :c] = irfft(planes, c, **options)
        mesh[:a, :b, c:] = mesh[:a, :b, :extra]
        mesh[:a, b:] = mesh[:a, :extra]
        mesh[a:] = mesh[:extra]


def _truncation(box: Box, h: Floats, k: Floats, m: Floats) -> Floats:
    """What cutting Coulomb's law off at half the box does to the modes of a molecule or a wire.

    These are the factors of Rozzi et al., Phys. Rev. B 73, 205119 (2006). A slab's change with the strain.
    """
    if box.periodic == 0:
        return 1 - np.cos(np.pi * np.sqrt(h * h + k * k + m * m))
    if box.periodic > 1:
        return np.ones(len(h))
    from scipy.special import j0, j1, k0, k1

    across, along = np.pi * np.hypot(k, m), np.pi * box.width * np.maximum(np.abs(h), 1)
    return np.where(h, 1 + across * j1(across) * k0(along) - along * j0(across) * k1(along), 1 - j0(across))


@cache
def _spline_pieces(order: int) -> Floats:
    """[power][point], by the recursion of Cox and de Boor."""
    t, zero = Polynomial([0.5, 1]), Polynomial([0.0])
    pieces = [Polynomial([1.0])]
    for n in range(1, order):
        padded = [zero, *pieces, zero]
        pieces = [((t + n - k) * padded[k] + (k + 1 - t) * padded[k + 1]) / n for k in range(n + 1)]
    return np.array([piece.coef for piece in pieces], float).T.copy()
