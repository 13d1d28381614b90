"""Constants of angular momentum theory."""

from __future__ import annotations

from functools import cache
from math import comb, copysign, factorial, pi, sqrt


@cache
def clebsch_gordan(j1: int, m1: int, j2: int, m2: int, j: int) -> float:
    """C(j1 m1, j2 m2 | j, m1 + m2), with every argument doubled.

    Racah's sum, written with binomials, is a whole number: it cancels exactly, and zeros are true.
    """
    m = m1 + m2
    if abs(m) > j:
        return 0.0
    excess, only1, only2 = (j1 + j2 - j) // 2, (j1 - j2 + j) // 2, (j2 - j1 + j) // 2
    down1, up2 = (j1 - m1) // 2, (j2 + m2) // 2
    total = sum(
        (-1) ** k * comb(excess, k) * comb(only1, down1 - k) * comb(only2, up2 - k)
        for k in range(min(down1, up2) + 1)
    )
    above = total**2 * comb(j1, excess) * comb(j2, excess)
    below = comb(excess + j + 1, excess) * comb(j1, down1) * comb(j2, up2) * comb(j, (j - m) // 2)
    return copysign(sqrt(above / below), total)


def harmonic_norms(l: int) -> list[float]:
    """The factors, for m from -l to l, that make those of potentials/include/harmonics.hpp orthonormal."""
    norms = []
    for m in map(abs, range(-l, l + 1)):
        leading = factorial(2 * l) / (2**l * factorial(l) * factorial(l - m))  # Of the Legendre polynomial.
        share = (2 if m else 1) * factorial(l - m) / factorial(l + m)
        norms.append(leading * sqrt((2 * l + 1) / (4 * pi) * share))
    return norms
