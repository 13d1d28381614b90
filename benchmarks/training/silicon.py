"""`libdescriptor train` on the silicon of Zuo et al., J. Phys. Chem. A 124, 731 (2020), and its result."""

from __future__ import annotations

import argparse
import os
import resource
import subprocess
import sys
import time

import ase.io
import numpy as np
from ase import units
from ase.build import bulk
from ase.md.verlet import VelocityVerlet
from scipy.optimize import brentq

from benchmarks.common.peers import Missing
from benchmarks.common.report import Target, duration, figure, print_table
from libdescriptor import NeuralPotential

# From the data's ground state, and from the stresses of its frames that are strained by 2%.
DFT = {"a (Å)": "5.469", "C11 (GPa)": "153", "C12 (GPa)": "57", "C44 (GPa)": "-"}
ATOMS, KELVIN, STEPS = 216, 1000, 10_000


def fit(options: argparse.Namespace) -> list[Target]:
    if options.data is None:
        raise Missing("The silicon data", "pass --data FOLDER (see docs/benchmarks.md)")
    train, test = (options.data / f"mlearn_Si_{part}.xyz" for part in ("train", "test"))
    command = [sys.executable, "-m", "libdescriptor", "train", train, "--test", test, "-o", options.model]
    before = os.times()
    subprocess.run([*command, "--restart"], env=options.environment, check=True)
    _, _, user, system, wall = np.subtract(os.times(), before)
    megabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    print(f"The fit took {duration(wall)}, {duration(user + system)} of CPU time, and {megabytes:.0f} MiB")

    model, frames = NeuralPotential.load(options.model), ase.io.read(test, ":")
    energy = [
        (model.get_potential_energy(atoms) - atoms.get_potential_energy()) / len(atoms) for atoms in frames
    ]
    forces = np.vstack([model.get_forces(atoms) - atoms.get_forces() for atoms in frames])
    return [
        Target("Test error of the energy", 1e3 * np.sqrt(np.mean(np.square(energy))), 8, 3, " meV/atom"),
        Target("Test error of the forces", np.sqrt(np.mean(forces**2)), 0.15, 0.06, " eV/Å"),
    ]


def physics(options: argparse.Namespace) -> list[Target]:
    if not options.model.exists():
        raise Missing(str(options.model), "run the section `fit`, or pass --model")
    model = NeuralPotential.load(options.model)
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
