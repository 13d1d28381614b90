"""Made-up frames that hold a model to rough physics outside its data.

Each is a training frame that was stretched, cleft, squeezed, or cut down to a fragment. A bond weakens along
Rose's universal binding curve. An atom's binding follows a power of the bonds that it keeps: the root among
many neighbours, as the second-moment rule has it for metals, and their plain share among few.
Such energies are good to some tenths of an eV an atom. So they weigh little, and a model that comes as near
as that is left alone.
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
from libdescriptor.training.pair_model import PAIR_CUTOFF, pairs_of

_WEIGHT = 0.01  # Of an anchor's energy, for each of its atoms.
_GENTLE = 1 / 3  # In eV/Å. Data with smaller forces has a smaller loss, and anchors then weigh less too.
SOURCES, _FRAGMENTS, _SQUEEZED_FRAGMENTS, _LARGEST_FRAGMENT = 200, 8, 2, 16
# About so many atoms, for each source, are in its stretched or cleft copies, and in its squeezed ones.
_ATOMS_IN_WHOLES, _ATOMS_SQUEEZED = 150, 40
LARGEST_MOLECULE = 96  # That is searched for holes.
_MOST_NEIGHBORS = 800  # In a squeezed frame.
# Of a bond's energy and of its share in an atom's binding, by relative length. Most elements are near these.
_STIFFNESS, _DECAY = 4.9, 4.6
# The metals that are off by over a fifth, in the root of 9 × bulk modulus × volume / cohesive energy.
_OTHER_STIFFNESS = {"Li": 3.0, "Be": 3.7, "Na": 3.7, "K": 3.9, "La": 3.4, "Ru": 6.0, "Rh": 6.0, "Pd": 6.2}
_OTHER_STIFFNESS |= {"Cd": 7.0, "Re": 6.2, "Os": 6.3, "Ir": 6.4, "Pt": 6.4, "Au": 6.5}
_LEEWAY = 0.3  # An atom that keeps the share s of its binding may be off by this times s (1 - s) of it.
_DIMER = 0.85  # A metal's dimer is about so much shorter than a bond of its crystal.
_SOFTEST = 0.1  # Even an alkali metal resists squeezing with this share of a Morse potential.


class Anchors:
    """`free` has the free atoms' energies. Frames with other elements are not used."""

    def __init__(self, frames: Sequence[Frame], free: Mapping[str, float], reach: float, seed: int) -> None:
        energies = {atomic_numbers[symbol]: energy for symbol, energy in free.items()}
        self._alone = {z: Frame(Atoms([z]), x, None, None, "a free atom") for z, x in energies.items()}
        usable = [x for x in frames if x.energy is not None and set(x.atoms.numbers) <= energies.keys()]
        generator = np.random.default_rng([seed, 4])
        squares = [float(np.mean(x.forces**2)) for x in frames if x.forces is not None]
        weight = _WEIGHT * float(np.clip(np.mean(squares or [1.0]) / _GENTLE**2, 0.1, 1))
        chosen = generator.permutation(len(usable))[:SOURCES]
        sources = (Bonds(_unboxed(usable[k]), energies, weight) for k in chosen)
        made: list[Frame] = []
        squeezed: list[tuple[float, Frame]] = []
        self.molecules: list[Bonds] = []  # Small sources that aren't periodic.
        for source in filter(Bonds.is_bound, sources):
            made += source.loosened(generator)
            squeezed += source.squeezed(reach, generator)
            if not source.frame.atoms.pbc.any() and len(source.binding) <= LARGEST_MOLECULE:
                self.molecules.append(source)
        # To squeeze what is further apart than usual may well lower its energy.
        usual = np.median([gap for gap, _ in squeezed] or [0.0])
        made += [frame for gap, frame in squeezed if gap < 1.05 * usual]
        self._made = [made[k] for k in generator.permutation(len(made))]

    def beside(self, frames: Sequence[Frame], step: int) -> list[Frame]:
        """Those that join this batch."""
        numbers = np.unique(np.concatenate([frame.atoms.numbers for frame in frames]))
        alone = [self._alone[z] for z in numbers if z in self._alone]
        return [*alone, self._made[step % len(self._made)]] if self._made else alone


class Bonds:
    """How a frame's binding is shared among its atoms, and theirs among their neighbours."""

    def __init__(self, frame: Frame, free: Mapping[int, float], weight: float) -> None:
        assert frame.energy is not None
        self._weight = weight
        self.frame, self.pairs, numbers = frame, pairs_of(frame.atoms), frame.atoms.numbers
        self.energy, self._free = frame.energy, np.array([free[z] for z in numbers])
        self.binding = (self._free.sum() - frame.energy) * COHESIVE[numbers] / COHESIVE[numbers].sum()
        extra = [_OTHER_STIFFNESS.get(symbol, _STIFFNESS) - _STIFFNESS for symbol in frame.atoms.symbols]
        self._stiffness = _STIFFNESS + np.average(extra, weights=COHESIVE[numbers])
        i, j = self.pairs.i, self.pairs.j
        self._strengths = _strength(self.pairs.lengths, numbers[i], numbers[j])
        self._totals, squares = (np.bincount(i, self._strengths**n, len(numbers)) + 1e-99 for n in (1, 2))
        self.powers = np.clip(1.5 * np.sqrt(squares) / self._totals, 0.5, 1)

    def is_bound(self) -> bool:
        return self.binding.sum() > 0 and len(self.pairs.i) > 0

    def loosened(self, generator: np.random.Generator) -> Iterator[Frame]:
        atoms, pairs = self.frame.atoms, self.pairs
        for center in generator.choice(pairs.i, _FRAGMENTS):
            members, places = self._fragment(center, generator)
            factor = 1 + 1.5 * generator.uniform() ** 2
            shares = self._shares(members, places) * self._weakened(factor)
            yield self._labelled(Atoms(atoms.numbers[members], places * factor), members, shares)
        for _ in range(min(int(_ATOMS_IN_WHOLES / len(atoms) + generator.uniform()), _FRAGMENTS)):
            if atoms.pbc.any():
                factor, members = 1.12 + generator.uniform() ** 2, np.arange(len(atoms))
                yield self._labelled(
                    _scaled(atoms, factor), members, np.full(len(atoms), self._weakened(factor))
                )
            else:
                bond = generator.choice(len(pairs.i), p=self._strengths / self._strengths.sum())
                yield self._cleft(bond, 0.3 + 2.5 * generator.uniform() ** 2)

    def squeezed(self, reach: float, generator: np.random.Generator) -> Iterator[tuple[float, Frame]]:
        """Frames with only a least energy, each after the gap that it had before, in covalent bonds."""
        atoms, pairs = self.frame.atoms, self.pairs
        for center in generator.choice(pairs.i, _SQUEEZED_FRAGMENTS):
            members, places = self._fragment(center, generator)
            whole = self._labelled(
                Atoms(atoms.numbers[members], places), members, self._shares(members, places)
            )
            whole.atoms.positions *= _DIMER if len(members) == 2 else 1
            yield float(pairs.gaps[center]), self._squeezed(whole, members, generator.uniform(0.55, 0.85))
        factor = generator.uniform(0.6, 0.85)
        neighbors = np.bincount(pairs.i).max() * (reach / factor / PAIR_CUTOFF) ** 3
        if generator.uniform() < _ATOMS_SQUEEZED / len(atoms) and neighbors < _MOST_NEIGHBORS:
            yield float(np.median(pairs.gaps)), self._squeezed(self.frame, np.arange(len(atoms)), factor)

    def made(self, atoms: Atoms, energy: float, leeway: tuple[float, float]) -> Frame:
        origin, weight = f"a frame made from {self.frame.origin}", self._weight * min(len(atoms), 30)
        return Frame(atoms, energy, None, None, origin, FrameWeights(weight), leeway=leeway)

    def _weakened(self, factor: Floats | float) -> Floats:
        stretch = self._stiffness * (np.asarray(factor) - 1)
        return (1 + stretch) * np.exp(-stretch)

    def _squeezed(self, frame: Frame, members: NDArray[np.intp], factor: float) -> Frame:
        assert frame.energy is not None
        binding = self._free[members].sum() - frame.energy
        rise = _SOFTEST * binding * (np.expm1(_DECAY * (1 - factor)) ** 2 - 2)
        return self.made(_scaled(frame.atoms, factor), frame.energy + rise, (frame.leeway[0], np.inf))

    def _cleft(self, bond: int, gap: float) -> Frame:
        """The atoms beyond the middle of a bond move along it, so that no distance shrinks."""
        own, (i, j, vectors, lengths, *_) = self.frame.atoms, self.pairs
        axis = vectors[bond] / lengths[bond]
        is_beyond = (own.positions - own.positions[i[bond]]) @ axis > lengths[bond] / 2
        atoms = Atoms(own.numbers, own.positions + gap * np.outer(is_beyond, axis))
        factors = np.linalg.norm(atoms.positions[j] - atoms.positions[i], axis=1) / lengths
        kept = np.bincount(i, self._strengths * self._weakened(factors) ** (1 / self.powers[i]), len(own))
        shares = np.where(np.bincount(i, minlength=len(own)), (kept / self._totals) ** self.powers, 1)
        return self._labelled(atoms, np.arange(len(own)), shares)

    def _fragment(self, center: int, generator: np.random.Generator) -> tuple[NDArray[np.intp], Floats]:
        """An atom and some of its nearest neighbours, and their places."""
        pairs, count = self.pairs, int(_LARGEST_FRAGMENT ** generator.uniform())
        near = np.flatnonzero(pairs.i == center)
        near = near[np.argsort(pairs.lengths[near], kind="stable")[:count]]
        return np.append(center, pairs.j[near]), np.vstack([np.zeros(3), pairs.vectors[near]])

    def _shares(self, members: NDArray[np.intp], places: Floats) -> Floats:
        numbers, lengths = self.frame.atoms.numbers[members], np.linalg.norm(places[:, None] - places, axis=2)
        np.fill_diagonal(lengths, np.inf)
        kept = _strength(lengths, numbers[:, None], numbers).sum(axis=1) / self._totals[members]
        return np.minimum(kept, 1) ** self.powers[members]

    def _labelled(self, atoms: Atoms, members: NDArray[np.intp], shares: Floats) -> Frame:
        """Its atoms are these of the frame, and keep these shares of their binding."""
        binding = self.binding[members]
        leeway = _LEEWAY * float(binding @ np.abs(shares * (1 - shares)))
        return self.made(atoms, float(self._free[members].sum() - binding @ shares), (leeway, leeway))


def _unboxed(frame: Frame) -> Frame:
    """A molecule in a periodic box, clear of its images, is made whole and loses the box."""
    if not frame.atoms.pbc.any():
        return frame
    i, j, vectors, *_ = pairs_of(frame.atoms)
    places, is_placed = frame.atoms.positions.copy(), np.arange(len(frame.atoms)) == 0
    while (onward := is_placed[i] & ~is_placed[j]).any():
        places[j[onward]] = places[i[onward]] + vectors[onward]
        is_placed[j[onward]] = True
    if not (is_placed.all() and np.allclose(places[j] - places[i], vectors, atol=1e-6)):
        return frame
    return frame._replace(atoms=Atoms(frame.atoms.numbers, places), stress=None)


def _scaled(atoms: Atoms, factor: float) -> Atoms:
    return Atoms(atoms.numbers, atoms.positions * factor, cell=atoms.cell * factor, pbc=atoms.pbc)


def _strength(lengths: Floats, first: NDArray[np.intp], second: NDArray[np.intp]) -> Floats:
    return np.exp(-_DECAY * (lengths / (covalent_radii[first] + covalent_radii[second]) - 1))
