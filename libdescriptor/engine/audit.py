"""Whether 32 bits are enough for a model. That depends on its numbers, so it is measured.

A fit may have large terms that cancel, and a basis may be nearly singular. So before mixed precision is
first used, it is compared with double precision on the structure at hand. One structure doesn't speak for
all, so that is repeated now and then.
"""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from libdescriptor.compiler.kernels.request import Request
from libdescriptor.support.arrays import Floats

# From the quickest way to compute to the most exact, as changes to a request.
_WAYS: tuple[dict[str, bool], ...] = ({}, {"wide_tables": True}, {"in_double": True})
_DOUBLE = len(_WAYS) - 1

# Relative to the largest. Half of the forces' limit leaves room for other structures.
FORCE_TOLERANCE, VALUE_TOLERANCE = 1e-4, 3e-4
_LEAST_FORCE = 0.05  # In eV/Å. Where all are weaker, as in a gas, errors are relative to this.
_ENERGY_TOLERANCE = 1e-3  # Relative to the largest energy of an atom, or to the largest force times 1 Å.
ENOUGH_ATOMS = 32  # Until so many have shown something, a structure of over twice their count is audited.
_FIRST_CHANGES = 8  # Of the parameters. After so many, only each doubling of their count brings an audit.
_CALLS_GROWTH = 8  # The 8th call is audited, then the 64th, and so on.
_REPEATS_TO_WARN = 10


@dataclass
class Audit:
    """The verdict for one model or descriptor, which its kernels share, and its copies until one changes."""

    way: int = 0
    error: float | None = None  # That of the last mixed way that was tried.
    least_way: int = 0  # What some structure has needed, at these parameters.
    atoms: int = 0  # That have shown something.
    pairs: frozenset[tuple[int, int]] = frozenset()  # Of the elements that were audited together.
    covered: set[bytes] = field(default_factory=set)  # The mixtures that are known to have no other pairs.
    sizes: tuple[float, ...] = ()  # Of the named parameters, when they last brought an audit.
    calls: int = 0
    next_call: int = _CALLS_GROWTH
    changes: int = 0
    repeats: int = 0  # Calls that failed in 32 bits only.

    def applied(self, request: Request) -> Request:
        return replace(request, **_WAYS[self.way]) if self.way else request  # type: ignore[arg-type]

    def is_due(self, atoms: int, mixture: bytes) -> bool:
        """For the next call. `mixture` is from `mixture_of`, or empty where there is only one element."""
        if self.least_way == _DOUBLE:
            return False
        if self.calls + 1 >= self.next_call:
            return True
        if mixture not in self.covered:
            if not _pairs(mixture) <= self.pairs:
                return atoms > 0
            self.covered.add(mixture)
        return self.atoms < ENOUGH_ATOMS and atoms > 2 * self.atoms

    def count_call(self) -> None:
        self.calls += 1
        if self.calls >= self.next_call:
            self.next_call *= _CALLS_GROWTH

    def after_change(self, parameters: Iterable[ArrayLike]) -> Audit:
        """The verdict for these new values of the named parameters."""
        changes, sizes = self.changes + 1, tuple(float(np.max(np.abs(x), initial=0.0)) for x in parameters)
        is_far = any(max(both) > 2 * min(both) for both in zip(sizes, self.sizes, strict=False))
        if is_far or changes <= _FIRST_CHANGES or changes.bit_count() == 1:
            return Audit(self.way, self.error, sizes=sizes, changes=changes, repeats=self.repeats)
        return replace(self, changes=changes, covered=set(self.covered))

    def count_repeat(self) -> None:
        self.repeats += 1
        if self.repeats == _REPEATS_TO_WARN:
            warnings.warn(
                f"32 bits overflowed in {self.repeats} calls, or failed a test in the kernel. "
                'Those were repeated in 64, so the results are right, but precision="double" may be quicker',
                stacklevel=2,
            )

    def decide(
        self, results: Callable[[Request], Sequence[Floats]], request: Request, name: str, mixture: bytes
    ) -> None:
        """`results` gives each term's forces with its energies as a last column, or a descriptor's values."""
        is_forces, repeats = any(request.by), self.repeats
        main = slice(3 if is_forces else None)
        terms = results(replace(request, in_double=True))
        scale = max([_LEAST_FORCE * is_forces, *(_largest(x[:, main]) for x in terms)]) or 1.0
        exact = sum(terms, np.zeros((1, 1)))
        limit, errors = FORCE_TOLERANCE if is_forces else VALUE_TOLERANCE, list[float]()
        for way in _WAYS[self.least_way : _DOUBLE]:
            gaps = sum(results(replace(request, **way))) - exact  # type: ignore[arg-type]
            errors.append(_largest(gaps[:, main]) / scale)
            # A term that cancels in the energy may have no slope, and so leave the forces right.
            in_energy = is_forces * _largest(gaps[:, 3:]) / max([scale, *(_largest(x[:, 3:]) for x in terms)])
            errors[-1] = max(errors[-1], in_energy * (in_energy > _ENERGY_TOLERANCE))
            if errors[-1] <= (limit / 2 if is_forces else limit):
                break
        # Atoms with no neighbours are all alike, and a call that was repeated shows nothing of 32 bits.
        shown = len(np.unique(exact[:, main].sum(axis=1))) - 1
        shown = shown if terms else ENOUGH_ATOMS  # Long-range terms alone have nothing to audit.
        if shown > 0 and not repeats < self.repeats < _REPEATS_TO_WARN:
            self.atoms += shown
            self.pairs |= _pairs(mixture)
        # The slower way must be worth its time.
        best = int(errors[-1] < errors[0] / 1.5 or errors[-1] <= limit < errors[0])
        before, self.error = self.way, errors[best]
        self.way = self.least_way = self.least_way + best if self.error <= limit else _DOUBLE
        if self.way == _DOUBLE != before:
            warnings.warn(
                f'{name} needs more digits than precision="mixed" has: its results '
                f"would be off by {self.error:.0e} of the largest. So it computes in double precision",
                stacklevel=2,
            )

    def explain(self) -> list[str]:
        if self.error is None:
            return ["Mixed precision has not been compared with double yet"]
        verdict = ("", ", with sums through tables in 64 bits", ", so all is in 64 bits")[self.way]
        lines = [f"Mixed precision differed from double by {self.error:.0e} of the largest{verdict}"]
        return lines + [f"Calls that failed, and were repeated in 64 bits: {self.repeats}"] * bool(
            self.repeats
        )


def mixture_of(numbers: ArrayLike) -> bytes:
    """Which atomic numbers there are, as a key that is quick to make."""
    return (np.bincount(np.asarray(numbers).astype(np.uint8)) > 0).tobytes()


def _pairs(mixture: bytes) -> frozenset[tuple[int, int]]:
    present = [z for z, is_there in enumerate(mixture) if is_there]
    return frozenset(itertools.product(present, present))


def _largest(x: Floats) -> float:
    return float(np.abs(x).max(initial=0.0))
