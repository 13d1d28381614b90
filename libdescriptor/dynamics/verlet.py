"""Dynamics at constant energy."""

from __future__ import annotations

from ase.md import verlet

from libdescriptor.dynamics.integrator import Integrator
from libdescriptor.support.arrays import Floats


class VelocityVerlet(Integrator, verlet.VelocityVerlet):
    """`ase.md.verlet.VelocityVerlet`, with its steps in the runtime."""

    def _masses(self) -> Floats:
        return self.atoms.get_masses()
