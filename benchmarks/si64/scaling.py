"""More threads, and more atoms."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator

from benchmarks.common.memory import Peak
from benchmarks.common.report import Target, duration, print_table, print_times
from benchmarks.common.timing import interleave
from benchmarks.common.worker import Worker
from benchmarks.si64 import ours
from benchmarks.si64.moving import Moving, race
from benchmarks.si64.silicon import crystal, frames


def threads(options: Namespace) -> Iterator[Target]:
    atoms = crystal(16)
    counts = {"One thread": 1, "Two threads": 2}
    rivals = {
        name: Moving.through_ase(atoms, ours.calculator(n), frames(atoms)) for name, n in counts.items()
    }
    times = race(rivals, seconds=0.03)
    print_times("32,768 atoms, through ASE", times, "Two threads")
    yield Target(
        "32,768 atoms: speed-up from two threads", times["One thread"] / times["Two threads"], 1.6, 1.9
    )


def million(options: Namespace) -> Iterator[Target]:
    with Worker() as one, Worker() as another:
        sizes = {
            32_768: one.create(f"{__name__}:Alone", 16),
            1_000_000: another.create(f"{__name__}:Alone", 50),
        }
        first = {size: alone.run(1) for size, alone in sizes.items()}
        times = interleave({size: alone.run for size, alone in sizes.items()}, rounds=7, seconds=0.1)
        memory = {size: alone.peak_growth() / size for size, alone in sizes.items()}
    rows = [
        (
            f"{n:,}",
            duration(first[n]),
            duration(times[n]),
            f"{times[n] / n * 1e9:.0f} ns",
            f"{memory[n]:.0f} B",
        )
        for n in sizes
    ]
    header = ("Atoms", "First call", "Later calls", "Time an atom", "Peak memory an atom")
    print_table(
        "Large cells, through ASE. Memory is beyond the Atoms, and includes the results", header, rows
    )
    ratio = (times[1_000_000] / 1_000_000) / (times[32_768] / 32_768)
    yield Target("1,000,000 atoms: time an atom / that of 32,768", ratio, 1.5, 1.1)
    yield Target("1,000,000 atoms: peak memory an atom", memory[1_000_000], 1000, 400, " B")


class Alone:
    """One structure in a process of its own, so that the peak memory is its own too."""

    def __init__(self, cells: int) -> None:
        ours.calculator().get_forces(crystal(1))  # Loads the code.
        atoms = crystal(cells)
        self._inputs = atoms, frames(atoms, 2)  # Kept, so that their memory can't be used again.
        self.run = Moving.through_ase(atoms, ours.calculator(), self._inputs[1]).run
        self._peak = Peak()

    def peak_growth(self) -> int:
        return self._peak.growth()
