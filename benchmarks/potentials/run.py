"""The timers and the tables."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from ase import Atoms

from benchmarks.common import report
from benchmarks.common.lammps import potential_file
from benchmarks.common.peers import optional
from benchmarks.common.report import Target
from benchmarks.common.timing import Timer, interleave, repeated
from benchmarks.potentials.cases import CASES, SILICON, Case
from benchmarks.si64.silicon import frames

OURS = "libdescriptor, through ASE"


def moving(atoms: Atoms, *calls: Callable[[], object]) -> list[Timer]:
    """A timer for each call, with the atoms moved before every repeat."""
    upcoming = itertools.cycle(list(frames(atoms)))

    def timer(call: Callable[[], object]) -> Timer:
        def move_and_call() -> None:
            atoms.positions[:] = next(upcoming)
            call()

        return repeated(move_and_call)

    return list(map(timer, calls))


def against_peers(name: str, case: Case) -> dict[str, float]:
    """Seconds an atom, once the forces are found to agree."""
    atoms = case.atoms()
    forces, timers = atoms.get_forces(), {}
    with contextlib.ExitStack() as running:
        for peer in case.peers:
            expected, timers[peer.name] = running.enter_context(peer.start(atoms))
            if not (error := np.abs(forces - expected).max()) <= peer.accuracy * np.abs(expected).max():
                raise SystemExit(f"the forces of {name} differ from those of {peer.name} by {error:.1e} eV/Å")
        times = interleave({OURS: moving(atoms, atoms.get_forces)[0], **timers})
    return {code: seconds / len(atoms) for code, seconds in times.items()}


def compare(cases: dict[str, Case], chart: Path) -> None:
    panels = {}
    for name, case in cases.items():
        with optional():
            panels[name] = against_peers(name, case)
    rows, targets = [], []
    for name, times in panels.items():
        for peer in cases[name].peers:
            rows.append((name, report.duration(times[OURS]), peer.name, report.duration(times[peer.name])))
            targets.append(
                Target(f"{name}: {peer.name}", times[peer.name] / times[OURS], peer.floor, peer.goal)
            )
    if panels:
        report.print_table("Forces, per atom", ("Potential", "Ours", "Peer", "Its time"), rows)
        report.print_verdicts("Times faster than its own code", targets)
        report.bar_chart(chart, "Forces: time per atom on one thread", panels, {OURS})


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
    script = f"from benchmarks.potentials.cases import CASES; CASES[{name!r}].atoms().get_forces()"
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-c", script], env=os.environ | {"LIBDESCRIPTOR_CACHE": cache}, check=True
        )
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.potentials")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parts = ["peers", "second-order", "compile"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--chart", type=Path, default=report.IMAGES / "potentials.png")
    arguments = parser.parse_args()
    cases = {name: CASES[name] for name in arguments.only}
    print(report.machine())

    if "peers" in arguments.parts:
        compare(cases, arguments.chart)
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
