"""A user's own kernel as a calculator."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.compiler.kernels.abi import KernelSource
from libdescriptor.compiler.kernels.binding import in_kernels_order
from libdescriptor.compiler.kernels.sources import users_source
from libdescriptor.engine.terms import Term
from libdescriptor.errors import InputError
from libdescriptor.support.arrays import finite
from libdescriptor.support.parameters import Parameters, named_values
from libdescriptor.support.species import checked_symbols


class Potential(ModelCalculator):
    """The potential whose energy of one atom is given by a Python function, such as

        def energy(r, species, center, A, rho): ...

    which gets its parameters by name, and `cutoff` if it asks for it; or by a C++ file that defines

        extern "C" double energy(int n, const double* r, const int* species, int center,
                                 const double* parameters);

    `r` holds the vectors to the n neighbours closer than `cutoff`. `species` and `center` index the `species`
    list. In C++, `parameters` holds the dictionary's values, flattened in its order, and then the cutoff.
    With `ld::view`, keys that name the struct's fields go in the struct's order. `macros` are defined when
    the file is compiled. The function or file is read now, and compiled on first use. The other options are
    `threads`, `skin` and `max_neighbors`.
    """

    def __init__(
        self,
        path: Callable[..., Any] | str | os.PathLike[str],
        cutoff: float,
        species: Sequence[str],
        parameters: Mapping[str, ArrayLike] | None = None,
        *,
        macros: Mapping[str, object] | None = None,
        **options: Any,
    ) -> None:
        symbols, values = checked_symbols(species, "species"), with_cutoff(parameters, cutoff)
        source = users_source(path, "energy", values, len(symbols), 1, named_values(macros, "macros"))
        super().__init__(symbols, in_kernels_order(source, values), {"source": dict(vars(source))}, **options)

    def _terms(self, values: Mapping[str, Any]) -> list[Term]:
        return [Term(KernelSource(**self._settings["source"]), self._species, tuple(values), cutoffs="last")]


def with_cutoff(parameters: Mapping[str, ArrayLike] | None, cutoff: float) -> dict[str, Any]:
    """A user's parameters, checked, as a kernel reads them."""
    values = named_values(parameters, "parameters")
    if "cutoff" in values:
        raise InputError(
            "give the cutoff as cutoff=, not in parameters: it always follows them in the kernel"
        )
    values["cutoff"] = float(finite(cutoff, "cutoff"))
    Parameters(values)
    return values
