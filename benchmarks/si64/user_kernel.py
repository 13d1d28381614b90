"""What widening gains on code that was written with no thought of it."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common.report import Target, print_times
from benchmarks.si64 import ours
from benchmarks.si64.moving import race
from benchmarks.si64.silicon import PARAMETERS, SKIN, crystal
from libdescriptor import Potential
from libdescriptor.compiler.backend.target import host_target

# Takes in about three quarters of the second neighbours, of which the kernel keeps about a fifth.
CUTOFF = 3.9


def measure(options: Namespace) -> Iterator[Target]:
    atoms, full = crystal(8), host_target().width
    rivals = {"The built-in kernel": ours.through_ase(atoms, ours.calculator(), full)}
    for name, width in {"Full width": full, "Width 1": 1}.items():
        source = Path(__file__).with_suffix(".cpp")
        calculator = Potential(
            source, cutoff=CUTOFF, species=["Si"], parameters=PARAMETERS, threads=1, skin=SKIN
        )
        rivals[name] = ours.through_ase(atoms, calculator, width)
    times = race(rivals)
    print_times("4,096 atoms: a user's kernel with a std::vector, through ASE", times, "Full width")
    yield Target("A user's kernel: speed-up from widening", times["Width 1"] / times["Full width"], 2, 4)
