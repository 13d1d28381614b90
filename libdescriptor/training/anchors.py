"""Made-up frames that hold a model to rough physics between its data and the free atoms.

Each is a training frame that was stretched, cleft, or cut down to a fragment. A bond weakens along Rose's
universal binding curve. An atom's binding follows a power of the bonds that it keeps: the root among many
neighbours, as the second-moment rule has it for metals, and their plain share among few.
Such energies are good to some tenths of an eV an atom, so they weigh little.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers, covalent_radii
from numpy.typing import NDArray

from libdescriptor.support.arrays import Floats
from libdescriptor.training.frame_weights import FrameWeights
from libdescriptor.training.frames import Frame
from libdescriptor.training.free_atoms import COHESIVE
from libdescriptor.training.pair_model import pairs_of

_WEIGHT = 0.01  # Of an anchor's energy, for each of its atoms.
_SOURCES, _FRAGMENTS, _LARGEST_FRAGMENT = 200, 8, 16
_ATOMS_IN_WHOLES = 150  # About so many, for each source, are in its stretched or cleft copies.
# Of a bond's energy and of its share in an atom's binding, by relative length. Most elements are near these.
_STIFFNESS, _DECAY = 4.9, 4.6


class Anchors:
    """`free` has the free atoms' energies. Frames with other elements are not used."""

    def __init__(self, frames: Sequence[Frame], free: Mapping[str, float], seed: int) -> None:
        energies = {atomic_numbers[symbol]: energy for symbol, energy in free.items()}
        self._alone = {z: Frame(Atoms([z]), x, None, None, "a free atom") for z, x in energies.items()}
        usable = [x for x in frames if x.energy is not None and set(x.atoms.numbers) <= energies.keys()]
        generator = np.random.default_rng([seed, 4])
        sources = (_Bonds(usable[k], energies) for k in generator.permutation(len(usable))[:_SOURCES])
        made = [anchor for source in sources for anchor in source.anchors(generator)]
        self._made = [made[k] for k in generator.permutation(len(made))]

    def beside(self, frames: Sequence[Frame], step: int) -> list[Frame]:
        """Those that join this batch."""
        numbers = np.unique(np.concatenate([frame.atoms.numbers for frame in frames]))
        alone = [self._alone[z] for z in numbers if z in self._alone]
        return [*alone, self._made[step % len(self._made)]] if self._made else alone


class _Bonds:
    """How a frame's binding is shared among its atoms, and theirs among their neighbours."""

    def __init__(self, frame: Frame, free: Mapping[int, float]) -> None:
        assert frame.energy is not None
        self._frame, self._pairs, numbers = frame, pairs_of(frame.atoms), frame.atoms.numbers
        self._free = np.array([free[z] for z in numbers])
        self._binding = (self._free.sum() - frame.energy) * COHESIVE[numbers] / COHESIVE[numbers].sum()
        i, j = self._pairs.i, self._pairs.j
        self._strengths = _strength(self._pairs.lengths, numbers[i], numbers[j])
        self._totals, squares = (np.bincount(i, self._strengths**n, len(numbers)) + 1e-99 for n in (1, 2))
        self._powers = np.clip(1.5 * np.sqrt(squares) / self._totals, 0.5, 1)

    def anchors(self, generator: np.random.Generator) -> Iterator[Frame]:
        atoms, pairs = self._frame.atoms, self._pairs
        if self._binding.sum() <= 0 or not len(pairs.i):
            return
        for center in generator.choice(pairs.i, _FRAGMENTS):
            size = int(_LARGEST_FRAGMENT ** generator.uniform())
            yield self._fragment(center, size, 1 + 1.5 * generator.uniform() ** 2)
        for _ in range(min(int(_ATOMS_IN_WHOLES / len(atoms) + generator.uniform()), _FRAGMENTS)):
            if atoms.pbc.any():
                yield self._stretched(1.12 + generator.uniform() ** 2)
            else:
                bond = generator.choice(len(pairs.i), p=self._strengths / self._strengths.sum())
                yield self._cleft(bond, 0.3 + 2.5 * generator.uniform() ** 2)

    def _stretched(self, factor: float) -> Frame:
        own = self._frame.atoms
        atoms = Atoms(own.numbers, own.positions * factor, cell=own.cell * factor, pbc=own.pbc)
        return self._labelled(atoms, np.arange(len(own)), np.full(len(own), _weakened(factor)))

    def _cleft(self, bond: int, gap: float) -> Frame:
        """The atoms beyond the middle of a bond move along it, so that no distance shrinks."""
        own, (i, j, vectors, lengths, *_) = self._frame.atoms, self._pairs
        axis = vectors[bond] / lengths[bond]
        is_beyond = (own.positions - own.positions[i[bond]]) @ axis > lengths[bond] / 2
        atoms = Atoms(own.numbers, own.positions + gap * np.outer(is_beyond, axis))
        factors = np.linalg.norm(atoms.positions[j] - atoms.positions[i], axis=1) / lengths
        kept = np.bincount(i, self._strengths * _weakened(factors) ** (1 / self._powers[i]), len(own))
        shares = np.where(np.bincount(i, minlength=len(own)), (kept / self._totals) ** self._powers, 1)
        return self._labelled(atoms, np.arange(len(own)), shares)

    def _fragment(self, center: int, neighbors: int, factor: float) -> Frame:
        pairs = self._pairs
        near = np.flatnonzero(pairs.i == center)
        near = near[np.argsort(pairs.lengths[near], kind="stable")[:neighbors]]
        members, places = np.append(center, pairs.j[near]), np.vstack([np.zeros(3), pairs.vectors[near]])
        numbers, lengths = (
            self._frame.atoms.numbers[members],
            np.linalg.norm(places[:, None] - places, axis=2),
        )
        np.fill_diagonal(lengths, np.inf)
        kept = np.minimum(
            _strength(lengths, numbers[:, None], numbers).sum(axis=1) / self._totals[members], 1
        )
        shares = kept ** self._powers[members] * _weakened(factor)
        return self._labelled(Atoms(numbers, places * factor), members, shares)

    def _labelled(self, atoms: Atoms, members: NDArray[np.intp], shares: Floats) -> Frame:
        """Its atoms are these of the frame, and keep these shares of their binding."""
        energy = float(self._free[members].sum() - self._binding[members] @ shares)
        origin, weights = (
            f"a frame made from {self._frame.origin}",
            FrameWeights(_WEIGHT * min(len(atoms), 30)),
        )
        return Frame(atoms, energy, None, None, origin, weights)


def _strength(lengths: Floats, first: NDArray[np.intp], second: NDArray[np.intp]) -> Floats:
    return np.exp(-_DECAY * (lengths / (covalent_radii[first] + covalent_radii[second]) - 1))


def _weakened(factor: Floats | float) -> Floats:
    stretch = _STIFFNESS * (np.asarray(factor) - 1)
    return (1 + stretch) * np.exp(-stretch)
