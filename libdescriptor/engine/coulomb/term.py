"""A model's long-range term, and what it becomes on one structure."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from ase import units
from ase.data import atomic_numbers
from numpy.typing import ArrayLike, NDArray

from libdescriptor.compiler.kernels.execution import Execution
from libdescriptor.compiler.kernels.request import FORCES
from libdescriptor.engine.coulomb.cloud import cloud
from libdescriptor.engine.coulomb.modes import Modes
from libdescriptor.engine.coulomb.smooth import STRAIN, Smooth
from libdescriptor.engine.coulomb.split import Box, Split, choose
from libdescriptor.engine.kernel import Kernel
from libdescriptor.engine.neighbors import Neighbors, Structure
from libdescriptor.engine.programs import Place
from libdescriptor.engine.results import Adjoints, Forces, Tangents
from libdescriptor.engine.terms import Law, Term
from libdescriptor.errors import InputError
from libdescriptor.support.arrays import Floats, finite
from libdescriptor.support.memory import room_for

if TYPE_CHECKING:
    import scipy.sparse

STRENGTH = units.Hartree * units.Bohr  # e² / 4πε₀, in eV Å


class LongRange:
    """It keeps what was made for the last structure, since the next one is mostly like it."""

    def __init__(self, term: Term, species: Sequence[str], execution: Execution) -> None:
        assert term.long_range is not None
        self.term, self.law, self.species = term, term.long_range, species
        self.execution = execution  # Of the near part.
        self.warned = False
        self._codes = [term.species.index(symbol) for symbol in species]
        self._by_number = np.zeros(len(atomic_numbers), int)
        self._by_number[[atomic_numbers[symbol] for symbol in species]] = self._codes
        self._pairs: tuple[Any, Kernel] | None = None
        self._modes: Modes | None = None
        self._last: Split | None = None

    def on(self, structure: Structure, parameters: Floats, threads: int) -> Charges:
        count = len(structure.positions)
        if self.law.charges == "species":
            # The runtime refuses an unknown element, by name.
            owners = self._by_number.take(structure.numbers, mode="clip")
            charges = parameters[owners]
        elif self.law.charges == "atoms":
            owners, charges = np.arange(count), parameters
            if len(charges) != count:
                raise InputError(
                    f"Coulomb has charges for {len(charges)} atoms, but the structure has {count}"
                )
        else:
            owners, charges = None, given_charges(structure, self.law)
        pbc = tuple(structure.pbc.tolist())
        split, box = choose(
            structure.positions, charges, structure.cell, pbc, self.law.accuracy, self.law.method
        )
        pairs = self._pair_term(split, parameters if self.law.charges == "species" else charges)
        pairs.thread_count, self._last = threads, split
        return Charges(self, structure.positions, charges, owners, len(parameters), split, box, pairs)

    def explain(self) -> str:
        last = "" if self._last is None else f" On the last structure: {self._last}."
        return f"{self.last_pairs().info(FORCES).explanation}\nCoulomb: that is the near part.{last}"

    def last_pairs(self) -> Kernel:
        """The pair term of the last structure, or an idle one."""
        idle = Split("direct"), np.zeros(len(self.term.species))
        return self._pairs[1] if self._pairs else self._pair_term(*idle)

    def modes(self, split: Split, box: Box) -> Modes | None:
        if split.method == "direct":
            return None
        modes = self._modes
        if modes is None or (modes.split, modes.box) != (split, box):
            spacing = split.spacing or np.pi / split.last
            points = (np.linalg.norm(box.cell, axis=1) / spacing + split.order).prod()
            advice = "ask for less accuracy, or take away empty space"
            with room_for(100 * points, "the long-range part of Coulomb's law", advice):
                modes = self._modes = Modes(split, box)
        return modes

    def warn_unless_neutral(self, charges: Floats, periodic: int) -> None:
        if self.warned or not periodic or abs(net := charges.sum()) <= 1e-7 * np.abs(charges).sum():
            return
        self.warned = True
        where = "spread over the cell" if periodic == 3 else "far away, whose constant energy is left out"
        message = f"the periodic cell has a net charge of {net:.6g}: it gets a background charge {where}"
        warnings.warn(message, stacklevel=2)

    def _pair_term(self, split: Split, charges: Floats) -> Kernel:
        key, last = (split[:3], charges.tobytes()), self._pairs
        if last is None or last[0] != key:
            # Where the sum is direct, this adds nothing. It still checks the structure.
            strength, shape = STRENGTH * (split.method != "direct"), cloud(split.beta)
            own = [strength, *shape.potential / split.cutoff, split.cutoff]
            macros = {"TERMS": str(shape.terms)}
            if self.law.charges == "species":
                own, place, count = [*charges[self._codes], *own], Place(pairs=True), len(self.species)
            else:
                place, count = Place([0] * len(self.species), True, charges), 1
                macros["LD_PAIR_VALUES"] = "1"
            source = replace(
                self.term.source, species=count, parameters=len(own), macros=tuple(macros.items())
            )
            last = self._pairs = key, Kernel(source, self.species, own, place=place, execution=self.execution)
        return last[1]

    def pair_gradient(self, gradient: Floats, size: int) -> Floats:
        """One by the pair term's parameters and values, as one by the `size` parameters."""
        if self.law.charges == "species":
            return np.bincount(self._codes, gradient[: len(self._codes)], size).astype(float)
        return gradient[len(gradient) - size :]


def given_charges(structure: Structure, law: Law) -> Floats:
    count = len(structure.positions)
    charges = np.zeros(count) if structure.charges is None else structure.charges
    if count and not law.fixed and not np.any(charges):
        raise InputError(
            "Coulomb() takes its charges from the atoms, but they have none: call "
            "atoms.set_initial_charges, or give them as in Coulomb({'Na': 1, 'Cl': -1})"
        )
    charges = finite(charges, "the atoms' initial charges", count)
    for symbol, charge in law.fixed:
        charges = np.where(structure.numbers == atomic_numbers[symbol], charge, charges)
    for pair in law.apart:
        if all(charges[structure.numbers == atomic_numbers[symbol]].any() for symbol in pair):
            raise InputError(f"{' and '.join(pair)} have charges, but no coul/long style acts between them")
    return charges


class Charges:
    """The term on one structure, with the methods of a `Kernel`. `owners` gives each charge's parameter.

    The energy is quadratic in the charges, and each pair's is shared evenly. So an atom's share of the smooth
    part is half its charge times the energy's slope by that.
    """

    def __init__(
        self,
        term: LongRange,
        positions: Floats,
        charges: Floats,
        owners: NDArray[Any] | None,
        size: int,
        split: Split,
        box: Box,
        pairs: Kernel,
    ) -> None:
        self._term, self._positions, self._charges, self._owners = term, positions, charges, owners
        self._size, self._box, self.split, self.pairs = size, box, split, pairs

    @cached_property
    def _smooth(self) -> Smooth:
        """Only after the pair term, for which the runtime checks the structure."""
        self._term.warn_unless_neutral(self._charges, self._box.periodic)
        point = np.concatenate([np.zeros(STRAIN), self._charges, self._positions.ravel()])
        modes = self._term.modes(self.split, self._box)
        return Smooth(self._term.law.routines, point, STRENGTH, modes, self.pairs.thread_count)

    def smooth_forces(self, virials: bool) -> Forces:
        """All but the pair term's."""
        strain, slopes, positions = self._parts(self._smooth.gradient)
        energies, shares = self._charges * slopes / 2, None
        if virials:
            units = np.eye(STRAIN, len(self._smooth.gradient))
            changes = [self._parts(self._smooth.gradient_tangent(unit))[1] for unit in units]
            shares = (self._charges * changes / 2).T.reshape(-1, 3, 3)
        return Forces(energies.sum(keepdims=True), energies, -positions, strain, shares)

    def values(self, neighbors: Neighbors) -> Floats:
        return self.pairs.values(neighbors) + self.smooth_forces(False).energies[:, None]

    def forces(self, neighbors: Neighbors, *, virials: bool = False) -> Forces:
        parts: Any = self.pairs.forces(neighbors, virials=virials), self.smooth_forces(virials)
        return Forces._make(None if a is None else a + b for a, b in zip(*parts, strict=True))

    def vjp(
        self, neighbors: Neighbors, cotangent: ArrayLike | None = None, *, parameters: bool = False
    ) -> Adjoints:
        _refuse_if_given(cotangent)
        return self._joined(self.pairs.vjp(neighbors, parameters=parameters), self._smooth.gradient)

    def vjp_tangent(
        self,
        neighbors: Neighbors,
        tangents: Tangents,
        cotangent: ArrayLike | None = None,
        cotangent_tangent: ArrayLike | None = None,
        *,
        parameters: bool = False,
    ) -> tuple[Floats, Adjoints]:
        _refuse_if_given(cotangent, tangents.parameters)
        change, adjoints = self.pairs.vjp_tangent(
            neighbors, tangents, None, cotangent_tangent, parameters=parameters
        )
        direction = np.zeros(STRAIN + 4 * len(self._charges))
        for part, given in zip(
            self._parts(direction)[::2], (tangents.strain, tangents.positions), strict=True
        ):
            part[:] = 0 if given is None else given
        tangent = self._smooth.gradient_tangent(direction)
        change = change + (self._charges * self._parts(tangent)[1] / 2)[:, None]
        if cotangent_tangent is not None:
            halves, scaling = np.ravel(cotangent_tangent) / 2, np.zeros_like(direction)
            self._parts(scaling)[1][:] = halves * self._charges
            tangent += self._smooth.gradient_tangent(scaling)
            self._parts(tangent)[1][:] += halves * self._parts(self._smooth.gradient)[1]
        return change, self._joined(adjoints, tangent)

    def jvp(self, neighbors: Neighbors, tangents: Tangents) -> Floats:
        return self.vjp_tangent(neighbors, tangents)[0]

    def fitting_gradient(
        self, neighbors: Neighbors, positions: ArrayLike, strain: ArrayLike, cotangent_tangent: ArrayLike
    ) -> Floats:
        found = self.vjp_tangent(
            neighbors, Tangents(positions, strain), None, cotangent_tangent, parameters=True
        )
        assert found[1].parameters is not None
        return found[1].parameters

    def add_hessian_rows(self, neighbors: Neighbors, atoms: NDArray[Any], rows: Floats) -> None:
        for row, atom in zip(rows, atoms, strict=True):
            for axis in range(3):
                unit = np.zeros((len(self._charges), 3))
                unit[atom, axis] = 1
                row[:, axis] += self.vjp_tangent(neighbors, Tangents(unit))[1].positions

    def hessian(self, neighbors: Neighbors, cotangent: ArrayLike | None = None) -> scipy.sparse.bsr_matrix:
        from scipy.sparse import bsr_matrix

        _refuse_if_given(cotangent)
        count = len(self._charges)
        self.add_hessian_rows(neighbors, np.arange(count), blocks := np.zeros((count, count, 3, 3)))
        columns, starts = np.tile(np.arange(count), count), count * np.arange(count + 1)
        return bsr_matrix((blocks.reshape(-1, 3, 3), columns, starts), shape=(3 * count,) * 2)

    def _parts(self, flat: Floats) -> tuple[Floats, Floats, Floats]:
        end = STRAIN + len(self._charges)
        return flat[:STRAIN].reshape(1, 3, 3), flat[STRAIN:end], flat[end:].reshape(-1, 3)

    def _joined(self, pairs: Adjoints, smooth: Floats) -> Adjoints:
        strain, charges, positions = self._parts(smooth)
        gradient = None
        if pairs.parameters is not None:
            gradient = self._term.pair_gradient(pairs.parameters, self._size)
            if self._owners is not None:
                gradient = gradient + np.bincount(self._owners, charges, self._size)
        return Adjoints(pairs.positions + positions, pairs.strain + strain, gradient)


def _refuse_if_given(*arguments: object) -> None:
    if any(argument is not None for argument in arguments):
        raise InputError("Coulomb takes no weights on the atoms' energies, and no tangent of its charges")
