"""One atom's neighbourhood, copied from a structure, in which a term can be tried on moved neighbours."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols
from numpy.typing import NDArray

from libdescriptor.engine.kernel import Kernel
from libdescriptor.engine.neighbors import Neighbors
from libdescriptor.support.arrays import Floats

_MOST_SITES = 12  # Of one species.
_FEWEST_NEIGHBOURS = 4
_RATTLE = 0.02  # In nearest distances. Symmetry would hide faults.


@dataclass
class Site:
    """`vectors` (n, 3) lead from a centre to its neighbours. Species are the kernel's codes."""

    kernel: Kernel
    centre: int
    species: NDArray[np.intp]
    vectors: Floats
    nearest: float
    rng: np.random.Generator

    def evaluate(self, vectors: Floats, species: NDArray[np.intp] | None = None) -> tuple[Floats, Floats]:
        """The centre's energies (P,) and the forces on its neighbours (P, n, 3), for P sets of vectors."""
        count, n, _ = vectors.shape
        rows = np.arange(count * (n + 1)).reshape(count, n + 1)
        kinds = np.insert(
            np.broadcast_to(self.species if species is None else species, (count, n)), 0, self.centre, 1
        )
        positions = np.insert(vectors, 0, 0.0, axis=1).reshape(-1, 3)
        found = self.kernel.forces(
            Neighbors.given(positions, kinds.ravel(), rows[:, 0], np.full(count, n), rows[:, 1:].ravel())
        )
        return found.energies, found.forces.reshape(count, n + 1, 3)[:, 1:]

    def visit(self, species: int, direction: Floats, distances: Floats) -> tuple[Floats, Floats]:
        """The same with one more neighbour, the last, at each of these distances."""
        vectors = np.empty((len(distances), len(self.vectors) + 1, 3))
        vectors[:, :-1], vectors[:, -1] = self.vectors, np.outer(distances, direction)
        return self.evaluate(vectors, np.append(self.species, species))

    def open_direction(self) -> Floats:
        """Of a few random directions, the one that keeps furthest from the neighbours."""
        directions = self.rng.normal(size=(16, 3))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        along = np.maximum(directions @ self.vectors.T, self.nearest)
        gaps = np.linalg.norm(along[:, :, None] * directions[:, None] - self.vectors, axis=2)
        return directions[gaps.min(axis=1, initial=np.inf).argmax()]

    @cached_property
    def largest_force(self) -> float:
        return float(np.abs(self.evaluate(self.vectors[None])[1]).max(initial=0))

    @cached_property
    def rounding(self) -> tuple[float, float]:
        """How far rounding moves the energy and a force. A kernel may cancel, or work in floats."""
        steps = np.arange(24.0)[:, None, None] * 1e-5 * self.rng.normal(size=self.vectors.shape)
        energies, forces = self.evaluate(self.vectors + self.nearest * steps)
        rough_energy, rough_forces = (
            np.median(np.abs(np.diff(x, 4, axis=0)), axis=0) for x in (energies, forces)
        )
        return float(rough_energy + 1e-15 * abs(energies[0])), float(rough_forces.max(initial=0))


def sites_of(kernel: Kernel, atoms: Atoms) -> list[Site]:
    """A few atoms of each species, from the least crowded to the most, each with its neighbours rattled.

    One with hardly any neighbours gets some, so that many-body terms have something to work on.
    """
    rng = np.random.default_rng(0)
    numbers, kinds = np.unique(atoms.numbers, return_inverse=True)
    present = np.array([kernel.species.index(chemical_symbols[number]) for number in numbers], np.intp)
    codes = present[kinds]
    i, j, shifts = kernel.neighbors_of([atoms]).pairs(kernel.cutoffs.max(), kernel.threads)
    starts = np.searchsorted(i, np.arange(len(atoms) + 1))
    sites = []
    for centre in np.sort(present):
        partners = present[kernel.cutoffs[centre, present] > 0]
        if not partners.size:
            continue
        members = np.flatnonzero(codes == centre)
        members = members[np.argsort(np.diff(starts)[members], kind="stable")]
        for atom in members[np.linspace(0, len(members) - 1, _MOST_SITES).round().astype(int)]:
            own = slice(starts[atom], starts[atom + 1])
            vectors = atoms.positions[j[own]] - atoms.positions[atom] + shifts[own] @ atoms.cell.array
            lengths, species = np.linalg.norm(vectors, axis=1), codes[j[own]]
            inside = lengths < kernel.cutoffs[centre, species]
            nearest = lengths.min(initial=0.75 * kernel.cutoffs[centre, partners].max())
            vectors = vectors[inside] + rng.normal(0, _RATTLE * nearest, (inside.sum(), 3))
            site = Site(kernel, int(centre), species[inside], vectors, float(nearest), rng)
            while len(site.vectors) < _FEWEST_NEIGHBOURS:
                other = rng.choice(partners)
                length = min(
                    nearest * rng.uniform(1, 1.15), kernel.cutoffs[centre, other] * rng.uniform(0.75, 0.9)
                )
                site.vectors = np.vstack([site.vectors, length * site.open_direction()])
                site.species = np.append(site.species, other)
            sites.append(site)
    return sites
