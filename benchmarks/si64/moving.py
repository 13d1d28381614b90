"""Timing a force routine on atoms that move. Workers import this, so it needs only NumPy."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Protocol

import numpy as np

from benchmarks.common.timing import interleave

if TYPE_CHECKING:
    from ase import Atoms


class Rival(Protocol):
    def forces(self) -> np.ndarray:
        """The forces on the first frame."""

    def run(self, count: int) -> float:
        """The seconds that `count` force calls take."""


def race(rivals: Mapping[str, Rival], rounds: int = 40, seconds: float = 0.008) -> dict[str, float]:
    """Seconds per force call, once every rival's forces are found to equal the first's."""
    (reference, expected), *others = ((name, rival.forces()) for name, rival in rivals.items())
    for name, forces in others:
        error = np.abs(forces - expected).max()
        if not error <= 1e-9 * np.abs(expected).max():
            raise SystemExit(f"the forces of '{name}' differ from those of '{reference}' by {error:.1e} eV/Å")
    return interleave({name: rival.run for name, rival in rivals.items()}, rounds, seconds)


class Moving:
    """A function from positions to forces, called on one frame after another."""

    def __init__(self, call: Callable[[np.ndarray], np.ndarray], frames: np.ndarray) -> None:
        self._call, self._frames = call, frames
        self._upcoming = itertools.cycle(list(frames))

    @classmethod
    def through_ase(cls, atoms: Atoms, calculator: object, frames: np.ndarray) -> Moving:
        atoms = atoms.copy()
        atoms.calc = calculator
        live = atoms.positions

        def call(positions: np.ndarray) -> np.ndarray:
            live[:] = positions
            return atoms.get_forces()

        return cls(call, frames)

    def forces(self) -> np.ndarray:
        self._call(self._frames[1])  # A code that kept stale results would return these.
        forces = np.array(self._call(self._frames[0]))
        self._upcoming = itertools.cycle(list(self._frames[::-1]))  # No frame may come twice running.
        return forces

    def run(self, count: int) -> float:
        call, frames = self._call, list(itertools.islice(self._upcoming, count))
        start = time.perf_counter()
        for positions in frames:
            call(positions)
        return time.perf_counter() - start
