"""The cases, their timers and their targets."""

from __future__ import annotations

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.build import bulk

import libdescriptor
from benchmarks.common import report
from benchmarks.common.lammps import Lammps, potential_file
from benchmarks.common.peers import optional
from benchmarks.common.report import Target
from benchmarks.common.timing import Timer, interleave, repeated
from benchmarks.si64.silicon import SKIN, frames

OURS = "libdescriptor, through ASE"


@dataclass(frozen=True)
class Case:
    calculator: str
    files: tuple[str, ...]
    style: str
    crystal: Atoms
    cells: int
    # Times faster than LAMMPS.
    floor: float
    goal: float

    def atoms(self) -> Atoms:
        atoms = self.crystal.repeat(self.cells)
        atoms.rattle(0.05, seed=1)
        paths = map(potential_file, self.files)
        atoms.calc = getattr(libdescriptor, self.calculator)(*paths, threads=1, skin=SKIN)
        return atoms


SILICON = bulk("Si", a=5.431, cubic=True)
CASES = {
    "Si.sw": Case("EnzymeSW", ("Si.sw",), "sw", SILICON, 8, 3, 6),
    "GaN.sw": Case("EnzymeSW", ("GaN.sw",), "sw", bulk("GaN", "zincblende", a=4.5, cubic=True), 8, 2, 5),
    "Si.tersoff": Case("Tersoff", ("Si.tersoff",), "tersoff", SILICON, 8, 3, 6),
    "SiC.tersoff": Case(
        "Tersoff", ("SiC.tersoff",), "tersoff", bulk("SiC", "zincblende", a=4.32, cubic=True), 8, 2, 5
    ),
    "Cu_mishin1": Case(
        "EAM", ("Cu_mishin1.eam.alloy",), "eam/alloy/opt", bulk("Cu", a=3.615, cubic=True), 10, 1.2, 3
    ),
    "Si_Zuo": Case(
        "SNAP", ("Si_Zuo_JPCA2020.snapcoeff", "Si_Zuo_JPCA2020.snapparam"), "snap", SILICON, 4, 5, 20
    ),
}


def moving(atoms: Atoms, *calls: Callable[[], object]) -> list[Timer]:
    """A timer for each call, with the atoms moved before every repeat."""
    upcoming = itertools.cycle(list(frames(atoms)))

    def timer(call: Callable[[], object]) -> Timer:
        def move_and_call() -> None:
            atoms.positions[:] = next(upcoming)
            call()

        return repeated(move_and_call)

    return list(map(timer, calls))


def against_lammps(case: Case) -> dict[str, float]:
    """Seconds an atom, once the forces are found to agree."""
    atoms = case.atoms()
    files, species = " ".join(str(potential_file(name)) for name in case.files), atoms.calc.species
    pair = [f"pair_style {case.style}", f"pair_coeff * * {files} {' '.join(species)}"]
    with Lammps(atoms, pair, species, skin=SKIN) as lammps:
        expected = lammps.results()["forces"]
        if not (error := np.abs(atoms.get_forces() - expected).max()) <= 1e-8 * np.abs(expected).max():
            raise SystemExit(f"the forces of {case.files[0]} differ from LAMMPS's by {error:.1e} eV/Å")
        times = interleave({OURS: moving(atoms, atoms.get_forces)[0], f"LAMMPS {case.style}": lammps.run})
    return {name: seconds / len(atoms) for name, seconds in times.items()}


def second_order(name: str, case: Case) -> list[Target]:
    """Times in force calls."""
    atoms = case.atoms()
    calc, v = atoms.calc, np.random.default_rng(0).normal(size=(len(atoms), 3))
    calls = {
        "forces": atoms.get_forces,
        "hvp": lambda: calc.hvp(atoms, v),
        "parameter_gradient": lambda: calc.parameter_gradient(atoms, forces=v),
    }
    if case.crystal is SILICON and case.cells == 8:
        calls["get_hessian"] = lambda: calc.get_hessian(atoms)
    times = interleave(dict(zip(calls, moving(atoms, *calls.values()), strict=True)))
    forces = times.pop("forces")
    return [
        Target(f"{name}: {call}", seconds / forces, *((400, 100) if call == "get_hessian" else (5, 2.5)))
        for call, seconds in times.items()
    ]


def first_call(name: str) -> float:
    """The seconds that a new process takes to its first forces, with an empty cache."""
    script = f"from benchmarks.potentials.run import CASES; CASES[{name!r}].atoms().get_forces()"
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-c", script], env=os.environ | {"LIBDESCRIPTOR_CACHE": cache}, check=True
        )
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.potentials")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parts = ["lammps", "second-order", "compile"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--chart", type=Path, default=report.IMAGES / "potentials.png")
    arguments = parser.parse_args()
    cases = {name: CASES[name] for name in arguments.only}
    print(report.machine())

    if "lammps" in arguments.parts:
        with optional():
            panels = {name: against_lammps(case) for name, case in cases.items()}
            rows = [(name, *map(report.duration, times.values())) for name, times in panels.items()]
            report.print_table("Forces, per atom", ("Potential", "Ours", "LAMMPS"), rows)
            ratios = {
                name: lammps / ours for name, (ours, lammps) in ((k, v.values()) for k, v in panels.items())
            }
            targets = [Target(name, ratios[name], case.floor, case.goal) for name, case in cases.items()]
            report.print_verdicts("Times faster than LAMMPS", targets)
            report.bar_chart(arguments.chart, "Forces: time per atom on one thread", panels, {OURS})
    if "second-order" in arguments.parts:
        with optional():
            targets = [target for name, case in cases.items() for target in second_order(name, case)]
            report.print_verdicts("Against our own force call", targets)
    if "compile" in arguments.parts:
        with optional():
            potential_file()
            rows = [(name, report.duration(first_call(name))) for name in cases]
            report.print_table(
                "A new process's first forces, compiling included", ("Potential", "Time"), rows
            )
