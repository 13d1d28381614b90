"""Xi: invariants of third order in a basis of spherical Bessel functions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from libdescriptor.compiler.kernels.abi import KernelSource
from libdescriptor.descriptors import arguments, tables
from libdescriptor.descriptors.base import DescriptorBase
from libdescriptor.descriptors.coupling import clebsch_gordan, harmonic_norms

MAX_Q = 15


class Xi(DescriptorBase):
    """The invariants Ξ(n0, n1, n2, l0, l1, l2) of degree n0 + n1 + n2 + (l0 + l1 + l2)/2 up to `q`.

    All species count alike. Hyperparameter: cutoff.
    """

    _KIND = "Xi"

    def __init__(self, species: Sequence[str], cutoff: float, q: int, **options: Any) -> None:
        self._q = arguments.whole(q, "q", 0, MAX_Q)
        parameters = {"cutoff": arguments.number(cutoff, "cutoff")}
        super().__init__(arguments.symbols(species), len(_columns(self._q)), parameters, options)

    @cached_property
    def _text(self) -> KernelSource:
        return self._shipped_source("xi", _tables(self._q))

    def _labels(self) -> list[str]:
        return [f"Xi({','.join(map(str, column))})" for column in _columns(self._q)]

    def _arguments(self) -> dict[str, Any]:
        return {"species": self.species, "q": self._q, **self._parameters.plain()}


@cache
def _columns(q: int) -> list[tuple[int, ...]]:
    triples = list(itertools.product(range(q + 1), repeat=3))
    radial = [n for n in triples if n[0] >= n[1] >= n[2] and sum(n) <= q]
    angular = [l for l in triples if sum(l) % 2 == 0 and 2 * max(l) <= sum(l) <= 2 * q]
    columns = [
        n + l
        for n, l in itertools.product(radial, angular)
        if sum(n) + sum(l) // 2 <= q and (n[0] > n[1] or l[0] >= l[1]) and (n[1] > n[2] or l[1] >= l[2])
    ]
    return sorted(columns, key=lambda c: (sum(c[:3]) + sum(c[3:]) // 2, sum(c[:3]), [-i for i in c]))


@lru_cache(maxsize=4)
def _tables(q: int) -> str:
    zeros = _bessel_zeros(q)
    starts = [0, *itertools.accumulate((q - l + 1) * (2 * l + 1) for l in range(q + 1))]
    terms: list[tuple[int, int, int, float]] = []
    spans: dict[tuple[int, ...], tuple[int, int]] = {}
    columns = []
    for column in _columns(q):
        # With an even sum of l, the 3j symbol doesn't depend on the order of its columns.
        factors = sorted(zip(column[3:], column[:3], strict=True))
        ls = tuple(l for l, _ in factors)
        if ls not in spans:
            first = len(terms)
            terms += _real_coupling(*ls)
            spans[ls] = first, len(terms)
        columns.append((*(starts[l] + n * (2 * l + 1) for l, n in factors), *spans[ls]))
    return (
        tables.constants(Q=q, WIDTH=len(columns), COEFFICIENTS=starts[-1])
        + tables.array("double", "FIRST_ZERO", [u[0] for u in zeros])
        + tables.grouped("Radial", "RADIAL", "FIRST_RADIAL", (_radial(l, u) for l, u in enumerate(zeros)))
        + tables.array("int", "FIRST_COEFFICIENT", starts)
        + tables.array("Column", "COLUMNS", columns)
        + tables.array("ld::Triple", "TERMS", terms)
    )


def _bessel_zeros(q: int) -> list[list[float]]:
    """The first q - l + 2 zeros of each j_l. They lie between those of the one before."""
    from scipy.optimize import brentq
    from scipy.special import spherical_jn

    zeros = [[math.pi * (n + 1) for n in range(q + 2)]]
    for l in range(1, q + 1):
        brackets = itertools.pairwise(zeros[-1])
        zeros.append([brentq(lambda x, l: spherical_jn(l, x), a, b, (l,), xtol=1e-15) for a, b in brackets])
    return zeros


def _radial(l: int, u: list[float]) -> list[tuple[float, ...]]:
    """The recurrence that makes neighbouring pairs of Bessel functions orthonormal."""
    from scipy.special import spherical_jn

    edge = spherical_jn(l + 1, u).tolist()
    rows: list[tuple[float, ...]] = []
    d = 1.0
    for n in range(len(u) - 1):
        if n > 0:
            d = (
                1
                - (u[n - 1] * u[n + 1]) ** 2 / ((u[n - 1] ** 2 + u[n] ** 2) * (u[n] ** 2 + u[n + 1] ** 2)) / d
            )
        scale = math.sqrt(2 / (u[n] ** 2 + u[n + 1] ** 2) / d)
        rows.append(
            (u[n + 1], scale * u[n + 1] / edge[n], -scale * u[n] / edge[n + 1], math.sqrt((1 - d) / d))
        )
    return rows


def _to_complex(l: int) -> NDArray[np.complex128]:
    """The matrix that gives Y_lm, with the Condon-Shortley phase, from the kernel's real harmonics."""
    matrix = np.zeros((2 * l + 1, 2 * l + 1), complex)
    matrix[l, l] = 1
    for m in range(1, l + 1):
        matrix[l + m, [l + m, l - m]] = (-1) ** m * np.array([1, 1j]) / math.sqrt(2)
        matrix[l - m, [l + m, l - m]] = np.array([1, -1j]) / math.sqrt(2)
    return matrix


def _real_coupling(l0: int, l1: int, l2: int) -> list[tuple[int, int, int, float]]:
    symbols = np.zeros((2 * l0 + 1, 2 * l1 + 1, 2 * l2 + 1))
    for m0, m1 in itertools.product(range(-l0, l0 + 1), range(-l1, l1 + 1)):
        if abs(m0 + m1) <= l2:
            coefficient = clebsch_gordan(2 * l0, 2 * m0, 2 * l1, 2 * m1, 2 * l2)
            symbols[l0 + m0, l1 + m1, l2 - m0 - m1] = (-1) ** (l0 - l1 + m0 + m1) * coefficient
    matrices = [_to_complex(l) for l in (l0, l1, l2)]
    real = np.einsum("ijk,ia,jb,kc->abc", symbols, *matrices, optimize=True).real / math.sqrt(2 * l2 + 1)
    n0, n1, n2 = map(harmonic_norms, (l0, l1, l2))
    present = np.argwhere(abs(real) > 1e-14).tolist()  # The rest is rounding.
    return [(a, b, c, float(real[a, b, c]) * n0[a] * n1[b] * n2[c]) for a, b, c in present]
