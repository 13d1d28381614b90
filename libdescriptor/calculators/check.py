"""`calc.check`: faults of physics that no compiler can see, found by trying each term near a structure."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
from ase import Atoms

from libdescriptor.calculators.jumps import ENERGY, Jump, find_jumps, least_faults
from libdescriptor.calculators.probes import Site, sites_of
from libdescriptor.engine.kernel import Kernel
from libdescriptor.engine.model import Model
from libdescriptor.errors import KernelError
from libdescriptor.support.arrays import Floats

_TRIES = 6  # Of orders, and of rotations, at each site.
_MOST_INNER = 4  # Jumps that are listed for one term and one pair of species.
_NAMES, _UNITS = ("energy", "force"), ("eV", "eV/Å")


class Part(NamedTuple):
    """One calculator of a sum. `knots` is the step of its tables over distance, or 0."""

    name: str
    model: Model
    knots: float


class _Place(NamedTuple):
    pair: tuple[str, ...]
    distance: float
    what: int


def faults(parts: Sequence[Part], atoms: Atoms, max_neighbors: int) -> list[str]:
    """The parts' models must be copies, which nothing else uses."""
    sentences: list[str] = []
    jumps: dict[_Place, list[tuple[float, str]]] = defaultdict(list)
    for position, part in enumerate(parts):
        for kernel in part.model.kernels:
            kernel.max_neighbors = max_neighbors
            # If the structure itself can't be calculated, the usual error says so best.
            kernel.forces(kernel.neighbors_of([atoms]))
            term = f"{part.name} ({PurePath(kernel.source.name).name})"
            term = f"Term {position}, {term}" if len(parts) > 1 else term
            groups = defaultdict(list)
            for site in sites_of(kernel, atoms):
                groups[site.centre].append(site)
            try:
                forces = [np.median([site.largest_force for site in sites]) for sites in groups.values()]
                typical = float(np.max(forces, initial=0))
                for sites in groups.values():
                    sentences += (f"{term}: {fault}" for fault in _broken_symmetries(sites, typical))
                for place, size, fault in _jumps(kernel, groups, atoms, typical, part.knots):
                    jumps[place].append((size, f"{term}: {fault}"))
            except KernelError as error:
                said = str(error).partition("\n")[0].rstrip(".")
                sentences.append(f"{term}: it fails when neighbours are moved or added: {said}.")
    for found in jumps.values():
        sizes = [size for size, _ in found]
        if abs(sum(sizes)) > 1e-6 * max(map(abs, sizes)):  # One term may take over where another ends.
            sentences += (sentence for _, sentence in found)
    return sentences


def _broken_symmetries(sites: Sequence[Site], typical: float) -> Iterator[str]:
    least, symbol = least_faults(sites, typical), sites[0].kernel.species[sites[0].centre]
    for cause, trial in (("its neighbours come in another order", _reordered), ("it is rotated", _rotated)):
        changes = np.max([trial(site) for site in sites], axis=0)
        for what in np.flatnonzero(changes > least)[:1]:
            subject = "energy of" if what == ENERGY else "forces around"
            verb = "changes" if what == ENERGY else "change"
            depends = "neighbour order" if trial is _reordered else "rotation"
            yield (
                f"it depends on {depends}: the {subject} one {symbol} atom {verb} by up to "
                f"{changes[what]:.3g} {_UNITS[what]} when {cause}."
            )


def _spread(energies: Floats, forces: Floats) -> tuple[float, float]:
    return float(np.ptp(energies)), float(np.ptp(forces, axis=0).max())


def _reordered(site: Site) -> tuple[float, float]:
    first = np.arange(len(site.vectors))
    orders = np.array([first, first[::-1], *(site.rng.permutation(first) for _ in range(_TRIES))])
    energies, forces = site.evaluate(site.vectors[orders], site.species[orders])
    return _spread(energies, np.take_along_axis(forces, np.argsort(orders)[:, :, None], axis=1))


def _rotated(site: Site) -> tuple[float, float]:
    turns = np.linalg.qr(site.rng.normal(size=(_TRIES, 3, 3)))[0]
    turns *= np.linalg.det(turns)[:, None, None]  # No mirrors: a potential may tell left from right.
    turns[0] = np.eye(3)
    energies, forces = site.evaluate(site.vectors @ turns)
    return _spread(energies, forces @ turns.transpose(0, 2, 1))


def _jumps(
    kernel: Kernel, groups: dict[int, list[Site]], atoms: Atoms, typical: float, knots: float
) -> Iterator[tuple[_Place, float, str]]:
    """A pair's jump is the sum of what each of its two atoms sees, each at its worst."""
    seen: dict[_Place, dict[int, Jump]] = defaultdict(dict)
    for centre, sites in groups.items():
        for symbol in sorted(atoms.symbols.species()):
            other = kernel.species.index(symbol)
            pair = tuple(sorted([kernel.species[centre], symbol]))
            for jump in sorted(find_jumps(sites, other, typical, knots), key=lambda jump: abs(jump.size)):
                seen[_Place(pair, float(f"{jump.distance:.9g}"), jump.what)][centre] = jump
    listed: dict[tuple[str, ...], int] = defaultdict(int)
    for place, ends in sorted(seen.items(), key=lambda item: (item[0].pair, -item[0].distance, item[0].what)):
        size = sum(jump.size for jump in ends.values()) * (2 if place.pair[0] == place.pair[1] else 1)
        at_cutoff = any(jump.at_cutoff for jump in ends.values())
        listed[place.pair] += not at_cutoff
        if size and (at_cutoff or listed[place.pair] <= _MOST_INNER):
            where = (
                f"at the cutoff, {place.distance:.5g} Å"
                if at_cutoff
                else f"at a distance of {place.distance:.5g} Å"
            )
            amount = f"{abs(size):.3g} {_UNITS[place.what]}"
            yield (
                place,
                size,
                f"the {_NAMES[place.what]} of {'-'.join(place.pair)} jumps by {amount} {where}.",
            )
