"""The SOAP power spectrum, as DScribe's `SOAP(rbf="gto")` has it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from libdescriptor.compiler.kernels.abi import KernelSource
from libdescriptor.descriptors import arguments, tables
from libdescriptor.descriptors.base import DescriptorBase
from libdescriptor.descriptors.coupling import harmonic_norms
from libdescriptor.errors import InputError
from libdescriptor.support.parameters import Parameters, named_values, unknown_name

MAX_N = 20
MAX_L = 20

# Orthonormalising the basis divides rounding errors by about this at most.
_LEAST_INDEPENDENCE = 1e-12

# The numbers that each weighting function takes, in the kernel's order.
_WEIGHTINGS = {None: (), "poly": ("r0", "c", "m"), "pow": ("r0", "c", "d", "m"), "exp": ("r0", "c", "d")}

# A neighbour counts until its Gaussian has fallen to 0.001 at the cutoff: this many sigmas further out.
_PADDING = math.sqrt(-2 * math.log(0.001))


class SOAP(DescriptorBase):
    """The columns of DScribe's `SOAP(r_cut=cutoff, rbf="gto")`, in its order.

    Neighbours count out to `cutoff` + 3.72 `sigma`, where the values jump slightly. `weighting` is
    DScribe's dictionary: {"function": "poly", "r0": cutoff, "c": 1, "m": 1} makes them smooth.

    Hyperparameters: sigma, the weighting's numbers (weighting.r0 and so on), cutoff.
    """

    _KIND = "SOAP"

    def __init__(
        self,
        species: Sequence[str],
        cutoff: float,
        n_max: int,
        l_max: int,
        sigma: float = 1.0,
        *,
        weighting: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        symbols = arguments.symbols(species)
        self._n_max = arguments.whole(n_max, "n_max", 1, MAX_N)
        self._l_max = arguments.whole(l_max, "l_max", 0, MAX_L)
        self._function, weights = _weighting(weighting)
        numbers = {"sigma": sigma, **weights, "cutoff": cutoff}
        parameters = {name: arguments.number(value, name) for name, value in numbers.items()}
        radial = len(symbols) * self._n_max
        super().__init__(symbols, radial * (radial + 1) // 2 * (self._l_max + 1), parameters, options)

    def _columns(self) -> list[tuple[int, int, int, int, int]]:
        """(a, b, n, n', l) of each column, where a and b count species by atomic number."""
        return [
            (a, b, n, n2, l)
            for a, b in itertools.combinations_with_replacement(range(len(self._species)), 2)
            for l in range(self._l_max + 1)
            for n in range(self._n_max)
            for n2 in range(n if a == b else 0, self._n_max)
        ]

    @cached_property
    def _text(self) -> KernelSource:
        count = len(self._species)
        first = [[0] * count for _ in range(count)]
        for column, (a, b, *indices) in enumerate(self._columns()):
            if not any(indices):
                first[a][b] = column
        norms = [norm for l in range(self._l_max + 1) for norm in harmonic_norms(l)]
        text = (
            tables.constants(N_MAX=self._n_max, L_MAX=self._l_max, HAS_W0="weighting.w0" in self._parameters)
            + f"static constexpr Function FUNCTION = {str(self._function).upper()};\n"
            + tables.array("int", "SPECIES_ORDER", arguments.by_atomic_number(self._species))
            + tables.array("int", "FIRST_COLUMN", first, inner=count)
            + tables.array("double", "HARMONIC_NORMS", norms)
        )
        return self._shipped_source("soap", text)

    def _labels(self) -> list[str]:
        names = [self._species[i] for i in arguments.by_atomic_number(self._species)]
        return [f"p({n},{n2},{l}):{names[a]}-{names[b]}" for a, b, n, n2, l in self._columns()]

    def _arguments(self) -> dict[str, Any]:
        values = self._parameters.plain()
        weighting = {name.partition(".")[2]: values.pop(name) for name in list(values) if "." in name}
        if self._function:
            weighting["function"] = self._function
        shapes = {"n_max": self._n_max, "l_max": self._l_max}
        return {"species": self.species, **shapes, **values, "weighting": weighting}

    def _check(self, parameters: Parameters) -> None:
        if parameters["cutoff"] <= 1:
            raise InputError(f"SOAP's radial basis needs a cutoff above 1 Å, not {parameters['cutoff']}")
        if _independence(parameters["cutoff"], self._n_max, self._l_max) < _LEAST_INDEPENDENCE:
            raise InputError(
                f"{self._n_max} radial functions within {parameters['cutoff']} Å are too alike to tell apart "
                "in double precision: lower n_max, or raise the cutoff"
            )
        arguments.check_positive(parameters, "sigma", "weighting.r0")
        arguments.check_positive(parameters, *(f"weighting.{x}" for x in ("c", "d", "m", "w0")), or_zero=True)
        if self._function == "pow":
            arguments.check_positive(parameters, "weighting.m")
            if parameters["weighting.d"] == 0 and "weighting.w0" not in parameters:
                raise InputError("with weighting.d = 0 the centre's own weight is infinite: give w0")

    def _reach(self, parameters: Parameters) -> float:
        padded = parameters["cutoff"] + _PADDING * parameters["sigma"]
        return min(padded, parameters["weighting.r0"]) if self._function == "poly" else padded


def _independence(cutoff: float, n_max: int, l_max: int) -> float:
    """About the least distance of a normalised primitive from the span of the others (Cauchy's formula)."""
    radii = np.linspace(1, cutoff, n_max)
    alpha = (np.arange(l_max + 1)[:, None, None] * np.log(radii) - math.log(0.001)) / radii**2
    other = alpha.swapaxes(1, 2)
    return float((abs(alpha - other) / (alpha + other) + np.eye(n_max)).prod(axis=2).min())


def _weighting(weighting: Mapping[str, Any] | None) -> tuple[str | None, dict[str, Any]]:
    """The function's name, and its hyperparameters in the kernel's order."""
    given = {name: value for name, value in named_values(weighting, "weighting").items() if value is not None}
    function = given.pop("function", None)
    if not isinstance(function, str | None) or function not in _WEIGHTINGS:
        raise unknown_name(function, filter(None, _WEIGHTINGS), "weighting function")
    # DScribe adds this to its caller's dictionary, and uses it only to pick a cutoff.
    given.pop("threshold", None)
    names = _WEIGHTINGS[function]
    if unknown := given.keys() - {*names, "w0"}:
        raise unknown_name(min(unknown), ["function", *names, "w0"], "key of the weighting")
    if missing := [name for name in names if name not in given]:
        raise InputError(f"the weighting function {function!r} needs {', '.join(missing)}")
    return function, {f"weighting.{name}": given[name] for name in (*names, "w0") if name in given}
