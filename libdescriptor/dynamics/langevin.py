"""Dynamics with friction and random forces."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from ase.md import langevin
from ase.parallel import world

from libdescriptor.dynamics.integrator import Integrator
from libdescriptor.engine.motion import Bath
from libdescriptor.errors import InputError
from libdescriptor.support.arrays import Floats


class Langevin(Integrator, langevin.Langevin):
    """`ase.md.langevin.Langevin`, with its steps in the runtime.

    Each step takes one number from `rng`, as the seed of its noise. So a seed gives the same run each time,
    but another run than ASE's.
    """

    _made: tuple[tuple[Any, ...], Floats | None] = ((None,), None)  # Coefficients, after what they came from.
    _seeds: Floats = np.empty(0)
    _first_seeded = 0  # The step of `_run` that the first of those is for.

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_seeds": self._unused_seeds(), "_first_seeded": 0}

    def _is_compiled(self) -> bool:
        return super()._is_compiled() and self._coefficients() is not None

    def _surroundings(self, steps: int) -> dict[str, Any]:
        coefficients, seeds = self._coefficients(), self._unused_seeds()
        assert coefficients is not None
        if not self.dt:
            raise InputError("Langevin dynamics needs a time step above zero")
        if len(seeds) < steps:
            more = np.asarray(self.rng.standard_normal(size=steps - len(seeds)), float)
            getattr(self, "comm", world).broadcast(more, 0)
            seeds = np.concatenate([seeds, more])
        self._seeds, self._first_seeded = seeds, self._run.steps
        return {"bath": Bath(coefficients, seeds[:steps], bool(self.fix_com))}

    def _unused_seeds(self) -> Floats:
        """Those of steps that an error or Ctrl-C kept from being taken."""
        return self._seeds[self._run.steps - self._first_seeded :]

    def _coefficients(self) -> Floats | None:
        """None unless each atom has one friction and one temperature."""
        sources = m, c1, c2, c3, c4, c5 = self.masses, self.c1, self.c2, self.c3, self.c4, self.c5
        if not all(map(operator.is_, sources, self._made[0])):
            table = None
            if np.shape(c3) == m.shape:
                table = np.hstack(np.broadcast_arrays(1 - c2, c1, m * c3, m * c4, c5))
                if (m > 0).all() and not np.isfinite(table).all():
                    raise InputError(
                        "the temperature, the friction and the time step must be finite and not negative"
                    )
            self._made = sources, table
        return self._made[1]
