"""The potentials with a row of parameters for each triplet of elements."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from ase.data import atomic_numbers

from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.engine.terms import Term
from libdescriptor.formats import triplet_styles, triplets
from libdescriptor.formats.elements import Elements
from libdescriptor.support.arrays import Floats
from libdescriptor.support.parameters import Parameters, unknown_name
from libdescriptor.support.shipped import POTENTIALS

# By style: the file and the macros of its kernel.
_TERSOFF_KERNELS: dict[str, tuple[str, dict[str, int]]] = {
    "tersoff": ("tersoff", {}),
    "tersoff/zbl": ("tersoff", {"ZBL": 1}),
    "tersoff/mod": ("tersoff_mod", {}),
    "tersoff/mod/c": ("tersoff_mod", {"OFFSET": 1}),
}


class _ThreeBody(ModelCalculator):
    @property
    def _style(self) -> triplet_styles.Style:
        """Each style has columns of its own, so the parameters' names tell it."""
        return _style_of(self._values)

    def _start(self, table: triplets.Table, **options: Any) -> None:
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
        return [self._shipped_term(f"classical/{_style_of(values).name}.cpp", values)]


def _style_of(values: Mapping[str, Any]) -> triplet_styles.Style:
    return next(style for style in triplet_styles.STYLES.values() if style.columns == tuple(values))


class EnzymeSW(_ThreeBody):
    """The Stillinger–Weber potential of a LAMMPS `.sw` file, by default the original one for silicon.

    `elements` is a list that picks some of the file's elements, or a dictionary such as {"Si": "Si(D)"} for
    labels that aren't chemical symbols. The other options are `threads`, `skin` and `max_neighbors`.
    """

    def __init__(
        self, path: str | os.PathLike[str] | None = None, elements: Elements = None, **options: Any
    ) -> None:
        path = POTENTIALS / "classical" / "Si.sw" if path is None else path
        self._start(triplets.read(path, triplet_styles.SW, elements), **options)


class Tersoff(_ThreeBody):
    """The potential of a LAMMPS file for `tersoff`, `tersoff/zbl`, `tersoff/mod` or `tersoff/mod/c`.

    Without a `style`, the file's content tells which, and failing that its ending.

    `elements` is a list that picks some of the file's elements, or a dictionary such as {"Si": "Si(D)"} for
    labels that aren't chemical symbols. The other options are `threads`, `skin` and `max_neighbors`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        elements: Elements = None,
        style: str | None = None,
        **options: Any,
    ) -> None:
        if style is not None and style not in list(_TERSOFF_KERNELS):
            raise unknown_name(style, _TERSOFF_KERNELS, "style")
        found = triplets.tersoff_style(path) if style is None else triplet_styles.STYLES[style]
        self._start(triplets.read(path, found, elements, stated=True), **options)

    @property
    def style(self) -> str:
        """The `pair_style` with which LAMMPS reads what `write` writes."""
        return self._style.name

    def _terms(self, values: Mapping[str, Any]) -> list[Term]:
        file, macros = _TERSOFF_KERNELS[_style_of(values).name]
        return [self._shipped_term(f"classical/{file}.cpp", values, macros=macros)]


class Vashishta(_ThreeBody):
    """The potential of a LAMMPS `.vashishta` file.

    `elements` is a list that picks some of the file's elements, or a dictionary such as {"Si": "Si1"} for
    labels that aren't chemical symbols. The other options are `threads`, `skin` and `max_neighbors`.
    """

    def __init__(self, path: str | os.PathLike[str], elements: Elements = None, **options: Any) -> None:
        self._start(triplets.read(path, triplet_styles.VASHISHTA, elements), **options)

    def _terms(self, values: Mapping[str, Any]) -> list[Term]:
        file = "classical/vashishta.cpp"
        return [
            self._shipped_term(file, values, kind="pair"),
            self._shipped_term(file, values, macros={"ANGLES": 1}),
        ]


class EDIP(_ThreeBody):
    """The environment-dependent interatomic potential of a LAMMPS file for `edip` or `edip/multi`.

    `elements` is a list that picks some of the file's elements, or a dictionary such as {"Si": "Si1"} for
    labels that aren't chemical symbols. The other options are `threads`, `skin` and `max_neighbors`.
    """

    def __init__(self, path: str | os.PathLike[str], elements: Elements = None, **options: Any) -> None:
        self._start(triplets.read(path, triplet_styles.EDIP, elements), **options)
