"""Stillinger–Weber and Tersoff: the potentials with a row of parameters for each triplet of elements."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from ase.data import atomic_numbers

from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.engine.terms import Term
from libdescriptor.formats import triplets
from libdescriptor.formats.elements import Elements
from libdescriptor.support.arrays import Floats
from libdescriptor.support.parameters import Parameters
from libdescriptor.support.shipped import POTENTIALS


class _ThreeBody(ModelCalculator):
    _style: ClassVar[triplets.Style]

    def __init__(self, path: str | os.PathLike[str], elements: Elements = None, **options: Any) -> None:
        table = triplets.read(path, self._style, elements)
        columns = table.columns if len(table.species) > 1 else {k: v.item() for k, v in table.columns.items()}
        uncovered = [
            ([atomic_numbers[s] for s in group], f"{table.name} has no entries for {' with '.join(group)}")
            for group in table.uncovered
        ]
        super().__init__(table.species, columns, {"uncovered": uncovered}, **options)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the current parameters as a LAMMPS file in metal units, labelled by chemical symbol.

        The file gives the same forces in LAMMPS. Where none could, the error says which entries to tie.
        """
        self._follow_edits()
        uncovered = [
            tuple(symbol for symbol in self._species if atomic_numbers[symbol] in numbers)
            for numbers, _ in self._settings["uncovered"]
        ]
        triplets.write(
            path, self._style, triplets.Table("", self.species, self._cubes(self._values), uncovered)
        )

    def _cubes(self, values: Parameters) -> dict[str, Floats]:
        return {name: np.reshape(values[name], (len(self._species),) * 3) for name in self._style.columns}

    def _terms(self, values: Mapping[str, Any]) -> list[Term]:
        return [self._shipped_term(f"classical/{self._style.name}.cpp", values)]


class EnzymeSW(_ThreeBody):
    """The Stillinger–Weber potential of a LAMMPS `.sw` file, by default the original one for silicon.

    `elements` is a list that picks some of the file's elements, or a dictionary such as {"Si": "Si(D)"} for
    labels that aren't chemical symbols. The other options are `threads`, `skin` and `max_neighbors`.
    """

    _style = triplets.SW

    def __init__(
        self, path: str | os.PathLike[str] | None = None, elements: Elements = None, **options: Any
    ) -> None:
        super().__init__(POTENTIALS / "classical" / "Si.sw" if path is None else path, elements, **options)


class Tersoff(_ThreeBody):
    """The Tersoff potential of a LAMMPS `.tersoff` file.

    `elements` is a list that picks some of the file's elements, or a dictionary such as {"Si": "Si(D)"} for
    labels that aren't chemical symbols. The other options are `threads`, `skin` and `max_neighbors`.
    """

    _style = triplets.TERSOFF
