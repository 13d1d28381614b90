"""What the runtime is told for steps of molecular dynamics. src/dynamics/run.hpp gives the meanings.

Steps write in place to the positions, the momenta and the cell, and to those of chains and pistons. So these
must be contiguous float64 arrays. After an error they hold the last whole step.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from numpy.typing import ArrayLike

from libdescriptor.engine._runtime import Run as Run
from libdescriptor.engine._runtime import advance_by_calls as advance_by_calls
from libdescriptor.support.arrays import Floats


class Bath(NamedTuple):
    coefficients: Floats  # (N, 5)
    seeds: Floats  # (steps,). A step's random numbers follow from the bits of its own.
    centered: bool


class Chain(NamedTuple):
    masses: Floats
    positions: Floats
    momenta: Floats
    kT: float
    freedoms: float
    loops: int


class Piston(NamedTuple):
    pressure: float
    mass: float
    momenta: Floats  # One number if it is isotropic, and otherwise (3, 3).
    thermostat: Chain


class Samples(NamedTuple):
    """The heat flux after the steps `first`, `first + interval` and so on, which count from 0."""

    first: int
    interval: int
    parts: Floats  # (samples, 2, 3): the convective part, and the rest.


class Stretch(NamedTuple):
    """Steps between which nothing else happens."""

    steps: int
    timestep: float
    positions: Floats
    momenta: Floats
    cell: Floats
    numbers: ArrayLike
    pbc: ArrayLike
    masses: ArrayLike
    constraints: Sequence[ArrayLike | None]  # Each lists fixed atoms, or is None for the centre of mass.
    samples: Samples | None
    bath: Bath | None = None
    thermostat: Chain | None = None
    piston: Piston | None = None
