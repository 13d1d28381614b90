"""A user's function of one distance as a calculator."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.calculators.potential import with_cutoff
from libdescriptor.compiler.kernels.abi import KernelSource
from libdescriptor.compiler.kernels.pairs import pair_source
from libdescriptor.engine.terms import Term
from libdescriptor.errors import InputError
from libdescriptor.support.parameters import named_values
from libdescriptor.support.species import checked_symbols


class PairPotential(ModelCalculator):
    """The potential whose whole energy of one pair is given by a function of its distance, such as

        def buckingham(d, A, rho, C):
            return A * np.exp(-d / rho) - C / d**6

    or by a C++ file that defines `double pair(double d, double A, double rho, double C)`. Parameters are
    passed by name, and `cutoff` too where the function asks for it. Each is a number, or a symmetric (S, S)
    array from which the function gets its pair's entry. The energy is cut off as it is, unless `shift` moves
    it to 0 at the cutoff. Each pair is computed once. The other options are `Potential`'s.
    """

    def __init__(
        self,
        function: Callable[..., Any] | str | os.PathLike[str],
        cutoff: float,
        species: Sequence[str],
        parameters: Mapping[str, ArrayLike] | None = None,
        *,
        shift: bool = False,
        macros: Mapping[str, object] | None = None,
        **options: Any,
    ) -> None:
        symbols, values = checked_symbols(species, "species"), with_cutoff(parameters, cutoff)
        if not isinstance(shift, bool | np.bool_):
            raise InputError(f"shift must be True or False, not {shift!r:.80}")
        square = (len(symbols),) * 2
        for name, value in values.items():
            if np.shape(value) not in ((), square):
                raise InputError(
                    f"parameter {name!r} must be one number, or have shape {square} with an entry for each "
                    f"pair of {', '.join(symbols)}, but has shape {np.shape(value)}"
                )
        source, values = pair_source(
            function, values, len(symbols), bool(shift), named_values(macros, "macros")
        )
        ties = [name for name, value in values.items() if np.ndim(value)]
        super().__init__(symbols, values, {"source": dict(vars(source)), "ties": ties}, **options)

    def _terms(self, values: Mapping[str, Any]) -> list[Term]:
        source = KernelSource(**self._settings["source"])
        return [Term(source, self._species, tuple(values), kind="pair", cutoffs="last")]
