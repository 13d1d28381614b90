"""Descriptors straight from their definitions, on ASE's neighbour list: they share nothing with ours."""

import itertools
from functools import cache
from math import factorial

import numpy as np
import scipy.special
from ase.neighborlist import neighbor_list
from scipy.optimize import brentq
from scipy.special import spherical_jn


def surroundings(atoms, cutoff):
    """For each atom: its symbol, and its neighbours' symbols and vectors."""
    i, j, vectors = neighbor_list("ijD", atoms, cutoff)
    symbols = np.array(atoms.get_chemical_symbols())
    return [(symbols[a], symbols[j[i == a]], vectors[i == a]) for a in range(len(atoms))]


def symmetry_functions(atoms, species, cutoff, blocks):
    """`blocks` is pairs of a name and its rows. All species are summed."""
    cutoffs = np.broadcast_to(cutoff, (len(species),) * 2)

    def f(r, R):
        return np.where(r < R, (1 + np.cos(np.pi * r / np.where(R > 0, R, 1))) / 2, 0)

    values = []
    for center, symbols, d in surroundings(atoms, cutoffs.max()):
        codes = np.array([species.index(symbol) for symbol in symbols], int)
        r = np.linalg.norm(d, axis=1)
        fr = f(r, cutoffs[species.index(center), codes])
        j, k = np.triu_indices(len(r), 1)
        cosine = (d[j] * d[k]).sum(axis=1) / (r[j] * r[k])
        far = np.linalg.norm(d[j] - d[k], axis=1)
        values.append([])
        for name, rows in blocks:
            for p in rows or [None]:
                if name == "g1":
                    terms = fr
                elif name == "g2":
                    terms = np.exp(-p["eta"] * (r - p["Rs"]) ** 2) * fr
                elif name == "g3":
                    terms = np.cos(p["kappa"] * r) * fr
                else:
                    terms = 2 ** (1 - p["zeta"]) * np.maximum(0, 1 + p["lambda"] * cosine) ** p["zeta"]
                    terms *= np.exp(-p["eta"] * (r[j] ** 2 + r[k] ** 2)) * fr[j] * fr[k]
                    if name == "g4":
                        terms *= np.exp(-p["eta"] * far**2) * f(far, cutoffs[codes[j], codes[k]])
                values[-1].append(terms.sum())
    return np.array(values)


@cache
def wigner_3j(l1, l2, l3, m1, m2, m3):
    """Racah's formula."""
    f = factorial
    triangle = f(l1 + l2 - l3) * f(l1 - l2 + l3) * f(l2 - l1 + l3) / f(l1 + l2 + l3 + 1)
    projections = np.prod([float(f(l + m) * f(l - m)) for l, m in ((l1, m1), (l2, m2), (l3, m3))])
    total = 0.0
    for k in range(l1 + l2 - l3 + 1):
        counts = (k, l1 + l2 - l3 - k, l1 - m1 - k, l2 + m2 - k, l3 - l2 + m1 + k, l3 - l1 - m2 + k)
        if min(counts) >= 0:
            total += (-1) ** k / np.prod([float(f(count)) for count in counts])
    return (-1.0) ** (l1 - l2 - m3) * np.sqrt(triangle * projections) * total


def _harmonic(l, m, d):
    polar, azimuth = np.arctan2(np.hypot(d[:, 0], d[:, 1]), d[:, 2]), np.arctan2(d[:, 1], d[:, 0])
    if hasattr(scipy.special, "sph_harm_y"):
        return scipy.special.sph_harm_y(l, m, polar, azimuth)
    return scipy.special.sph_harm(m, l, azimuth, polar)


@cache
def _zeros(l):
    grid = np.arange(1.0, 80.0)
    crossings = np.flatnonzero(np.diff(np.sign(spherical_jn(l, grid))))
    return [brentq(lambda x: spherical_jn(l, x), grid[i], grid[i + 1], xtol=1e-15) for i in crossings]


def _bessel_basis(n, l, r, R):
    u = _zeros(l)
    d, g = 1.0, 0.0
    for k in range(n + 1):
        parts = [spherical_jn(l, x * r / R) / spherical_jn(l + 1, x) for x in u[k : k + 2]]
        f = np.sqrt(2 / (R**3 * (u[k] ** 2 + u[k + 1] ** 2))) * (u[k + 1] * parts[0] - u[k] * parts[1])
        if k:
            d = (
                1
                - (u[k - 1] * u[k + 1]) ** 2 / ((u[k - 1] ** 2 + u[k] ** 2) * (u[k] ** 2 + u[k + 1] ** 2)) / d
            )
        g = (f + np.sqrt(1 - d) * g) / np.sqrt(d)
    return g


def xi(d, cutoff, columns):
    """One atom's values, from its neighbours' vectors. A column is (n0, n1, n2, l0, l1, l2)."""

    @cache
    def c(n, l, m):
        return np.sum(_bessel_basis(n, l, np.linalg.norm(d, axis=1), cutoff) * _harmonic(l, m, d))

    return np.array(
        [
            sum(
                wigner_3j(l0, l1, l2, m0, m1, -m0 - m1) * c(n0, l0, m0) * c(n1, l1, m1) * c(n2, l2, -m0 - m1)
                for m0, m1 in itertools.product(range(-l0, l0 + 1), range(-l1, l1 + 1))
                if abs(m0 + m1) <= l2
            ).real
            for n0, n1, n2, l0, l1, l2 in columns
        ]
    )
