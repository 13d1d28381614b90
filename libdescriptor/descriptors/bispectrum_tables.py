"""The tables that potentials/descriptors/bispectrum.hpp includes. Every j and m here is doubled."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator
from functools import cache, lru_cache
from math import comb, factorial, sqrt

from libdescriptor.descriptors import tables
from libdescriptor.descriptors.coupling import clebsch_gordan
from libdescriptor.errors import InputError
from libdescriptor.formats.snap_components import MAX_COMPONENTS, MAX_TWOJMAX, Indices, component_indices

HEADER = "bispectrum_tables.hpp"


@lru_cache(maxsize=8)
def bispectrum_tables(
    twojmax: int,
    *,
    channels: int = 1,
    channel_order: tuple[int, ...] | None = None,
    diagonalstyle: int = 3,
    switch: bool = True,
    inner_switch: bool = False,
    bzero: bool = True,
    bnorm: bool = False,
    wselfall: bool = False,
    pair_cutoffs: bool = False,
) -> str:
    """The text of HEADER.

    `channels` is 1, or the number of species for LAMMPS's chemflag. The components then come in
    channels³ blocks, by the channels of j1, j2 and j, the last changing fastest. The blocks follow
    `channel_order`, by default that of the species.
    """
    if not 0 <= twojmax <= MAX_TWOJMAX:
        raise InputError(f"twojmax must be from 0 to {MAX_TWOJMAX}, not {twojmax}")
    indices = component_indices(twojmax, diagonalstyle)
    if (count := channels**3 * len(indices)) > MAX_COMPONENTS:
        raise InputError(f"{count} bispectrum components are more than the limit of {MAX_COMPONENTS}")
    columns = list(itertools.product(itertools.product(channel_order or range(channels), repeat=3), indices))
    self_in_all = bool(wselfall) or channels == 1

    moment_rows, moments = _moment_rows(twojmax)
    entries = [
        (j, m, n) for j in range(twojmax + 1) for m in _projections(j) if m >= 0 for n in _projections(j)
    ]
    shares = [part for entry in entries for part in _wigner_shares(*entry, moment_rows)]
    identity = [part for _, m, n in entries for part in (float(m == n), 0.0)]

    coupling = _Coupling({(j, m): 2 * i for i, (j, m, n) in enumerate(entries) if n == -j}, len(shares))
    rows = [coupling.rows(js, which, 1 if bnorm else js[2] + 1) for which, js in columns]

    def alone(center: int, which: tuple[int, ...], js: Indices) -> float:
        if not bzero or sum(js) % 2 or not (self_in_all or set(which) == {center}):
            return 0.0
        return 1.0 if bnorm else js[2] + 1.0

    b_zero = [
        [alone(center, *column) for column in columns] for center in range(1 if self_in_all else channels)
    ]
    return (
        tables.constants(TWOJMAX=twojmax, CHANNELS=channels, COMPONENTS=count)
        + tables.constants(MOMENTS=moments, U_SIZE=len(shares), PAIR_CUTOFFS=bool(pair_cutoffs))
        + tables.constants(SWITCH=bool(switch), INNER_SWITCH=bool(inner_switch), SELF_IN_ALL=self_in_all)
        + tables.array("int", "MOMENT_ROWS", moment_rows, inner=2 * twojmax + 1)
        + tables.grouped("Share", "SHARES", "FIRST_SHARE", shares)
        + tables.array("double", "IDENTITY", identity)
        + tables.grouped("Rows", "ROWS", "FIRST_ROWS", rows)
        + tables.array("ld::Triple", "TERMS", coupling.terms)
        + tables.array("double", "B_ZERO", b_zero, inner=count)
    )


def _projections(j: int) -> range:
    return range(-j, j + 1, 2)


def _moment_rows(twojmax: int) -> tuple[list[list[int]], int]:
    """Where the moments with x^k and part i of the powers of a start, and how many there are in all."""
    rows: list[list[int]] = []
    count = 0
    for degree in range(twojmax, -1, -2):
        rows.append([])
        for i in range(2 * degree + 1):
            rows[-1].append(count)
            count += 2 * (degree - (i + 1) // 2) + 1
    return rows, count


@cache
def _jacobi(degree: int, alpha: int, beta: int) -> list[float]:
    """The coefficients of a Jacobi polynomial, from x^0 up."""
    whole = [0] * (degree + 1)
    for s in range(degree + 1):  # A term in (x - 1)^s (x + 1)^(degree - s).
        scale = comb(degree + alpha, degree - s) * comb(degree + beta, s)
        for i, k in itertools.product(range(s + 1), range(degree - s + 1)):
            whole[i + k] += scale * (-1) ** (s - i) * comb(s, i) * comb(degree - s, k)
    return [coefficient / 2**degree for coefficient in whole]


def _parts(power: int) -> list[tuple[int, complex]]:
    """z^power in the kernel's real parts. A negative power stands for one of the conjugate."""
    return [(2 * abs(power) - 1, 1), (2 * abs(power), 1j if power > 0 else -1j)] if power else [(0, 1)]


def _wigner_shares(j: int, m: int, n: int, moment_rows: list[list[int]]) -> list[list[tuple[int, float]]]:
    """The real and the imaginary part of U^j_mn, as sums of moments."""
    power_a, power_b = (m + n) // 2, (m - n) // 2
    p, q = abs(power_a), abs(power_b)
    degree = (j - p - q) // 2
    scale = sqrt(
        factorial(degree) * factorial(degree + p + q) / (factorial(degree + p) * factorial(degree + q))
    )
    if power_b < 0:
        scale *= (-1) ** q
    shares = [
        (moment_rows[k][part_a] + part_b, complex(scale * coefficient * unit_a * unit_b))
        for k, coefficient in enumerate(_jacobi(degree, q, p))
        for part_a, unit_a in _parts(power_a)
        for part_b, unit_b in _parts(power_b)
    ]
    return [[(i, z.real) for i, z in shares if z.real], [(i, z.imag) for i, z in shares if z.imag]]


class _Coupling:
    """Splits components into sums over three rows of u, and gathers the terms that couple those rows.

    In terms of 3j symbols B / (j + 1) is symmetric in its three factors, and negating every m only
    conjugates a term. So the factor with the largest |m| can always be the conjugated one, which
    leaves rows with m >= 0 alone, and terms that these symmetries make equal are computed once.
    """

    def __init__(self, row_starts: dict[tuple[int, int], int], u_size: int) -> None:
        self.row_starts = row_starts
        self.u_size = u_size
        self.terms: list[tuple[int, int, int, float]] = []
        self.spans: dict[Indices, tuple[int, int]] = {}

    def rows(self, js: Indices, channels: tuple[int, ...], scale: int) -> list[tuple[float, ...]]:
        if sum(js) % 2:
            return []
        repeats = Counter(
            tuple(sorted(zip((abs(m1), abs(m2), abs(m1 + m2)), js, channels, strict=True)))
            for m1, m2 in itertools.product(_projections(js[0]), _projections(js[1]))
            if abs(m1 + m2) <= js[2]
        )
        rows: list[tuple[float, ...]] = []
        for (*pair, last), count in repeats.items():
            factors = [*sorted(pair, key=lambda factor: -factor[1]), last]
            (ma, ja, _), (mb, jb, _), (_, jc, _) = factors
            if weight := count * scale / (jc + 1) * clebsch_gordan(ja, ma, jb, mb, jc):
                starts = (channel * self.u_size + self.row_starts[j, m] for m, j, channel in factors)
                rows.append((*starts, *self._span(ja, jb, jc), weight))
        return sorted(rows, key=lambda row: row[3])

    def _span(self, ja: int, jb: int, jc: int) -> tuple[int, int]:
        if (ja, jb, jc) not in self.spans:
            first = len(self.terms)
            self.terms += _terms(ja, jb, jc)
            self.spans[ja, jb, jc] = first, len(self.terms)
        return self.spans[ja, jb, jc]


def _terms(ja: int, jb: int, jc: int) -> Iterator[tuple[int, int, int, float]]:
    # Along a diagonal all three indices change, so no term's adjoints wait for those of the one before.
    for ma, mb in sorted(itertools.product(_projections(ja), _projections(jb)), key=lambda m: m[0] - m[1]):
        if weight := clebsch_gordan(ja, ma, jb, mb, jc):
            yield ja + ma, jb + mb, jc + ma + mb, weight
