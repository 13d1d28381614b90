"""Work at rest: many relaxations against ASE's, and third-order force constants against phono3py's."""

from __future__ import annotations

import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.filters import UnitCellFilter
from ase.optimize import BFGS

from benchmarks.common.lammps import potential_file
from benchmarks.common.peers import require
from benchmarks.common.report import Target, print_times
from benchmarks.common.timing import interleave, repeated
from libdescriptor import EAM, EnzymeSW, relax
from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.support.arrays import Floats

OURS = "libdescriptor"
SAMPLE = 50  # ASE's time for all the cells is scaled from this many.


def relaxation(options: Namespace) -> Iterator[Target]:
    calc, cells = EAM(potential_file("CuNi.eam.alloy"), threads=1), alloy_cells(1000)
    found: dict[str, list[Atoms]] = {}
    runs = {
        OURS: lambda: found.update(ours=relax(cells, calc, cell=True)),
        "ASE's BFGS": lambda: found.update(theirs=by_ase(cells[:SAMPLE], calc)),
    }
    times = interleave({name: repeated(run, time.thread_time) for name, run in runs.items()}, rounds=3)
    times["ASE's BFGS"] *= len(cells) / SAMPLE
    print_times("Relaxing 1,000 cells of 16 copper and nickel atoms, with their cells", times, OURS)
    pairs = zip(found["ours"], found["theirs"], strict=False)
    gap = max(abs(a.get_potential_energy() - b.get_potential_energy()) for a, b in pairs)
    steps = np.mean([atoms.info["relax_steps"] for atoms in found["ours"]])
    print(f"\nOurs take {steps:.1f} steps, and end within {gap:.1g} eV a cell of ASE's.")
    print(f"ASE's time is scaled from the first {SAMPLE} cells.")
    assert all(atoms.info["converged"] for atoms in found["ours"]) and gap < 1e-3
    yield Target("Relaxing 1,000 alloy cells: ASE / ours", times["ASE's BFGS"] / times[OURS], 10, 30)


def third_order(options: Namespace) -> Iterator[Target]:
    calc, ours, theirs = EnzymeSW(threads=1), silicon_phonons(3), silicon_phonons(3)
    runs = {
        OURS: lambda: exactly(ours, calc),
        "phono3py's displacements": lambda: by_displacements(theirs, calc),
        "Their forces alone": lambda: forces_on(displaced, theirs, calc),
    }
    displaced = displacements(theirs)
    times = interleave({name: repeated(run, time.process_time) for name, run in runs.items()}, rounds=3)
    print_times("Third-order force constants of 216 silicon atoms", times, OURS)
    # On so coarse a mesh, the error of a differenced second order would hide that of the third.
    theirs.fc2 = ours.fc2
    exact, differenced = conductivity(ours, 4), conductivity(theirs, 4)
    print(f"\nAt 300 K on a 4 × 4 × 4 mesh they give {exact:.1f} W/m·K, and displacements {differenced:.1f}.")
    assert abs(exact / differenced - 1) < 0.005
    ratio = times["phono3py's displacements"] / times[OURS]
    yield Target("Third order, 216 atoms: phono3py / ours", ratio, 5, 50)


def alloy_cells(count: int) -> list[Atoms]:
    """Random occupations, with atoms 0.05 Å and cells 2% from the ideal lattice."""
    random, cells = np.random.default_rng(0), []
    for _ in range(count):
        atoms = bulk("Cu", a=3.57, cubic=True).repeat((2, 2, 1))
        atoms.symbols = random.choice(["Cu", "Ni"], len(atoms))
        atoms.positions += random.normal(0, 0.05, (len(atoms), 3))
        atoms.set_cell(atoms.cell.array @ (np.eye(3) + random.normal(0, 0.02, (3, 3))), scale_atoms=True)
        cells.append(atoms)
    return cells


def by_ase(structures: Sequence[Atoms], calc: ModelCalculator) -> list[Atoms]:
    copies = [atoms.copy() for atoms in structures]
    for atoms in copies:
        atoms.calc = calc
        BFGS(UnitCellFilter(atoms), logfile=None).run(fmax=0.01)  # type: ignore[arg-type]
    return copies


def silicon_phonons(repeat: int) -> Any:
    phono3py, atoms = require("phono3py"), bulk("Si", a=5.431, cubic=True)
    cell = require("phonopy.structure.atoms").PhonopyAtoms(
        atoms.get_chemical_symbols(), cell=atoms.cell.array, positions=atoms.positions
    )
    return phono3py.Phono3py(cell, supercell_matrix=[repeat] * 3, primitive_matrix="F")


def exactly(phonons: Any, calc: ModelCalculator) -> None:
    phonons.fc2 = calc.get_force_constants(phonons.supercell, phonons.primitive.p2s_map)
    phonons.fc3 = calc.get_force_constants(phonons.supercell, phonons.primitive.p2s_map, order=3)


def displacements(phonons: Any) -> list[Floats]:
    """With steps of 0.01 Å. The default, 0.03 Å, is meant for the noisy forces of DFT."""
    phonons.generate_displacements(distance=0.01)
    return [cell.positions for cell in phonons.supercells_with_displacements]


def forces_on(displaced: Sequence[Floats], phonons: Any, calc: ModelCalculator) -> Floats:
    atoms, forces = Atoms(phonons.supercell.numbers, cell=phonons.supercell.cell, pbc=True), []
    for positions in displaced:
        atoms.positions = positions
        forces.append(calc.get_forces(atoms))
    return np.array(forces)


def by_displacements(phonons: Any, calc: ModelCalculator) -> None:
    phonons.forces = forces_on(displacements(phonons), phonons, calc)
    phonons.produce_fc3(is_compact_fc=True)


def conductivity(phonons: Any, mesh: int) -> float:
    """At 300 K, in W/m·K."""
    phonons.mesh_numbers = [mesh] * 3
    phonons.init_phph_interaction()
    phonons.run_thermal_conductivity(temperatures=[300])
    return float(phonons.thermal_conductivity.kappa[0, 0, 0])
