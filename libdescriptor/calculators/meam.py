"""The modified embedded-atom method."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.engine.terms import Term
from libdescriptor.formats import meam
from libdescriptor.formats.elements import Elements

_CONSTANTS = ("ibar", "atomic_number", "rank", "lattce", "nn2", "zbl", *meam.FLAGS)


class MEAM(ModelCalculator):
    """MEAM with first or second neighbours, from the words of LAMMPS's `pair_coeff`.

    `library_elements` are the library's labels, in the order that the parameter file counts them.

    The parameters are `beta` (S, 4), `t` (S, 3), `A` and `rho0` (S,); the symmetric `Ec`, `alpha`, `re`,
    `attrac`, `repuls` and `theta` (S, S); `Cmin` and `Cmax` (S, S, S); and `rc`, `delr` and `gsmooth_factor`.

    `elements` is a list that picks some of those elements, or a dictionary such as {"Ni": "Ni4"} for
    labels that leave a doubt. The other options are `threads`, `skin` and `max_neighbors`.
    """

    def __init__(
        self,
        library: str | os.PathLike[str],
        library_elements: Sequence[str],
        parameter_file: str | os.PathLike[str] | None = None,
        elements: Elements = None,
        **options: Any,
    ) -> None:
        species, values, settings = meam.read_meam(library, library_elements, parameter_file, elements)
        screens = [
            [(name, (i, j, k)), (name, (j, i, k))]
            for name in ("Cmin", "Cmax")
            for i, j, k in np.ndindex(values[name].shape)
            if i < j
        ]
        super().__init__(species, values, settings | {"ties": [*meam.PAIRS, *screens]}, **options)

    def write(self, path: str | os.PathLike[str], library: str | os.PathLike[str] | None = None) -> None:
        """Write a parameter file and its library, which for "new.meam" is by default "new.library.meam".

        The parameter file's second line is the `pair_coeff` that reads them.
        """
        settings = {name: value for name, value in self._settings.items() if name != "ties"}
        meam.write_meam(path, library, meam.Model(self.species, dict(self.named()), settings))

    def _terms(self, values: Mapping[str, Any]) -> list[Term]:
        constants = tuple(float(x) for name in _CONSTANTS for x in np.ravel(self._settings[name]))
        return [self._shipped_term("classical/meam.cpp", values, constants=constants)]
