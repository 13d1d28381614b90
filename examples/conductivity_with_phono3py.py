"""Silicon's thermal conductivity from the scattering of phonons, with exact third-order force constants.

Needs phono3py and matplotlib. Writes phonon_conductivity.png.
"""

import matplotlib.pyplot as plt
import numpy as np
from ase.build import bulk
from phono3py import Phono3py
from phonopy.structure.atoms import PhonopyAtoms

from libdescriptor import EnzymeSW, relax

calc = EnzymeSW()
atoms = relax(bulk("Si"), calc, fmax=1e-8, cell=True)

unit_cell = PhonopyAtoms(atoms.get_chemical_symbols(), cell=atoms.cell.array, positions=atoms.positions)
phonons = Phono3py(unit_cell, supercell_matrix=[3, 3, 3], primitive_matrix=np.eye(3))
rows = phonons.primitive.p2s_map
phonons.fc2 = calc.get_force_constants(phonons.supercell, rows)
phonons.fc3 = calc.get_force_constants(phonons.supercell, rows, order=3)

# A finer mesh holds more of the long waves, and gives a higher conductivity.
phonons.mesh_numbers = [9, 9, 9]
phonons.init_phph_interaction()
temperatures = np.arange(200.0, 1001.0, 100.0)
phonons.run_thermal_conductivity(temperatures=temperatures)
kappa = phonons.thermal_conductivity.kappa[0, :, 0]
print(f"At {temperatures[1]:.0f} K: {kappa[1]:.0f} W/m·K")

plt.plot(temperatures, kappa, "o-")
plt.ylim(bottom=0)
plt.xlabel("Temperature (K)")
plt.ylabel("Thermal conductivity (W/m·K)")
plt.title("Silicon, Stillinger–Weber")
plt.savefig("phonon_conductivity.png", dpi=120)
