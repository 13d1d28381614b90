"""What needs a new process to measure: the first compile, and the peak of memory."""

from __future__ import annotations

import argparse
import os
import tempfile
import time

import numpy as np

from benchmarks.common.memory import Peak
from benchmarks.common.report import Target, duration, figure, print_table
from benchmarks.common.worker import Worker
from benchmarks.descriptors.cases import CASES
from benchmarks.si64.silicon import crystal
from libdescriptor import Bispectrum

MAKERS = {name: case.make for name, case in CASES.items()}
MAKERS["Bispectrum, twojmax 14"] = lambda: Bispectrum(["Si"], 4.9, 14)


def compiling(options: argparse.Namespace) -> list[Target]:
    times = {}
    for name in MAKERS:
        with Worker() as worker:
            times[name] = worker.create(f"{__name__}:Alone", name).first_calls()
    rows = [(name, *map(duration, pair)) for name, pair in times.items()]
    print_table("The first call, with an empty cache", ("Descriptor", "compute", "vjp"), rows)
    return [Target("The slowest first compile", max(map(max, times.values())), 20, 20, " s")]


def memory(options: argparse.Namespace) -> list[Target]:
    rows = []
    for name in CASES:
        for cells in (12, 24):
            with Worker() as worker:
                neighbours, extra = worker.create(f"{__name__}:Alone", name).extra_memory(cells)
            rows.append((name, f"{8 * cells**3:,}", *map(figure, (neighbours, extra, extra / neighbours))))
    header = ("Descriptor", "Atoms", "Neighbours an atom", "Bytes an atom", "Bytes a neighbour")
    print_table("Peak memory of compute and vjp, beyond their inputs and outputs", header, rows)
    return []


class Alone:
    """One descriptor in a process of its own."""

    def __init__(self, name: str) -> None:
        self.make = MAKERS[name]

    def first_calls(self) -> tuple[float, float]:
        atoms = crystal(1)
        with tempfile.TemporaryDirectory() as folder:
            os.environ["LIBDESCRIPTOR_CACHE"] = folder
            start = time.perf_counter()
            descriptor = self.make()
            values = descriptor.compute(atoms)
            middle = time.perf_counter()
            descriptor.vjp(atoms, values)
            return middle - start, time.perf_counter() - middle

    def extra_memory(self, cells: int) -> tuple[float, float]:
        """Neighbours an atom, and bytes an atom."""
        descriptor, small, atoms = self.make(), crystal(2), crystal(cells)
        descriptor.vjp(small, descriptor.compute(small))  # Loads the code.
        peak = Peak()
        values = descriptor.compute(atoms)
        gradient = descriptor.vjp(atoms, values)
        extra = peak.growth() - values.nbytes - gradient.nbytes
        centres = descriptor._kernel().neighbors_of([small]).pairs(descriptor.reach)[0]
        return float(np.bincount(centres).mean()), extra / len(atoms)
