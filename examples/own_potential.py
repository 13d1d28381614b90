"""Relax a copper cluster with a potential of our own, and find its vibrations. gupta.cpp has it in C++."""

import numpy as np
from ase import units
from ase.cluster import Icosahedron
from ase.optimize import BFGS

from libdescriptor import Potential


def gupta(r, species, center, A, xi, p, q, r0, cutoff):
    """Cleri and Rosato, Phys. Rev. B 48, 22 (1993), faded out at the cutoff."""
    d = np.linalg.norm(r, axis=1)
    fade = (1 - (d / cutoff) ** 12) ** 2
    density = np.sum(fade * np.exp(-2 * q * (d / r0 - 1)))
    return A * np.sum(fade * np.exp(-p * (d / r0 - 1))) - xi * np.sqrt(density)


atoms = Icosahedron("Cu", noshells=3)
atoms.calc = Potential(
    gupta,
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
