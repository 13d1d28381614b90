"""Compile each case, check it against LAMMPS, and time the two in turns."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from ase import Atoms

import libdescriptor
from benchmarks.common import report
from benchmarks.common.lammps import Lammps
from benchmarks.common.peers import optional
from benchmarks.common.timing import interleave, repeated
from benchmarks.plain.cases import CASES, Case
from benchmarks.si64.silicon import SKIN, frames


def structure(case: Case) -> Atoms:
    atoms = case.crystal.repeat(case.repeats)
    atoms.rattle(0.05, seed=1)
    atoms.calc = libdescriptor.Potential(
        case.kernel, case.cutoff, case.species, case.parameters, threads=1, skin=SKIN
    )
    return atoms


def in_lammps(case: Case, atoms: Atoms, style: str) -> Lammps:
    preamble = ("units metal", f"atom_style {case.atom_style}")
    return Lammps(atoms, case.styles[style], case.species, skin=SKIN, preamble=preamble)


def check(atoms: Atoms, lammps: Lammps) -> None:
    expected = lammps.results()
    for name, ours in (("energy", atoms.get_potential_energy()), ("forces", atoms.get_forces())):
        if not (error := np.abs(ours - expected[name]).max() / np.abs(expected[name]).max()) <= 1e-8:
            raise SystemExit(f"we differ from LAMMPS in the {name}, by {error:.1e} of its size")


def _first_forces(case: Case, quick: bool) -> float:
    clock = (lambda: sum(os.times()[:4])) if quick else time.perf_counter
    start = clock()
    structure(case).get_forces()
    return clock() - start


def first_compile(case: Case, quick: bool) -> float:
    """The seconds that a new process takes to its first forces."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_first_forces, case, quick).result()


def against_lammps(case: Case, quick: bool) -> dict[str, float]:
    """Seconds an atom, for "ours" and for each of LAMMPS's styles."""
    clock = "thread_time" if quick else "perf_counter"
    atoms = structure(case)
    positions = list(frames(atoms))

    def move_and_call() -> None:
        positions.append(positions.pop(0))
        atoms.positions[:] = positions[-1]
        atoms.get_forces()

    with contextlib.ExitStack() as stack:
        peers = {style: stack.enter_context(in_lammps(case, atoms, style)) for style in case.styles}
        check(atoms, next(iter(peers.values())))
        timers = {style: partial(lammps.run, clock=clock) for style, lammps in peers.items()}
        ours = repeated(move_and_call, getattr(time, clock))
        times = interleave({"ours": ours, **timers}, rounds=7 if quick else 25)
    return {name: seconds / len(atoms) for name, seconds in times.items()}


def _replacement(text: str) -> tuple[str, Path]:
    name, _, file = text.partition("=")
    if name not in CASES or not Path(file).is_file():
        raise argparse.ArgumentTypeError(f"expected one of {', '.join(CASES)}, then = and a file that exists")
    return name, Path(file)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.plain")
    parser.add_argument("--only", nargs="+", choices=CASES, help="run just these rows")
    parser.add_argument("--quick", action="store_true", help="fewer rounds, in CPU time, for a busy machine")
    parser.add_argument(
        "--kernel",
        nargs="+",
        action="extend",
        default=[],
        type=_replacement,
        metavar="NAME=FILE",
        help="time this file with that row's parameters; without --only, no other row runs",
    )
    options = parser.parse_args()
    kernels = dict(options.kernel)
    print(report.machine())

    rows, targets = [], []
    for name in options.only or kernels or CASES:
        with optional(), tempfile.TemporaryDirectory() as cache:
            os.environ["LIBDESCRIPTOR_CACHE"] = cache
            case = CASES[name]()
            case = dataclasses.replace(case, kernel=kernels.get(name, case.kernel))
            compiling = first_compile(case, options.quick)
            times = against_lammps(case, options.quick)
            ours = times.pop("ours")
            for style, theirs in times.items():
                durations = map(report.duration, (ours, theirs, compiling))
                rows.append((name, style, *durations, f"{report.figure(theirs / ours)}×"))
                if case.targets and style not in case.tabulated:
                    targets.append(report.Target(f"{name}, against {style}", theirs / ours, *case.targets))
    header = ("Kernel", "LAMMPS's style", "Ours", "LAMMPS", "First compile", "Times faster")
    report.print_table("Forces, per atom", header, rows)
    if targets:
        report.print_verdicts("Times faster than LAMMPS", targets)
