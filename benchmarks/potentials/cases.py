"""Each potential, the programs that it is measured against, and its targets."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.spacegroup import crystal as from_spacegroup

import libdescriptor as ld
from benchmarks.common import networks
from benchmarks.common.lammps import Lammps, potential_file
from benchmarks.common.models import published
from benchmarks.common.timing import Timer, repeated
from benchmarks.si64.silicon import SKIN, frames


@dataclass(frozen=True)
class Peer:
    """`start(atoms)` gives its forces and a timer of one force call. The atoms carry our calculator."""

    name: str
    start: Callable[[Atoms], AbstractContextManager[tuple[np.ndarray, Timer]]]
    # Times faster than it.
    floor: float
    goal: float
    accuracy: float = 1e-8  # Its own, relative to the largest force.


@dataclass(frozen=True)
class Case:
    build: Callable[..., Any]  # Takes the options `threads` and `skin`.
    crystal: Atoms | Callable[[], Atoms]
    cells: int
    peers: Sequence[Peer]

    def atoms(self) -> Atoms:
        atoms = (self.crystal() if callable(self.crystal) else self.crystal).repeat(self.cells)
        atoms.rattle(0.05, seed=1)
        atoms.calc = self.build(threads=1, skin=SKIN)
        return atoms


def in_lammps(style: str, commands: Callable[[list[str]], Sequence[str]], *targets: float) -> Peer:
    """`commands` sets the potential up, given each atom type's element."""

    @contextlib.contextmanager
    def start(atoms: Atoms) -> Iterator[tuple[np.ndarray, Timer]]:
        species = atoms.calc.species
        with Lammps(atoms, commands(species), species, skin=SKIN) as lammps:
            yield lammps.results()["forces"], lammps.run

    return Peer(f"LAMMPS {style}", start, *targets)


def from_files(
    calculator: str,
    files: str,
    style: str,
    crystal: Atoms,
    cells: int,
    *targets: float,
    find: Callable[[str], Path] = potential_file,
) -> Case:
    """A potential that LAMMPS takes as `pair_coeff * * FILES ELEMENTS`."""

    def commands(species: list[str]) -> list[str]:
        paths = [str(find(name)) for name in files.split()]
        return [f"pair_style {style}", f"pair_coeff * * {' '.join([*paths, *species])}"]

    def build(**options: Any) -> Any:
        return getattr(ld, calculator)(*map(find, files.split()), **options)

    return Case(build, crystal, cells, [in_lammps(style, commands, *targets)])


def from_commands(commands: str, crystal: Atoms, cells: int, *targets: float) -> Case:
    """A potential of one element that `from_lammps` takes."""
    build = partial(ld.from_lammps, commands, crystal.symbols[:1])
    return Case(build, crystal, cells, [in_lammps(commands.split()[1], lambda _: [commands], *targets)])


def meam(labels: str, file: str, crystal: Atoms, cells: int) -> Case:
    def commands(_: list[str]) -> list[str]:
        library, parameters = potential_file("library.meam"), potential_file(file)
        return ["pair_style meam", f"pair_coeff * * {library} {labels} {parameters} {labels}"]

    def build(**options: Any) -> Any:
        return ld.MEAM(potential_file("library.meam"), labels.split(), potential_file(file), **options)

    return Case(build, crystal, cells, [in_lammps("meam", commands, 2, 4, 1e-5)])


def nep(file: str, crystal: Atoms, cells: int, fits_adapters: bool = True) -> Case:
    def peer(name: str, *targets: float) -> Peer:
        @contextlib.contextmanager
        def start(atoms: Atoms) -> Iterator[tuple[np.ndarray, Timer]]:
            own = atoms.copy()
            own.calc = networks.nep_calculator(name, published(file))
            upcoming = itertools.cycle(list(frames(own)))

            def move_and_call() -> None:
                own.positions[:] = next(upcoming)
                own.get_forces()

            yield own.get_forces(), repeated(move_and_call)

        return Peer(name, start, *targets)

    peers = [peer("calorine", 6, 15), *([peer("nep-adapters", 3, 6)] if fits_adapters else [])]
    return Case(lambda **options: ld.NEP(published(file), **options), crystal, cells, peers)


def n2p2(folder: str, cutoff: float, crystal: Atoms | Callable[[], Atoms], cells: int) -> Case:
    def commands(species: list[str]) -> list[str]:
        return networks.hdnnp(published(folder), species, cutoff, **networks.ATOMIC_UNITS)

    def build(**options: Any) -> Any:
        return ld.N2P2(published(folder), **networks.ATOMIC_UNITS, **options)

    return Case(build, crystal, cells, [in_lammps("hdnnp", commands, 8, 20)])


def random_alloy(symbols: str, crystal: Atoms) -> Atoms:
    crystal.symbols = np.random.default_rng(0).choice(symbols.split(), len(crystal))
    return crystal


def ace(
    file: str, crystal: Atoms, cells: int, evaluators: str, find: Callable[[str], Path] = published
) -> Case:
    def peer(evaluator: str) -> Peer:
        def commands(species: list[str]) -> list[str]:
            return [f"pair_style pace {evaluator}", f"pair_coeff * * {find(file)} {' '.join(species)}"]

        return in_lammps(f"pace {evaluator}", commands, 4, 10, 1e-6)

    return Case(partial(_loaded, find, file), crystal, cells, list(map(peer, evaluators.split())))


def mtp(file: str, species: str, crystal: Atoms, cells: int) -> Case:
    def commands(_: list[str]) -> list[str]:
        return [f"pair_style mlip load_from={published(file)}", "pair_coeff * *"]

    build = partial(_loaded, published, file, species=species.split())
    return Case(build, crystal, cells, [in_lammps("mlip", commands, 4, 10)])


def _loaded(find: Callable[[str], Path], file: str, **options: Any) -> Any:
    return ld.load(find(file), **options)


def _cuprate() -> Atoms:
    """YBa₂Cu₃O₇."""
    sites = [(0.5, 0.5, 0.5), (0.5, 0.5, 0.184), (0, 0, 0), (0, 0, 0.356)]
    sites += [(0, 0.5, 0), (0.5, 0, 0.377), (0, 0.5, 0.379), (0, 0, 0.158)]
    return from_spacegroup("YBaCu2O4", sites, spacegroup=47, cellpar=[3.82, 3.89, 11.68, 90, 90, 90])


SILICON = bulk("Si", a=5.431, cubic=True)
CARBIDE = bulk("SiC", "zincblende", a=4.32, cubic=True)
COPPER = bulk("Cu", a=3.615, cubic=True)
REFRACTORY = random_alloy("Cr Mo Ta V W", bulk("W", a=3.15, cubic=True).repeat(8))

CASES = {
    "Si.sw": from_files("EnzymeSW", "Si.sw", "sw", SILICON, 8, 3, 6),
    "GaN.sw": from_files("EnzymeSW", "GaN.sw", "sw", bulk("GaN", "zincblende", a=4.5, cubic=True), 8, 2, 5),
    "Si.tersoff": from_files("Tersoff", "Si.tersoff", "tersoff", SILICON, 8, 3, 6),
    "SiC.tersoff": from_files("Tersoff", "SiC.tersoff", "tersoff", CARBIDE, 8, 2, 5),
    "Cu_mishin1": from_files("EAM", "Cu_mishin1.eam.alloy", "eam/alloy/opt", COPPER, 10, 1.2, 3),
    "Ar lj/cut": from_commands(
        "pair_style lj/cut/opt 8.5\npair_coeff * * 0.0104 3.4", bulk("Ar", a=5.26, cubic=True), 10, 1, 2
    ),
    "Ni.meam": meam("Ni4", "Ni.meam", bulk("Ni", a=3.52, cubic=True), 8),
    "W.meam": meam("WL", "WL.meam", bulk("W", a=3.165, cubic=True), 10),
    "SiC.meam": meam("Si C", "SiC.meam", CARBIDE, 6),
    "Ni.adp": from_files("ADP", "Ni.adp", "adp", bulk("Ni", a=3.52, cubic=True), 10, 2.5, 4),
    "SiC.vashishta": from_files("Vashishta", "SiC.vashishta", "vashishta", CARBIDE, 6, 2, 3),
    "SiC.tersoff.zbl": from_files("Tersoff", "SiC.tersoff.zbl", "tersoff/zbl", CARBIDE, 8, 4, 8),
    "Si.tersoff.mod": from_files("Tersoff", "Si.tersoff.mod", "tersoff/mod", SILICON, 8, 4, 8),
    "Si.edip": from_files("EDIP", "Si.edip", "edip", SILICON, 8, 4, 8, 1e-5),
    "SiC.edip": from_files("EDIP", "SiC.edip", "edip/multi", CARBIDE, 8, 4, 8),
    "PbTe NEP": nep("PbTe_nep.txt", bulk("PbTe", "rocksalt", a=6.57, cubic=True), 5),
    "Si NEP": nep("Si_nep.txt", SILICON, 5, fits_adapters=False),  # Its n_max is too large.
    "UNEP-v1, Cu": nep("UNEP-v1_nep.txt", COPPER, 6),
    "UNEP-v1, CrMoTaVW": nep("UNEP-v1_nep.txt", REFRACTORY, 1),
    "Water n2p2": n2p2("water_n2p2", 6.36, networks.liquid_water, 1),
    "Si n2p2": n2p2("Si_n2p2", 5.51, SILICON, 5),
    "Cu.ace": ace("Cu-PBE-core-rep.ace", COPPER, 6, "recursive product", potential_file),
    "YBCO.yace": ace("YBCO.yace", _cuprate().repeat((3, 3, 1)), 2, "recursive product"),
    "InP.yace": ace("InP.yace", bulk("InP", "zincblende", a=5.87, cubic=True), 5, "product"),
    "Si.mtp": mtp("Si.mtp", "Si", SILICON, 4),
    "Li.mtp": mtp("Li.mtp", "Li", bulk("Li", a=3.43, cubic=True), 8),
    "NbMoTaW.mtp": mtp(
        "NbMoTaW.mtp", "Nb Mo Ta W", random_alloy("Nb Mo Ta W", bulk("W", a=3.22, cubic=True).repeat(8)), 1
    ),
    "Si_Zuo": from_files(
        "SNAP", "Si_Zuo_JPCA2020.snapcoeff Si_Zuo_JPCA2020.snapparam", "snap", SILICON, 4, 5, 20
    ),
}
