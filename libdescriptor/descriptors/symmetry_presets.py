"""KLIFF's named sets of symmetry functions, as dictionaries in the form that users write."""

from __future__ import annotations

import itertools

BOHR = 0.529177  # In Å, with the digits that define these sets. Every eta below is in Bohr⁻².

Rows = list[dict[str, float]]


def _radial(first_eta: float) -> Rows:
    return [{"eta": eta / BOHR**2, "Rs": 0.0} for eta in (first_eta, 0.01, 0.02, 0.035, 0.06, 0.1, 0.2, 0.4)]


def _angular(etas: list[float], zetas: list[float], lambdas: list[float]) -> Rows:
    return [
        {"zeta": zeta, "lambda": sign, "eta": eta / BOHR**2}
        for eta, zeta, sign in itertools.product(etas, zetas, lambdas)
    ]


PRESETS: dict[str, dict[str, Rows]] = {
    "set30": {
        "g2": _radial(0.0009),
        "g4": _angular([0.0001, 0.003], [1, 2], [-1, 1])
        + _angular([0.008], [1, 2], [1])
        + _angular([0.015, 0.025, 0.045], [1, 2, 4, 16], [1]),
    },
    "set51": {
        "g2": _radial(0.001),
        "g4": _angular([0.0001, 0.003, 0.008], [1, 2], [-1, 1])
        + _angular([0.015, 0.025, 0.045], [1, 2, 4, 16], [-1, 1])
        + _angular([0.08], [1, 2, 4], [-1, 1])
        + _angular([0.08], [16], [1]),
    },
}
