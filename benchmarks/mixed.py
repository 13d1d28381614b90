"""Mixed precision against double: speed, error, and the drift of the energy.

python -m benchmarks.mixed [--only speed drift] [--cases NAME ...]
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from benchmarks.common import sections
from benchmarks.common.peers import optional
from benchmarks.common.report import Target, duration, print_table
from benchmarks.common.timing import interleave, repeated

if TYPE_CHECKING:
    from ase import Atoms

SECTIONS = {"speed": "mixed.speed", "drift": "mixed.drifts"}
JUDGED = [
    "PbTe NEP",
    "Si NEP",
    "UNEP-v1, Cu",
    "UNEP-v1, CrMoTaVW",
    "Cu.ace",
    "YBCO.yace",
    "InP.yace",
    "Si_Zuo",
    "SOAP",
]
OTHERS = ["Si.mtp", "Si n2p2", "Si.sw", "Si.tersoff", "Cu_mishin1", "Ni.meam", "Ar lj/cut"]
# For the drift: each with its cells along a side, and its time step in fs.
RUNS = {
    "Si.sw": (2, 1.0),
    "Si.tersoff": (2, 1.0),
    "Cu_mishin1": (3, 2.0),
    "PbTe NEP": (2, 4.0),
    "Si_Zuo": (1, 1.0),
    "Cu.ace": (2, 2.0),
}
PRECISIONS = ("double", "mixed")


def _call(name: str, precision: str) -> tuple[int, Callable[[], Any]]:
    """The count of atoms, and a call that gives their forces. For SOAP that is `compute` and `vjp`."""
    import numpy as np

    from benchmarks.descriptors.cases import CASES as DESCRIPTORS
    from benchmarks.potentials.cases import CASES

    atoms = CASES["Si_Zuo" if name == "SOAP" else name].atoms()
    atoms.calc.set(precision=precision)
    forces = atoms.get_forces
    if name == "SOAP":
        soap = DESCRIPTORS[name].make()
        soap.set(precision=precision)
        weights = np.random.default_rng(0).normal(size=(len(atoms), soap.width))

        def forces() -> Any:
            soap.compute(atoms)
            return soap.vjp(atoms, weights)

    def call() -> Any:
        atoms.positions[0, 0] += 1e-9
        return forces()

    return len(atoms), call


def speed(options: argparse.Namespace) -> list[Target]:
    rows, targets = [], []
    for name in options.cases or [*JUDGED, *OTHERS]:
        with optional():
            (count, double), (_, mixed) = (_call(name, precision) for precision in PRECISIONS)
            exact = double()
            error = abs(mixed() - exact).max() / abs(exact).max()
            timers = {call: repeated(call, time.process_time) for call in (double, mixed)}
            slow, fast = interleave(timers).values()
            rows.append(
                (name, duration(slow / count), duration(fast / count), f"{slow / fast:.2f}×", f"{error:.0e}")
            )
            targets += [Target(f"{name}: times faster than double", slow / fast, 1.5, 2)] * (name in JUDGED)
    print_table("Forces, per atom", ("Model", "Double", "Mixed", "Speed-up", "Error"), rows)
    return targets


def drift(atoms: Atoms, step: float) -> float:
    """In eV an atom: the trend of the total energy over 100 ps of NVE at about 1,000 K. `step` is in fs."""
    import numpy as np
    from ase import units

    from libdescriptor.dynamics import VelocityVerlet

    # Half of the heat goes into the potential energy.
    spread = np.sqrt(2 * 1000 * units.kB * atoms.get_masses())[:, None]
    atoms.set_momenta(spread * np.random.default_rng(0).normal(size=(len(atoms), 3)))
    dynamics, energies = VelocityVerlet(atoms, step * units.fs), []
    for _ in range(200):
        dynamics.run(round(500 / step))
        energies.append(atoms.get_total_energy() / len(atoms))
    return float(np.polyfit(np.linspace(0, 1, len(energies)), energies, 1)[0])


def drifts(options: argparse.Namespace) -> list[Target]:
    from dataclasses import replace

    from benchmarks.potentials.cases import CASES

    targets = []
    for name, (cells, step) in RUNS.items():
        if name in (options.cases or RUNS):
            with optional():
                atoms = replace(CASES[name], cells=cells).atoms()
                atoms.calc.set(precision="mixed")
                found = 1e3 * abs(drift(atoms, step))
                targets.append(Target(f"{name}: drift an atom in 100 ps", found, 0.1, 0.01, " meV"))
    return targets


if __name__ == "__main__":
    parser = sections.parser_for("benchmarks.mixed", __doc__, SECTIONS)
    parser.add_argument("--cases", nargs="+", choices=[*JUDGED, *OTHERS], metavar="NAME")
    sections.run("benchmarks", SECTIONS, parser.parse_args())
