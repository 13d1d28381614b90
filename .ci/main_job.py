"""What every installation must do. .ci/packaging runs it away from the checkout."""

import sys
import tempfile
from pathlib import Path

import ase
import numpy as np
from ase.build import bulk

import libdescriptor
from libdescriptor import EnzymeSW, Potential

SPRINGS = """
#include <cmath>
extern "C" double energy(int n, const double* r, const int*, int, const double* p) {
    double sum = 0;
    for (int j = 0; j < n; ++j)
        sum += p[0] * std::pow(std::hypot(r[3 * j], r[3 * j + 1], r[3 * j + 2]) - 2, 2);
    return sum;
}
"""

assert Path(libdescriptor.__file__).is_relative_to(sys.prefix), libdescriptor.__file__

atoms = bulk("Si", a=5.431, cubic=True)
atoms.calc = EnzymeSW()
np.testing.assert_allclose(atoms.get_potential_energy() / len(atoms), -4.336599995, rtol=1e-9)  # LAMMPS's

atoms.rattle(0.05, seed=1)
forces, stress = atoms.get_forces(), atoms.get_stress()
step = 1e-5 * np.random.default_rng(1).normal(size=forces.shape)
atoms.positions += step
above = atoms.get_potential_energy()
atoms.positions -= 2 * step
np.testing.assert_allclose((above - atoms.get_potential_energy()) / 2, -np.sum(forces * step), rtol=1e-6)
assert np.isfinite(stress).all() and stress.any()

with tempfile.TemporaryDirectory() as folder:
    kernel = Path(folder, "springs.cpp")
    kernel.write_text(SPRINGS)
    dimer = ase.Atoms("Cu2", [(0, 0, 0), (0, 0, 2.5)])
    dimer.calc = Potential(kernel, cutoff=4.0, species=["Cu"], parameters={"k": 3.0})
    np.testing.assert_allclose(dimer.get_forces(), [(0, 0, 6), (0, 0, -6)], atol=1e-12)

print(f"The main job works on Python {sys.version.split()[0]}, NumPy {np.__version__}, ASE {ase.__version__}")
