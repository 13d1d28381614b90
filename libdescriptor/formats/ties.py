"""What it takes for a written file of triplets to give our forces in LAMMPS.

Some terms have two entries: a pair's has i j j and j i i, and an angle's i j k and i k j. We take the mean of
the two energies, or for Vashishta and EDIP of the parameters. LAMMPS takes one, by the order of the atoms, so
in a file the two must agree.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from libdescriptor.errors import InputError
from libdescriptor.formats.triplet_styles import Fault
from libdescriptor.support.arrays import Floats

_ROUNDING = 1e-12
_MOST_LISTED = 12
_PRINTING = 1e-3  # How far a file's two entries for one number may differ.
# By style: the columns of a pair and of an angle whose two entries are averaged.
_AVERAGED = {
    "vashishta": (("H", "eta", "Z_i", "Z_j", "lambda1", "D", "lambda4", "W", "rc"), ("B", "C", "costheta0")),
    "edip": ((), ("lambda", "eta", "mu", "Q0", "u1", "u2", "u3", "u4")),
}

Index = tuple[int, int, int]


class _Term(NamedTuple):
    entries: tuple[Index, Index]
    factor: str  # The column that the energy is proportional to.
    shape: Sequence[str]  # The other columns that it depends on, apart from epsilon.


def _twins(style: str, columns: Mapping[str, Floats]) -> dict[str, Floats]:
    """For each averaged column, what the other entry of the same term holds."""
    pairs, angles = _AVERAGED.get(style, ((), ()))
    twins = {name: columns[name].transpose(0, 2, 1) for name in angles}
    for name in pairs:
        other = columns[{"Z_i": "Z_j", "Z_j": "Z_i"}.get(name, name)]
        twins[name] = np.where(
            np.eye(len(other), dtype=bool), np.einsum("jii->ij", other)[..., None], columns[name]
        )
    return twins


def unequal_twins(style: str, species: Sequence[str], columns: Mapping[str, Floats]) -> Fault | None:
    """The first number that a file gives twice, with two values whose mean isn't the mean of the energies."""
    twins = _twins(style, columns)
    if not twins:
        return None
    pairs, (strength, *_) = _AVERAGED[style]
    legs = np.einsum("ijj->ij", columns["r0" if pairs else "cutoffA"]) > 0
    angles = legs[:, :, None] & legs[:, None, :] & (columns[strength] + twins[strength] > 0)
    for name, twin in twins.items():
        differs = ~np.isclose(columns[name], twin, rtol=_PRINTING, atol=0)
        if name in ("Z_i", "Z_j"):  # Only their product counts.
            differs = ~np.isclose(columns["Z_i"] * columns["Z_j"], twins["Z_i"] * twins["Z_j"], _PRINTING, 0)
        if name not in (strength, "H", "D", "W") and (broken := differs & (name in pairs or angles)).any():
            i, j, k = index = tuple(np.argwhere(broken)[0])
            other = " ".join(species[n] for n in ((j, i, i) if name in pairs else (i, k, j)))
            message = f"{name} is {columns[name][index]:g} here, but {twin[index]:g} in the entry {other}"
            return Fault(index, name, f"{message}. LAMMPS would take either, by the order of the atoms")
    return None


def for_lammps(style: str, species: Sequence[str], given: Mapping[str, Floats]) -> dict[str, Floats]:
    """Columns for the same potential, on which no order of atoms has any bearing."""

    def named(index: Sequence[int]) -> str:
        return " ".join(species[i] for i in index)

    columns = {name: column.copy() for name, column in given.items()}
    if style in _AVERAGED:
        return columns | _averaged(style, given)
    for broken, reason in _sw_hazards(columns) if style == "sw" else _tersoff_hazards(columns):
        if broken.any():
            entry = named(np.argwhere(broken)[0])
            raise InputError(f"LAMMPS would give other forces with the entry {entry}: {reason}")

    epsilon = columns.get("epsilon", np.ones_like(columns["A"]))
    untied, shapes = [], dict(given)
    if "Z_i" in given:
        charges = given["Z_i"], given["Z_j"]
        shapes |= {"the larger Z": np.maximum(*charges), "the smaller Z": np.minimum(*charges)}
    for (a, b), factor, shape in _sw_terms(columns) if style == "sw" else _tersoff_terms(columns):
        first, second = (columns[factor][index] * epsilon[index] for index in (a, b))
        if first == second == 0:
            continue
        names = [x for x in shape if not math.isclose(shapes[x][a], shapes[x][b], rel_tol=_ROUNDING)]
        if names := names + ["epsilon"] * (0 in (epsilon[a], epsilon[b])):
            untied.append(f"{', '.join(names)} in {named(a)} {list(a)} and {named(b)} {list(b)}")
        elif first != second:  # The mean of two such terms is one of the same shape.
            for index in (a, b):
                columns[factor][index] = (first + second) / 2 / epsilon[index]
    if untied:
        more = [f"and {len(untied) - _MOST_LISTED} more"] * (len(untied) > _MOST_LISTED)
        raise InputError(
            "LAMMPS would give other forces: where we take the mean of two entries, it takes one, by the "
            "order of the atoms. Tie these parameters, so that they are equal:\n  "
            + "\n  ".join(untied[:_MOST_LISTED] + more)
        )
    return columns


def _averaged(style: str, columns: Mapping[str, Floats]) -> dict[str, Floats]:
    twins = _twins(style, columns)
    means = {name: (columns[name] + twin) / 2 for name, twin in twins.items()}
    if "Z_i" in means:  # The kernel takes the mean of their product.
        product = (columns["Z_i"] * columns["Z_j"] + twins["Z_i"] * twins["Z_j"]) / 2
        agree = columns["Z_i"] * columns["Z_j"] == product
        means["Z_i"] = np.where(agree, columns["Z_i"], np.sqrt(np.abs(product)))
        means["Z_j"] = np.where(agree, columns["Z_j"], np.sqrt(np.abs(product)) * np.sign(product))
    return means


def _sw_terms(columns: Mapping[str, Floats]) -> Iterator[_Term]:
    ranged = np.einsum("ijj->ij", columns["a"] * columns["sigma"]) > 0
    for j, k in itertools.combinations(range(len(ranged)), 2):
        pair = (j, k, k), (k, j, j)
        # The range that tol leaves depends on gamma, below 1.
        trimmed = any(columns["tol"][index] > 0 and columns["gamma"][index] < 1 for index in pair)
        if ranged[j, k] or ranged[k, j]:
            yield _Term(pair, "A", ["sigma", "a", *["gamma"] * trimmed, "B", "p", "q", "tol"])
        for i in np.flatnonzero(ranged[:, j] & ranged[:, k]).tolist():
            yield _Term(((i, j, k), (i, k, j)), "lambda", ["costheta0"])


def _tersoff_terms(columns: Mapping[str, Floats]) -> Iterator[_Term]:
    """Only the repulsion. Both programs add the attraction from each side."""
    for i, j in itertools.combinations(range(len(columns["R"])), 2):
        if columns["R"][i, j, j] or columns["R"][j, i, i]:
            pair = (i, j, j), (j, i, i)
            yield _Term(pair, "A", ["R", "D", "lambda1"])
            if "c0" in columns:
                yield _Term(pair, "c0", ["R", "D"])
            if "Z_i" in columns:  # Nothing scales the nuclei's repulsion.
                yield _Term(pair, "R", ["R", "D", "ZBLcut", "ZBLexpscale", "the larger Z", "the smaller Z"])


def _sw_hazards(columns: Mapping[str, Floats]) -> Iterator[tuple[np.ndarray, str]]:
    sigma, a, gamma, tol = (columns[name] for name in ("sigma", "a", "gamma", "tol"))
    reach = sigma * (a + np.minimum(gamma, 1) / np.log(np.clip(tol, 1e-320, 0.01)))
    pairs = np.eye(len(a), dtype=bool)
    yield (
        pairs & (tol > 0) & (reach < 0),
        "tol cuts the range to below 0, and it drops the sign. Set tol to 0",
    )


def _tersoff_hazards(columns: Mapping[str, Floats]) -> Iterator[tuple[np.ndarray, str]]:
    if "gamma" not in columns:
        return
    reach = columns["R"] + columns["D"]
    bond_reach, n = (np.einsum("ijj->ij", column)[..., None] for column in (reach, columns["n"]))
    used = (reach > 0) & (bond_reach > 0)
    yield used & (n == 0) & (columns["gamma"] == 0), "with gamma = 0, and n = 0 for the bond, they are NaN"
    # Above n = 1/3, what is dropped changes the bond order by less than 1e-10.
    steep = np.abs(columns["lambda3"]) * np.maximum(reach, bond_reach) > 69 ** (1 / columns["m"])
    yield (
        used & (n < 1 / 3) & steep,
        "it drops terms of zeta below 1e-30, which count with so large a lambda3 and so small an n",
    )
