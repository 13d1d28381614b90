"""The speed and the physics of the default model for the silicon of Zuo et al. (2020)."""

from __future__ import annotations

import argparse
import time

import numpy as np
from ase import units
from ase.build import bulk
from ase.md.verlet import VelocityVerlet
from scipy.optimize import brentq

from benchmarks.common.report import Target, duration, figure, print_table
from benchmarks.common.timing import interleave
from benchmarks.potentials.cases import CASES
from benchmarks.potentials.run import moving
from benchmarks.training.fits import fitted

# From the data's ground state, and from the stresses of its frames that are strained by 2%.
DFT = {"a (Å)": "5.469", "C11 (GPa)": "153", "C12 (GPa)": "57", "C44 (GPa)": "-"}
ATOMS, KELVIN, STEPS = 216, 1000, 10_000


def speed(options: argparse.Namespace) -> list[Target]:
    model, rival = fitted(options, "mlearn_Si"), CASES["Si.mtp"]
    atoms = rival.atoms()
    with rival.peers[0].start(atoms) as (_, theirs):
        atoms.calc = model
        times = interleave({"ours": moving(atoms, atoms.get_forces)[0], "theirs": theirs})
    print(f"Silicon's forces take {duration(times['ours'] / len(atoms))} an atom.")
    return [Target("Silicon's forces: Si.mtp in LAMMPS / ours", times["theirs"] / times["ours"], 30, 80)]


def physics(options: argparse.Namespace) -> list[Target]:
    model = fitted(options, "mlearn_Si")
    a = brentq(lambda a: model.get_stress(bulk("Si", a=a))[0], 5.3, 5.6)
    constants = model.get_elastic_constants(bulk("Si", a=a))[[0, 0, 3], [0, 1, 3]] / units.GPa
    rows = zip(DFT, [f"{a:.3f}", *map(figure, constants)], DFT.values(), strict=True)
    print_table("Diamond silicon", ("Property", "Model", "DFT"), rows)

    atoms = bulk("Si", a=a, cubic=True).repeat(3)
    atoms.calc = model
    # Half of the kinetic energy soon becomes potential energy.
    momenta = np.random.default_rng(0).normal(size=(ATOMS, 3))
    atoms.set_momenta(momenta - momenta.mean(axis=0))
    atoms.set_momenta(atoms.get_momenta() * np.sqrt(2 * KELVIN / atoms.get_temperature()))
    dynamics, samples = VelocityVerlet(atoms, units.fs), []
    dynamics.attach(lambda: samples.append((atoms.get_total_energy(), atoms.get_temperature())), 10)
    start = time.perf_counter()
    dynamics.run(STEPS)
    taken = time.perf_counter() - start
    energies, temperatures = np.transpose(samples)
    energies *= 1e3 / ATOMS
    drift = np.polyfit(np.linspace(0, 1, len(energies)), energies, 1)[0]
    furthest = np.abs(energies - energies[0]).max()
    print(
        f"\n{STEPS} NVE steps of 1 fs on {ATOMS} atoms at {temperatures.mean():.0f} K, "
        f"{duration(taken / STEPS)} each:\n"
        f"the energy drifts by {drift:.1e} meV/atom, and strays by at most {furthest:.2g}"
    )
    if not furthest < 1:
        raise SystemExit("the total energy must stay within 1 meV an atom")
    return []
