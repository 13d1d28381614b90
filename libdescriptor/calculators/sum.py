"""The sum of calculators, as `a + b` makes it."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from ase.data import chemical_symbols
from numpy.typing import ArrayLike

from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.engine.terms import Term
from libdescriptor.errors import InputError
from libdescriptor.support.parameters import Tie


class Sum(ModelCalculator):
    """Its parts share one neighbour list. It knows the elements that they all know, in the first's order.

    A part's parameters have its position before their names, as in "1.D". The parts are copies, so the
    calculators that were added stay as they are.
    """

    def __init__(self, parts: Sequence[ModelCalculator]) -> None:
        for part in parts:
            if not isinstance(part, ModelCalculator) or type(part).calculate is not ModelCalculator.calculate:
                raise InputError(
                    f"a {type(part).__name__} calculates in its own way, so it can't be a term of a sum: "
                    "use ASE's SumCalculator"
                )
        copies = [copy.deepcopy(x) for part in parts for x in part.terms]
        for part in copies:
            part.reset()
        # A part that knows every element has no order of its own.
        first = next((part for part in copies if part.species != chemical_symbols), copies[0])
        species = [symbol for symbol in first.species if all(symbol in part.species for part in copies)]
        if not species:
            listed = "; ".join(", ".join(part.species) for part in copies)
            raise InputError(
                f"every part of a sum must know an element for it to have any, but they know {listed}"
            )
        uncovered = [entry for part in copies for entry in part._model.uncovered]
        super().__init__(
            species,
            _prefixed(copies),
            {"parts": copies, "uncovered": uncovered, "ties": _prefixed_ties(copies)},
            threads=next((part.threads for part in parts if part.threads is not None), None),
            skin=max(part.skin for part in parts),
            max_neighbors=max(part.max_neighbors for part in parts),
        )

    @property
    def terms(self) -> list[ModelCalculator]:
        """The parts. Changing one's parameters changes the sum's."""
        self._follow_edits()
        self._needs_checks = True
        return list(self._settings["parts"])

    def set(self, values: Mapping[str, ArrayLike] | None = None, /, **named: Any) -> dict[str, Any]:
        self._follow_parts()
        return self._set(values, named)

    def _set(self, values: Mapping[str, ArrayLike] | None, named: Mapping[str, Any]) -> dict[str, Any]:
        changed = super().set(values, **named)
        for position, part in enumerate(self._settings["parts"]):
            if own := {
                name: changed[key] for name in part._values if (key := f"{position}.{name}") in changed
            }:
                part.set(own)
        self._seen = [part._values for part in self._settings["parts"]]
        return changed

    def _follow_edits(self) -> None:
        self._follow_parts()
        super()._follow_edits()

    def _follow_parts(self) -> None:
        parts, changes = self._settings["parts"], dict[str, Any]()
        for position, (part, seen) in enumerate(zip(parts, self._seen, strict=True)):
            part._follow_edits()
            if part._values is not seen:
                changes |= {
                    f"{position}.{k}": v for k, v in part._values.items() if not np.array_equal(v, seen[k])
                }
        if changes:
            self._set(changes, {})

    def _terms(self, values: Mapping[str, Any]) -> list[Term]:
        parts = self._settings["parts"]
        self._seen = [part._values for part in parts]
        return [
            replace(term, names=tuple(f"{position}.{name}" for name in term.names))
            for position, part in enumerate(parts)
            for term in part._model.terms
        ]

    def form(self) -> dict[str, Any]:
        forms = (part.form() for part in self._settings["parts"])
        return {
            f"{position}.{name}": value for position, form in enumerate(forms) for name, value in form.items()
        }


def _prefixed_ties(parts: Sequence[ModelCalculator]) -> list[Tie]:
    return [
        f"{position}.{tie}" if isinstance(tie, str) else [(f"{position}.{name}", at) for name, at in tie]
        for position, part in enumerate(parts)
        for tie in part._values.ties
    ]


def _prefixed(parts: Sequence[ModelCalculator]) -> dict[str, Any]:
    return {
        f"{position}.{name}": value
        for position, part in enumerate(parts)
        for name, value in part._values.items()
    }
