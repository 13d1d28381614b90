"""Teach a model of cold silicon the hot solid: train, simulate until it is lost, select, label, and repeat.

Stillinger–Weber stands in for DFT. The cell, the model and the fits are small, so that it takes seconds.
"""

import subprocess
import sys
import warnings

import ase.io
import numpy as np
from ase import units
from ase.build import bulk
from ase.calculators.singlepoint import SinglePointCalculator

import libdescriptor as ld
from libdescriptor.dynamics import Langevin

KELVIN, STEPS = 1500, 1000
SMALL = {"n_max": 3, "l_max": 3, "k_max": 5, "cutoff": 4.0, "members": 2, "batch_atoms": 32, "epochs": 15}
teacher = ld.EnzymeSW()


def labelled(frames):
    for atoms in frames:
        atoms.calc = SinglePointCalculator(atoms, **teacher.compute(atoms))
    return frames


def simulate(calc, kelvin, seed):
    """Every tenth frame, and how the run ended."""
    atoms, frames = bulk("Si", a=5.43, cubic=True).repeat((2, 1, 1)), []
    atoms.calc, rng = calc, np.random.default_rng(seed)
    dyn = Langevin(atoms, 2 * units.fs, temperature_K=kelvin, friction=0.01 / units.fs, fixcm=False, rng=rng)
    dyn.attach(lambda: frames.append(atoms.copy()), interval=10)
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always", ld.ExtrapolationWarning)
        try:
            dyn.run(STEPS)
        except ld.KernelError:  # The atoms are still those of the last sound step.
            return [*frames, atoms.copy()], f"lost after {dyn.nsteps} steps"
    has_warned = any(each.category is ld.ExtrapolationWarning for each in given)
    return frames, "left the data" if has_warned else "no warning"


data = labelled(simulate(teacher, 100, seed=0)[0][10::8])
test = labelled(simulate(teacher, KELVIN, seed=1)[0][20::4])
for seed in range(2, 8):
    model = ld.train(data, quiet=True, **SMALL)
    frames, outcome = simulate(model, KELVIN, seed)
    errors = [got["forces"] - x.get_forces() for got, x in zip(model.compute(test), test, strict=True)]
    print(
        f"{len(data)} frames: error {np.sqrt(np.mean(np.square(errors))):.3f} eV/Å at {KELVIN} K, {outcome}"
    )
    model.save("si.npz")
    if outcome == "no warning":
        break
    ase.io.write("md.xyz", frames)
    select = f"select si.npz md.xyz -n {min(15, len(frames))} -o label_these.xyz --quiet"
    subprocess.run([sys.executable, "-m", "libdescriptor", *select.split()], check=True)
    data += labelled(ase.io.read("label_these.xyz", ":"))
