"""What NEP's kernel needs besides the fitted numbers: cutoffs, ZBL, and the algebra of its harmonics."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ase.data import atomic_numbers

from libdescriptor.descriptors import tables
from libdescriptor.descriptors.coupling import clebsch_gordan, harmonic_norms
from libdescriptor.formats.nep import ZBL_COLUMNS, higher_terms
from libdescriptor.support.arrays import Floats

HEADER = "nep_tables.hpp"

_COULOMB = 14.399645  # In eV Å.
_PER_SCREENING_LENGTH = 2.134563  # In 1/Å, as GPUMD rounds it.
_UNIVERSAL = (0.18175, 3.1998, 0.50986, 0.94229, 0.28022, 0.4029, 0.02817, 0.20162)

# The covalent radii of DFT-D3 in pm, from H to Pu: Grimme et al., J. Chem. Phys. 132, 154104 (2010).
_RADII = """
    32 46 120 94 77 75 71 63 64 67 140 125 113 104 110 102 99 96 176 154 133 122 121 110 107 104 100 99 101
    109 112 109 115 110 114 117 189 167 147 139 132 124 115 113 113 108 115 123 128 126 126 123 132 131 209
    176 162 147 158 157 156 155 151 152 151 150 149 149 148 153 146 137 131 123 118 116 111 112 113 132 130
    130 136 131 138 142 201 181 167 158 152 153 154 155
"""


def _radii_summed(settings: Mapping[str, Any]) -> Floats:
    """(S, S). GPUMD takes 4/3 of each radius, to six digits."""
    known = [float(f"{int(pm) / 75:.6g}") for pm in _RADII.split()]
    radii = [known[atomic_numbers[label] - 1] for label in settings["labels"]]
    return np.add.outer(radii, radii)


def pair_cutoffs(settings: Mapping[str, Any]) -> Floats:
    """(S, S, 2): the radial and the angular cutoff."""
    each = np.broadcast_to(settings["cutoffs"], (len(settings["labels"]), 2))
    cutoffs = (each[:, None] + each) / 2
    if settings["factors"] and settings["factors"][0] > 0:
        return np.minimum(cutoffs, _radii_summed(settings)[..., None] * settings["factors"][:2])
    return cutoffs


def zbl_table(settings: Mapping[str, Any]) -> Floats:
    """(S, S, 10): the inner and outer cutoff, and four times a strength in eV Å and a decay in 1/Å."""
    Z = np.array([atomic_numbers[label] for label in settings["labels"]], dtype=float)
    table = np.empty((len(Z), len(Z), ZBL_COLUMNS))
    table[:] = settings["flexible_zbl"] or (*settings["zbl"][:2], *_UNIVERSAL)
    # GPUMD moved the factor from the line `cutoff` to the line `zbl`, and the inner cutoff to 0 with it.
    for factor, inner_share in ((settings["factors"][2:], 0.5), (settings["zbl"][2:], 0.0)):
        if factor and factor[0] > 0 and not settings["flexible_zbl"]:
            table[..., 1] = np.minimum(settings["zbl"][1], factor[0] * _radii_summed(settings))
            table[..., 0] = inner_share * table[..., 1]
    table[..., 2::2] *= _COULOMB * np.outer(Z, Z)[..., None]
    table[..., 3::2] *= _PER_SCREENING_LENGTH * np.add.outer(Z**0.23, Z**0.23)[..., None]
    return table


def header(settings: Mapping[str, Any], has_pair_cutoffs: bool) -> str:
    (n_radial, n_angular), (k_radial, k_angular) = settings["n_max"], settings["basis_size"]
    l_max, terms = settings["l_max"][0], higher_terms(settings)
    return (
        tables.constants(
            N_RADIAL=n_radial + 1,
            N_ANGULAR=n_angular + 1,
            K_RADIAL=k_radial + 1,
            K_ANGULAR=k_angular + 1,
            L_MAX=l_max,
            HIGHER_TERMS=len(terms),
            FIVE_BODY=next((i for i, term in enumerate(terms) if len(term) == 4), -1),
            NEURONS=settings["ANN"][0],
            SECOND_NEURONS=settings["ANN"][1],
            SHARED_NETWORK=settings["version"] == 3,
            PAIR_CUTOFFS=has_pair_cutoffs,
        )
        + tables.array("double", "NORMS", [norm for l in range(l_max + 1) for norm in harmonic_norms(l)])
        + tables.grouped("Triple", "TRIPLES", "FIRST_TRIPLE", (_triples(x) * (len(x) == 3) for x in terms))
    )


def _triples(degrees: Sequence[int]) -> list[tuple[int, int, int, float]]:
    """The sum of (l1 l2 l3; m1 m2 m3) A_l1m1 A_l2m2 A_l3m3, as products of the kernel's real harmonics."""
    l1, l2, l3 = degrees = degrees[:3]
    weights: dict[tuple[int, ...], complex] = {}
    for m1, m2 in itertools.product(range(-l1, l1 + 1), range(-l2, l2 + 1)):
        if abs(m3 := -m1 - m2) > l3:
            continue
        coupling = clebsch_gordan(2 * l1, 2 * m1, 2 * l2, 2 * m2, 2 * l3)
        wigner = (-1) ** (l1 - l2 - m3) * coupling / math.sqrt(2 * l3 + 1)
        for parts in itertools.product(*map(_real_parts, degrees, (m1, m2, m3))):
            key = tuple(sorted(index for index, _ in parts))
            weights[key] = weights.get(key, 0) + wigner * math.prod(factor for _, factor in parts)
    return [(a, b, c, weight.real) for (a, b, c), weight in sorted(weights.items()) if abs(weight) > 1e-12]


def _real_parts(l: int, m: int) -> list[tuple[int, complex]]:
    """The complex harmonic Y_lm as a sum of the kernel's, each with its index."""
    middle, norm = l * (l + 1), harmonic_norms(l)[l + m]
    if m == 0:
        return [(middle, norm)]
    factor = norm * (-1) ** max(m, 0) / math.sqrt(2)
    return [(middle + abs(m), factor), (middle - abs(m), factor * (1j if m > 0 else -1j))]
