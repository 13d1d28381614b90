"""What goes into a kernel's or a model's derivatives, and what comes out.

N counts atoms, C centres (N, unless the list is the caller's), B structures, S species, K a kernel's
outputs (1 for a potential) and P the parameters. Every result is a new float64 array.

A strain ε, one per structure, turns every row vector x of the positions and the cell into x @ (1 + ε).
All derivatives are those of values(x, ε, parameters) at ε = 0, x being the positions before the strain.
The nine entries of ε are independent.
"""

from __future__ import annotations

from typing import NamedTuple

from numpy.typing import ArrayLike

from libdescriptor.support.arrays import Floats


class Forces(NamedTuple):
    energy: Floats  # (B,)
    energies: Floats  # (C,)
    forces: Floats  # (N, 3)
    virial: Floats  # (B, 3, 3): ∂E/∂ε, which is ASE's stress times the volume.
    virials: Floats | None  # (C, 3, 3): the same of each centre's own energy.


class Tangents(NamedTuple):
    """A direction. None stands for zeros."""

    positions: ArrayLike | None = None  # (N, 3)
    strain: ArrayLike | None = None  # (B, 3, 3), or (3, 3) where B = 1
    parameters: ArrayLike | None = None  # (P,)


class Adjoints(NamedTuple):
    positions: Floats  # (N, 3)
    strain: Floats  # (B, 3, 3)
    # (P,), summed over the structures. None unless asked for. Any values by atom of a pair term follow.
    parameters: Floats | None


class Found(NamedTuple):
    """What the runtime gives for one request. Those that it doesn't ask for are None."""

    values: Floats
    values_dot: Floats
    sums: Floats
    gradient: Floats  # Or its tangent, if there is a direction. So is the next.
    strain_gradient: Floats
    virials: Floats
    parameters_bar: Floats
    parameters_bar_dot: Floats
    atom_values_bar: Floats  # Or its tangent, as for `gradient`.

    def as_forces(self) -> Forces:
        """Where the gradient was given the other sign."""
        return Forces(self.sums, self.values[:, 0], self.gradient, self.strain_gradient, self.virials)
