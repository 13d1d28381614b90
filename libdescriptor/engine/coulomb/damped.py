"""Coulomb's law with a cutoff, between the structure's own charges: a pair term, and one for each atom."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from libdescriptor.compiler.kernels.execution import Execution
from libdescriptor.compiler.kernels.request import FORCES
from libdescriptor.engine.coulomb.term import Charges, LongRange, given_charges
from libdescriptor.engine.kernel import Kernel
from libdescriptor.engine.neighbors import Neighbors, Structure
from libdescriptor.engine.programs import Place
from libdescriptor.engine.results import Adjoints, Forces, Tangents
from libdescriptor.engine.terms import Term
from libdescriptor.support.arrays import Floats

if TYPE_CHECKING:
    import scipy.sparse


class Damped(LongRange):
    """The term's `cutoffs` are a matrix. Its law's `routines` give the energy of a lone unit charge."""

    def __init__(self, term: Term, species: Sequence[str], execution: Execution) -> None:
        super().__init__(term, species, execution)
        self._cutoffs = np.array(term.cutoffs)[np.ix_(self._codes, self._codes)]
        self._own: Floats | None = None

    def on(self, structure: Structure, parameters: Floats, threads: int) -> Charges:
        charges = given_charges(structure, self.law)
        if self._own is None:
            lone = Kernel(self.law.routines, ["X"], [1.0, *self.law.damping], 0.0)
            energy = lone.values(lone.neighbors(np.zeros((1, 3)), [0], np.zeros((3, 3)), [False] * 3)).item()
            self._own = energy * np.any(self.term.cutoffs, axis=1)
        pairs = self._kernel(charges)
        pairs.thread_count = threads
        return _Near(pairs, self._own[self._by_number.take(structure.numbers, mode="clip")] * charges**2)

    def explain(self) -> str:
        return self.last_pairs().info(FORCES).explanation

    def last_pairs(self) -> Kernel:
        return self._pairs[1] if self._pairs else self._kernel(np.zeros(0))

    def _kernel(self, charges: Floats) -> Kernel:
        if self._pairs is None or self._pairs[0] != charges.tobytes():
            source = replace(self.term.source, macros=(("LD_PAIR_VALUES", "1"),))
            place = Place([0] * len(self.species), True, charges)
            self._pairs = (
                charges.tobytes(),
                Kernel(
                    source,
                    self.species,
                    self.law.damping,
                    self._cutoffs,
                    place=place,
                    execution=self.execution,
                ),
            )
        return self._pairs[1]


class _Near(Charges):
    """The atoms' own energies depend on no position, and the term has no parameters."""

    def __init__(self, pairs: Kernel, energies: Floats) -> None:
        self.pairs, self._charges = pairs, energies

    def smooth_forces(self, virials: bool) -> Forces:
        count = len(energies := self._charges)
        shares = np.zeros((count, 3, 3)) if virials else None
        return Forces(
            energies.sum(keepdims=True), energies, np.zeros((count, 3)), np.zeros((1, 3, 3)), shares
        )

    def vjp(
        self, neighbors: Neighbors, cotangent: ArrayLike | None = None, *, parameters: bool = False
    ) -> Adjoints:
        return self.pairs.vjp(neighbors, cotangent)._replace(parameters=np.zeros(0) if parameters else None)

    def vjp_tangent(
        self,
        neighbors: Neighbors,
        tangents: Tangents,
        *cotangents: Any,
        parameters: bool = False,
        **named: Any,
    ) -> tuple[Floats, Adjoints]:
        change, adjoints = self.pairs.vjp_tangent(
            neighbors, tangents._replace(parameters=None), *cotangents, **named
        )
        return change, adjoints._replace(parameters=np.zeros(0) if parameters else None)

    def hessian(self, neighbors: Neighbors, cotangent: ArrayLike | None = None) -> scipy.sparse.bsr_matrix:
        return self.pairs.hessian(neighbors, cotangent)
