"""The half of `lammps.Lammps` that runs in LAMMPS's own Python, where ASE may be absent."""

from __future__ import annotations

import time
from collections.abc import Sequence

import lammps
import numpy as np


class Session:
    def __init__(self) -> None:
        self._lammps = lammps.lammps(cmdargs=["-log", "none", "-screen", "none", "-nocite"])

    def run(self, commands: Sequence[str], clock: str = "perf_counter") -> float:
        now = getattr(time, clock)
        start = now()
        for command in commands:
            self._lammps.commands_string(command)
        return now() - start

    def create_atoms(self, types: np.ndarray, positions: np.ndarray, velocities: np.ndarray) -> None:
        ids = list(range(1, len(types) + 1))
        x, v = positions.ravel().tolist(), velocities.ravel().tolist()
        self._lammps.create_atoms(len(ids), ids, types.tolist(), x, v)
        if self._lammps.get_natoms() != len(ids):
            raise RuntimeError(f"LAMMPS kept {self._lammps.get_natoms()} of {len(ids)} atoms")

    def thermo(self, keyword: str) -> float:
        return self._lammps.get_thermo(keyword)

    def atom_property(self, name: str) -> np.ndarray:
        return self._by_id(self._lammps.numpy.extract_atom(name))

    def compute(self, name: str, per_atom: bool, dimensions: int) -> np.ndarray:
        if per_atom:
            shape = lammps.LMP_TYPE_VECTOR if dimensions == 1 else lammps.LMP_TYPE_ARRAY
            return self._by_id(self._lammps.numpy.extract_compute(name, lammps.LMP_STYLE_ATOM, shape))
        shape = (lammps.LMP_TYPE_SCALAR, lammps.LMP_TYPE_VECTOR, lammps.LMP_TYPE_ARRAY)[dimensions]
        return np.array(self._lammps.numpy.extract_compute(name, lammps.LMP_STYLE_GLOBAL, shape))

    def close(self) -> None:
        self._lammps.close()

    def _by_id(self, values: np.ndarray) -> np.ndarray:
        count = self._lammps.get_natoms()
        return values[np.argsort(self._lammps.numpy.extract_atom("id")[:count])]
