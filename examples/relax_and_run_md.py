"""Relax a silicon crystal with a vacancy, then run molecular dynamics and save the trajectory."""

import numpy as np
from ase import units
from ase.build import bulk
from ase.optimize import LBFGS

from libdescriptor import EnzymeSW
from libdescriptor.dynamics import VelocityVerlet

atoms = bulk("Si", a=5.431, cubic=True).repeat(3)
atoms.calc = EnzymeSW()
bulk_energy = atoms.get_potential_energy() / len(atoms)

del atoms[0]
atoms.rattle(0.02, seed=0)
LBFGS(atoms, logfile=None).run(fmax=1e-3)
print(f"Vacancy formation energy: {atoms.get_potential_energy() - len(atoms) * bulk_energy:.3f} eV")

thermal_speed = np.sqrt(units.kB * 1000 / atoms.get_masses())[:, None]
atoms.set_velocities(thermal_speed * np.random.default_rng(0).normal(size=(len(atoms), 3)))
dynamics = VelocityVerlet(atoms, timestep=1 * units.fs, trajectory="vacancy.traj", loginterval=100)
for _ in range(5):
    dynamics.run(200)
    print(f"{dynamics.nsteps:5} fs  {atoms.get_temperature():4.0f} K  {atoms.get_total_energy():.4f} eV")
