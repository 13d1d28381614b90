"""Coulomb's law between fixed charges."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from ase.data import chemical_symbols
from numpy.typing import ArrayLike

from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.compiler.kernels.sources import read_source
from libdescriptor.engine.coulomb.split import METHODS
from libdescriptor.engine.terms import Law, Term
from libdescriptor.errors import InputError
from libdescriptor.support.arrays import finite
from libdescriptor.support.parameters import named_values, real_array, unknown_name
from libdescriptor.support.shipped import POTENTIALS
from libdescriptor.support.species import checked_symbols


class Coulomb(ModelCalculator):
    """The energy of point charges, with no cutoff, in a crystal, a slab, a wire or a molecule.

    `charges`, in units of the proton's, is a dictionary by species or an array by atom. It becomes the
    parameter "charges". With none they are the atoms' own `get_initial_charges()`.

    `accuracy` bounds the root-mean-square error of the forces, relative to the force between two unit charges
    1 Å apart. `method` is "ewald" or "mesh" to overrule the choice by cost. The other options are `threads`,
    `skin` and `max_neighbors`.
    """

    def __init__(
        self,
        charges: Mapping[str, float] | ArrayLike | None = None,
        accuracy: float = 1e-6,
        *,
        method: str = "auto",
        **options: Any,
    ) -> None:
        if not 0 < (accuracy := float(finite(accuracy, "accuracy"))) < 1:
            raise InputError(f"accuracy must lie between 0 and 1, as 1e-6 does, but is {accuracy}")
        if not isinstance(method, str) or method not in METHODS:
            raise unknown_name(method, METHODS, "method")
        species, values, source = list(chemical_symbols), {}, "structure"
        if isinstance(charges, Mapping):
            species, source = checked_symbols(list(charges), "charges"), "species"
            values["charges"] = np.array([finite(q, f"the charge of {name}") for name, q in charges.items()])
        elif charges is not None:
            values["charges"], source = real_array(charges, "charges"), "atoms"
            if values["charges"].ndim != 1:
                raise InputError(
                    "charges must be a dictionary by species, or an array with a number for each atom, "
                    f"but has shape {values['charges'].shape}"
                )
        super().__init__(
            species, values, {"charges": source, "accuracy": accuracy, "method": method}, **options
        )

    @property
    def accuracy(self) -> float:
        return self._settings["accuracy"]

    def set(self, values: Mapping[str, Any] | None = None, /, **named: Any) -> dict[str, Any]:
        """Charges by species may be given as a dictionary here too, which need not name them all."""
        changes = named_values(values, "the changes") | named
        if "accuracy" in changes or "method" in changes:
            raise InputError("accuracy and method are fixed: make another Coulomb")
        if isinstance(given := changes.get("charges"), Mapping) and self._settings["charges"] == "species":
            for symbol in given.keys() - set(self._species):
                raise unknown_name(symbol, self._species, "species")
            self._follow_edits()
            changes["charges"] = list(
                {**dict(zip(self._species, self._values["charges"], strict=True)), **given}.values()
            )
        return super().set(changes)

    def todict(self, skip_default: bool = True) -> dict[str, Any]:
        known = super().todict() if self._settings["charges"] == "species" else {}
        return known | {"accuracy": self.accuracy}

    def _terms(self, values: Mapping[str, Any]) -> list[Term]:
        pairs, routines = (
            read_source(POTENTIALS / "coulomb" / file, entry="energy", species=1, outputs=1, parameters=0)
            for file in ("real_space.cpp", "long_range.cpp")
        )
        law = Law(routines, **{name: self._settings[name] for name in ("charges", "accuracy", "method")})
        return [Term(pairs, self._species, tuple(values), kind="long range", long_range=law)]
