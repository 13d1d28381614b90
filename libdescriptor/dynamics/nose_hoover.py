"""Dynamics with Nosé–Hoover chains, at constant volume or pressure.

ASE keeps the thermostat's and the barostat's variables in private attributes. The runtime works on those same
arrays, so a run can go back and forth between its steps and ASE's.
"""

from __future__ import annotations

import math
from typing import Any

import ase
import numpy as np

from libdescriptor.dynamics.integrator import Integrator, in_place
from libdescriptor.engine.motion import Chain, Piston
from libdescriptor.errors import MissingDependencyError
from libdescriptor.support.arrays import Floats, finite, positive_integer

try:
    from ase.md.nose_hoover_chain import MTKNPT as _Flexible
    from ase.md.nose_hoover_chain import IsotropicMTKNPT as _Isotropic
    from ase.md.nose_hoover_chain import NoseHooverChainNVT as _Canonical
except ImportError:
    raise MissingDependencyError(
        f"Nosé–Hoover dynamics needs ASE 3.26 or newer, not {ase.__version__}: pip install --upgrade ase"
    ) from None


class _Thermostatted(Integrator):
    """ASE's step works on copies of the atoms. Those follow the atoms here, so edits to the atoms count."""

    _thermostat: Any

    def get_conserved_energy(self) -> float:
        """The energy of the atoms, the thermostat and any barostat, which exact steps would conserve."""
        self._follow_atoms()
        return super().get_conserved_energy()  # type: ignore[misc]

    def _follow_atoms(self) -> None:
        self._q, self._p = self.atoms.get_positions(), self.atoms.get_momenta()

    def _step_of_ase(self, *forces: Any, **named: Any) -> Any:
        self._follow_atoms()
        return super()._step_of_ase(*forces, **named)

    def _state(self) -> list[Floats]:
        return [*super()._state(), self._thermostat._eta, self._thermostat._p_eta]

    def _surroundings(self, steps: int) -> dict[str, Any]:
        own = self._thermostat
        own._eta, own._p_eta = in_place(own._eta), in_place(own._p_eta)
        freedoms = getattr(own, "_ndof", 3 * len(self.masses))  # Before 3.30, ASE counts no constraints.
        loops = positive_integer(own._tloop, "tloop")
        return {"thermostat": Chain(own._Q, own._eta, own._p_eta, own._kT, freedoms, loops)}


class _Barostatted(_Thermostatted):
    _barostat: Any
    _pressure_au: float
    _p_g: Floats

    def _is_compiled(self) -> bool:
        # ASE refuses constraints here, but only at the start.
        return super()._is_compiled() and not self.atoms.constraints

    def _state(self) -> list[Floats]:
        return [*super()._state(), self._barostat._xi, self._barostat._p_xi, self._p_g]

    def _surroundings(self, steps: int) -> dict[str, Any]:
        own = self._barostat
        own._xi, own._p_xi, self._p_g = in_place(own._xi), in_place(own._p_xi), in_place(self._p_g)
        loops, pressure = positive_integer(own._ploop, "ploop"), self._pressure_au
        if not (isinstance(pressure, float) and math.isfinite(pressure)):
            pressure = float(finite(pressure, "pressure_au"))
        chain = Chain(own._R, own._xi, own._p_xi, own._kT, self._cell_freedoms(), loops)
        return super()._surroundings(steps) | {"piston": Piston(pressure, own.W, self._p_g, chain)}

    def _cell_freedoms(self) -> float:
        raise NotImplementedError


class NoseHooverChainNVT(_Thermostatted, _Canonical):
    """`ase.md.nose_hoover_chain.NoseHooverChainNVT`, with its steps in the runtime."""


class IsotropicMTKNPT(_Barostatted, _Isotropic):
    """`ase.md.nose_hoover_chain.IsotropicMTKNPT`, with its steps in the runtime."""

    @property
    def _p_eps(self) -> float:
        """ASE's is a plain number, which the runtime couldn't write to."""
        return float(self._p_g[0])

    @_p_eps.setter
    def _p_eps(self, momentum: float) -> None:
        self._p_g = np.array([momentum], float)

    def _follow_atoms(self) -> None:
        super()._follow_atoms()
        self._cell0, self._volume0, self._eps = self.atoms.cell.array.copy(), self.atoms.get_volume(), 0.0

    def _cell_freedoms(self) -> float:
        return 1


class MTKNPT(_Barostatted, _Flexible):
    """`ase.md.nose_hoover_chain.MTKNPT`, with its steps in the runtime."""

    def _follow_atoms(self) -> None:
        super()._follow_atoms()
        self._h = self.atoms.cell.array.copy()

    def _cell_freedoms(self) -> float:
        return getattr(self._barostat, "_cell_dof", 9)
