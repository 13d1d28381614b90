"""Silicon's elastic constants and phonon dispersion, from exact second derivatives.

Needs phonopy and matplotlib. Writes phonons.png.
"""

import matplotlib.pyplot as plt
import numpy as np
from ase.build import bulk
from ase.units import GPa
from phonopy import Phonopy
from phonopy.structure.atoms import PhonopyAtoms

from libdescriptor import EnzymeSW

atoms = bulk("Si", a=5.431)
calc = EnzymeSW()

C = calc.get_elastic_constants(atoms) / GPa
print(f"C11 = {C[0, 0]:.1f}, C12 = {C[0, 1]:.1f}, C44 = {C[3, 3]:.1f} GPa")

unit_cell = PhonopyAtoms(atoms.get_chemical_symbols(), cell=atoms.cell.array, positions=atoms.positions)
phonon = Phonopy(unit_cell, supercell_matrix=5 * np.eye(3, dtype=int), primitive_matrix=np.eye(3))
phonon.force_constants = calc.get_force_constants(phonon.supercell, rows=phonon.primitive.p2s_map)

path = atoms.cell.bandpath("GXWKGL", npoints=300)
phonon.run_qpoints(path.kpts)
frequencies = phonon.qpoints.frequencies
print(f"Optical mode at the zone centre: {frequencies[0, -1]:.2f} THz")

x, corners, labels = path.get_linear_kpoint_axis()
plt.plot(x, frequencies, color="C0")
plt.xticks(corners, [label.replace("G", "Γ") for label in labels])
plt.grid(axis="x")
plt.axis((0, x[-1], 0, None))
plt.ylabel("Frequency (THz)")
plt.title("Silicon, Stillinger–Weber")
plt.savefig("phonons.png", dpi=120)
