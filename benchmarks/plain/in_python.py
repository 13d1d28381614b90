"""Stillinger and Weber, Phys. Rev. B 31, 5262 (1985), in the two styles that scientists write Python in."""

import math

import numpy as np


def sw_loops(r, species, center, epsilon, sigma, a, lam, gamma, cos0, A, B, p, q):
    energy = 0.0
    for j in range(len(r)):
        rij = math.sqrt(r[j, 0] ** 2 + r[j, 1] ** 2 + r[j, 2] ** 2)
        energy += (
            0.5 * A * (B * (sigma / rij) ** p - (sigma / rij) ** q) * math.exp(sigma / (rij - a * sigma))
        )
        for k in range(j + 1, len(r)):
            rik = math.sqrt(r[k, 0] ** 2 + r[k, 1] ** 2 + r[k, 2] ** 2)
            cosine = (r[j, 0] * r[k, 0] + r[j, 1] * r[k, 1] + r[j, 2] * r[k, 2]) / (rij * rik)
            fade = math.exp(gamma * sigma / (rij - a * sigma)) * math.exp(gamma * sigma / (rik - a * sigma))
            energy += lam * fade * (cosine - cos0) ** 2
    return epsilon * energy


def sw_numpy(r, species, center, epsilon, sigma, a, lam, gamma, cos0, A, B, p, q):
    d = np.linalg.norm(r, axis=1)
    pairs = A * (B * (sigma / d) ** p - (sigma / d) ** q) * np.exp(sigma / (d - a * sigma))
    fade = np.exp(gamma * sigma / (d - a * sigma))
    cosines = (r @ r.T) / np.outer(d, d)
    triplets = lam * np.outer(fade, fade) * (cosines - cos0) ** 2
    return 0.5 * epsilon * (pairs.sum() + triplets.sum() - np.trace(triplets))
