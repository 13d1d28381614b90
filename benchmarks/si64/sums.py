"""A sum of calculators, beside its parts run apart."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms

from benchmarks.common.report import Target, print_times
from benchmarks.si64 import ours
from benchmarks.si64.moving import Moving, race
from benchmarks.si64.silicon import SKIN, crystal, frames
from libdescriptor import Potential

GUPTA = Path(__file__).resolve().parents[2] / "examples" / "gupta.cpp"
VALUES = {"A": 0.0855, "xi": 1.224, "p": 10.96, "q": 2.278, "r0": 2.35}


class _Apart:
    """With none of the overhead of ASE's SumCalculator."""

    def __init__(self, *parts: Any) -> None:
        self.first, self.second = parts

    def get_forces(self, atoms: Atoms) -> np.ndarray:
        return self.first.get_forces(atoms) + self.second.get_forces(atoms)


def measure(options: Namespace) -> Iterator[Target]:
    ratios = []
    for cells, cutoff in ((2, 3.0), (8, 3.0), (8, 7.0)):
        atoms = crystal(cells)
        first, second = ours.calculator(), Potential(GUPTA, cutoff, ["Si"], VALUES, threads=1, skin=SKIN)
        calculators = {"a + b": first + second, "a, then b": _Apart(first, second)}
        rivals = {name: Moving.through_ase(atoms, each, frames(atoms)) for name, each in calculators.items()}
        times = race(rivals)
        print_times(
            f"{len(atoms):,} atoms: Stillinger-Weber plus Gupta's potential to {cutoff} Å", times, "a + b"
        )
        ratios.append(times["a + b"] / times["a, then b"])
    yield Target("A sum over its parts run apart, at worst", max(ratios), 1.0, 0.9)
