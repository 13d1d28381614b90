"""A pair potential fitted to forces alone. It is quick, and says roughly what else the data must hold."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from scipy.interpolate import CubicSpline
from scipy.sparse import csr_matrix

from libdescriptor.engine.neighbors import Neighbors
from libdescriptor.support.arrays import Floats, Integers

_SHORTEST, PAIR_CUTOFF, _FUNCTIONS = 0.3, 6.0, 50
_RIDGES = (1e-6, 1e-4, 3e-3)


class Pairs(NamedTuple):
    i: Integers
    j: Integers
    vectors: Floats
    lengths: Floats
    nearest: Floats  # (N,): the distance to an atom's nearest neighbour,
    gaps: Floats  # and its least in units of a covalent bond.


def pairs_of(atoms: Atoms) -> Pairs:
    neighbors = Neighbors(atoms.positions, np.zeros(len(atoms), int), atoms.cell.array, atoms.pbc)
    i, j, shift = neighbors.pairs(PAIR_CUTOFF, 1)
    vectors = atoms.positions[j] - atoms.positions[i] + shift @ atoms.cell.array
    lengths, radii = np.linalg.norm(vectors, axis=1), covalent_radii[atoms.numbers]
    nearest, gaps = np.full((2, len(atoms)), np.inf)
    np.minimum.at(nearest, i, lengths)
    np.minimum.at(gaps, i, lengths / (radii[i] + radii[j]))
    return Pairs(i, j, vectors, lengths, nearest, gaps)


class PairModel:
    """Its predictions for the B structures that it is fitted to."""

    def __init__(self, structures: Sequence[Atoms], forces: Sequence[Floats]) -> None:
        self.elements = np.unique(np.concatenate([atoms.numbers for atoms in structures]))
        self.pairs = [pairs_of(atoms) for atoms in structures]
        # The pair force is a sum of Gaussians in log r, each damped towards the cutoff.
        centres, step = np.linspace(np.log(_SHORTEST), np.log(PAIR_CUTOFF), _FUNCTIONS, retstep=True)
        r = np.geomspace(_SHORTEST, PAIR_CUTOFF, 8 * _FUNCTIONS)[:, None]
        table = np.exp(-0.5 * ((np.log(r) - centres) / step) ** 2) * (1 / r - 1 / PAIR_CUTOFF) ** 2
        self._basis = CubicSpline(r[:, 0], table).antiderivative()
        by_force, by_energy, by_virial, by_stiffness = zip(
            *map(self._columns, structures, self.pairs), strict=True
        )

        sizes = np.array([np.sqrt(np.mean(each**2)) for each in forces])
        weights = np.repeat(1 / (sizes + np.median(sizes)), [each.size for each in forces])
        matrix, target = np.vstack(by_force) * weights[:, None], np.vstack(forces).ravel() * weights
        normal = matrix.T @ matrix
        unit = np.eye(len(normal)) * (normal.max() or 1.0)
        fits = np.array([np.linalg.solve(normal + ridge * unit, matrix.T @ target) for ridge in _RIDGES])

        self.misfit = float(np.linalg.norm(matrix @ fits[1] - target) / np.linalg.norm(target))
        self.features = np.array(by_energy)  # Alike for structures that are.
        self.energies = self.features @ fits.T  # (B, fits), per atom.
        self.virials = np.array(by_virial) @ fits.T  # (B, 9, fits): stress times an atom's volume.
        self.stiffness = [each @ fits[1] for each in by_stiffness]  # Of each atom's site, in eV/Å².

    def _columns(self, atoms: Atoms, pairs: Pairs) -> tuple[Floats, Floats, Floats, Floats]:
        """What each function, for each pair of elements, adds to each prediction."""
        kinds, count = np.searchsorted(self.elements, atoms.numbers), len(self.elements)
        low, high = np.sort([kinds[pairs.i], kinds[pairs.j]], axis=0)
        kind, types = high * (high + 1) // 2 + low, count * (count + 1) // 2

        def by_atom(factors: Floats, terms: Floats) -> Floats:
            places = pairs.i * types + kind, np.arange(len(kind))
            return (csr_matrix((factors, places), (len(atoms) * types, len(kind))) @ terms).reshape(
                len(atoms), -1
            )

        r = np.maximum(pairs.lengths, _SHORTEST)
        value, slope, curvature = (self._basis(r, order) for order in range(3))
        directions, ones = pairs.vectors.T / r, np.ones(len(r))
        return (
            np.stack([by_atom(u, slope) for u in directions], axis=1).reshape(3 * len(atoms), -1),
            by_atom(ones / 2, value - self._basis(PAIR_CUTOFF)).mean(axis=0),
            np.array([by_atom(u * v * r / 2, slope).mean(axis=0) for u in directions for v in directions]),
            by_atom(ones / 3, curvature + 2 * slope / r[:, None]),
        )
