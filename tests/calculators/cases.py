"""The models and structures that the calculators' tests share. Few models, since each must be compiled."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk

from libdescriptor import EAM, SNAP, EnzymeSW, Tersoff, load

DATA = Path(__file__).resolve().parent / "data"
ROOT = DATA.parents[2]


def diamond(repeat=1, rattle=0.0, a=5.431):
    """The displacements follow no random generator, so stored results never go out of date."""
    atoms = bulk("Si", a=a, cubic=True).repeat(repeat)
    atoms.positions += rattle * np.sin(np.arange(3.0 * len(atoms)) ** 2).reshape(-1, 3)
    return atoms


def strained(atoms, strain):
    atoms = atoms.copy()
    atoms.set_cell(atoms.cell.array @ (np.eye(3) + strain), scale_atoms=True)
    return atoms


def dimer(distance, symbols="Si2"):
    return Atoms(symbols, [[0, 0, 0], [0, 0, distance]])


def attach(atoms, calculator):
    atoms = atoms.copy()
    atoms.calc = calculator
    return atoms


def assert_close(actual, expected, tolerance):
    """Relative to the largest entry, since symmetry makes some entries 0."""
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


SHEAR = np.array([[0.01, 0.03, -0.02], [0.04, -0.02, 0.01], [0.0, 0.05, 0.02]])
STRUCTURES = {
    "crystal": strained(diamond(rattle=0.1), SHEAR),
    "melt": diamond(rattle=0.55, a=5.1),
    "cluster": Atoms("Si8", diamond(rattle=0.3).positions),
    "slab": Atoms("Si8", diamond(rattle=0.2).positions, cell=[5.431, 5.431, 0], pbc=[True, True, False]),
    "tiny": Atoms(
        "Si2", [[0, 0, 0], [1.2, 1.5, 1.4]], cell=[[2.73, 0, 0], [8.4, 2.9, 0], [0.3, 5.5, 3.1]], pbc=True
    ),
}


class Model(NamedTuple):
    build: Callable
    commands: list[str]  # For LAMMPS, run in DATA.
    types: tuple[str, ...] = ("Si", "Ge")
    accuracy: float = 1e-10  # LAMMPS's.

    def decorate(self, atoms):
        """The structure with all of this model's elements in it."""
        atoms = atoms.copy()
        if "Ge" in self.types:
            atoms.symbols[[i for i in range(len(atoms)) if i % 5 in (1, 2)]] = "Ge"
        return atoms

    def on(self, atoms):
        return attach(self.decorate(atoms), self.build())


def _pair(style, files, elements="Si Ge"):
    return [f"pair_style {style}", f"pair_coeff * * {files} {elements}"]


def _loaded(style, file):
    return Model(lambda data=DATA: load(data / file), _pair(style, file))


MODELS = {
    "silicon": Model(EnzymeSW, _pair("sw", "../../../potentials/classical/Si.sw", "Si"), ("Si",)),
    "sw": Model(lambda data=DATA: EnzymeSW(data / "SiGe.sw"), _pair("sw", "SiGe.sw")),
    "tersoff": Model(lambda data=DATA: Tersoff(data / "SiGe.tersoff"), _pair("tersoff", "SiGe.tersoff")),
    "tersoff/zbl": _loaded("tersoff/zbl", "SiGe.tersoff.zbl"),
    "tersoff/mod": _loaded("tersoff/mod", "SiGe.tersoff.mod"),
    "tersoff/mod/c": _loaded("tersoff/mod/c", "SiGe.tersoff.modc"),
    "vashishta": _loaded("vashishta", "SiGe.vashishta"),
    "edip": _loaded("edip/multi", "SiGe.edip"),
    "meam": Model(
        lambda data=DATA: load(data / "SiGe.meam"),
        _pair("meam", "library.meam Si Ge SiGe.meam"),
        accuracy=2e-6,
    ),
    "adp": _loaded("adp", "SiGe.adp"),
    "eam/he": _loaded("eam/he", "SiGe.eam.he"),
    "eam/fs": Model(lambda data=DATA: EAM(data / "SiGe.eam.fs"), _pair("eam/fs", "SiGe.eam.fs")),
    "eam/alloy": Model(lambda data=DATA: EAM(data / "SiGe.eam.alloy"), _pair("eam/alloy", "SiGe.eam.alloy")),
    "funcfl": Model(
        lambda data=DATA: EAM([data / "Si.eam", data / "Ge.eam"]),
        ["pair_style eam", "pair_coeff 1 1 Si.eam", "pair_coeff 2 2 Ge.eam"],
    ),
    "snap": Model(lambda data=DATA: SNAP(data / "SiGe.snap"), ["include SiGe.snap"], ("Ge", "Si")),
    "chem": Model(
        lambda data=DATA: SNAP(data / "chem.snapcoeff", data / "chem.snapparam"),
        _pair("snap", "chem.snapcoeff chem.snapparam"),
    ),
}


def models(*quick, among=tuple(MODELS)):
    """Test parameters for the models, all slow but those named."""
    return [name if name in quick else pytest.param(name, marks=pytest.mark.slow) for name in among]
