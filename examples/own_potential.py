"""Relax a copper cluster with the potential in gupta.cpp, and find its vibrations."""

from pathlib import Path

import numpy as np
from ase import units
from ase.cluster import Icosahedron
from ase.optimize import BFGS

from libdescriptor import Potential

atoms = Icosahedron("Cu", noshells=3)
atoms.calc = Potential(
    Path(__file__).with_name("gupta.cpp"),
    cutoff=6.0,
    species=["Cu"],
    parameters={"A": 0.0855, "xi": 1.224, "p": 10.96, "q": 2.278, "r0": 2.556},
)
BFGS(atoms, logfile=None).run(fmax=1e-6)
print(f"Cu{len(atoms)}: {atoms.get_potential_energy() / len(atoms):.4f} eV an atom")

# The six lowest modes are translations and rotations.
stiffness = np.linalg.eigvalsh(atoms.calc.get_hessian(atoms).toarray())[6:]
frequencies = np.sqrt(stiffness / atoms.get_masses()[0]) / (2 * np.pi) * 1000 * units.fs
print(f"Vibrations from {frequencies[0]:.2f} to {frequencies[-1]:.2f} THz")
print(atoms.calc.explain())
