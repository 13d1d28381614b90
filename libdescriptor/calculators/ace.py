"""Potentials of the atomic cluster expansion."""

from __future__ import annotations

import os
from collections.abc import Mapping
from math import pi, prod, sqrt
from typing import Any

import numpy as np
from ase.data import atomic_numbers

from libdescriptor.calculators import polynomials
from libdescriptor.calculators.ace_parameters import (
    basis_size,
    invariants,
    is_julia,
    radial_counts,
    values_of,
    with_values,
)
from libdescriptor.calculators.ace_products import Products
from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.descriptors.coupling import harmonic_norms
from libdescriptor.descriptors.tables import array, constants
from libdescriptor.engine.terms import Term
from libdescriptor.errors import FileFormatError
from libdescriptor.formats import ace
from libdescriptor.formats.elements import Elements, choose_labels
from libdescriptor.support.arrays import Floats

_TILE = 6  # So many harmonics and their adjoints fit in sixteen registers.


class ACE(ModelCalculator):
    """The atomic cluster expansion of a `.yace` or `.ace` file, as `pair_style pace` runs it.

    `coefficients` has a row for each invariant, and a column for each density. The other parameters have the
    file's names, as `radcoefficients`, `E0` and `rcut` do.

    `elements` is a list that picks some of the file's elements, or a dictionary such as {"Cu": "Cu1"} for
    labels that aren't chemical symbols. The other options are `threads`, `skin` and `max_neighbors`.
    """

    def __init__(self, path: str | os.PathLike[str], elements: Elements = None, **options: Any) -> None:
        whole = ace.read(path)
        labels = choose_labels(whole["elements"], elements, path)
        model = ace.select(whole, [whole["elements"].index(label) for label in labels.values()])
        if not any(model["functions"]):
            raise FileFormatError(f"{path} has no functions for {', '.join(labels)}")
        super().__init__(list(labels), values_of(model), model, **options)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the current parameters. The ending `.yace` or `.ace` picks the layout, or else it stays."""
        ace.write(path, with_values(self._settings, self.named()))

    def _terms(self, values: Mapping[str, Any]) -> list[Term]:
        model, is_fitted = self._settings, "radcoefficients" in values
        counts, size = radial_counts(model), basis_size(model)
        if is_julia(model):
            file, functions, own = "learned/ace_jl.cpp", size, ""
            macros = {"PAIR_SIZE": model["polypairpot"]["maxn"] if "polypairpot" in model else 0}
        else:
            file, macros = "learned/ace.cpp", {"FITTED_RADIALS": int(is_fitted)}
            functions, own = _radial_tables(model, self._species, counts, values)
        used = [
            functions if is_fitted or l == 0 else n and n + functions - size for l, n in enumerate(counts)
        ]
        own += _shapes(
            counts, [x if n or l == 0 else 0 for l, (n, x) in enumerate(zip(counts, used, strict=True))]
        )
        shared, pairs, numbers = _expansion(model, counts, values["coefficients"].shape[1])
        own += pairs + constants(
            FUNCTIONS=len(values["coefficients"]), DENSITIES=values["coefficients"].shape[1]
        )
        own += array("bool", "IS_SHIFTED", [x["npoti"].endswith("Scaled") for x in model["embeddings"]])
        headers = {polynomials.HEADER: shared, "ace_tables.hpp": own}
        numbers = [*(_julia_bases(model) if is_julia(model) else ()), *numbers]
        return [self._shipped_term(file, values, macros=macros, headers=headers, constants=tuple(numbers))]


def _shapes(counts: list[int], functions: list[int]) -> str:
    """From the numbers of n and of h for each l."""
    degrees, size, rows = [], 0, 0
    for l, (radials, used) in enumerate(zip(counts, functions, strict=True)):
        degrees.append((radials, used, size, rows))
        size, rows = size + radials * (2 * l + 1), rows + radials
    by_lm = [used for l, used in enumerate(functions) for _ in range(2 * l + 1)]
    parts = np.array_split(np.arange(len(by_lm)), -(-len(by_lm) // _TILE))
    tiles = [(int(part[0]), len(part), max(by_lm[lm] for lm in part)) for part in parts]
    text = constants(L=len(counts), H=functions[0], A_SIZE=size, ROWS=max(rows, 1))
    return text + array("Degree", "DEGREES", degrees) + array("Tile", "TILES", tiles)


def _expansion(model: Mapping[str, Any], counts: list[int], densities: int) -> tuple[str, str, list[float]]:
    """The tables of the polynomials, those of the terms of rank 1, and the kernel's `Constants`."""
    species = range(len(model["elements"]))
    centres, zero_of = [0], {}
    for key in ((b, n + 1, l) for b in species for l, count in enumerate(counts) for n in range(count)):
        zero_of[key] = len(centres) + key[2]
        centres += [zero_of[key]] * (2 * key[2] + 1)
    # Y_00 is 1, and the phase is Condon and Shortley's.
    norms = [
        {m: x * sqrt((2 if m else 4) * pi) * (-1) ** max(m, 0) for m, x in enumerate(harmonic_norms(l), -l)}
        for l in range(len(counts))
    ]
    terms: list[list[Any]] = [[] for _ in species]
    pairs: list[tuple[int, ...]] = []
    pair_factors = []
    for index, invariant in enumerate(invariants(model)):
        padded = np.zeros((len(invariant.shape), densities))
        padded[:, : invariant.shape.shape[1]] = invariant.shape
        shapes = iter(padded)
        for x in invariant.functions:
            if (rank := len(x["ns"])) == 1:
                pairs.append((len(pairs), invariant.center, x["mus"][0], x["ns"][0] - 1, index))
                pair_factors.append(next(shapes))
                continue
            zeros = [zero_of[key] for key in zip(x["mus"], x["ns"], x["ls"], strict=True)]
            for start in range(0, len(x["ms_combs"]), rank):
                ms = x["ms_combs"][start : start + rank]
                norm = prod(norms[l][m] for l, m in zip(x["ls"], ms, strict=True))
                factors = tuple(sorted(zero + m for zero, m in zip(zeros, ms, strict=True)))
                terms[invariant.center].append((factors, index, norm * next(shapes)))
    products = [Products(centres) for _ in species]
    for own, own_terms in zip(products, terms, strict=True):
        own.add(own_terms)
    tables = polynomials.tables([own.polynomials for own in products])

    embeddings = [
        x["FS_parameters"][: 2 * x["ndensity"]] + [0.0, 1.0] * (densities - x["ndensity"])
        for x in model["embeddings"]
    ]
    none = [np.zeros(densities)]  # C++ has no empty arrays.
    numbers = np.concatenate(
        [np.ravel(x) for x in (embeddings, tables.factors or none, pair_factors or none)]
    )
    text = constants(PAIR_SHARE_COUNT=max(len(pairs), 1)) + array("PairShare", "PAIR_SHARES", pairs)
    return tables.text, text, numbers.tolist()


def _radial_tables(
    model: Mapping[str, Any], symbols: tuple[str, ...], counts: list[int], values: Mapping[str, Any]
) -> tuple[int, str]:
    """How many functions h span the radial bases, and the tables of ace.cpp."""
    bases = [[ace.BASES.index(x["radbasename"].removeprefix("TEST_")) for x in row] for row in model["bonds"]]
    kinds, size = {kind for row in bases for kind in row}, basis_size(model)
    functions = size if kinds == {ace.BASES.index("ChebExpCos")} else size + 1
    to_h = np.concatenate([_in_terms_of_h(name, size)[:, :functions] for name in ace.BASES])
    rows = [(n, l) for l, count in enumerate(counts) for n in range(count)]
    text = constants(K=size, HAS_BASIS=sum(1 << kind for kind in kinds))
    if "radcoefficients" in values:
        text += constants(N_MAX=values["radcoefficients"].shape[2], L_FILE=values["radcoefficients"].shape[3])
    text += f"constexpr Core CORE = Core({ace.CORES.index(model['bonds'][0][0]['inner_cutoff_type'])});\n"
    text += array("int", "BASES", bases, len(bases)) + array("double", "TO_H", to_h.tolist(), functions)
    text += array("int", "ROW_N", [n for n, _ in rows]) + array("int", "ROW_L", [l for _, l in rows])
    return functions, text + array("double", "CHARGES", [atomic_numbers[symbol] for symbol in symbols])


def _in_terms_of_h(basis: str, size: int) -> Floats:
    """Row k is g_k. Each h_i is T_i(x) times an envelope, or sin((i + 1) π r / rcut) / (r √rcut)."""
    h = np.eye(size + 1)
    if basis == "ChebExpCos":
        return np.vstack([h[0], (h[0] - h[1:size]) / 2])
    if basis != "SBessel":
        return (h[0] - h[1:]) / 2
    # Kocer, Mason and Erturk, J. Chem. Phys. 150, 154102 (2019).
    g, d = [np.zeros(size + 1)], 1.0
    for n in range(size):
        f = (-1) ** n * sqrt(2 / ((n + 1) ** 2 + (n + 2) ** 2)) * ((n + 2) * h[n] + (n + 1) * h[n + 1])
        ratio = (n * (n + 2)) ** 2 / (4 * (n + 1) ** 4 + 1) / d
        d = 1 - ratio
        g.append((f + sqrt(ratio) * g[-1]) / sqrt(d))
    return np.array(g[1:])


def _julia_bases(model: Mapping[str, Any]) -> list[float]:
    """The struct `Bases` of ace_jl.cpp."""
    bases = [bond for row in model["bonds"] for bond in row] + (
        [model["polypairpot"]] if "polypairpot" in model else []
    )
    numbers = [max(basis["rcut"] for basis in bases)]
    for basis in bases:
        numbers += [float(basis[name]) for name in ("p", "r0", "xl", "xr", "pl", "pr")]
        numbers += [x for name in "ABC" for x in basis["recursion_coefficients"][name]]
    walls = [wall for row in model["reppot"]["coefficients"] for wall in row] if "reppot" in model else []
    return numbers + [wall[name] for wall in walls for name in ("ri", "e0", "A", "B")]
