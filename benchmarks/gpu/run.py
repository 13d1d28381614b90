"""The benchmark's two tables."""

from __future__ import annotations

import argparse
import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from ase import Atoms, units

from benchmarks.common.peers import Missing, optional
from benchmarks.common.report import Target, figure, print_table
from benchmarks.potentials.cases import CASES
from libdescriptor import DeviceError, MissingDependencyError
from libdescriptor.compiler.backend import nvidia
from libdescriptor.compiler.kernels.device_code import ptx_of
from libdescriptor.compiler.kernels.request import FORCES
from libdescriptor.dynamics import VelocityVerlet
from libdescriptor.engine.device.base import kernels_in
from libdescriptor.engine.device.cuda import describe_gpu
from libdescriptor.engine.device.opening import open_device


class Row(NamedTuple):
    case: str
    precision: str
    # Atom-steps a second on an H100.
    floor: float
    goal: float


ROWS = {
    "NEP (UNEP-v1), Cu": Row("UNEP-v1, Cu", "mixed", 1e7, 5e7),
    "NEP (UNEP-v1), CrMoTaVW": Row("UNEP-v1, CrMoTaVW", "mixed", 1e7, 5e7),
    "SNAP, twojmax 8": Row("Si_Zuo", "double", 2e6, 1e7),
    "Stillinger–Weber": Row("Si.sw", "double", 2e8, 1e9),
    "Tersoff": Row("Si.tersoff", "double", 2e8, 1e9),
}
_TOLERANCES = {"double": 1e-10, "mixed": 1e-4}


def _atoms(row: Row, count: int) -> Atoms:
    case = CASES[row.case]
    return replace(case, cells=max(1, round((count / len(case.crystal)) ** (1 / 3)))).atoms()


def _pace(atoms: Atoms, seconds: float) -> float:
    """Atom-steps a second of NVE from 300 K, by the clock. All that `run` does counts, searches too."""
    spread = np.sqrt(300 * units.kB * atoms.get_masses())[:, None]
    atoms.set_momenta(spread * np.random.default_rng(0).normal(size=(len(atoms), 3)))
    dynamics, steps = VelocityVerlet(atoms, units.fs), 1
    dynamics.run(1)
    while True:
        start = time.perf_counter()
        dynamics.run(steps)
        if (spent := time.perf_counter() - start) > seconds:
            return len(atoms) * steps / spent
        steps *= 2


def speed(options: argparse.Namespace) -> list[Target]:
    is_gpu = options.device != "emulated"
    try:
        device = open_device(options.device)
    except (DeviceError, MissingDependencyError) as error:
        raise Missing("a GPU", str(error)) from None
    rows, targets = [], []
    for name, row in ROWS.items():
        with optional():
            small, atoms = _atoms(row, 200), _atoms(row, options.atoms or (10**6 if is_gpu else 500))
            exact, calc = small.get_forces(), atoms.calc
            calc.set(device=options.device, precision=row.precision)
            error = abs(calc.get_forces(small) - exact).max() / abs(exact).max()
            if not error < _TOLERANCES[row.precision]:
                raise SystemExit(f"{name}: the forces differ from the CPU's by {error:.0e} of the largest")
            pace = _pace(atoms, 3.0 if is_gpu else 0.1)
            rows.append((name, row.precision, f"{len(atoms):,}", figure(pace), f"{error:.0e}"))
            targets.append(Target(f"{name}: atom-steps a second", pace, row.floor, row.goal, ""))
    where = describe_gpu(device.index) if is_gpu else "the emulator, which says nothing of a GPU's speed"
    print_table(f"Dynamics on {where}", ("Model", "Precision", "Atoms", "Atom-steps a second", "Error"), rows)
    return targets * is_gpu


def registers(options: argparse.Namespace) -> list[Target]:
    if nvidia.ptxas() is None:
        raise Missing("ptxas", "pip install '.[cuda]'")
    codes = {}
    for row in ROWS.values():
        with optional():
            calc = CASES[row.case].build(precision=row.precision)
            for kernel in calc.to_model().kernels:
                codes[f"{kernel.source.name}, {row.precision}"] = kernel.on_device.kernel(FORCES).code
    for file in ("search.cpp", "sweep.cpp", "steps.cpp", "descent.cpp"):
        codes[f"{file}, the most of any kernel"] = kernels_in(file)
    rows = []
    for name, code in codes.items():
        if (found := nvidia.assemble(ptx_of([code], options.arch), options.arch)) is None:
            raise Missing(f"a ptxas for {options.arch}", "install a newer one")
        counts = map(found.most, ("registers", "stack frame", "spill stores", "spill loads"))
        rows.append((name, *(f"{x:,}" for x in counts)))
    header = ("Kernel", "Registers", "Frame, bytes", "Spills stored, bytes", "Spills loaded, bytes")
    print_table(f"A thread of the forces on {options.arch}, as ptxas reports it", header, rows)
    return []
