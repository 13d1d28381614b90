"""What a fit must keep true of a calculator's parameters, so that its file gives our forces in LAMMPS."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.calculators.sum import Sum
from libdescriptor.errors import InputError
from libdescriptor.formats.ties import for_lammps
from libdescriptor.formats.triplet_styles import Style, first_fault
from libdescriptor.support.parameters import Entry

Pair = tuple[Entry, Entry]

# By family: the columns that the entries i j j and j i i share, and those that i j k and i k j do.
_SHARED = {
    "sw": ("sigma a B p q tol epsilon A", "costheta0 epsilon lambda"),
    "tersoff": ("R D lambda1 ZBLcut ZBLexpscale A c0", ""),
    "vashishta": ("H eta lambda1 D lambda4 W rc", "B C costheta0"),
    "edip": ("", "lambda eta mu Q0 u1 u2 u3 u4"),
}
# A writer can take the mean of two such factors. So where they differ at the start, they stay apart.
_FACTORS = {"epsilon", "A", "lambda", "c0", "H", "W", "Z_i", "Z_j", "zbl.Z_i", "zbl.Z_j"}


class FileRules:
    """`ties` are pairs of entries that are one number, and `least` has lower bounds by name."""

    def __init__(self, calc: ModelCalculator) -> None:
        self.ties: list[Pair] = []
        self.least: dict[str, float] = {}
        self._tables: list[tuple[str, Style, list[str]]] = []
        for position, part in enumerate(calc.terms):
            prefix, values = f"{position}." if isinstance(calc, Sum) else "", part.named()
            pairs = list(_overlay(values))
            if style := getattr(part, "_style", None):
                self._tables.append((prefix, style, part.species))
                self.least |= {prefix + name: 0.0 for name in style.columns if name not in style.signed}
                if style.name == "tersoff/zbl":
                    self.least |= {prefix + "Z_i": 1.0, prefix + "Z_j": 1.0}
                pairs += _twins(style, values, len(part.species))
            for (a, i), (b, j) in pairs:
                if a not in _FACTORS or np.asarray(values[a])[i] == np.asarray(values[b])[j]:
                    self.ties.append(((prefix + a, i), (prefix + b, j)))

    def fault(self, values: Mapping[str, Any]) -> str | None:
        """Why no file could hold these values, if that is so."""
        for prefix, style, species in self._tables:
            columns = {name: np.reshape(values[prefix + name], (len(species),) * 3) for name in style.columns}
            if found := first_fault(style, columns):
                return found.message
            try:
                for_lammps(style.name, species, columns)
            except InputError as error:
                return str(error)
        return None


def _twins(style: Style, values: Mapping[str, Any], count: int) -> Iterator[Pair]:
    pairs, angles = (
        [x for x in names.split() if x in values] for names in _SHARED[style.name.partition("/")[0]]
    )
    for i, j in itertools.product(range(count), repeat=2):
        one, other = ((i, j, j), (j, i, i)) if count > 1 else ((), ())
        yield from (((name, one), (name, other)) for name in pairs)
        if "Z_i" in values:
            # Some files give the two charges in the same order in both entries.
            crossed = np.asarray(values["Z_i"])[one] == np.asarray(values["Z_j"])[other]
            yield ("Z_i", one), ("Z_j" if crossed else "Z_i", other)
            yield ("Z_j", one), ("Z_i" if crossed else "Z_j", other)
        # With tol, gamma has a say in the pair's range.
        if style.name == "sw" and np.asarray(values["tol"])[one] > 0:
            gammas = np.asarray(values["gamma"])
            if gammas[one] == gammas[other]:
                yield ("gamma", one), ("gamma", other)
        for k in range(j):
            yield from (((name, (i, j, k)), (name, (i, k, j))) for name in angles)


def _overlay(values: Mapping[str, Any]) -> Iterator[Pair]:
    """SNAP's ZBL has one pair of charges for two elements."""
    for index in np.ndindex(np.shape(values["zbl.Z_i"])) if "zbl.Z_i" in values else ():
        yield ("zbl.Z_i", index), ("zbl.Z_j", index[::-1])
