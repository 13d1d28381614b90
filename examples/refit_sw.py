"""Refit Stillinger–Weber silicon, and write a file that LAMMPS reads: python refit_sw.py [train.xyz]"""

import sys

from ase.build import bulk
from ase.calculators.singlepoint import SinglePointCalculator

import libdescriptor as ld

if not (frames := sys.argv[1:]):  # With no file, an altered potential stands in for DFT.
    teacher = ld.EnzymeSW()
    teacher.set({"lambda": 26.0, "sigma": 2.12, "A": 6.5})
    for seed in range(8):
        frames.append(atoms := bulk("Si", a=5.2 + 0.07 * seed, cubic=True).repeat(2))
        atoms.rattle(0.15, seed=seed)
        atoms.calc = SinglePointCalculator(atoms, **teacher.compute(atoms))

names = ["sigma", "a", "lambda", "gamma", "costheta0", "A", "B", "p", "q"]
calc = ld.fit(ld.EnzymeSW(), frames, names, bounds={"sigma": (1.5, 3), "a": (1.3, 2.5), "A": (0, 50)})
calc.write("refit.sw")
print(", ".join(f"{name} = {calc.parameters[name]:.4f}" for name in names))
print("RMS errors: {energy:.4f} eV an atom, {forces:.3f} eV/Å".format(**calc.fit_result["errors"]))
