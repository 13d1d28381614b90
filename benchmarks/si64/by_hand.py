"""The hand-derived baselines of by_hand.cpp, and a harness that runs any kernel without the runtime."""

from __future__ import annotations

import ctypes
import functools
from pathlib import Path

import numpy as np
from ase import Atoms

from benchmarks.common.native import build_library
from benchmarks.si64.silicon import CUTOFF, PARAMETERS, SKIN, Pairs
from libdescriptor.compiler.kernels.abi import GANG_FIELDS

HAND_PARAMETERS = np.array([*PARAMETERS.values(), CUTOFF])


@functools.cache
def _library() -> ctypes.CDLL:
    library = build_library(Path(__file__).with_suffix(".cpp"))
    library.sw_forces.argtypes = [ctypes.c_int] * 2 + [ctypes.c_void_p] * 7
    library.time_gangs.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_int] * 2
    library.sw_forces.restype = library.time_gangs.restype = ctypes.c_double
    return library


def hand_kernel(widened: bool) -> tuple[int, int]:
    """The address and width of an LdKernel that reads HAND_PARAMETERS and sets out and r_bar."""
    library = _library()
    address = ctypes.cast(library.sw_widened if widened else library.sw_scalar, ctypes.c_void_p).value
    assert address is not None
    return address, library.sw_widened_width() if widened else 1


class ScalarRoutine:
    """The whole hand-written force routine, over a list with a skin that is built once."""

    def __init__(self, atoms: Atoms) -> None:
        pairs = Pairs.within(atoms, CUTOFF + SKIN)
        count = len(atoms)
        crosses = pairs.shift.any(axis=1)
        images, image = np.unique(
            np.column_stack([pairs.other, pairs.shift])[crosses], axis=0, return_inverse=True
        )
        other = pairs.other.astype(np.int32)
        other[crosses] = count + image.ravel()
        owner = np.concatenate([np.arange(count), images[:, 0]]).astype(np.int32)
        shift = np.concatenate([np.zeros((count, 3)), images[:, 1:]])
        positions, self._forces = np.empty_like(shift), np.empty((count, 3))
        self._positions = positions[:count]
        first = pairs.first.astype(np.int32)
        self._arrays = (positions, owner, shift, first, other, HAND_PARAMETERS, self._forces)
        addresses = (array.ctypes.data for array in self._arrays)
        self._call = functools.partial(_library().sw_forces, count, len(images), *addresses)
        self.energy = np.nan

    def forces(self, positions: np.ndarray) -> np.ndarray:
        self._positions[:] = positions
        self.energy = self._call()
        return self._forces


class Gangs:
    """A kernel alone: neighbours are filtered, sorted by count and packed into lanes beforehand."""

    def __init__(self, atoms: Atoms, address: int, width: int, parameters: np.ndarray) -> None:
        self._address, self._atoms = address, len(atoms)
        self._pairs = pairs = Pairs.within(atoms, CUTOFF)
        counts = np.diff(pairs.first)
        order = np.argsort(counts, kind="stable")
        gang, lane = np.divmod(np.argsort(order), width)
        starts = np.arange(0, len(atoms), width)
        slot = max(width, 8)  # Per-lane arrays start on 64-byte boundaries.
        sizes = -(-3 * np.maximum.reduceat(counts[order], starts) * width // 8) * 8
        offsets = np.cumsum(sizes) - sizes
        rows = 3 * pairs.rank[:, None] + np.arange(3)
        self._where = (offsets[gang] + lane)[pairs.centre, None] + rows * width
        self._out_where = gang * slot + lane

        r, self._r_bar = _aligned(sizes.sum(), np.float64), _aligned(sizes.sum(), np.float64)
        r[self._where] = atoms.positions[pairs.other] + pairs.shift - atoms.positions[pairs.centre]
        n, self._out = _aligned(2 * slot * len(starts), np.int32), _aligned(slot * len(starts), np.float64)
        n[gang * 2 * slot + lane] = counts
        species, arena = _aligned(counts.max() * width, np.int32), _aligned(1 << 20, np.uint8)
        self._keep = (r, n, species, arena, parameters)
        fields = {
            "lanes": np.minimum(width, len(atoms) - starts),
            "n": n.ctypes.data + 8 * slot * np.arange(len(starts)),
            "r": r.ctypes.data + 8 * offsets,
            "species": species.ctypes.data,
            "parameters": parameters.ctypes.data,
            "out": self._out.ctypes.data + 8 * slot * np.arange(len(starts)),
            "r_bar": self._r_bar.ctypes.data + 8 * offsets,
            "arena": arena.ctypes.data,
            "arena_size": len(arena),
        }
        self._gangs = np.zeros(len(starts), [(name, np.int64) for name in GANG_FIELDS])
        for name, values in fields.items():
            self._gangs[name] = values

    def run(self, repeats: int) -> float:
        """A timer: the loop and its clock are in C++."""
        seconds = _library().time_gangs(self._address, self._gangs.ctypes.data, len(self._gangs), repeats)
        if seconds < 0:
            raise RuntimeError("the kernel failed, or needs a larger arena")
        return seconds

    def energies(self) -> np.ndarray:
        self.run(1)
        return self._out[self._out_where]

    def forces(self) -> np.ndarray:
        self.run(1)
        forces = np.zeros((self._atoms, 3))
        np.add.at(forces, self._pairs.centre, self._r_bar[self._where])
        np.subtract.at(forces, self._pairs.other, self._r_bar[self._where])
        return forces


def _aligned(count: int, dtype: type) -> np.ndarray:
    size = count * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype)
