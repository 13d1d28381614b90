"""Default models far from their data: free atoms, hot clusters and molecules, and many elements."""

from __future__ import annotations

import argparse
import tempfile
import warnings
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms, units
from ase.build import bulk
from ase.calculators.singlepoint import SinglePointCalculator
from ase.data import covalent_radii
from scipy.sparse.csgraph import connected_components

import libdescriptor as ld
from benchmarks.common.report import Target
from benchmarks.training.fits import data_file, fitted, train
from libdescriptor.dynamics import Langevin


def cluster(options: argparse.Namespace) -> list[Target]:
    model, crystal = fitted(options, "mlearn_Si"), bulk("Si", a=5.469, cubic=True)
    atoms = Atoms(crystal.repeat(2), pbc=False)
    largest = largest_piece_after(atoms, model, 2500, 2.0, 0)
    cohesive = model.get_potential_energy(Atoms("Si")) - model.get_potential_energy(crystal) / 8
    print(f"Silicon's cohesive energy is {cohesive:.2f} eV, and 4.63 by experiment.")
    return [Target("The largest piece of Si64 at 2,500 K", largest, 58, 64, " atoms")]


def solvent(options: argparse.Namespace) -> list[Target]:
    model, frames = fitted(options, "solvent"), ase.io.read(data_file(options, "solvent_train"), ":")
    molecules = [atoms for atoms in frames if atoms.info.get("Nmols") == 1][:16]
    whole = {
        kelvin: sum(
            largest_piece_after(x.copy(), model, kelvin, 0.5, k) == len(x) for k, x in enumerate(molecules)
        )
        for kelvin in (2000, 3000)
    }
    print(f"At 3,000 K, {whole[3000]} of 16 molecules stay whole.")
    return [Target("Molecules of 16 that stay whole at 2,000 K", whole[2000], 15, 16, "")]


def elements(options: argparse.Namespace) -> list[Target]:
    """Only the memory counts, so springs to the lattice sites give the labels."""
    generator, frames = np.random.default_rng(0), []
    for numbers in generator.permutation(np.resize(np.arange(1, 89), 480)).reshape(15, 32):
        atoms = bulk("Cu", a=4.2, cubic=True).repeat(2)
        atoms.numbers, moves = numbers, generator.normal(0, 0.1, (32, 3))
        atoms.positions += moves
        atoms.calc = SinglePointCalculator(atoms, energy=2 * np.sum(moves**2) - 128, forces=-4 * moves)
        frames.append(atoms)
    with tempfile.TemporaryDirectory() as folder:
        ase.io.write(data := Path(folder, "many.xyz"), frames)
        peak = train(data, Path(folder, "many.npz"), options.environment, "--epochs", "2", "-q")
    return [Target("Peak memory of a fit of 88 elements", peak * 2**30 / 1e9, 2, 1, " GB")]


def largest_piece_after(
    atoms: Atoms, model: ld.NeuralPotential, kelvin: float, step: float, seed: int
) -> int:
    """How many atoms hold together after 5 ps. It is 0 if they blew up. `step` is in fs."""
    generator, atoms.calc = np.random.default_rng(seed), model
    spreads = np.sqrt(atoms.get_masses() * units.kB * kelvin)
    atoms.set_momenta(generator.normal(size=(len(atoms), 3)) * spreads[:, None])
    friction = 0.01 / units.fs
    run = Langevin(
        atoms, step * units.fs, temperature_K=kelvin, friction=friction, fixcm=False, rng=generator
    )
    run.stop_when_lost = False
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ld.ExtrapolationWarning)
        for _ in range(100):
            try:
                run.run(round(50 / step))
            except ld.Error:
                return 0
            if atoms.get_temperature() > 4 * kelvin:
                return 0
    radii = covalent_radii[atoms.numbers]
    bonds = atoms.get_all_distances() < 1.5 * np.add.outer(radii, radii)
    return int(np.bincount(connected_components(bonds)[1]).max())
