"""What a kernel and a model have in common: species, options, and the way to a neighbour list."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from libdescriptor.compiler.kernels.execution import Execution
from libdescriptor.compiler.kernels.request import Request
from libdescriptor.engine import _runtime
from libdescriptor.engine.audit import Audit, mixture_of
from libdescriptor.engine.neighbors import Neighbors, thread_count
from libdescriptor.errors import InputError, KernelError
from libdescriptor.support.arrays import floats, integers, positive_integer

if TYPE_CHECKING:
    import ase

T = TypeVar("T")

_SPREAD = 0.05  # In Å, about as at room temperature.
_ROUNDING_MAY_CAUSE = ("value", "derivative", "thrown", "bounds", "unset", "undefined")
_stamps = itertools.count(1)


class Evaluator:
    """`species` lists chemical symbols in the order of their codes in a neighbour list.

    `threads=None` follows the CPU affinity and OMP_NUM_THREADS. A structure with over `max_neighbors`
    neighbours an atom is refused.
    """

    def __init__(
        self, species: Sequence[str], threads: int | None, max_neighbors: int, execution: Execution
    ) -> None:
        from ase.data import chemical_symbols

        self.species = tuple(species)
        self.execution = execution
        self.threads = threads
        self.max_neighbors = positive_integer(max_neighbors, "max_neighbors")
        self.elements = _runtime.Elements(chemical_symbols, self.species)
        self.audit, self._way = Audit(), 0
        self._singular: set[Request] = set()  # Those whose plain products failed where careful ones held.
        self._parameters_changed()

    @property
    def threads(self) -> int | None:
        return self._requested_threads

    @threads.setter
    def threads(self, threads: int | None) -> None:
        self.thread_count = thread_count(threads)
        self._requested_threads = threads

    def neighbors(
        self,
        positions: ArrayLike,
        numbers: ArrayLike,
        cell: ArrayLike,
        pbc: ArrayLike,
        sizes: ArrayLike | None = None,
        *,
        skin: float = 0.0,
    ) -> Neighbors:
        """`Neighbors` from atomic numbers. `sizes` gives the atoms of each of several joined structures."""
        self.vouch(positions, numbers, cell, pbc, sizes)
        return self._search(positions, numbers, cell, pbc, sizes, skin)

    def _search(
        self,
        positions: ArrayLike,
        numbers: ArrayLike,
        cell: ArrayLike,
        pbc: ArrayLike,
        sizes: ArrayLike | None,
        skin: float,
    ) -> Neighbors:
        numbers = integers(numbers, "numbers", len(floats(positions, "positions", None, 3)))
        counts = integers([len(numbers)] if sizes is None else sizes, "sizes", None)
        species = self.elements.species(numbers, counts)
        kind: type[Neighbors] = Neighbors
        if self.execution.is_on_device:
            from libdescriptor.engine.device.neighbors import DeviceNeighbors

            kind = DeviceNeighbors
        return kind(positions, species, cell, pbc, counts, skin=skin, max_neighbors=self.max_neighbors)

    def neighbors_of(self, structures: Sequence[ase.Atoms], *, skin: float = 0.0) -> Neighbors:
        """`Neighbors` of ASE structures, joined in order. Errors name the structure at fault."""
        if len(structures) == 1:
            (atoms,) = structures
            return self.neighbors(atoms.positions, atoms.numbers, atoms.cell.array, atoms.pbc, skin=skin)
        return self.neighbors(
            np.concatenate([np.empty((0, 3)), *(atoms.positions for atoms in structures)]),
            np.concatenate([np.empty(0, int), *(atoms.numbers for atoms in structures)]),
            [atoms.cell.array for atoms in structures],
            [atoms.pbc for atoms in structures],
            [len(atoms) for atoms in structures],
            skin=skin,
        )

    def programs(self, request: Request) -> list[_runtime.Program]:
        """Those whose results add up to this request's, at the present parameters."""
        raise NotImplementedError

    def attempt(self, run: Callable[[Request], T], request: Request) -> T:
        """Run a request, and again for as long as there is a `next_try`."""
        return self._persist(run, self.audit.applied(request))

    def _persist(self, run: Callable[[Request], T], request: Request) -> T:
        tried = replace(request, plain_products=False) if request in self._singular else request
        while True:
            try:
                result = run(tried)
                break
            except KernelError as error:
                if (following := self.next_try(tried, error.kind)) is None:
                    raise
                tried = following
        if tried.in_double and not request.in_double:
            self.audit.count_repeat()
        elif tried is not request:
            self._singular.add(request)
        return result

    def next_try(self, request: Request, kind: str) -> Request | None:
        """What may mend this kind of KernelError. That is rare, so its code is compiled only then.

        A zero may have met an infinite slope, which careful products mend. Or a float may have overflowed,
        or have failed a test that was written for doubles.
        """
        if request.plain_products and kind == "derivative":
            return replace(request, plain_products=False)
        if self.execution.is_mixed and not request.in_double and kind in _ROUNDING_MAY_CAUSE:
            return replace(request, plain_products=False, in_double=True, wide_tables=False)
        return None

    def vouch(
        self,
        positions: ArrayLike,
        numbers: ArrayLike,
        cell: ArrayLike,
        pbc: ArrayLike,
        sizes: ArrayLike | None = None,
    ) -> None:
        """Audit mixed precision on these structures, if that is due. Their faults are left to the caller."""
        if self.execution.is_mixed:
            with contextlib.suppress(InputError):
                whole = integers(numbers, "numbers", None)
                self.vouch_lazily(len(whole), whole, lambda: (positions, numbers, cell, pbc, sizes))

    def vouch_lazily(self, atoms: int, elements: ArrayLike, fetch: Callable[[], Sequence[Any]]) -> None:
        """`fetch` gives the arguments of `vouch`, if they are needed. `elements` are their atomic numbers."""
        mixture = mixture_of(elements) if len(self.species) > 1 else b""
        is_due = self.audit.is_due(atoms, mixture)
        self.audit.count_call()
        # A perfect crystal has no forces to compare. But moved atoms may be more than a model covers.
        for spread in (_SPREAD, 0.0) if is_due else ():
            with contextlib.suppress(InputError, KernelError):
                positions, numbers, cell, pbc, sizes = fetch()
                start = floats(positions, "positions", None, 3)
                moved = start + np.random.default_rng(0).normal(0.0, spread, start.shape)
                self._audit_on(self._search(moved, numbers, cell, pbc, sizes, 0.0), mixture)
                break
        if self.audit.way != self._way:  # A copy may have found that.
            self._way = self.audit.way
            self._parameters_changed()

    def _audit_on(self, neighbors: Neighbors, mixture: bytes) -> None:
        raise NotImplementedError

    def _parameters_changed(self) -> None:
        self.stamp = next(_stamps)
        self.ready: list[_runtime.Terms | None] = [None, None, None]  # A tracker's, by its level.
