"""Time BKS silica as PairPotential + Coulomb through ASE against LAMMPS's bare inner loop, on one thread.

python -m benchmarks.coulomb [--quick]
"""

from __future__ import annotations

from benchmarks.common.peers import optional, use_one_thread

use_one_thread()

import argparse  # noqa: E402
import time  # noqa: E402
from functools import partial  # noqa: E402

import numpy as np  # noqa: E402
from ase import Atoms  # noqa: E402
from ase.build import make_supercell  # noqa: E402

import libdescriptor as ld  # noqa: E402
from benchmarks.common import report  # noqa: E402
from benchmarks.common.lammps import Lammps  # noqa: E402
from benchmarks.common.timing import interleave, repeated  # noqa: E402
from benchmarks.plain.cases import quartz  # noqa: E402
from benchmarks.si64.silicon import SKIN, frames  # noqa: E402

SPECIES, CHARGES = ["Si", "O"], {"Si": 2.4, "O": -1.2}
BKS = {
    "A": [[0, 18003.7572], [18003.7572, 1388.773]],
    "rho": [[1, 0.205205], [0.205205, 0.362319]],
    "C": [[0, 133.5381], [133.5381, 175.0]],
}
ACCURACY, CUTOFF = 1e-5, 8.0
UNIT = 14.399645  # eV/Å between two unit charges 1 Å apart.
# LAMMPS doesn't choose its own split, so it gets the best of these real-space cutoffs.
SPLITS = (8.0, 9.0, 10.0, 11.0)


def buckingham(d: float, A: float, rho: float, C: float) -> float:
    return A * np.exp(-d / rho) - C / d**6


def in_lammps(atoms: Atoms, split: float, *long_range: str) -> Lammps:
    commands = [
        f"pair_style buck/coul/long {CUTOFF} {split}",
        *(
            f"pair_coeff {i + 1} {j + 1} " + " ".join(str(table[i][j]) for table in BKS.values())
            for i, j in ((0, 0), (0, 1), (1, 1))
        ),
        *(f"set type {i} charge {charge}" for i, charge in enumerate(CHARGES.values(), 1)),
        *long_range,
    ]
    return Lammps(atoms, commands, SPECIES, skin=SKIN, preamble=("units metal", "atom_style charge"))


def converged_forces(atoms: Atoms) -> np.ndarray:
    """LAMMPS's Ewald sum. Its erfc is good to 1e-7, which leaves an error of about 1e-7 here."""
    with in_lammps(atoms, 14.0, "pair_modify table 0", "kspace_style ewald 1e-9") as lammps:
        return lammps.results()["forces"]


def compare(name: str, atoms: Atoms, quick: bool) -> report.Target:
    atoms.rattle(0.05, seed=1)
    expected, positions = converged_forces(atoms), list(frames(atoms))
    pairs = ld.PairPotential(buckingham, CUTOFF, SPECIES, BKS, threads=1, skin=SKIN)
    moving = atoms.copy()
    moving.calc = pairs + ld.Coulomb(CHARGES, accuracy=ACCURACY)

    def error(forces: np.ndarray) -> str:
        return f"{np.sqrt(((forces - expected) ** 2).sum(axis=1).mean()) / UNIT:.1e}"

    def move_and_call() -> None:
        positions.append(positions.pop(0))
        moving.positions[:] = positions[-1]
        moving.get_forces()

    clock, ours = "thread_time" if quick else "perf_counter", error(moving.get_forces())
    rows, ratios = [], []
    for split in SPLITS:
        # One at a time: closing an instance with pppm spoils the FFT plans of any other.
        with in_lammps(atoms, split, f"kspace_style pppm {ACCURACY}") as lammps:
            theirs = error(lammps.results()["forces"])
            timers = {
                "ours": repeated(move_and_call, getattr(time, clock)),
                "LAMMPS": partial(lammps.run, clock=clock),
            }
            times = interleave(timers, rounds=7 if quick else 25)
        ratios.append(times["LAMMPS"] / times["ours"])
        durations = map(report.duration, times.values())
        rows.append((f"{split:g} Å", *durations, ours, theirs, f"{report.figure(ratios[-1])}×"))
    header = ("LAMMPS's split", "Ours", "LAMMPS", "Our force error", "LAMMPS's", "Times faster")
    report.print_table(f"{name}: a step on {len(atoms):,} atoms", header, rows)
    return report.Target(name, min(ratios), 1.3, 3)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.coulomb")
    parser.add_argument("--quick", action="store_true", help="fewer rounds, in CPU time, for a busy machine")
    quick = parser.parse_args().quick
    print(report.machine())
    cells = {
        "Quartz, hexagonal cell": quartz().repeat((8, 8, 7)),
        "Quartz, orthogonal cell": make_supercell(quartz(), [[8, 0, 0], [4, 8, 0], [0, 0, 7]]),
    }
    with optional():
        targets = [compare(name, atoms, quick) for name, atoms in cells.items()]
        report.print_verdicts(
            "Times faster than LAMMPS's buck/coul/long with pppm, at its best split", targets
        )


if __name__ == "__main__":
    main()
