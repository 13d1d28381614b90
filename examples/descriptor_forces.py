"""Fit a linear model on symmetry functions, and get its forces and stress from a cotangent.

Stillinger-Weber silicon stands in for reference data. The fit sees energies only.
"""

import numpy as np
from ase.build import bulk

from libdescriptor import EnzymeSW, SymmetryFunctions

rng = np.random.default_rng(0)
structures = []
for _ in range(301):
    atoms = bulk("Si", a=rng.uniform(5.3, 5.55), cubic=True)
    atoms.rattle(0.08, rng=rng)
    structures.append(atoms)
test = structures.pop()
reference = EnzymeSW()

descriptor = SymmetryFunctions(species=["Si"], cutoff=4.0, functions="set51")

# The model is E = Σ_i (weights·values_i + offset). One call describes all the structures.
rows = [[*values.sum(axis=0), len(values)] for values in descriptor.compute(structures)]
energies = [reference.get_potential_energy(atoms) for atoms in structures]
*weights, offset = np.linalg.lstsq(rows, energies, rcond=1e-9)[0]

# The cotangent is ∂E/∂values: here the same row for every atom.
cotangent = np.tile(weights, (len(test), 1))
by_position, by_strain = descriptor.vjp(test, cotangent, wrt=("positions", "strain"))
forces, stress = -by_position, by_strain / test.get_volume()

expected = reference.get_forces(test)
print(f"Forces of {np.std(expected):.3f} eV/Å, with an error of {np.std(forces - expected):.3f} eV/Å")
print(f"Pressure {-reference.get_stress(test)[:3].mean():.5f} eV/Å³, fitted as {-np.trace(stress) / 3:.5f}")
