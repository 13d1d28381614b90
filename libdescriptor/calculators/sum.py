"""The sum of calculators, as `a + b` makes it."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np
from ase.data import chemical_symbols
from numpy.typing import ArrayLike

from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.compiler.kernels.execution import EXECUTION_OPTIONS, shared_by
from libdescriptor.engine.model import Model
from libdescriptor.engine.terms import Pairs, Term
from libdescriptor.errors import InputError
from libdescriptor.support.parameters import Tie


class Portion(NamedTuple):
    """How much of a part a sum takes, as `Term` has it."""

    scale: float
    pairs: Pairs | None

    def of(self, inner: Portion) -> Portion:
        known = [pairs for pairs in (self.pairs, inner.pairs) if pairs is not None]
        return Portion(self.scale * inner.scale, frozenset.intersection(*known) if known else None)


WHOLE = Portion(1.0, None)


class Sum(ModelCalculator):
    """Its parts share one neighbour list. It knows the elements that they all know, in the first's order.

    A part's parameters have its position before their names, as in "1.D". The parts are copies, so the
    calculators that were added stay as they are. A `device` or a `precision` that any of them has is the
    whole sum's.
    """

    def __init__(self, parts: Sequence[ModelCalculator]) -> None:
        check_parts(parts)
        # A part that knows every element has no order of its own.
        first = next((part for part in parts if part.species != chemical_symbols), parts[0])
        species = [symbol for symbol in first.species if all(symbol in part.species for part in parts)]
        if not species:
            listed = "; ".join(", ".join(part.species) for part in parts)
            raise InputError(
                f"every part of a sum must know an element for it to have any, but they know {listed}"
            )
        self._join(species, parts, [WHOLE] * len(parts))

    def _join(
        self,
        species: Sequence[str],
        parts: Sequence[ModelCalculator],
        shares: Sequence[Portion],
        **options: Any,
    ) -> None:
        copies = [copy.deepcopy(x) for part in parts for x in part.terms]
        for part in copies:
            part.reset()
        portions = [
            outer.of(Portion(*inner))
            for part, outer in zip(parts, shares, strict=True)
            for inner in (part._settings["portions"] if isinstance(part, Sum) else [WHOLE])
        ]
        uncovered = [
            (numbers, message)
            for part, (_, pairs) in zip(copies, portions, strict=True)
            for numbers, message in part._model.uncovered
            if pairs is None or _are_linked([chemical_symbols[z] for z in numbers], pairs)
        ]
        settings = {"parts": copies, "uncovered": uncovered, "ties": _prefixed_ties(copies)}
        defaults: dict[str, Any] = {
            "threads": next((part.threads for part in parts if part.threads is not None), None),
            "skin": max(part.skin for part in parts),
            "max_neighbors": max(part.max_neighbors for part in parts),
            **shared_by(part._model.execution for part in parts).chosen(),
        }
        settings["portions"] = list(map(tuple, portions))
        super().__init__(species, _prefixed(copies), settings, **defaults | options)
        self._share_execution()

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
        self._share_execution()
        self._seen = [part._values for part in self._settings["parts"]]
        return changed

    def _share_execution(self) -> None:
        execution = self._model.execution
        for part in self._settings["parts"]:
            if part._model.execution != execution:
                part._set_all({}, asdict(execution))

    def _follow_edits(self) -> None:
        self._follow_parts()
        super()._follow_edits()

    def _follow_parts(self) -> None:
        parts, changes = self._settings["parts"], dict[str, Any]()
        for position, (part, seen) in enumerate(zip(parts, self._seen, strict=True)):
            part._follow_edits()
            if part._model.execution != self._model.execution:
                changes |= {
                    k: getattr(part, k) for k in EXECUTION_OPTIONS if getattr(part, k) != getattr(self, k)
                }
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
            replace(_cut(term, portion), names=tuple(f"{position}.{name}" for name in term.names))
            for position, (part, portion) in enumerate(zip(parts, self._settings["portions"], strict=True))
            for term in part._model.terms
        ]

    def _snapshots(self) -> list[Model]:
        models = zip((part._snapshot() for part in self.terms), self._settings["portions"], strict=True)
        return [
            Model(self._species, model.named, [_cut(term, portion) for term in model.terms])
            for model, portion in models
        ]

    def form(self) -> dict[str, Any]:
        forms = (
            part.form() | {"species of the sum": self.species, "scale": scale, "pairs": sorted(pairs or ())}
            for part, (scale, pairs) in zip(self._settings["parts"], self._settings["portions"], strict=True)
        )
        return {
            f"{position}.{name}": value for position, form in enumerate(forms) for name, value in form.items()
        }


def check_parts(parts: Sequence[ModelCalculator]) -> None:
    for part in parts:
        if not isinstance(part, ModelCalculator) or type(part).calculate is not ModelCalculator.calculate:
            raise InputError(
                f"a {type(part).__name__} calculates in its own way, so it can't be a term of a sum: "
                "use ASE's SumCalculator"
            )


def _cut(term: Term, portion: tuple[float, Pairs | None]) -> Term:
    return replace(term, scale=portion[0], pairs=portion[1])


def _are_linked(symbols: Sequence[str], pairs: Pairs) -> bool:
    """Whether one of these can have all the others as neighbours."""
    return any(all(a == b or (a, b) in pairs for b in symbols) for a in symbols)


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
