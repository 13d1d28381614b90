"""The way from the host's arrays to a device and back."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from libdescriptor.compiler.kernels.request import Request
from libdescriptor.engine.device.base import Array
from libdescriptor.engine.device.lists import DeviceList
from libdescriptor.engine.device.terms import DeviceTerm, Given, evaluate
from libdescriptor.engine.neighbors import Neighbors, cells_of, flags_of
from libdescriptor.engine.results import Found
from libdescriptor.errors import KernelError
from libdescriptor.support.arrays import Floats, Integers


class _Resident:
    """A device's list, which the same atoms at different positions may take turns to use."""

    def __init__(self) -> None:
        self.turn = threading.Lock()
        self.listed: DeviceList | None = None
        self.positions: Floats | None = None  # Those that it was last given.


class DeviceNeighbors(Neighbors):
    """Their list is made on the device. The host's is built only for work that stays on the CPU."""

    is_for_device = True

    def __init__(
        self,
        positions: ArrayLike,
        species: Integers,
        cell: ArrayLike,
        pbc: ArrayLike,
        sizes: Integers,
        *,
        skin: float,
        max_neighbors: int,
    ) -> None:
        super().__init__(positions, species, cell, pbc, sizes, skin=skin, max_neighbors=max_neighbors)
        self._fixed: tuple[Any, ...] = (
            species,
            flags_of(pbc, len(sizes)).copy(),
            sizes.copy(),
            skin,
            max_neighbors,
        )
        self._positions, self._cells = np.array(positions, float), cells_of(cell, len(sizes)).copy()
        self._resident = _Resident()
        self._least_reach = 0.0

    @property
    def builds(self) -> int:
        return self._resident.listed.builds if self._resident.listed else 0

    def move(self, positions: ArrayLike, cell: ArrayLike | None = None, threads: int | None = None) -> None:
        super().move(positions, cell, threads)
        self._positions = np.array(positions, float)
        if cell is not None:
            self._cells = cells_of(cell, self.structures).copy()

    def reach_at_least(self, reach: float) -> None:
        super().reach_at_least(reach)
        self._least_reach = reach

    def share_list(self, other: DeviceNeighbors) -> bool:
        """Use the other's list on the device, if it is of the same atoms."""
        if is_alike := all(map(np.array_equal, self._fixed, other._fixed)):
            self._resident = other._resident
        return is_alike

    def evaluate(
        self, terms: Sequence[DeviceTerm], request: Request, inputs: Sequence[Any] = (), **options: Any
    ) -> Found:
        """`terms.evaluate`, on the host's arrays. `inputs` are as in `Given`."""
        device, resident = terms[0].device, self._resident
        with resident.turn:
            if resident.listed is None or resident.listed.device is not device:
                resident.listed, resident.positions = DeviceList(device, *self._fixed), None
            listed = resident.listed
            if resident.positions is not self._positions:
                listed.move(device.upload(self._positions), device.upload(self._cells))
                resident.positions = self._positions
            given = Given(*(None if x is None else device.upload(x) for x in inputs))
            try:
                on_device: Any = evaluate(terms, request, listed, given, reach=self._least_reach, **options)
            except BaseException as error:
                if not isinstance(error, KernelError):  # It may have stopped with its flags unread.
                    resident.listed = None
                raise
            return downloaded(on_device, terms)


def downloaded(found: Any, terms: Sequence[DeviceTerm]) -> Found:
    found = Found._make(None if x is None else terms[0].device.download(x) for x in found)
    require_finite(found, terms)
    return found


def require_finite(found: Found, terms: Sequence[DeviceTerm]) -> None:
    """The device checks each atom's own results. These are sums, which may be there or on the host."""
    name = " or ".join(term.source.name for term in terms)
    for given, kind in ((found.sums, "value"), (found.strain_gradient, "derivative")):
        totals = given.device.download(given) if isinstance(given, Array) else given
        if totals is not None and not np.isfinite(totals).all():
            first = np.argwhere(~np.isfinite(totals))[0, 0]
            place = f"structure {first}: " * (len(totals) > 1)
            raise KernelError(f"{place}{name} gave an energy or a virial that is not finite", kind)
    for sums in (found.parameters_bar, found.parameters_bar_dot):
        if sums is not None and not np.isfinite(sums).all():
            raise KernelError(
                f"{name} has a derivative that is not finite (NaN or infinity) with respect to "
                f"parameters[{np.argmin(np.isfinite(sums))}]",
                "derivative",
            )
