"""The heat flux along a run."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from ase.md.md import MolecularDynamics
from numpy.typing import NDArray

from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.engine.heat import heat_flux
from libdescriptor.engine.motion import Samples
from libdescriptor.errors import InputError
from libdescriptor.support.arrays import Floats, positive_integer


class HeatFluxRecord:
    """An observer that the runtime serves without stopping. `record_heat_flux` makes it."""

    def __init__(self, dynamics: MolecularDynamics, interval: int, convective: bool) -> None:
        self.interval, self.convective = positive_integer(interval, "interval"), bool(convective)
        self._dynamics = dynamics
        self._pieces: list[tuple[NDArray[np.int64], Floats]] = []
        self._sample()  # What can't be sampled is refused now, and not after many steps.
        if dynamics.nsteps % self.interval == 0:
            self()

    @property
    def steps(self) -> NDArray[np.int64]:
        """(samples,): the `nsteps` of each."""
        return np.concatenate([np.empty(0, np.int64), *(steps for steps, _ in self._pieces)])

    @property
    def values(self) -> Floats:
        """(samples, 3), in the units of `get_heat_flux`."""
        return np.concatenate([np.empty((0, 3)), *(values for _, values in self._pieces)])

    def __call__(self) -> None:
        step = self._dynamics.nsteps
        if not self._pieces or self._pieces[-1][0][-1] != step:
            self._pieces.append((np.array([step]), self._sample()[None]))

    def is_served(self) -> bool:
        """Whether the runtime would take its samples."""
        calc = self._dynamics.atoms.calc
        return isinstance(calc, ModelCalculator) and calc.can_sample()

    def add(self, steps: NDArray[np.int64], parts: Floats) -> None:
        """Keep those of the runtime's samples that are due."""
        if (due := steps % self.interval == 0).any():
            self._pieces.append((steps[due], heat_flux(parts[due], self.convective)))

    def _sample(self) -> Floats:
        atoms = self._dynamics.atoms
        if not isinstance(atoms.calc, ModelCalculator):
            raise InputError(f"the heat flux needs one of libdescriptor's calculators, not {atoms.calc!r}")
        return atoms.calc.get_heat_flux(atoms, self.convective)


class Sampling:
    """What the records among some observers need of the `count` steps after step `start`."""

    def __init__(self, observers: Iterable[tuple[Any, ...]], start: int, count: int) -> None:
        self._records = [function for function, *_ in observers if isinstance(function, HeatFluxRecord)]
        if self._records:
            self._start, self._interval = start, math.gcd(*(record.interval for record in self._records))
            self._steps = np.arange(
                start + self._interval - start % self._interval, start + count + 1, self._interval
            )
            self._parts = np.empty((len(self._steps), 2, 3))

    def after(self, done: int) -> Samples | None:
        """Those that remain when so many steps have been taken."""
        if not self._records or (taken := self._taken(self._start + done)) == len(self._steps):
            return None
        return Samples(int(self._steps[taken]) - self._start - done - 1, self._interval, self._parts[taken:])

    def keep(self, step: int) -> None:
        """Give the records all up to this step."""
        for record in self._records:
            record.add(self._steps[: self._taken(step)], self._parts[: self._taken(step)])

    def _taken(self, step: int) -> int:
        return step // self._interval - self._start // self._interval
