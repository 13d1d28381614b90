"""The model and the structures that every code in this benchmark gets."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.neighborlist import neighbor_list

from benchmarks.common.lammps import Lammps, potential_file

# Stillinger and Weber, Phys. Rev. B 31, 5262 (1985), in eV and Å, with p = 4 and q = 0.
PARAMETERS = {
    "epsilon": 2.1683,
    "sigma": 2.0951,
    "a": 1.8,
    "lambda": 21.0,
    "gamma": 1.2,
    "cos0": -0.333333333333,
    "A": 7.049556277,
    "B": 0.6022245584,
}
CUTOFF = PARAMETERS["a"] * PARAMETERS["sigma"]
SKIN = 0.3


def crystal(cells: int, rattle: float = 0.05) -> Atoms:
    """Diamond silicon with 8 cells³ atoms."""
    atoms = bulk("Si", a=5.431, cubic=True).repeat(cells)
    atoms.rattle(rattle, seed=1)
    return atoms


def frames(atoms: Atoms, count: int = 8) -> np.ndarray:
    """Positions to cycle through. Neighbours cross the cutoff, but no atom uses up its half of the skin."""
    moves = np.random.default_rng(2).uniform(-0.02, 0.02, (count, len(atoms), 3))
    moves[0] = 0.0
    return atoms.positions + moves


def in_lammps(atoms: Atoms, *commands: str) -> Lammps:
    return Lammps(
        atoms, ["pair_style sw", f"pair_coeff * * {potential_file('Si.sw')} Si", *commands], skin=SKIN
    )


@dataclass(frozen=True)
class Pairs:
    """A full neighbour list, sorted by centre: r = positions[other] + shift - positions[centre]."""

    centre: np.ndarray
    other: np.ndarray
    shift: np.ndarray
    first: np.ndarray  # Atom i's pairs are first[i] to first[i + 1].

    @classmethod
    def within(cls, atoms: Atoms, radius: float) -> Pairs:
        centre, other, cells = neighbor_list("ijS", atoms, radius)
        order = np.lexsort((other, centre))
        first = np.searchsorted(centre, np.arange(len(atoms) + 1))
        return cls(centre[order], other[order], cells[order] @ atoms.cell.array, first)

    def padded(self) -> tuple[np.ndarray, np.ndarray]:
        """`other` and `shift` with one row an atom. The padding lies far outside the cutoff."""
        shape = (len(self.first) - 1, np.diff(self.first).max())
        other, shift = np.zeros(shape, np.int64), np.full((*shape, 3), 1e6)
        other[self.centre, self.rank], shift[self.centre, self.rank] = self.other, self.shift
        return other, shift

    @property
    def rank(self) -> np.ndarray:
        """Each pair's place among its centre's."""
        return np.arange(len(self.centre)) - self.first[self.centre]
