"""LAMMPS on an `ase.Atoms`, for tests and benchmarks.

    pair = ["pair_style sw", f"pair_coeff * * {potential_file('Si.sw')} Si"]
    forces = evaluate(atoms, pair)["forces"]

LIBDESCRIPTOR_LAMMPS names the folder of an environment that has LAMMPS's Python module; without it,
the module must be importable here. LIBDESCRIPTOR_LAMMPS_POTENTIALS names the potential files' folder.
Where either is absent, `Missing` is raised, which skips a test.

LAMMPS runs in a worker process, shared by all instances: conda-forge's library needs a newer C++
runtime than the one that SciPy has loaded by now. All times are taken inside the worker.
"""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ase
import numpy as np
from ase import Atoms, units
from ase.data import atomic_masses, atomic_numbers
from ase.geometry import minkowski_reduce
from ase.stress import full_3x3_to_voigt_6_stress

from benchmarks.common.peers import Missing, python_with
from benchmarks.common.worker import ROOT, Worker

INSTALL = (
    "micromamba create -p DIR -c conda-forge 'lammps=2025.07.22=cpu_py311*mpi_openmpi*' openkim-models kimpy"
)

# LAMMPS's own rounded constant: dividing by it recovers the virial exactly.
_BAR_PER_EV_PER_A3 = 1.6021765e6
_PICOSECOND = 1000 * units.fs
_MARGIN = 10.0  # Å between the atoms and the walls of an open axis.

_worker: Worker | None = None


def python() -> Path:
    """The Python that can import LAMMPS."""
    return python_with("lammps", "LIBDESCRIPTOR_LAMMPS", INSTALL)


def prefix() -> Path:
    """The environment that holds LAMMPS: `bin/lmp`, `bin/mpirun` and KIM's tools are under it."""
    return python().parents[1]


def environment() -> dict[str, str]:
    """The variables to add for a process that runs LAMMPS: one thread, and MPI in shared memory."""
    path = f"{prefix() / 'bin'}{os.pathsep}{os.environ['PATH']}"
    return {"PATH": path, "OMPI_MCA_btl": "self,sm", "OMPI_MCA_pml": "ob1", "OMP_NUM_THREADS": "1"}


def kim_environment() -> dict[str, str]:
    """The variables to add for ASE's KIM calculator in `python()`, which has kimpy but may lack ASE.

    That Python borrows our packages if its version is ours, and otherwise must have its own ASE.
    """
    if not any(prefix().glob("lib/python*/site-packages/kimpy")):
        raise Missing("kimpy", f"{INSTALL}, then set LIBDESCRIPTOR_LAMMPS=DIR")
    if not (prefix() / "lib" / "python{}.{}".format(*sys.version_info)).exists():
        if not any(prefix().glob("lib/python*/site-packages/ase")):
            raise Missing("ASE beside kimpy", f"micromamba install -p {prefix()} -c conda-forge ase")
        return environment()
    return environment() | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(Path(ase.__file__).parents[1])])}


def potential_file(name: str = "") -> Path:
    """One of the files that come with LAMMPS, or their folder."""
    folder = Path(os.environ.get("LIBDESCRIPTOR_LAMMPS_POTENTIALS", "/usr/share/lammps/potentials"))
    if not (folder / name).exists():
        raise Missing(str(folder / name), "apt install lammps-data, or set LIBDESCRIPTOR_LAMMPS_POTENTIALS")
    return folder / name


def evaluate(atoms: Atoms, pair: Sequence[str], species: Sequence[str] | None = None) -> dict[str, Any]:
    """`Lammps.results` of one structure."""
    with Lammps(atoms, pair, species) as lammps:
        return lammps.results()


class Lammps:
    """A LAMMPS instance in metal units, holding `atoms` with their velocities.

    `pair` is the commands that set the potential up. Atom types follow `species`, which defaults to
    the elements present, by atomic number. `preamble` replaces the `units` command, for `kim init`.
    """

    def __init__(
        self,
        atoms: Atoms,
        pair: Sequence[str],
        species: Sequence[str] | None = None,
        skin: float = 0.3,
        preamble: Sequence[str] = ("units metal",),
    ) -> None:
        symbols = atoms.get_chemical_symbols()
        species = list(species or sorted(set(symbols), key=atomic_numbers.__getitem__))
        box, positions, self._rotation = _restricted_box(atoms)
        self._volume = atoms.get_volume() if atoms.cell.rank == 3 else None
        self._ready = False
        self._session = _shared_worker().create("benchmarks.common.lammps_session:Session")
        (x, _, _), (xy, y, _), (xz, yz, z) = box.tolist()
        # LAMMPS is a little faster in a box that it knows to be orthogonal.
        tilted = max(abs(xy), abs(xz), abs(yz)) > 1e-14
        extent = f"0 {x!r} 0 {y!r} 0 {z!r}"
        self.command(
            *preamble,
            "atom_modify map array",
            "boundary " + " ".join("p" if periodic else "f" for periodic in atoms.pbc),
            f"region box prism {extent} {xy!r} {xz!r} {yz!r}" if tilted else f"region box block {extent}",
            f"create_box {len(species)} box",
            *(f"mass {i} {atomic_masses[atomic_numbers[name]]}" for i, name in enumerate(species, 1)),
        )
        types = np.array([species.index(symbol) + 1 for symbol in symbols])
        self._session.create_atoms(types, positions, atoms.get_velocities() @ self._rotation * _PICOSECOND)
        self.command(*pair, f"neighbor {skin} bin", "neigh_modify every 1 delay 0 check yes")

    def command(self, *commands: str) -> float:
        """Run input lines, and return the seconds that they took."""
        self._ready = False
        return self._session.run(commands)

    def run(self, steps: int, clock: str = "perf_counter") -> float:
        """The seconds that `steps` of the bare inner loop take: a timer for `timing.interleave`.

        The atoms stand still unless a `fix` moves them. `clock` names a function of `time`.
        """
        if not self._ready:
            self.command("run 0 post no")
            self._ready = True
        return self._session.run([f"run {steps} pre no post no"], clock)

    def thermo(self, keyword: str) -> float:
        """A `thermo_style` quantity after the last run, in metal units."""
        return self._session.thermo(keyword)

    def per_atom(self, compute: str, dimensions: int = 2) -> np.ndarray:
        """The values of a per-atom compute, in the order of `atoms`, and in LAMMPS's own axes."""
        self.run(0)
        return self._session.compute(compute, True, dimensions)

    def results(self) -> dict[str, Any]:
        """energy, energies, forces and, given a volume, stress and stresses, as ASE defines them."""
        self.command(
            "compute ld_energies all pe/atom",
            "compute ld_stresses all stress/atom NULL virial",
            "compute ld_sums all reduce sum c_ld_energies c_ld_stresses[1]",
            # LAMMPS tallies per-atom terms only on steps where some output asks for them.
            "thermo_style custom step pe c_ld_sums[*]",
            "run 0 post no",
        )
        results = {
            "energy": self.thermo("pe"),
            "energies": self._session.compute("ld_energies", True, 1),
            "forces": self._session.atom_property("f") @ self._rotation.T,
        }
        if self._volume:
            virials = self._session.compute("ld_stresses", True, 2)[:, [[0, 3, 4], [3, 1, 5], [4, 5, 2]]]
            stresses = self._rotation @ virials @ self._rotation.T / (_BAR_PER_EV_PER_A3 * self._volume)
            results["stresses"] = full_3x3_to_voigt_6_stress(stresses)
            results["stress"] = results["stresses"].sum(axis=0)
        self.command(
            "thermo_style one", *(f"uncompute ld_{name}" for name in ("sums", "stresses", "energies"))
        )
        return results

    def stress(self) -> np.ndarray:
        """The whole stress of atoms at rest, for a pair style that gives none for each atom."""
        names = ("pxx", "pxy", "pxz", "pxy", "pyy", "pyz", "pxz", "pyz", "pzz")
        self.command("thermo_style custom step pxx pyy pzz pxy pxz pyz", "run 0 post no")
        pressure = np.reshape([self.thermo(name) for name in names], (3, 3)) / _BAR_PER_EV_PER_A3
        self.command("thermo_style one")
        return full_3x3_to_voigt_6_stress(-self._rotation @ pressure @ self._rotation.T)

    def close(self) -> None:
        self._session.close()

    def __enter__(self) -> Lammps:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _shared_worker() -> Worker:
    global _worker
    if _worker is None or not _worker.alive:
        _worker = Worker(python(), environment())
        atexit.register(_worker.close)
    return _worker


def _restricted_box(atoms: Atoms) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A lower-triangular box for the same structure, the positions in it, and the rotation to it."""
    periodic = atoms.pbc
    cell = np.array(minkowski_reduce(atoms.cell.complete(), periodic)[0])
    # Open axes are perpendicular to the periodic ones, and just long enough.
    if not periodic.all():
        cell[~periodic] = np.linalg.svd(cell * periodic[:, None])[2][periodic.sum() :]
    if np.linalg.det(cell) < 0:
        cell[2] *= -1
    scaled = np.linalg.solve(cell.T, atoms.positions.T).T
    scaled[:, periodic] = scaled[:, periodic] % 1 % 1  # -1e-20 % 1 is 1.
    for axis in np.flatnonzero(~periodic):
        length = np.ptp(scaled[:, axis]) + 2 * _MARGIN
        scaled[:, axis] = (scaled[:, axis] - scaled[:, axis].min() + _MARGIN) / length
        cell[axis] *= length
    rotation, upper = np.linalg.qr(cell.T)
    signs = np.sign(np.diag(upper))
    box = upper.T * signs
    # LAMMPS silently drops an atom that rounding puts outside a face.
    return box, np.clip(scaled, 1e-15, 1 - 1e-15) @ box, rotation * signs
