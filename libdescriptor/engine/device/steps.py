"""Steps of molecular dynamics, with the atoms on a device. steps.cpp has the kernels.

The thermostat and the barostat are the CPU's own, in src/dynamics/coupling.hpp. They get two matrices a step.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from libdescriptor.compiler.kernels.request import Request
from libdescriptor.engine import _runtime
from libdescriptor.engine.device.base import Array, kernels_in
from libdescriptor.engine.device.lists import DeviceList
from libdescriptor.engine.device.terms import DeviceTerm, evaluate
from libdescriptor.engine.motion import Run, Stretch
from libdescriptor.engine.results import Found
from libdescriptor.errors import InputError
from libdescriptor.support.arrays import Floats

_COLUMNS, _ATOMS_A_STREAM, _LANES = 64, 512, 8  # As in steps.cpp and src/dynamics/normals.hpp.
_MOST_ADDERS = 1 << 16  # Threads of a sum over the atoms. Each ends with atomics.
_NOTHING = np.zeros((3, 3))


class _State(NamedTuple):
    """After a whole step. The next makes new arrays, so an error leaves these as they are."""

    done: int
    positions: Array
    momenta: Array
    scale: float  # The thermostat's last factor, which the momenta still lack.
    found: Any
    around: _runtime.Surroundings
    squares: Floats
    virial: Floats


class Steps:
    """One stretch. The atoms go to the device at its start, and come back at its end."""

    def __init__(
        self,
        terms: Sequence[DeviceTerm],
        request: Request,
        listed: DeviceList,
        skin: _runtime.Skin,
        stretch: Stretch,
    ) -> None:
        self._terms, self._request, self._listed, self._skin = terms, request, listed, skin
        self._stretch, self._device = stretch, listed.device
        self._coupled, upload = _runtime.Coupled(stretch, listed.atoms), listed.device.upload
        self._constraints = [x if x is None else upload(x, np.int64) for x in self._coupled.constraints()]
        self._arrays: dict[str, Any] = {
            "atoms": listed.atoms,
            "threads": min(listed.atoms, _MOST_ADDERS),
            "timestep": stretch.timestep,
            "masses": upload(stretch.masses),
            "coefficients": stretch.bath and upload(stretch.bath.coefficients),
        }

    def take(self, run: Run, found: Found | None) -> Found:
        """From the forces at the start, if they are known, to those at the end.

        However it ends, the whole steps are stored in the stretch's arrays, and counted.
        """
        device, stretch = self._device, self._stretch
        positions, momenta = device.upload(stretch.positions), device.upload(stretch.momenta)
        found = found or self._forces(positions, device.upload(stretch.cell[None]), False)
        now = _State(0, positions, momenta, 1.0, found, self._coupled.start(), *self._measure(momenta, found))
        try:
            while now.done < stretch.steps:
                now = self._after(now)
        finally:
            if now.done:
                moved, kicked = device.download(now.positions), device.download(now.momenta)
                kicked *= now.scale
                self._coupled.store(run, now.done, now.around, moved, kicked)
        return now.found

    def _after(self, now: _State) -> _State:
        device, stretch, listed, arrays = self._device, self._stretch, self._listed, self._arrays
        around, scale, moves = self._coupled.open(now.around, now.squares, now.virial)
        if stretch.piston or "moves" not in arrays:
            arrays["moves"] = device.upload(moves)
        if stretch.bath:
            self._draw(int(stretch.bath.seeds.view(np.int64)[now.done]), stretch.bath.centered)
        half, positions = self._kick(now.momenta, now.scale * scale, now.found, True), self._vectors()
        self._launch("drift", listed.atoms, positions=now.positions, momenta=half, moved=positions)
        sample, builds = self._sample(now.done), listed.builds
        found = self._forces(positions, arrays["moves"].part(36, (1, 3, 3)), sample is not None)
        self._skin.follow(listed.builds != builds, listed.cutoff, listed.arrays["longest"], 1.0)
        momenta = self._kick(half, 1.0, found, False)
        squares, virial = self._measure(momenta, found)
        around, scale = self._coupled.close(around, squares, virial)
        if sample is not None:
            own = {"momenta": momenta, "scale": scale, "energies": found.values, "virials": found.virials}
            sample[:] = device.download(self._sums("add_heat_flux", 6, **own)).reshape(2, 3)
        return _State(now.done + 1, positions, momenta, scale, found, around, scale * scale * squares, virial)

    def _forces(self, positions: Array, cells: Array, flux: bool) -> Any:
        while True:
            self._listed.skin = self._skin.next()
            self._listed.move(positions, cells)
            try:
                return evaluate(
                    self._terms, self._request, self._listed, sign=-1.0, virials=flux, by_neighbor=True
                )
            except InputError:  # Of too many neighbours, or too little memory.
                if not self._skin.give_up():
                    raise

    def _kick(self, momenta: Array, scale: float, found: Any, is_first: bool) -> Array:
        atoms, kicked = self._listed.atoms, self._vectors()
        own = {"momenta": momenta, "scale": scale, "forces": found.gradient, "is_first": is_first}
        self._launch("kick_in_bath" if self._stretch.bath else "kick", atoms, **own, kicked=kicked)
        for fixed in self._constraints:
            if fixed is None:
                sums = self._sums("add_momenta", 4, momenta=kicked)
                self._launch("stop_center", atoms, sums=sums, momenta=kicked)
            else:
                self._launch("hold", fixed.shape[0], fixed=fixed, momenta=kicked)
        return kicked

    def _draw(self, key: int, centered: bool) -> None:
        atoms, arrays = self._listed.atoms, self._arrays
        arrays["noise"] = self._device.empty(6 * atoms + 2 * _LANES, np.float32)
        self._launch("draw", -(-atoms // _ATOMS_A_STREAM) * _LANES, key=key)
        arrays["noise_sums"] = self._sums("add_noise", 6) if centered else None

    def _measure(self, momenta: Array, found: Any) -> tuple[Floats, Floats]:
        """Σ p ⊗ p / m and the virial, where a thermostat and a barostat need them."""
        download, squares = self._device.download, _NOTHING
        if self._stretch.thermostat:
            squares = download(self._sums("add_squares", 9, momenta=momenta)).reshape(3, 3)
        return squares, download(found.strain_gradient)[0] if self._stretch.piston else _NOTHING

    def _sample(self, step: int) -> Floats | None:
        """Where the heat flux after this step goes, if anywhere."""
        if (samples := self._stretch.samples) is None:
            return None
        number, rest = divmod(step - samples.first, samples.interval)
        return None if number < 0 or rest else samples.parts[number]

    def _sums(self, name: str, count: int, **arguments: Any) -> Array:
        totals, sums = self._device.zeros((count, _COLUMNS)), self._device.empty(count)
        self._launch(name, self._arrays["threads"], totals=totals, **arguments)
        self._launch("add_row", count, totals=totals, sums=sums)
        return sums

    def _vectors(self) -> Array:
        return self._device.empty((self._listed.atoms, 3))

    def _launch(self, name: str, threads: int, **arguments: Any) -> None:
        self._device.launch(kernels_in("steps.cpp"), name, threads, **self._arrays | arguments)
