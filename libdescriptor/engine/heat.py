"""The heat flux of a model."""

from __future__ import annotations

from typing import TYPE_CHECKING

from libdescriptor.compiler.kernels.request import FORCES, Request
from libdescriptor.engine import _runtime
from libdescriptor.engine.model import Model
from libdescriptor.engine.neighbors import Neighbors
from libdescriptor.errors import InputError
from libdescriptor.support.arrays import Floats, floats

if TYPE_CHECKING:
    import ase


def heat_flux_parts(model: Model, neighbors: Neighbors, atoms: ase.Atoms) -> Floats:
    """(2, 3): the energy that the atoms carry along, and what their forces pass on."""
    if any(term.long_range and not term.long_range.damping for term in model.terms):
        raise InputError("the heat flux needs terms that have a cutoff, and Coulomb has none")
    masses = floats(atoms.get_masses(), "the masses", len(atoms))
    momenta = floats(atoms.get_momenta(), "the momenta", len(atoms), 3)
    damped = model.long_range(neighbors.structure) if neighbors.structure is not None else []

    def run(tried: Request) -> Floats:
        programs = [*model.programs(tried), *(x for part in damped for x in part.pairs.programs(tried))]
        terms = _runtime.Terms(programs, model.stamp)
        return _runtime.heat_flux(terms, neighbors._list, masses, momenta, model.thread_count)

    parts = model.attempt(run, FORCES)
    for part in damped:  # Each charge also carries an energy of its own.
        parts[0] += part.smooth_forces(False).energies / masses @ momenta
    return parts


def heat_flux(parts: Floats, convective: bool) -> Floats:
    """From any number of `heat_flux_parts`."""
    return parts.sum(axis=-2) if convective else parts[..., 1, :].copy()
