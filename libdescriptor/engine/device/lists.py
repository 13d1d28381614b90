"""Structures and their neighbour list, on a device. search.cpp has the kernels."""

from __future__ import annotations

import math
from typing import Any, NoReturn, Protocol

import numpy as np

from libdescriptor.compiler.ir.warps import WARP
from libdescriptor.engine.device.base import Array, Device, kernels_in
from libdescriptor.engine.device.grids import plan_grids
from libdescriptor.engine.neighbors import MAX_NEIGHBORS, Neighbors
from libdescriptor.errors import InputError
from libdescriptor.support.arrays import Floats, Integers

# As in common.hpp and search.cpp.
STALE, FAULT, STOP, LONGEST = range(4)
_POINT_BYTES, _LATTICE_BYTES, _RUN, _SHELLS = 32, 152, 64, 16
_MOST_TERMS = (1 << 12) - 1


class Client(Protocol):
    """What launches kernels that may report a fault. Equal ones are the same."""

    def recover(self, listed: DeviceList, atom: int, code: int) -> None:
        """Prepare for another try after a fault of its own, or raise the error."""


class DeviceList:
    """B structures with N atoms in all. `pbc` (B, 3) and `sizes` (B,) are the host's.

    So is `species` (N,), unless `kinds` is given, which is one more than the largest.

    Work on the list is only queued. If it turns out that atoms have used up the skin, or a kernel fails, the
    device sets STALE or FAULT in `flags`, and all later work on the list does nothing. `check` then tells the
    caller to try again. So only a build waits for the device. One thread may use it at a time.
    """

    def __init__(
        self,
        device: Device,
        species: Integers | Array,
        pbc: Integers,
        sizes: Integers,
        skin: float = 0.0,
        max_neighbors: int = MAX_NEIGHBORS,
        kinds: int = 0,
    ) -> None:
        if not isinstance(species, Array):
            kinds = int(species.max(initial=0)) + 1
            species = device.upload(species, np.int32)
        self.device, self.pbc, self.sizes, self.kinds = device, pbc, sizes, kinds
        self.skin, self.max_neighbors = skin, max_neighbors
        self.atoms, self.structures, self.builds = species.shape[0], len(sizes), 0
        self.flags = device.zeros(4, np.int64)
        # The kernels' arguments, by name.
        self.arrays: dict[str, Any] = {
            "atoms": self.atoms,
            "flags": self.flags,
            "species": species,
            "owners": device.empty(self.atoms, np.int32),
            "longest": 0,
        }
        self._reach = -1.0  # Negative while there is no list.
        self.cutoff = -1.0  # That for which the present positions were followed.
        self._clients: list[Client] = []
        ends = device.upload(np.cumsum(sizes), np.int64)
        self._launch("find_owner", self.atoms, ends=ends, structures=self.structures)

    @property
    def species(self) -> Integers:
        """A copy on the host, for messages."""
        return self.device.download(self.arrays["species"])

    def move(self, positions: Array, cells: Array) -> None:
        """(N, 3) and (B, 3, 3). They aren't copied: call this again whenever a kernel has changed them."""
        if (positions.shape, cells.shape) != ((self.atoms, 3), (self.structures, 3, 3)):
            raise InputError(f"positions {positions.shape} and cells {cells.shape} don't fit this list")
        self.arrays |= {"positions": positions, "cells": cells}
        self.cutoff = -1.0
        if not self.skin:
            self._reach = -1.0

    def update(self, cutoff: float) -> None:
        """Make the list good for this cutoff, unless it is found stale."""
        # The extra covers rounding, so that with no skin an unmoved structure keeps its list.
        reach = (cutoff + self.skin) * (1 + 1e-9) + 1e-5
        if not self.atoms:
            return
        if self._reach < cutoff + 2e-6 or reach < 0.8 * self._reach:
            self._build(cutoff, reach)
        elif cutoff > self.cutoff:
            self._launch("deform", self.structures)
            self._launch("follow", self.atoms, cutoff=cutoff)
            self.cutoff = cutoff

    def number_of(self, client: Client) -> int:
        """What its kernels give to `report`."""
        if client not in self._clients:
            self._clients.append(client)
        if len(self._clients) > _MOST_TERMS:
            raise InputError(f"a device takes at most {_MOST_TERMS} terms")
        return 1 + self._clients.index(client)

    def check(self) -> bool:
        """Wait for the device. False if the work since the last check must be done again, from the first
        evaluation that did nothing. It raises InputError or KernelError where that wouldn't help.
        """
        flags = self.device.download(self.flags)
        clients, self._clients = self._clients, []
        if not flags[STALE] and not flags[FAULT]:
            return True
        self.device.clear(self.flags)
        if flags[STALE]:
            self._reach = -1.0
        if flags[FAULT]:
            key = (1 << 62) - int(flags[FAULT])
            if not (number := key >> 50):
                self._refuse(InputError("atoms coincide, or have too many neighbours"))
            clients[number - 1].recover(self, key >> 20 & (1 << 30) - 1, key & (1 << 20) - 1)
        return False

    def name(self, atom: int) -> str:
        """As the CPU's messages have it."""
        ends = np.cumsum(self.sizes)
        structure = int(np.searchsorted(ends, atom, "right"))
        own = atom - (ends[structure] - self.sizes[structure])
        return f"atom {own}" + f" of structure {structure}" * (self.structures > 1)

    def nearest(self, atom: int, cutoffs: Floats) -> float:
        """The distance to its nearest neighbour within the (S, S) `cutoffs`, or infinity."""
        limits, least = self.device.upload(cutoffs[self.species[atom]] ** 2), self.device.upload([np.inf])
        self._launch("find_nearest", self.atoms, atom=atom, limits=limits, least=least)
        return math.sqrt(self.device.download(least)[0])

    def _launch(self, name: str, threads: int, **arguments: Any) -> None:
        self.device.launch(kernels_in("search.cpp"), name, threads, **self.arrays | arguments)

    def _build(self, cutoff: float, reach: float) -> None:
        device, atoms, arrays = self.device, self.atoms, self.arrays
        self._reach, self.cutoff = -1.0, cutoff
        try:
            cells = device.download(arrays["cells"])
            grids, bins = plan_grids(cells, self.pbc, self.sizes, reach, self.max_neighbors)
        except InputError as error:
            self._refuse(error)
        arrays |= {name: device.empty(atoms, np.int32) for name in ("slots", "centers", "counts")}
        arrays |= {
            "links": None,
            "reach": reach,
            "grids": device.upload(grids, np.uint8),
            "lattices": device.empty(self.structures * _LATTICE_BYTES, np.uint8),
            "points": device.empty(atoms * _POINT_BYTES, np.uint8),
            "references": device.empty((atoms, 3)),
        }
        # The build has flags of its own, so that it leaves those of any earlier work for `check`.
        own: dict[str, Any] = {name: device.empty(atoms, np.int32) for name in ("bin_of", "ranks", "members")}
        own |= {
            "flags": device.zeros(4, np.int64),
            "starts": device.zeros(bins + 1, np.int32),
            "shells": device.empty((_SHELLS, atoms), np.int32),
            "keys": device.empty(atoms, np.int64),
            "cutoff": cutoff,
            "most": min(self.max_neighbors, 1 << 27),
            "tile": min(256 * (self.kinds + 1), 4096),  # Each species leaves a warp mixed.
        }
        self._launch("deform", self.structures)
        self._launch("locate", atoms, **own)
        self._scan(own["starts"])
        for name in ("fill_bins", "choose_slots", "follow", "count_neighbors"):
            self._launch(name, atoms, **own)
        flags = device.download(own["flags"])
        if flags[FAULT]:
            self._refuse(InputError("atoms have too many neighbours"))
        arrays["longest"] = longest = int(flags[LONGEST])
        arrays["links"] = device.empty((-(-atoms // WARP), longest, WARP), np.int64)
        for name in ("sort_centers", "list_neighbors"):
            self._launch(name, atoms, **own)
        self._reach = reach
        self.builds += 1

    def _scan(self, numbers: Array) -> None:
        (count,), sums = numbers.shape, None
        if (runs := -(-count // _RUN)) > 1:
            sums = self.device.empty(runs, np.int32)
            self._launch("add_runs", runs, numbers=numbers, count=count, sums=sums)
            self._scan(sums)
        self._launch("scan_runs", runs, numbers=numbers, count=count, sums=sums)

    def _refuse(self, otherwise: InputError) -> NoReturn:
        """The CPU's search words the error."""
        positions, cells = (self.device.download(self.arrays[name]) for name in ("positions", "cells"))
        options: dict[str, Any] = {"skin": self.skin, "max_neighbors": self.max_neighbors}
        Neighbors(positions, self.species, cells, self.pbc, self.sizes, **options).pairs(
            max(self.cutoff, 0.0)
        )
        raise otherwise from None
