"""The charges of LAMMPS's `coul/long` and `coul/dsf` styles. `from_lammps` makes them."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.calculators.coulomb import Coulomb
from libdescriptor.compiler.kernels.sources import read_source
from libdescriptor.engine.terms import Law, Term
from libdescriptor.formats.pair_coefficients import Symbols
from libdescriptor.formats.script_writer import Listing
from libdescriptor.support.shipped import POTENTIALS

_DAMPED = "coulomb/damped.cpp"
_STRENGTH = 14.399645  # e² / 4πε₀ in eV Å, as LAMMPS rounds it.


class LongCoulomb(Coulomb):
    """Elements that `charges` leaves out have the atoms' own. Those `apart` must not both have any.

    `reach` is LAMMPS's cutoff of the near part, which is only written back.
    """

    def __init__(
        self,
        species: Sequence[str],
        charges: Mapping[str, float],
        accuracy: float,
        reach: float,
        apart: Collection[Symbols],
    ) -> None:
        values = _by_species(species, charges)
        settings = {"charges": "species" if values else "structure", "accuracy": accuracy, "method": "auto"}
        more = {"fixed": {} if values else dict(charges), "apart": sorted(apart), "reach": reach}
        ModelCalculator.__init__(self, species, values, settings | more)

    def listing(self, stem: str) -> Listing:
        rows: dict[Symbols, list[Any]] = {(a, b): [] for a in self._species for b in self._species}
        return Listing(
            "coul/long", [self._settings["reach"]], rows, charges=_charges(self), accuracy=self.accuracy
        )

    def _terms(self, values: Mapping[str, Any]) -> list[Term]:
        (term,) = super()._terms(values)
        assert term.long_range
        fixed, apart = tuple(self._settings["fixed"].items()), tuple(self._settings["apart"])
        return [replace(term, long_range=replace(term.long_range, fixed=fixed, apart=apart))]


class DampedCoulomb(ModelCalculator):
    """`coul/dsf`. With a charge for each element, the parameters are `charges`, `alpha` and `cutoff`.

    Otherwise it has none, and since no sum can cut such a term, it takes its `scale` and `pairs` itself.
    """

    def __init__(
        self,
        species: Sequence[str],
        charges: Mapping[str, float],
        alpha: float,
        cutoff: float,
        scale: float = 1.0,
        pairs: Collection[Symbols] = (),
    ) -> None:
        damping = {"alpha": alpha, "cutoff": cutoff}
        if values := _by_species(species, charges):
            super().__init__(species, values | damping, {})
        else:
            super().__init__(
                species, {}, damping | {"fixed": dict(charges), "scale": scale, "pairs": sorted(pairs)}
            )

    def listing(self, stem: str) -> Listing:
        known = {
            "scale": 1.0,
            "pairs": itertools.product(self._species, repeat=2),
            **self._settings,
            **self.named(),
        }
        rows: dict[Symbols, list[Any]] = {pair: [] for pair in known["pairs"]}
        return Listing(
            "coul/dsf", [known["alpha"], known["cutoff"]], rows, known["scale"], charges=_charges(self)
        )

    def _terms(self, values: Mapping[str, Any]) -> list[Term]:
        species, known = self._species, self._settings
        if values:
            nowhere = ((0.0,) * len(species),) * len(species)
            return [
                self._shipped_term(_DAMPED, values, constants=(_STRENGTH,), kind="pair"),
                self._shipped_term(
                    _DAMPED, values, constants=(_STRENGTH,), macros={"SELF": 1}, cutoffs=nowhere
                ),
            ]
        pairs, own = (
            read_source(
                POTENTIALS / _DAMPED, entry="energy", species=1, outputs=1, parameters=count, macros=macros
            )
            for count, macros in ((3, {}), (4, {"SELF": 1}))
        )
        damping = known["alpha"], known["cutoff"], _STRENGTH * known["scale"]
        law = Law(own, "structure", 0.0, "damped", tuple(known["fixed"].items()), damping=damping)
        cutoffs = tuple(tuple(known["cutoff"] * ((a, b) in known["pairs"]) for b in species) for a in species)
        return [Term(pairs, species, (), kind="long range", cutoffs=cutoffs, long_range=law)]


def _by_species(species: Sequence[str], charges: Mapping[str, float]) -> dict[str, Any]:
    return {"charges": [charges[symbol] for symbol in species]} if len(charges) == len(species) else {}


def _charges(calculator: ModelCalculator) -> dict[str, float]:
    if "charges" not in calculator.named():
        return calculator.form()["fixed"]
    return dict(zip(calculator.species, calculator.named()["charges"].tolist(), strict=True))
