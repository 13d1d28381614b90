"""Molecular dynamics beside LAMMPS: speed when hot, and the conservation of energy."""

from __future__ import annotations

import time
from argparse import Namespace
from collections.abc import Iterator

import numpy as np
from ase import Atoms, units

from benchmarks.common.peers import optional
from benchmarks.common.report import Target, figure, print_table, print_times
from benchmarks.common.timing import interleave
from benchmarks.si64 import ours
from benchmarks.si64.silicon import crystal, in_lammps

NVE = ("fix md all nve", "timestep 0.001")
STEP = units.fs
STRETCH = 100  # Steps timed, or between samples. A hot crystal rebuilds its list about twenty times in them.


def hot(options: Namespace) -> Iterator[Target]:
    """Not like for like: LAMMPS's time includes moving the atoms, and ours leaves that out."""
    atoms = _thermalised(8, 2000)
    mine, theirs = "libdescriptor, force call alone", "LAMMPS, whole step"
    with optional(), in_lammps(atoms, *NVE) as lammps:
        timers = {
            mine: lambda count: _advance(atoms, count * STRETCH),
            theirs: lambda count: lammps.run(count * STRETCH),
        }
        # With no time to fill, each does one stretch a round, and both follow one trajectory.
        times = {name: each / STRETCH for name, each in interleave(timers, rounds=5, seconds=0).items()}
        if not np.isclose(atoms.get_potential_energy(), lammps.thermo("pe"), rtol=1e-6):
            raise SystemExit(
                f"the trajectories part: {atoms.get_potential_energy()} and {lammps.thermo('pe')} eV"
            )
        print_times(
            f"4,096 atoms: MD at {atoms.get_temperature():,.0f} K, list rebuilds included", times, mine
        )
        measure = "4,096 atoms in 2,000 K MD: LAMMPS's whole step / our force call alone"
        yield Target(measure, times[theirs] / times[mine], 2, 5)


def conservation(options: Namespace) -> Iterator[Target]:
    atoms, samples = _thermalised(3, 1000), range(10_000 // STRETCH)
    energies: dict[str, list[float]] = {}
    with optional(), in_lammps(atoms, *NVE) as lammps:
        for _ in samples:
            lammps.run(STRETCH)
            energies.setdefault("LAMMPS", []).append(lammps.thermo("etotal"))
    for _ in samples:
        _advance(atoms, STRETCH)
        energies.setdefault("libdescriptor", []).append(atoms.get_total_energy())
    rows = []
    for name, totals in energies.items():
        series = np.array(totals) / len(atoms) * 1e6
        drift = np.polyfit(samples, series, 1)[0] * len(samples)
        rows.append((name, figure(series.std()), figure(np.ptp(series)), figure(drift)))
    title = "216 atoms at 1,000 K: total energy over 10,000 NVE steps of 1 fs, in µeV an atom"
    print_table(title, ("Code", "Standard deviation", "Range", "Drift"), rows)
    return iter(())


def _thermalised(cells: int, kelvin: float) -> Atoms:
    atoms = crystal(cells)
    atoms.calc = ours.calculator()
    momenta = np.random.default_rng(3).normal(size=(len(atoms), 3))
    atoms.set_momenta(momenta - momenta.mean(axis=0))
    for _ in range(50):
        atoms.set_momenta(atoms.get_momenta() * np.sqrt(kelvin / atoms.get_temperature()))
        _advance(atoms, 7)
    return atoms


def _advance(atoms: Atoms, steps: int) -> float:
    """Velocity Verlet. Returns the seconds spent inside `get_forces`."""
    momenta, reach = atoms.arrays["momenta"], STEP / atoms.get_masses()[:, None]
    forces, seconds = atoms.get_forces(), 0.0
    for _ in range(steps):
        momenta += 0.5 * STEP * forces
        atoms.positions += reach * momenta
        start = time.perf_counter()
        forces = atoms.get_forces()
        seconds += time.perf_counter() - start
        momenta += 0.5 * STEP * forces
    return seconds
