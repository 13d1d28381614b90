"""The cheapest way to sum Coulomb's law on a structure, among those that meet an accuracy.

The choice depends on the structure alone, and on that only in steps. So within a step the energy is a smooth
function, and between two it jumps by less than its error. The steps avoid round numbers and symmetric cells.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from libdescriptor.engine.coulomb.cloud import SPACINGS, cloud, sharpness_for
from libdescriptor.errors import InputError
from libdescriptor.support.arrays import Floats

METHODS = ("auto", "ewald", "mesh")
ORDERS = (4, 6, 8, 12)  # Of the splines in potentials/coulomb/long_range.cpp.

_ODD = 0.3137  # Shifts every step.
_DENSE = 0.1  # Atoms per Å³ of a typical solid.
_MOST_NEIGHBORS = 900
_BIN = 9 + _ODD  # Å
# A crystal has its charge in a few modes, which may be those that a mesh gets worst. Then the error is up to
# this many times the estimate, by the order of the splines.
_BRAGG = {4: 3.0, 6: 2.6, 8: 3.0, 12: 4.4}

# Nanoseconds on AVX2, roughly. They are fixed, so that no result depends on the clock or the processor.
_PAIR, _DIRECT_PAIR, _WAVE, _MODE, _MESH_POINT, _FFT_CALLS = 8.0, 4.0, 3.0, 20.0, 18.0, 1.5e5
_SPREAD = {4: 150.0, 6: 320.0, 8: 500.0, 12: 1500.0}
_NEGLIGIBLE = 1e6  # Up to this cost a sum with no mesh is preferred: moving all the atoms leaves it as it is.


class Split(NamedTuple):
    method: str  # "direct", "ewald" or "mesh"
    cutoff: float = 0.1  # Of the near part, in Å.
    beta: int = 7  # The sharpness of the cloud.
    order: int = 0  # Of the mesh's splines.
    spacing: float = 0.0  # The mesh's largest, in Å.

    @property
    def last(self) -> float:
        """The wave number at which the smooth part ends, per Å."""
        return cloud(self.beta).last / self.cutoff

    def __str__(self) -> str:
        if self.method == "direct":
            return "the direct sum over all pairs"
        mesh = f"on a mesh of at most {self.spacing:.2f} Å, with splines of order {self.order}"
        how = mesh if self.order else "by Ewald's sum"
        return f"pairs up to {self.cutoff:.2f} Å, and wave numbers up to {self.last:.2f} per Å {how}"


class Box(NamedTuple):
    """The periodic box of the smooth part, as potentials/coulomb/box.hpp reads it."""

    periodic: int
    vectors: tuple[tuple[float, ...], ...]
    width: float

    @property
    def cell(self) -> Floats:
        a, b, c = np.array(self.vectors)
        if self.periodic == 0:
            return self.width * np.eye(3)
        width = self.width * (np.linalg.norm(a) if self.periodic == 1 else 1)
        b = width * _unit(np.cross(a, b)) if self.periodic == 1 else b
        return np.array([a, b, c if self.periodic == 3 else width * _unit(np.cross(a, b))])


class _Outline(NamedTuple):
    """All that the choice depends on."""

    atoms: int
    periods: tuple[float, ...]
    measure: float  # The volume, area or length of the periodic vectors.
    extent: float  # Of the atoms, across those.
    squared_charge: float
    crowding: tuple[float, ...]  # The most atoms per Å³ in any cube of side _BIN, of 3 times that, and so on.


def choose(
    positions: Floats, charges: Floats, cell: Floats, pbc: tuple[bool, ...], accuracy: float, method: str
) -> tuple[Split, Box]:
    vectors, periods, measure = _lattice(cell.tobytes(), pbc)
    count, periodic = len(positions), len(periods)
    extent = _extent(positions, np.array(vectors), periodic) if periodic < 3 and count else 0.0
    if not extent < 1e12:
        raise InputError("the positions must be finite, and below 1e12 Å")
    extent = _step(extent + 1, 1.15) * 1.15**0.5 - 1  # Rounded up.
    if (largest := np.abs(charges).max(initial=0)) > 1e12:
        raise InputError(f"a charge of {largest:.3g} is too large: the unit is the proton's")
    squares = charges * charges
    typical = math.sqrt(float(squares @ squares) / max(count, 1))
    crowding, volume = [_DENSE], measure * (extent + 10) ** (3 - periodic)
    if 800 < count < 0.0293 * volume:
        crowding = _crowding(positions, np.array(vectors)[:periodic], volume)
    steps = tuple(_step(period, 1.26) for period in periods)
    charge = _step(max(typical, 0.01), 1.5)
    outline = _Outline(count, steps, _step(measure, 1.5), extent, charge, tuple(crowding))
    split = _cheapest(outline, accuracy, method)
    width = 2 * (extent + split.cutoff)
    if periodic == 1:
        width = _step(width / periods[0], 1.15) * 1.15**0.5
    return split, Box(periodic, vectors, width if periodic < 3 else 0.0)


def _step(value: float, ratio: float) -> float:
    """The nearest of a geometric series."""
    return float(ratio ** (round(math.log(value, ratio) - _ODD) + _ODD))


def _unit(vector: Floats) -> Floats:
    return vector / np.linalg.norm(vector)


@lru_cache(8)
def _lattice(cell: bytes, pbc: tuple[bool, ...]) -> tuple[tuple[tuple[float, ...], ...], list[float], float]:
    """`Box.vectors`, the periods, and the measure. The vectors are fairly short, and free of ties."""
    vectors = np.frombuffer(cell).reshape(3, 3)[list(pbc)]
    if not np.abs(vectors).max(initial=0) < 1e12:
        raise InputError("the cell must be finite, and below 1e12 Å")
    measure = float(np.linalg.svd(vectors, compute_uv=False).prod()) if len(vectors) else 1.0
    if not measure > 1e-11 * np.linalg.norm(vectors, axis=1).prod() or not measure > 1e-100:
        raise InputError("the cell's periodic vectors must be independent, and none of them zero")
    changed = True
    while changed:
        changed = False
        for a, b in itertools.permutations(vectors, 2):
            if abs(share := a @ b / (b @ b)) > 0.4 + _ODD:
                a -= math.floor(share + 0.8 - _ODD) * b
                changed = True
    rows = np.concatenate([vectors, np.zeros((3 - len(vectors), 3))])
    if len(vectors) == 1:
        rows[1, np.argmin((np.abs(_unit(vectors[0])) + 0.1) * [1, 1.137, 1.293])] = 1
    return tuple(map(tuple, rows.tolist())), np.linalg.norm(vectors, axis=1).tolist(), measure


def _extent(positions: Floats, vectors: Floats, periodic: int) -> float:
    """No two atoms are further apart than this, across the periodic vectors."""
    with np.errstate(all="ignore"):
        if periodic == 2:
            return float(np.ptp(positions @ _unit(np.cross(*vectors[:2]))))
        offsets = positions - positions.mean(axis=0)
        across = np.cross(offsets, _unit(vectors[0])) if periodic else offsets
        return 2 * math.sqrt((across * across).sum(axis=1).max())


def _crowding(positions: Floats, vectors: Floats, volume: float) -> list[float]:
    """Up to the cubes that hold a few atoms on average."""
    densities: list[float] = []
    with np.errstate(all="ignore"):
        if len(vectors):
            positions = positions - np.floor(positions @ np.linalg.pinv(vectors) + _ODD) @ vectors
        while (side := _BIN * 3 ** len(densities)) ** 3 * len(positions) < 100 * volume:
            bins = np.floor(positions / side + _ODD) @ [1, 2.0**17, 2.0**34]
            most = np.unique(bins, return_counts=True)[1].max()
            densities.append(min(_step(most / side**3, 3) * 3**0.5, _DENSE))
    return densities


@lru_cache(64)
def _cheapest(outline: _Outline, accuracy: float, method: str) -> Split:
    options = [option for option in _options(outline, accuracy) if method in ("auto", option[1].method)]

    def rank(option: tuple[float, Split]) -> tuple[bool, float]:
        cost, split = option
        return split.method == "mesh" or cost > _NEGLIGIBLE, cost

    return Split("direct") if method == "auto" and _is_direct(outline, options) else min(options, key=rank)[1]


def _is_direct(outline: _Outline, options: list[tuple[float, Split]]) -> bool:
    """Where it costs about as much, the exact sum is the better one."""
    return not outline.periods and _DIRECT_PAIR * outline.atoms**2 / 2 <= 2 * min(options)[0]


def _options(outline: _Outline, accuracy: float) -> Iterator[tuple[float, Split]]:
    """Errors are estimated for charges in no order, as by Kolafa and Perram, Mol. Simul. 9, 351 (1992)."""
    count, charge = max(outline.atoms, 1), outline.squared_charge
    open_axes = 3 - len(outline.periods)
    for rung in range(130):
        cutoff = (4 + _ODD) * 1.07**rung
        across = outline.extent + cutoff
        volume = outline.measure * (2 * across) ** open_axes
        sides = [*outline.periods, *[2 * across] * open_axes]
        mean = count / volume * 2**open_axes
        ball = math.prod(min(side, 1.6 * cutoff) for side in sides)
        scale = min(max(int(math.log(cutoff / _BIN / 0.7, 3)), 0), len(outline.crowding) - 1)
        density = max(mean, min(outline.crowding[scale], count / ball))
        if cutoff > max([90, *outline.periods]):
            return
        if rung and density * 4.19 * cutoff**3 > _MOST_NEIGHBORS:
            continue
        pairs = _PAIR * count * 2.1 * cutoff**3 * math.sqrt(mean * density)
        # Order makes errors add up, and more so in a small cell. There a wide margin is cheap.
        for method, margin in (("ewald", 30.0), ("mesh", min(max(3000 / count, 2), 10))):
            error = max(accuracy, 1e-14) / margin / charge
            split = Split(method, cutoff, sharpness_for(0.3 * error / math.sqrt(density / cutoff)))
            indices = [side * split.last / math.pi + 1 for side in sides]
            modes = math.prod(indices) / 2
            cost = pairs + _MODE * modes / 2
            if method == "ewald":
                yield cost + count * (_WAVE * modes + 60 * sum(indices)), split
                continue
            for order in ORDERS:
                between, own = cloud(split.beta).aliasing(order)
                errors = np.sqrt(between * density / cutoff + own / cutoff**4)
                errors *= max(_BRAGG[order] / margin, 1)
                widest = max(int(np.searchsorted(errors, error)) - 1, 0)
                spacing = float(SPACINGS[widest]) * math.pi / split.last
                points = math.prod(max(side / spacing, order) + order / 2 for side in sides)
                total = cost + _FFT_CALLS + count * _SPREAD[order] + _MESH_POINT * points
                if errors[0] <= error or order == ORDERS[-1]:
                    yield total, split._replace(order=order, spacing=spacing)
