"""Finding where a site's energy or forces jump, as one more neighbour comes in from outside the cutoff."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from libdescriptor.calculators.probes import Site
from libdescriptor.errors import KernelError
from libdescriptor.support.arrays import Floats

ENERGY, FORCE, _LARGEST = range(3)
# A fault is passed over if it is smaller than this share of a typical force, or for an energy that times 1 Å.
_NEGLIGIBLE = 1e-8
_ROUNDINGS = 30
_SCANS, _POINTS, _ZOOM_POINTS, _MOST_PEAKS = 3, 800, 48, 6
_ORDER = 6  # Differences of this order leave little of a smooth curve, and ten times the height of a step.
_HAIR = 1e-13  # Of a distance: how near the two sides of a jump are taken.


class Jump(NamedTuple):
    what: int  # ENERGY or FORCE
    distance: float
    size: float  # Inside less outside. A force counts along the path, or else as its largest part.
    at_cutoff: bool


def least_faults(sites: Sequence[Site], typical: float) -> Floats:
    """The energy and the force that count as a fault, given a typical force."""
    return np.maximum(_NEGLIGIBLE * typical, _ROUNDINGS * np.max([site.rounding for site in sites], axis=0))


@dataclass
class Path:
    """A straight line, along which a neighbour of this species comes to the site."""

    site: Site
    species: int
    direction: Floats

    def curves(self, distances: Floats) -> Floats:
        """(3, P): the site's energy, the force that pushes the newcomer outwards, and the largest force."""
        energies, forces = self.site.visit(self.species, self.direction, distances)
        return np.array([energies, forces[:, -1] @ self.direction, np.abs(forces).max(axis=(1, 2))])

    def scan(self, cutoff: float, closest: float) -> tuple[Floats, Floats]:
        """Distances from `closest` times the nearest neighbour's, and the curves there."""
        end, nearest = cutoff * (1 - 1e-9), min(self.site.nearest, 0.75 * cutoff)
        try:
            distances = np.linspace(closest * nearest, end, _POINTS)
            return distances, self.curves(distances)
        except KernelError:  # A kernel may well refuse atoms that come too close.
            distances = np.linspace(nearest, end, _POINTS)
            return distances, self.curves(distances)

    def step(self, what: int, inner: float, outer: float) -> float:
        energies, forces = self.site.visit(self.species, self.direction, np.array([inner, outer]))
        if what == ENERGY:
            return float(energies[0] - energies[1])
        change = forces[0] - forces[1]
        along, largest = change[-1] @ self.direction, np.linalg.norm(change, axis=1).max()
        return float(along if abs(along) > 0.5 * largest else largest)

    def jump(self, what: int, inner: float, outer: float, least: float, knots: float) -> float:
        """The step between two distances a hair apart, or 0 if it is no fault."""
        size, wider = self.step(what, inner, outer), 1000 * _HAIR * inner
        # What is merely steep, such as a root, shrinks with the gap.
        if abs(size) <= max(least, 0.5 * abs(self.step(what, inner - wider, outer + wider))):
            return 0.0
        # A table can't end more smoothly than it varies over its last few knots.
        if knots and abs(size) <= abs(self.step(what, inner - 4 * knots, inner)):
            return 0.0
        return size

    def zoom(self, what: int, low: float, high: float, least: float) -> tuple[float, float] | None:
        """Close in on the roughest place of a curve, unless it turns out smooth."""
        while high - low > 2 * _HAIR * high:
            distances = np.linspace(low, high, _ZOOM_POINTS)
            roughness = np.abs(np.diff(self.curves(distances)[what], _ORDER))
            if roughness.max() <= least:
                return None
            low, high = distances[roughness.argmax() + np.array([0, _ORDER])]
        return low, high


def find_jumps(sites: Sequence[Site], species: int, typical: float, knots: float) -> list[Jump]:
    """`sites` have centres of one species. `knots` is the step of the term's tables, if it has any."""
    cutoff = float(sites[0].kernel.cutoffs[sites[0].centre, species])
    if not cutoff:
        return []
    paths = [Path(site, species, site.open_direction()) for site in sites]
    # Tables are smooth within, have few digits, and may not cover crowded atoms.
    closest, leniency = (1.0, 100) if knots else (0.6, 1)
    scans = [(path, *path.scan(cutoff, closest)) for path in paths[:: len(paths) // _SCANS]]
    # A term may be 0 in the structure, and act only on closer atoms.
    met = np.array([curves[_LARGEST] for _, _, curves in scans])
    least = leniency * least_faults(sites, max(typical, np.median(met[met > 0]) if met.any() else 0))
    found = []
    for what in (ENERGY, FORCE):
        for path in paths:
            size = path.jump(what, cutoff * (1 - _HAIR), cutoff * (1 + _HAIR), least[what], knots)
            found.append(Jump(what, cutoff, size, True))
        for path, distances, curves in scans:
            for first in _peaks(curves[what], least[what]):
                last = first + _ORDER
                # Near the centre, forces and their rounding errors can be far above the typical ones.
                local = max(least[what], _NEGLIGIBLE * curves[_LARGEST, first : last + 1].min())
                if gap := path.zoom(what, distances[first], distances[last], local):
                    found.append(Jump(what, gap[0], path.jump(what, *gap, local, knots), False))
    return [jump for jump in found if jump.size]


def _peaks(curve: Floats, least: float) -> list[int]:
    """The first points of the roughest stretches, each `_ORDER` steps long."""
    roughness, peaks = np.abs(np.diff(curve, _ORDER)), list[int]()
    around = np.lib.stride_tricks.sliding_window_view(np.pad(roughness, _ORDER), 2 * _ORDER + 1)
    for first in np.argsort(-roughness):
        if roughness[first] <= least or len(peaks) == _MOST_PEAKS:
            break
        if roughness[first] == around[first].max():
            peaks.append(int(first))
    return peaks
