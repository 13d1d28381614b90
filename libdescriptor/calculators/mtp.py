"""Moment tensor potentials."""

from __future__ import annotations

import itertools
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import sqrt
from typing import Any

from ase.data import atomic_numbers, chemical_symbols

from libdescriptor.calculators import polynomials
from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.calculators.polynomials import ONE, Polynomials
from libdescriptor.descriptors.tables import array, constants
from libdescriptor.engine.terms import Term
from libdescriptor.errors import InputError
from libdescriptor.formats import mtp
from libdescriptor.support.species import checked_symbols


class MTP(ModelCalculator):
    """The moment tensor potential of one of MLIP's `.mtp` files.

    Such a file names no elements, so `species` gives the chemical symbol of each type, from type 0 on.
    The parameters have the file's names: `scaling`, `min_dist`, `max_dist`, `radial_coeffs`, `species_coeffs`
    and `moment_coeffs`. The other options are `threads`, `skin` and `max_neighbors`.
    """

    def __init__(
        self, path: str | os.PathLike[str], species: Sequence[str] | None = None, **options: Any
    ) -> None:
        values, form = mtp.read(path)
        super().__init__(_in_order(species, form["types"], path), values, form, **options)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the current parameters as an `.mtp` file, with the types of the one that was read."""
        mtp.write(path, self.named(), self._settings)

    def _terms(self, values: Mapping[str, Any]) -> list[Term]:
        form, (_, _, functions, size) = self._settings, values["radial_coeffs"].shape
        degrees = [-1] * functions
        for mu, *powers in form["basic"]:
            degrees[mu] = max(degrees[mu], sum(powers))
        first = list(itertools.accumulate((_below_degree(x + 1) for x in degrees), initial=1))
        tables = polynomials.tables([_contractions(form, first)])
        own = constants(FUNCTIONS=functions, K=size, DEGREE=max(degrees), SCALARS=len(form["scalars"]))
        own += array("int", "FIRST_MOMENT", first) + _radial_basis(form["basis"], size)
        headers = {polynomials.HEADER: tables.text, "mtp_tables.hpp": own}
        return [
            self._shipped_term("learned/mtp.cpp", values, headers=headers, constants=tuple(tables.factors))
        ]


def _in_order(species: Sequence[str] | None, types: list[int], path: object) -> list[str]:
    """The symbols in the file's order. MLIP-3 may number its types in any way, as by atomic number."""
    symbols = [] if species is None else checked_symbols(species, "species")
    if len(symbols) != len(types):
        raise InputError(
            f"{path} names no elements, and has {len(types)} types: give `species` an element for each, "
            f"in the order of their numbers{f', and not {len(symbols)}' if symbols else ''}"
        )
    if {atomic_numbers[symbol] for symbol in symbols} == set(types):
        return [chemical_symbols[number] for number in types]
    return [symbols[sorted(types).index(number)] for number in types]


def _below_degree(degree: int) -> int:
    return degree * (degree + 1) * (degree + 2) // 6


def _contractions(form: Mapping[str, Any], first: list[int]) -> Polynomials:
    """`first` is the entry of each radial function's first moment."""
    energy = Polynomials(first[-1] - 1)
    entries = {
        moment: first[mu] + _below_degree(a + b + c) + (b + c) * (b + c + 1) // 2 + c
        for moment, (mu, a, b, c) in enumerate(form["basic"])
    }
    sums: defaultdict[int, defaultdict[tuple[int, int], float]] = defaultdict(lambda: defaultdict(float))

    def entry(moment: int) -> int:
        if moment not in entries:
            entries[moment] = energy.product([(a, b, factor) for (a, b), factor in sums[moment].items()])
        return entries[moment]

    for a, b, factor, moment in form["times"]:
        x, y = sorted((entry(a), entry(b)))
        sums[moment][x, y] += factor
    for index, moment in enumerate(form["scalars"]):
        # A scalar that no other one uses needs no entry of its own.
        terms = sums[moment] if moment not in entries and sums[moment] else {(ONE, entry(moment)): 1.0}
        for (x, y), factor in terms.items():
            energy.add(x, y, index, factor)
    return energy


def _radial_basis(name: str, size: int) -> str:
    if name == "RBShapeev":
        envelope, steps = "SHAPEEV", _shapeev(size)
    elif name == "RBTaylor":
        envelope, steps = "NONE", [(0.0, 1.0, 0.0), *[(1.0, 0.0, 0.0)] * size]
    else:
        envelope = "SQUARE" if name.startswith("RB") else "NONE"
        steps = [(0.0, 1.0, 0.0), (1.0, 0.0, 0.0), *[(2.0, 0.0, -1.0)] * size]
    flags = {"SCALED": name != "RBTaylor", "REPULSIVE": name.endswith("_repuls")}
    text = constants(**flags, WALL=name == "RBChebyshev_repuls")
    return text + f"constexpr Envelope ENVELOPE = {envelope};\n" + array("Step", "STEPS", steps[:size])


def _shapeev(size: int) -> list[tuple[float, float, float]]:
    """The recurrence of P_k / (k + 1), for Jacobi's P_k that are orthonormal under (1 - x)⁵ (1 + x) / 16."""

    def link(k: int) -> float:
        return sqrt(k * (k + 1) * (k + 5) * (k + 6) / ((2 * k + 5) * (2 * k + 7))) / (k + 3)

    steps = [
        (k, 6 * k / ((k + 2) * (k + 3)), (1 - k) * link(k - 1), (k + 1) * link(k)) for k in range(1, size)
    ]
    return [(0.0, sqrt(21) / 2, 0.0), *((a / norm, b / norm, c / norm) for a, b, c, norm in steps)]
