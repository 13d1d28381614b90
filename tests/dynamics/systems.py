"""The integrators and the systems that the tests of dynamics share."""

import numpy as np
from ase import units
from ase.md import langevin, nose_hoover_chain, verlet

from libdescriptor import Coulomb, EnzymeSW, dynamics
from tests.calculators.cases import MODELS, SHEAR, diamond, strained

FS = units.fs
_CHAIN = {"temperature_K": 900, "tdamp": 40 * FS}
_PISTON = _CHAIN | {"pressure_au": 2 * units.GPa, "pdamp": 150 * FS}
ENSEMBLES = {
    "VelocityVerlet": (verlet, {}),
    "Langevin": (langevin, {"temperature_K": 900, "friction": 0.02 / FS, "fixcm": False}),
    "NoseHooverChainNVT": (nose_hoover_chain, _CHAIN),
    "IsotropicMTKNPT": (nose_hoover_chain, _PISTON),
    "MTKNPT": (nose_hoover_chain, _PISTON),
}
DETERMINISTIC = [name for name in ENSEMBLES if name != "Langevin"]


def hot(repeat=1, calculator=None, model="silicon", kelvin=1200):
    """A sheared crystal that drifts, with unequal masses."""
    atoms = MODELS[model].decorate(strained(diamond(repeat, rattle=0.1), SHEAR))
    atoms.calc = calculator or MODELS[model].build()
    rng = np.random.default_rng(0)
    atoms.set_masses(rng.uniform(20, 60, len(atoms)))
    atoms.set_momenta(
        np.sqrt(units.kB * kelvin * atoms.get_masses())[:, None] * rng.normal(size=(len(atoms), 3))
    )
    return atoms


def charged(calculator=None):
    atoms = hot(1, calculator or EnzymeSW() + Coulomb())
    atoms.set_initial_charges(0.3 * (-1.0) ** np.arange(8))
    return atoms


def integrator(name, atoms, ase=False, timestep=FS, **options):
    module, defaults = ENSEMBLES[name]
    if name == "Langevin":
        defaults = defaults | {"rng": np.random.default_rng(5)}
    return getattr(module if ase else dynamics, name)(atoms, timestep, **defaults | options)


def state(atoms):
    return np.concatenate([atoms.positions, atoms.get_momenta(), atoms.cell.array])


def assert_same_state(atoms, others, tolerance=1e-8):
    np.testing.assert_allclose(state(atoms), state(others), rtol=0, atol=tolerance)


def forbid_python_steps(dyn):
    def refuse(*arguments):
        raise AssertionError("this step was not compiled")

    dyn._step_of_ase = refuse
    return dyn
