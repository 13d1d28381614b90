"""Whole steps of molecular dynamics, with their neighbour searches. LAMMPS gets the best of several skins."""

from __future__ import annotations

import copy
import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.build import bulk

from benchmarks.common.lammps import Lammps, potential_file
from benchmarks.common.report import Target, bar_chart, duration, figure, print_table
from benchmarks.common.timing import Timer, interleave
from libdescriptor import EAM, EnzymeSW, dynamics

OURS = "libdescriptor"
SKINS = (0.2, 0.4, 0.6, 0.9, 1.3, 1.8)
PICOSECOND = 1000 * units.fs
CHARTED_CELLS = (2, 8)


@dataclass(frozen=True)
class Ensemble:
    integrator: str
    fixes: tuple[str, ...]
    options: Mapping[str, Any] = field(default_factory=dict)

    def start(self, atoms: Atoms, kelvin: float, femtoseconds: float, threads: int = 1) -> Any:
        """On a copy of the atoms."""
        own = atoms.copy()
        own.calc = copy.deepcopy(atoms.calc)
        own.calc.threads = threads
        options = {"temperature_K": kelvin, **self.options} if self.options else {}
        return getattr(dynamics, self.integrator)(own, femtoseconds * units.fs, **options)


_CHAIN = {"tdamp": 0.1 * PICOSECOND}
_PISTON = _CHAIN | {"pressure_au": 0.0, "pdamp": PICOSECOND}
ENSEMBLES = {
    "NVE": Ensemble("VelocityVerlet", ("nve",)),
    "Langevin": Ensemble(
        "Langevin", ("nve", "langevin {0} {0} 0.1 1"), {"friction": 10 / PICOSECOND, "fixcm": False}
    ),
    "NVT": Ensemble("NoseHooverChainNVT", ("nvt temp {0} {0} 0.1",), _CHAIN),
    "NPT, isotropic": Ensemble("IsotropicMTKNPT", ("npt temp {0} {0} 0.1 iso 0 0 1",), _PISTON),
    "NPT, flexible": Ensemble("MTKNPT", ("npt temp {0} {0} 0.1 tri 0 0 1",), _PISTON),
}


def silicon(options: Namespace) -> Iterator[Target]:
    pair = ["pair_style sw", f"pair_coeff * * {potential_file('Si.sw')} Si"]
    panels = {}
    for cells in options.cells:
        atoms = hot_silicon(cells)
        times = against_lammps(f"Stillinger–Weber, {len(atoms):,} atoms at 1,000 K", atoms, pair, 1000, 1)
        for name, (ours, theirs) in times.items():
            yield Target(f"Silicon, {len(atoms):,} atoms, {name}: LAMMPS / ours", theirs / ours, 4, 8)
        if cells in CHARTED_CELLS:
            panels[f"{len(atoms):,} atoms"] = {
                f"{code}, {name}": seconds
                for name, both in times.items()
                for code, seconds in zip((OURS, "LAMMPS"), both, strict=True)
            }
    if panels:
        title = "A whole step of Stillinger–Weber silicon at 1,000 K, on one thread"
        bar_chart(options.chart, title, panels, {f"{OURS}, {name}" for name in ENSEMBLES})


def copper(options: Namespace) -> Iterator[Target]:
    path = potential_file("Cu_mishin1.eam.alloy")
    atoms = bulk("Cu", a=3.78, cubic=True).repeat(5)
    atoms.calc = EAM(path, threads=1)
    for kelvin in (3000, 1500):
        _equilibrate(atoms, kelvin, 2)
    atoms = _repeated(atoms, 2, 1500, 2)
    pair = ["pair_style eam/alloy/opt", f"pair_coeff * * {path} Cu"]
    times = against_lammps("EAM, 4,000 atoms of liquid copper at 1,500 K", atoms, pair, 1500, 2)
    for name, (ours, theirs) in times.items():
        yield Target(f"Liquid copper, 4,000 atoms, {name}: LAMMPS / ours", theirs / ours, 1.5, 3)


def threads(options: Namespace) -> Iterator[Target]:
    atoms = hot_silicon(16)
    for name, ensemble in ENSEMBLES.items():
        runs = {count: ensemble.start(atoms, 1000, 1, count) for count in (1, 2)}
        timers = {count: _timer(run, time.perf_counter) for count, run in runs.items()}
        times = interleave(timers, rounds=4, seconds=0.3)
        yield Target(
            f"Silicon, {len(atoms):,} atoms, {name}: one thread / two", times[1] / times[2], 1.7, 1.9
        )


def heat_flux(options: Namespace) -> Iterator[Target]:
    atoms = hot_silicon(8)
    runs = {
        name: ENSEMBLES["NVE"].start(atoms, 1000, 1) for name in ("never", "every 10 steps", "every step")
    }
    runs["every 10 steps"].record_heat_flux(10)
    runs["every step"].record_heat_flux()
    times = interleave({name: _timer(run) for name, run in runs.items()}, rounds=5, seconds=0.1)
    rows = [(name, duration(x), f"{figure(x / times['never'])}×") for name, x in times.items()]
    print_table(
        f"A step of {len(atoms):,} atoms, with samples of the heat flux", ("Samples", "Time", "Ratio"), rows
    )
    return iter(())


def hot_silicon(cells: int) -> Atoms:
    side = 4 if cells % 4 == 0 else cells
    atoms = bulk("Si", a=5.447, cubic=True).repeat(side)
    atoms.calc = EnzymeSW(threads=1)
    _equilibrate(atoms, 1000, 1)
    return _repeated(atoms, cells // side, 1000, 1)


def against_lammps(
    title: str, atoms: Atoms, pair: Sequence[str], kelvin: float, femtoseconds: float
) -> dict[str, tuple[float, float]]:
    """Our seconds a step and LAMMPS's, for each ensemble. They are of processor time."""
    # A round is long enough to have its share of searches.
    seconds, rounds = float(np.clip(8e-5 * len(atoms), 0.04, 0.8)), 2 if len(atoms) > 5000 else 4

    def in_lammps(ensemble: Ensemble, skin: float) -> Lammps:
        # Only a flexible cell needs the slower box that can tilt.
        tilt = ["change_box all triclinic"] * (ensemble.integrator == "MTKNPT")
        fixes = [f"fix {k} all {fix.format(kelvin)}" for k, fix in enumerate(ensemble.fixes)]
        return Lammps(atoms, [*tilt, *pair, *fixes, f"timestep {femtoseconds / 1000}"], skin=skin)

    def timer(lammps: Lammps) -> Timer:
        return lambda count: lammps.run(count, "thread_time")

    with ExitStack() as stack:
        tries = {skin: stack.enter_context(in_lammps(ENSEMBLES["NVE"], skin)) for skin in SKINS}
        if not np.isclose(atoms.get_potential_energy(), tries[SKINS[0]].results()["energy"], rtol=1e-9):
            raise SystemExit(f"{title}: the energy differs from LAMMPS's")
        by_skin = interleave({skin: timer(lammps) for skin, lammps in tries.items()}, rounds // 2, seconds)
    skin, times = min(SKINS, key=by_skin.__getitem__), {}
    for name, ensemble in ENSEMBLES.items():
        with in_lammps(ensemble, skin) as lammps:
            timers = {OURS: _timer(ensemble.start(atoms, kelvin, femtoseconds)), "LAMMPS": timer(lammps)}
            ours, theirs = interleave(timers, rounds, seconds).values()
        times[name] = ours, theirs
    rows = [(name, *map(duration, both), f"{figure(both[1] / both[0])}×") for name, both in times.items()]
    print_table(f"{title}: a whole step", ("Ensemble", "Ours", f"LAMMPS, skin {skin} Å", "Ratio"), rows)
    return times


def _timer(run: Any, clock: Callable[[], float] = time.thread_time) -> Timer:
    run.run(30)  # It settles on a skin.

    def timer(count: int) -> float:
        start = clock()
        run.run(count)
        return clock() - start

    return timer


def _equilibrate(atoms: Atoms, kelvin: float, femtoseconds: float, steps: int = 1000) -> None:
    options = {"friction": 20 / PICOSECOND, "fixcm": False, "rng": np.random.default_rng(steps)}
    dynamics.Langevin(atoms, femtoseconds * units.fs, temperature_K=kelvin, **options).run(steps)
    atoms.set_velocities(atoms.get_velocities() - atoms.get_velocities().mean(axis=0))


def _repeated(atoms: Atoms, times: int, kelvin: float, femtoseconds: float) -> Atoms:
    """Run on until the copies have parted."""
    larger = atoms.repeat(times)
    larger.calc = atoms.calc
    _equilibrate(larger, kelvin, femtoseconds, 200)
    return larger
