"""Stillinger and Weber, Phys. Rev. B 31, 5262 (1985), in both styles of Python."""

import math

import numpy as np


def in_loops(r, species, center, epsilon, sigma, a, lam, gamma, cos0, A, B, p, q):
    energy = 0.0
    for j in range(len(r)):
        r_ij = math.sqrt(r[j, 0] ** 2 + r[j, 1] ** 2 + r[j, 2] ** 2)
        if r_ij >= a * sigma:
            continue
        powers = B * (sigma / r_ij) ** p - (sigma / r_ij) ** q
        energy += 0.5 * A * epsilon * powers * math.exp(sigma / (r_ij - a * sigma))
        for k in range(j + 1, len(r)):
            r_ik = math.sqrt(r[k, 0] ** 2 + r[k, 1] ** 2 + r[k, 2] ** 2)
            if r_ik >= a * sigma:
                continue
            cos = sum(r[j, c] * r[k, c] for c in range(3)) / (r_ij * r_ik)
            fade = math.exp(gamma * sigma / (r_ij - a * sigma) + gamma * sigma / (r_ik - a * sigma))
            energy += lam * epsilon * (cos - cos0) ** 2 * fade
    return energy


def in_arrays(r, species, center, epsilon, sigma, a, lam, gamma, cos0, A, B, p, q):
    d = np.linalg.norm(r, axis=1)
    pairs = A * epsilon * (B * (sigma / d) ** p - (sigma / d) ** q) * np.exp(sigma / (d - a * sigma))
    g = np.exp(gamma * sigma / (d - a * sigma))
    triplets = lam * epsilon * (r @ r.T / np.outer(d, d) - cos0) ** 2 * g[:, None] * g[None, :]
    return 0.5 * (pairs.sum() + triplets.sum() - np.trace(triplets))
