"""Whether 32 bits are enough for a model. That depends on its numbers, so it is measured.

A fit may have large terms that cancel, and a basis may be nearly singular. So before mixed precision is
first used, it is compared with double precision on the structure at hand.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from libdescriptor.compiler.kernels.request import Request
from libdescriptor.support.arrays import Floats

# From the quickest way to compute to the most exact, as changes to a request.
_WAYS: tuple[dict[str, bool], ...] = ({}, {"wide_tables": True}, {"in_double": True})
_DOUBLE = len(_WAYS) - 1

# Relative to the largest. Half of the forces' limit leaves room for other structures.
FORCE_TOLERANCE, VALUE_TOLERANCE = 1e-4, 3e-4
_LEAST_FORCE = 0.05  # In eV/Å. Where all are weaker, as in a gas, errors are relative to this.
ENOUGH_ATOMS = 32  # After a smaller structure, one of over twice the size is audited too.
_FIRST_CHANGES = 8  # Of the parameters. After so many, only each doubling of their count brings an audit.
_REPEATS_TO_WARN = 10


@dataclass
class Audit:
    """The verdict for one model or descriptor, which its kernels and its copies share."""

    way: int = 0
    error: float | None = None  # That of the last mixed way that was tried.
    atoms: int = 0  # In the last structure that was audited.
    changes: int = 0
    repeats: int = 0  # Calls that overflowed.

    def applied(self, request: Request) -> Request:
        return replace(request, **_WAYS[self.way]) if self.way else request  # type: ignore[arg-type]

    def is_due(self, atoms: int) -> bool:
        return self.atoms < ENOUGH_ATOMS and atoms > 2 * self.atoms

    def count_change(self) -> None:
        self.changes += 1
        if self.changes <= _FIRST_CHANGES or self.changes.bit_count() == 1:
            self.atoms = 0

    def count_repeat(self) -> None:
        self.repeats += 1
        if self.repeats == _REPEATS_TO_WARN:
            warnings.warn(
                f"32 bits overflowed in {self.repeats} calls, which were repeated in 64. "
                'The results are right, but precision="double" may be quicker',
                stacklevel=2,
            )

    def decide(self, results: Callable[[Request], Sequence[Floats]], request: Request, name: str) -> None:
        """`results` gives each term's forces, or a descriptor's values."""
        is_forces = any(request.by)
        exact = results(replace(request, in_double=True))
        scale = max([_LEAST_FORCE * is_forces, *(np.abs(x).max(initial=0.0) for x in exact)]) or 1.0
        limit, errors = FORCE_TOLERANCE if is_forces else VALUE_TOLERANCE, list[float]()
        for way in _WAYS[:_DOUBLE]:
            found = results(replace(request, **way))  # type: ignore[arg-type]
            errors.append(float(np.abs(np.subtract(sum(found), sum(exact))).max(initial=0.0) / scale))
            if errors[-1] <= (limit / 2 if is_forces else limit):
                break
        # The slower way must be worth its time.
        best = int(errors[-1] < errors[0] / 1.5 or errors[-1] <= limit < errors[0])
        before, self.error = self.way, errors[best]
        self.way = best if self.error <= limit else _DOUBLE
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
        return lines + [f"Calls that overflowed, and were repeated in 64 bits: {self.repeats}"] * bool(
            self.repeats
        )
