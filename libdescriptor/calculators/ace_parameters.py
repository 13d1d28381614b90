"""An ACE file's numbers as named parameters, and back."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from libdescriptor.support.arrays import Floats

_OF_EMBEDDINGS = ("rho_core_cutoff", "drho_core_cutoff")
_OF_BONDS = ("rcut", "dcut", "radparameters", "prehc", "lambdahc", "rcut_in", "dcut_in")  # As in ace.cpp.


class Invariant(NamedTuple):
    """Functions of the file whose sum no rotation changes. Its `ctildes` are `shape` × `coefficients`."""

    center: int
    functions: list[dict[str, Any]]
    ctildes: Floats  # (terms, densities)
    coefficients: Floats
    shape: Floats


def is_julia(model: Mapping[str, Any]) -> bool:
    return "maxn" in model["bonds"][0][0]


def invariants(model: Mapping[str, Any]) -> Iterator[Invariant]:
    """Most programs write a function for each. ACE.jl writes one for each term."""
    for center, functions in enumerate(model["functions"]):
        groups = defaultdict(list)
        for index, x in enumerate(functions):
            is_term = len(x["ms_combs"]) == len(x["ls"]) and any(x["ls"])
            groups[tuple(sorted(zip(x["mus"], x["ns"], x["ls"], strict=True))) if is_term else index].append(
                x
            )
        for group in groups.values():
            ctildes = np.reshape(
                [c for x in group for c in x["ctildes"]], (-1, model["embeddings"][center]["ndensity"])
            )
            if len(ctildes):
                yield Invariant(center, group, ctildes, *_factored(ctildes))


def _factored(ctildes: Floats) -> tuple[Floats, Floats]:
    """A density that lacks this invariant takes its shape from one that has it."""
    if len(ctildes) == 1:
        return ctildes[0], np.ones_like(ctildes)
    largest = ctildes[np.abs(ctildes).argmax(axis=0), range(ctildes.shape[1])]
    shape = ctildes / np.where(largest == 0, 1, largest)
    return largest, np.where(largest == 0, shape[:, [np.abs(largest).argmax()]], shape)


def radial_counts(model: Mapping[str, Any]) -> list[int]:
    """For each l, the highest n that any product has."""
    counts: defaultdict[int, int] = defaultdict(int)
    for x in (x for functions in model["functions"] for x in functions if len(x["ns"]) > 1):
        for n, l in zip(x["ns"], x["ls"], strict=True):
            counts[l] = max(counts[l], n)
    return [counts[l] for l in range(max(counts, default=0) + 1)]


def basis_size(model: Mapping[str, Any]) -> int:
    sizes = [bond.get("maxn") or bond["nradbasemax"] for row in model["bonds"] for bond in row]
    return max(1, *sizes, *(x["ns"][0] for own in model["functions"] for x in own if len(x["ns"]) == 1))


def values_of(model: Mapping[str, Any]) -> dict[str, Any]:
    rows = [x.coefficients for x in invariants(model)]
    coefficients = np.zeros((max(len(rows), 1), max(x["ndensity"] for x in model["embeddings"])))
    for row, own in zip(coefficients, rows, strict=False):
        row[: len(own)] = own
    values: dict[str, Any] = {"coefficients": coefficients}
    if "polypairpot" in model:
        values["pair_coefficients"] = model["polypairpot"]["coefficients"]
    if not is_julia(model) and _is_fitted(radial := _radcoefficients(model), radial_counts(model)):
        values["radcoefficients"] = radial
    values |= {"E0": model["E0"]} | {name: [x[name] for x in model["embeddings"]] for name in _OF_EMBEDDINGS}
    for name in () if is_julia(model) else _OF_BONDS:
        values[name] = [[np.ravel(bond[name])[0] for bond in row] for row in model["bonds"]]
    return values


def _radcoefficients(model: Mapping[str, Any]) -> Floats:
    """Bonds with fewer functions than others get zeros, as in LAMMPS."""
    bonds, counts = [bond for row in model["bonds"] for bond in row], radial_counts(model)
    radials = max(1, *counts, *(bond["nradmax"] for bond in bonds))
    degrees = max(len(counts), *(bond["lmax"] + 1 for bond in bonds))
    padded = np.zeros((len(bonds), radials, degrees, basis_size(model)))
    for block, bond in zip(padded, bonds, strict=True):
        if np.size(own := bond["radcoefficients"]):
            block[tuple(map(slice, np.shape(own)))] = own
    return padded.reshape(len(model["bonds"]), -1, *padded.shape[1:])


def _is_fitted(radial: Floats, counts: list[int]) -> bool:
    size = radial.shape[-1]
    return any(n > size or (radial[:, :, :n, l] != np.eye(n, size)).any() for l, n in enumerate(counts))


def with_values(model: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of the model. What has not changed keeps its last bit."""
    new = copy.deepcopy(dict(model)) | {"E0": values["E0"].tolist()}
    for x, row in zip(list(invariants(new)), values["coefficients"], strict=False):
        row = row[: len(x.coefficients)]
        ctildes = np.where(row == x.coefficients, x.ctildes, x.shape * row)
        for function, own in zip(x.functions, ctildes.reshape(len(x.functions), -1), strict=True):
            function["ctildes"] = own.tolist()
    for a, embedding in enumerate(new["embeddings"]):
        embedding.update({name: float(values[name][a]) for name in _OF_EMBEDDINGS})
    if "polypairpot" in new:
        new["polypairpot"]["coefficients"] = values["pair_coefficients"].tolist()
    for a, b in () if is_julia(new) else np.ndindex(values["rcut"].shape):
        bond = new["bonds"][a][b]
        numbers = {name: float(values[name][a, b]) for name in _OF_BONDS}
        bond.update(numbers, radparameters=[numbers["radparameters"], *bond["radparameters"][1:]])
        if "radcoefficients" in values:
            block, shape = (
                values["radcoefficients"][a, b],
                (bond["nradmax"], bond["lmax"] + 1, bond["nradbasemax"]),
            )
            # With some elements left out, the others' bonds may be narrower than the functions that remain.
            widest = [
                max(x[name] for row in new["bonds"] for x in row)
                for name in ("nradmax", "lmax", "nradbasemax")
            ]
            is_short = np.less(np.add(widest, (0, 1, 0)), block.shape).any()
            if is_short or np.count_nonzero(block[tuple(map(slice, shape))]) < np.count_nonzero(block):
                shape = block.shape
            bond.update(nradmax=shape[0], lmax=shape[1] - 1, nradbasemax=shape[2])
            bond["radcoefficients"] = block[tuple(map(slice, shape))].tolist()
    return new
