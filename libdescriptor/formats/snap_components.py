"""The order of the bispectrum's components in SNAP's files. Every j is doubled."""

from __future__ import annotations

MAX_TWOJMAX = 20
MAX_COMPONENTS = 20_000

Indices = tuple[int, int, int]


def component_indices(twojmax: int, diagonalstyle: int = 3) -> list[Indices]:
    """(j1, j2, j) of each component. Style 3 is LAMMPS's set, which has no repeats."""
    if diagonalstyle == 2:
        return [(j, j, j) for j in range(twojmax + 1)]
    return [
        (j1, j2, j)
        for j1 in range(twojmax + 1)
        for j2 in range(j1 + 1)
        for j in range(j1 - j2, min(twojmax, j1 + j2) + 1, 2)
        if {0: True, 1: j2 == j1, 3: j >= j1}[diagonalstyle]
    ]
