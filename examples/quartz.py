"""From the BKS formula for silica to the elastic constants and phonons of quartz.

The parameters are those of van Beest, Kramer and van Santen, Phys. Rev. Lett. 64, 1955 (1990).
Needs phonopy, and ASE 3.23 or later. Writes quartz.png.
"""

import matplotlib.pyplot as plt
import numpy as np
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS
from ase.spacegroup import crystal
from ase.units import Bohr, GPa, Hartree
from phonopy import Phonopy
from phonopy.structure.atoms import PhonopyAtoms

import libdescriptor as ld


def buckingham(d, A, b, C):
    return A * np.exp(-b * d) - C / d**6


parameters = {
    "A": [[0, 18003.7572], [18003.7572, 1388.7730]],
    "b": [[0, 4.87318], [4.87318, 2.76]],
    "C": [[0, 133.5381], [133.5381, 175.0]],
}
charges = {"Si": 2.4, "O": -1.2}
calc = ld.PairPotential(buckingham, 14.0, ["Si", "O"], parameters, shift=True) + ld.Coulomb(charges)

sites = [(0.4697, 0, 2 / 3), (0.4135, 0.2669, 0.7858)]
atoms = crystal(["Si", "O"], sites, spacegroup=154, cellpar=[4.916, 4.916, 5.405, 90, 90, 120])
atoms.calc = calc
BFGS(FrechetCellFilter(atoms), logfile=None).run(fmax=1e-4)
a, _, c = atoms.cell.lengths()
print(f"a = {a:.3f} Å, c = {c:.3f} Å")

C = calc.get_elastic_constants(atoms) / GPa
print(
    ", ".join(
        f"C{i}{j} = {C[i - 1, j - 1]:.1f}"
        for i, j in ((1, 1), (3, 3), (4, 4), (6, 6), (1, 2), (1, 3), (1, 4))
    ),
    "GPa",
)

unit_cell = PhonopyAtoms(atoms.get_chemical_symbols(), cell=atoms.cell.array, positions=atoms.positions)
phonon = Phonopy(unit_cell, supercell_matrix=3 * np.eye(3, dtype=int), primitive_matrix=np.eye(3))
phonon.force_constants = calc.get_force_constants(phonon.supercell, rows=phonon.primitive.p2s_map)
# A long polar wave sets up a field that no supercell holds. For rigid ions it follows from the charges.
born = np.array([charges[symbol] * np.eye(3) for symbol in atoms.symbols])
phonon.nac_params = {"born": born, "dielectric": np.eye(3), "factor": Hartree * Bohr}

path = atoms.cell.bandpath("GMKGA", npoints=200, eps=1e-3)
# At the zone centre that field depends on the direction, so stay just short of it.
points = path.kpts + 0.1 * np.gradient(path.kpts, axis=0)
phonon.run_qpoints(points)
frequencies = phonon.qpoints.frequencies
print(f"Optical modes at the zone centre: {frequencies[0, 3]:.1f} to {frequencies[0, -1]:.1f} THz")

x, corners, labels = path.get_linear_kpoint_axis()
plt.plot(x, frequencies, color="C0", linewidth=1)
plt.xticks(corners, [label.replace("G", "Γ") for label in labels])
plt.grid(axis="x")
plt.axis((0, x[-1], 0, None))
plt.ylabel("Frequency (THz)")
plt.title("Quartz, BKS")
plt.savefig("quartz.png", dpi=120)
