"""The cloud of charge that splits Coulomb's law, and the errors that it leaves. Its radius is 1.

Ewald's cloud is a Gaussian, which ends neither in space nor in wave number. This one ends at its radius, so
the near part is exact and has two continuous derivatives at the cutoff. Its projection on a line is a
polynomial close to the window (1 - x²) I₂(β √(1 - x²)) of Kaiser and Bessel, whose spectrum all but ends
at β. Lewitt, J. Opt. Soc. Am. A 7, 1834 (1990), describes the family.
"""

from __future__ import annotations

import math
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, chebyshev, legendre
from numpy.typing import NDArray

from libdescriptor.support.arrays import Floats

SPACINGS = 0.0513 * 1.03 ** np.arange(101)  # Of a mesh, as fractions of the widest that holds the spectrum.
SPECTRUM_TERMS = 28  # As in potentials/coulomb/box.hpp.
_SHARPEST = 36


def sharpness_for(error: float) -> int:
    """The least β for which the spectrum's tail gives this force error, at unit charges and density."""
    return next((beta for beta in range(7, _SHARPEST) if 12 * beta * math.exp(-beta) <= error), _SHARPEST)


class Cloud:
    """The sum over modes fades out between the wave numbers `beta` and `last`."""

    def __init__(self, beta: int) -> None:
        self.beta, self.last = beta, beta + 1
        self.terms = 14 if beta <= 19 else 20 if beta <= 27 else 28  # Each count is compiled apart.
        nodes, weights = _quadrature()

        def bessel(squares: Floats) -> Floats:
            """I₂(β √(1 - x²)) / (1 - x²), up to a factor."""
            n = np.arange(1, 80)
            return 1 + np.cumprod(beta**2 / 4 * (1 - squares[:, None]) / (n * (n + 2)), axis=1).sum(axis=1)

        self._factor = Chebyshev.interpolate(bessel, 40, [0, 1]).truncate(self.terms - 2)
        self._factor /= self._window(nodes) @ weights
        self._shares = self._window(nodes) * weights

    def _window(self, x: Floats) -> Floats:
        return (1 - x * x) ** 2 * self._factor(x * x)

    @cached_property
    def potential(self) -> Floats:
        """The cloud's, inside it, as a power series in 2 r² - 1."""
        # The Chebyshev polynomial of degree n in 2 r² - 1 is that of degree 2n in r.
        factor = np.zeros(2 * self.terms - 5)
        factor[::2] = self._factor.coef
        r = Chebyshev.identity()
        enclosed = ((1 - r * r) ** 2 * Chebyshev(factor)).integ()
        return _power_series((enclosed // r / enclosed(1)).coef[::2])

    @cached_property
    def center(self) -> float:
        """The potential there."""
        return float(self._window(np.zeros(1))[0])

    @cached_property
    def spectrum(self) -> Floats:
        """The Fourier transform of the near part over 4π, as a power series in 2 (k / last)² - 1."""
        found = Chebyshev.interpolate(
            lambda k2: self._near(np.sqrt(k2)), SPECTRUM_TERMS - 1, [0, self.last**2]
        )
        return _power_series(found.coef)

    def _near(self, k: Floats) -> Floats:
        return 2 * np.sin(k[:, None] * _quadrature()[0] / 2) ** 2 @ self._shares / k**2

    @cache  # noqa: B019 (clouds are kept anyway)
    def aliasing(self, order: int) -> tuple[Floats, Floats]:
        """A mesh's squared force errors at `SPACINGS`, for unit charges and density.

        The first is between charges. The second is a charge's force on itself, all that a dilute cell has.
        """
        step = self.last / 32
        k = np.arange(step / 2, self.last, step)
        influence = 4 * np.pi * (1 / k**2 - self._near(k))

        def by_component(values: Floats) -> Floats:
            """Integrated over the two other components of the wave vector."""
            return (np.cumsum((values * k)[::-1])[::-1] - values * k / 2) * step**2 / (2 * np.pi**2)

        plain, squared, steep = map(by_component, (influence, influence**2, (influence * k) ** 2))
        period = 2 * self.last / SPACINGS[:, None]
        between = own = np.zeros(len(SPACINGS))
        for alias in (k - period, k + period):
            share = (k / alias) ** order
            between = between + 3 * (share**2 * (2 * steep + (alias**2 - k**2) * squared)).sum(axis=1)
            own = own + (period * share * plain).sum(axis=1)
        return between, np.maximum.accumulate(1.5 * own**2)


cloud = cache(Cloud)


@cache
def _quadrature() -> tuple[Floats, Floats]:
    """For an even function from 0 to 1."""
    nodes, weights = legendre.leggauss(80)
    return nodes[40:], weights[40:]


def _power_series(coefficients: NDArray[Any]) -> Floats:
    found = chebyshev.cheb2poly(coefficients)
    return np.pad(found, (0, len(coefficients) - len(found)))
