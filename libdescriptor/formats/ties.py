"""What it takes for a written `.sw` or `.tersoff` file to give our forces in LAMMPS.

Some terms have two entries: a pair's has i j j and j i i, and an angle's i j k and i k j. We take the mean of
the two energies. LAMMPS takes one, by the order of the atoms, so in a file the two must agree.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from libdescriptor.errors import InputError
from libdescriptor.support.arrays import Floats

_ROUNDING = 1e-12
_MOST_LISTED = 12

Index = tuple[int, int, int]


class _Term(NamedTuple):
    entries: tuple[Index, Index]
    factor: str  # The column that the energy is proportional to.
    shape: Sequence[str]  # The other columns that it depends on, apart from epsilon.


def for_lammps(style: str, species: Sequence[str], given: Mapping[str, Floats]) -> dict[str, Floats]:
    """Columns for the same potential, on which no order of atoms has any bearing."""

    def named(index: Sequence[int]) -> str:
        return " ".join(species[i] for i in index)

    columns = {name: column.copy() for name, column in given.items()}
    for broken, reason in _sw_hazards(columns) if style == "sw" else _tersoff_hazards(columns):
        if broken.any():
            entry = named(np.argwhere(broken)[0])
            raise InputError(f"LAMMPS would give other forces with the entry {entry}: {reason}")

    epsilon = columns.get("epsilon", np.ones_like(columns["A"]))
    untied = []
    for (a, b), factor, shape in _sw_terms(columns) if style == "sw" else _tersoff_terms(columns):
        first, second = (columns[factor][index] * epsilon[index] for index in (a, b))
        if first == second == 0:
            continue
        names = [x for x in shape if not math.isclose(columns[x][a], columns[x][b], rel_tol=_ROUNDING)]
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
            yield _Term(((i, j, j), (j, i, i)), "A", ["R", "D", "lambda1"])


def _sw_hazards(columns: Mapping[str, Floats]) -> Iterator[tuple[np.ndarray, str]]:
    sigma, a, gamma, tol = (columns[name] for name in ("sigma", "a", "gamma", "tol"))
    reach = sigma * (a + np.minimum(gamma, 1) / np.log(np.clip(tol, 1e-320, 0.01)))
    pairs = np.eye(len(a), dtype=bool)
    yield (
        pairs & (tol > 0) & (reach < 0),
        "tol cuts the range to below 0, and it drops the sign. Set tol to 0",
    )


def _tersoff_hazards(columns: Mapping[str, Floats]) -> Iterator[tuple[np.ndarray, str]]:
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
