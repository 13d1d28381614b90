"""Molecules that run hot on the unfinished model, to find the holes that a user's dynamics would fall into.

Random distortions hardly ever meet a hole, but dynamics seeks them out. To break, make or strain bonds in a
way that the data never shows must cost about what Morse's potential says. Where the model makes it cheaper,
that place becomes a frame with a least energy.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.data import covalent_radii
from numpy.typing import NDArray

from libdescriptor.engine.model import Model
from libdescriptor.support.arrays import Floats
from libdescriptor.training.anchors import LARGEST_MOLECULE, Bonds
from libdescriptor.training.frames import Frame
from libdescriptor.training.pair_model import Pairs, pairs_of

_STEPS_PER_SEARCH, _ATOMS_PER_SEARCH = 80, LARGEST_MOLECULE
_KEPT, _PER_STEP = 200, 2  # Finds that are remembered, and that join a batch.
# A search cools its molecules, heats them, and cools them again. Atoms have one mass, so steps can be long.
_COOLING, _HEATING, _STEPS_PER_LOOK = 20, 90, 5
_STEP, _MASS, _LARGEST_FORCE = 2.0 * units.fs, 12.0, 40.0
_HEAT = 0.1  # kT, as a share of an atom's binding.
_MORSE, _NEAREST = 2.5, 4  # The decay of a bond by relative length, and the neighbours of each element.
_SURE = 0.9  # The share of the estimated cost that is demanded.
_KNOWN_NUMBERS = 2_000_000  # That describe the data: 125,000 atoms of four elements.
_NEW = 0.5  # In eV: a place that is nearer than this to the data is left to the data.


class Scouts:
    """`frames` are the data, and `molecules` some of them. `state` holds the latest finds."""

    def __init__(self, molecules: Sequence[Bonds], frames: Sequence[Frame], seed: int) -> None:
        self._seed = seed
        self._sources = [x for x in molecules if _stakes(x).any()]
        self.state: dict[str, Floats] = {}
        if not self._sources:
            return
        self._elements = np.unique(np.concatenate([x.frame.atoms.numbers for x in molecules]))
        self._known = self._surveyed(frames)
        sizes = np.array([len(x.binding) for x in self._sources])
        self._chances = sizes**-2.0 / np.sum(sizes**-2.0)  # Small ones cost least.
        self.state = {
            "found": np.zeros(()),
            **{name: np.zeros(_KEPT) for name in ("source", "energy")},
            "positions": np.zeros((_KEPT, sizes.max(), 3)),
        }

    def beside(self, model: Model, step: int) -> list[Frame]:
        """The finds that join this step's batch."""
        if not (state := self.state):
            return []
        if step % _STEPS_PER_SEARCH == _STEPS_PER_SEARCH - 1:
            for source, positions, energy in self._search(
                model, np.random.default_rng([self._seed, 5, step])
            ):
                slot = int(state["found"]) % _KEPT
                state["source"][slot], state["energy"][slot] = source, energy
                state["positions"][slot, : len(positions)] = positions
                state["found"] += 1
        count = min(int(state["found"]), _KEPT)
        return [self._frame((step * _PER_STEP + k) % count) for k in range(min(count, _PER_STEP))]

    def _surveyed(self, frames: Sequence[Frame]) -> dict[int, Floats]:
        """For each element, its atoms' bonds in the molecules that are searched and in the data."""
        found = [(x.frame.atoms.numbers, self._bonds_in(x.frame.atoms, x.pairs)) for x in self._sources]
        room = _KNOWN_NUMBERS
        for k in np.random.default_rng([self._seed, 6]).permutation(len(frames)):
            if (
                room > 0
                and len(atoms := frames[k].atoms) > 1
                and np.isin(atoms.numbers, self._elements).all()
            ):
                found.append((atoms.numbers, self._bonds_in(atoms, pairs_of(atoms))))
                room -= found[-1][1].size
        numbers, bonds = map(np.concatenate, zip(*found, strict=True))
        return {z: bonds[numbers == z] for z in self._elements}

    def _bonds_in(self, atoms: Atoms, pairs: Pairs) -> Floats:
        return self._bonds(atoms.numbers, pairs.i, pairs.j, pairs.lengths)

    def _frame(self, slot: int) -> Frame:
        source = self._sources[int(self.state["source"][slot])]
        atoms = Atoms(source.frame.atoms.numbers, self.state["positions"][slot, : len(source.binding)])
        return source.made(atoms, float(self.state["energy"][slot]), (0.0, np.inf))

    def _search(self, model: Model, generator: np.random.Generator) -> Iterator[tuple[int, Floats, float]]:
        """The first and the last place where each of some molecules is too low, with its least energy."""
        drawn = generator.choice(len(self._sources), _ATOMS_PER_SEARCH // 2, p=self._chances)
        ends = np.cumsum([len(self._sources[k].binding) for k in drawn])
        chosen = drawn[ends <= _ATOMS_PER_SEARCH]
        paths, energies = _annealed(model, [self._sources[k] for k in chosen], generator)
        for k, path, energy in zip(
            chosen, np.split(paths, ends[: len(chosen) - 1], axis=1), energies.T, strict=True
        ):
            source = self._sources[k]
            numbers, stakes = source.frame.atoms.numbers, _stakes(source)
            bonds = self._bonds_along(numbers, path)
            strains = _strain(bonds, bonds[0])
            least = min(energy[0], source.energy) + _SURE * strains @ stakes
            too_low = np.flatnonzero(energy < least)
            for look in np.unique(too_low[[0, -1]] if len(too_low) else too_low):
                nearest = [
                    _strain(own, self._known[z]).min() for own, z in zip(bonds[look], numbers, strict=True)
                ]
                if np.minimum(nearest, strains[look]) @ stakes > _NEW:
                    yield k, path[look], least[look]

    def _bonds_along(self, numbers: NDArray[np.intp], path: Floats) -> Floats:
        i, j = np.nonzero(1 - np.eye(len(numbers)))
        lengths, starts = np.linalg.norm(path[:, i] - path[:, j], axis=2), len(numbers) * np.arange(len(path))
        i, j = (np.add.outer(starts, x).ravel() for x in (i, j))
        return self._bonds(np.tile(numbers, len(path)), i, j, lengths.ravel()).reshape(*path.shape[:2], -1)

    def _bonds(self, numbers: NDArray[np.intp], i: NDArray[Any], j: NDArray[Any], lengths: Floats) -> Floats:
        """For each atom, its strongest bonds to each element, in order: so like atoms may change places."""
        radii, count = covalent_radii[numbers], len(self._elements)
        strengths = np.exp(-_MORSE * (lengths / (radii[i] + radii[j]) - 1))
        rows = i * count + np.searchsorted(self._elements, numbers[j])
        order = np.lexsort([-strengths, rows])
        rows, strengths = rows[order], strengths[order]
        ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
        table = np.zeros((len(numbers) * count, _NEAREST + 1))
        table[rows, np.minimum(ranks, _NEAREST)] = strengths
        return table[:, :_NEAREST].reshape(len(numbers), -1)


def _stakes(source: Bonds) -> Floats:
    """What it costs each atom to lose its bonds. One with many neighbours can change them for little."""
    return source.binding * np.clip(4 * source.powers - 2, 0, 1)


def _strain(bonds: Floats, before: Floats) -> Floats:
    """Morse's energy as a share of the binding: 1/4 for one broken bond of four, and for a new one."""
    return np.minimum(np.sum((bonds - before) ** 2, axis=-1) / (np.sum(before**2, axis=-1) + 0.01), 1.5)


def _annealed(
    model: Model, sources: Sequence[Bonds], generator: np.random.Generator
) -> tuple[Floats, Floats]:
    """Positions and energies at each look. The first is that of the cooled molecules."""
    molecules = [source.frame.atoms for source in sources]
    neighbors, positions = model.neighbors_of(molecules), np.vstack([atoms.positions for atoms in molecules])
    heat = _HEAT * np.concatenate([np.full(len(x.binding), x.binding.mean()) for x in sources])
    velocities, looks = np.zeros_like(positions), []
    for step in range(-_COOLING, _HEATING + _COOLING + 1):
        neighbors.move(positions, threads=1)
        result = model.forces(neighbors)
        if step >= 0 and step % _STEPS_PER_LOOK == 0:
            looks.append((positions, result.energy))
        noise = generator.normal(size=positions.shape) * np.sqrt(heat / _MASS)[:, None]
        if step == 0:
            velocities = np.sqrt(2) * noise  # Half of it soon becomes potential energy.
        else:
            velocities = 0.98 * velocities + 0.2 * noise if 0 < step < _HEATING else 0.7 * velocities
        velocities += _STEP / _MASS * np.clip(result.forces, -_LARGEST_FORCE, _LARGEST_FORCE)
        positions = positions + _STEP * velocities
    paths, energies = zip(*looks, strict=True)
    return np.array(paths), np.array(energies)
