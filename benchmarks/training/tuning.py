"""`libdescriptor train --init`: UNEP-v1 goes on to learn an EAM's copper and nickel from 40 frames."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms, units
from ase.build import bulk
from ase.calculators.singlepoint import SinglePointCalculator

import libdescriptor as ld
from benchmarks.common import networks
from benchmarks.common.lammps import potential_file
from benchmarks.common.models import published
from benchmarks.common.report import Target, duration, figure, print_table
from libdescriptor.dynamics import Langevin

FRAMES = 40


def alloys(count: int, seed: int) -> list[Atoms]:
    """Strained cells of 108 atoms, from copper to nickel, at 300 to 1,500 K. Every fourth has a vacancy."""
    generator, teacher, frames = np.random.default_rng(seed), ld.load(potential_file("CuNi.eam.alloy")), []
    for number, share in enumerate(generator.uniform(size=count)):
        atoms = bulk("Cu", a=3.615 - 0.095 * share, cubic=True).repeat(3)
        atoms.symbols[generator.uniform(size=len(atoms)) < share] = "Ni"
        atoms.set_cell(atoms.cell @ (np.eye(3) + generator.normal(0, 0.015, (3, 3))), scale_atoms=True)
        del atoms[: number % 4 == 0]
        atoms.calc, kelvin = teacher, generator.uniform(300, 1500)
        bath = {"temperature_K": kelvin, "friction": 0.01 / units.fs, "rng": generator, "fixcm": False}
        Langevin(atoms, 2 * units.fs, **bath).run(500)
        atoms.calc = SinglePointCalculator(atoms, **teacher.compute(atoms))
        frames.append(atoms)
    return frames


def errors(path: Path, frames: list[Atoms]) -> tuple[float, float]:
    """In meV an atom and eV/Å. Another program runs the file."""
    calc = networks.nep_calculator("calorine", path)
    energies, forces = [], []
    for labelled in frames:
        atoms = labelled.copy()
        atoms.calc = calc
        energies.append((atoms.get_potential_energy() - labelled.get_potential_energy()) / len(atoms))
        forces.append(atoms.get_forces() - labelled.get_forces())
    return 1e3 * float(np.sqrt(np.mean(np.square(energies)))), float(np.sqrt(np.mean(np.vstack(forces) ** 2)))


def tune(options: argparse.Namespace) -> list[Target]:
    start, others = published("UNEP-v1_nep.txt"), alloys(FRAMES, 1)
    before = errors(start, others)
    with tempfile.TemporaryDirectory() as folder:
        data, tuned = Path(folder, "CuNi.xyz"), Path(folder, "tuned.txt")
        ase.io.write(data, alloys(FRAMES, 0))
        command = [sys.executable, "-m", "libdescriptor", "train", data, "--init", start, "-o", tuned]
        clocks = os.times()
        subprocess.run(command, env=options.environment, check=True)
        _, _, user, system, wall = np.subtract(os.times(), clocks)
        after = errors(tuned, others)
    rows = [("UNEP-v1", *map(figure, before)), ("Tuned", *map(figure, after))]
    print_table(f"On {FRAMES} other frames, in calorine", ("Model", "meV/atom", "eV/Å"), rows)
    print(f"Tuning took {duration(wall)}, and {duration(user + system)} of CPU time")
    return [
        Target("Force error after tuning, over that before", after[1] / before[1], 0.3, 0.15, ""),
        Target("Time to tune", wall / 60, 10, 2, " minutes"),
    ]
