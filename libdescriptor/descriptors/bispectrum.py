"""The SO(4) bispectrum, as LAMMPS's `compute sna/atom` has it."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from libdescriptor.compiler.kernels.abi import KernelSource
from libdescriptor.descriptors import arguments
from libdescriptor.descriptors.base import DescriptorBase
from libdescriptor.descriptors.bispectrum_tables import bispectrum_tables
from libdescriptor.errors import InputError
from libdescriptor.formats.snap_components import MAX_TWOJMAX, component_indices
from libdescriptor.support.arrays import Floats
from libdescriptor.support.parameters import Parameters


class Bispectrum(DescriptorBase):
    """The components B(j1, j2, j) of LAMMPS's `compute sna/atom`, in its order.

    The cutoff of species i and j is `cutoff`·(radii[i] + radii[j]), where `cutoff` is a number or a
    symmetric matrix by species. `radii` and `weights` are one number, a list in the order of `species`,
    or a dictionary. `switch`, `bzero`, `bnorm` and `wselfall` are LAMMPS's flags, and `resolve_species` is
    its `chem`. `diagonalstyle` 0 to 2 choose the column sets that LAMMPS once had.

    Hyperparameters: rfac0, rmin0, radii, weights, cutoff.
    """

    _KIND = "Bispectrum"

    def __init__(
        self,
        species: Sequence[str],
        cutoff: ArrayLike,
        twojmax: int = 8,
        *,
        rfac0: float = 0.99363,
        rmin0: float = 0.0,
        radii: ArrayLike | Mapping[str, float] = 0.5,
        weights: ArrayLike | Mapping[str, float] = 1.0,
        switch: bool = True,
        bzero: bool = True,
        bnorm: bool = False,
        resolve_species: bool = False,
        wselfall: bool = False,
        diagonalstyle: int = 3,
        **options: Any,
    ) -> None:
        symbols = arguments.symbols(species)
        self._twojmax = arguments.whole(twojmax, "twojmax", 0, MAX_TWOJMAX)
        self._style = arguments.whole(diagonalstyle, "diagonalstyle", 0, 3)
        self._resolved = arguments.flag(resolve_species, "resolve_species")
        flags = {"switch": switch, "bzero": bzero, "bnorm": bnorm, "wselfall": wselfall}
        self._flags = {name: arguments.flag(value, name) for name, value in flags.items()}
        self._channels = tuple(arguments.by_atomic_number(symbols)) if self._resolved else (0,)
        parameters = {
            "rfac0": arguments.number(rfac0, "rfac0"),
            "rmin0": arguments.number(rmin0, "rmin0"),
            "radii": arguments.per_species(radii, "radii", symbols),
            "weights": arguments.per_species(weights, "weights", symbols),
            "cutoff": arguments.pair_cutoffs(cutoff, len(symbols)),
        }
        width = len(self._channels) ** 3 * len(component_indices(self._twojmax, self._style))
        super().__init__(symbols, width, parameters, options)

    @cached_property
    def _text(self) -> KernelSource:
        tables = bispectrum_tables(
            self._twojmax,
            channels=len(self._channels),
            channel_order=self._channels,
            diagonalstyle=self._style,
            pair_cutoffs=np.ndim(self._parameters["cutoff"]) > 0,
            **self._flags,
        )
        return self._shipped_source("bispectrum", tables)

    def _labels(self) -> list[str]:
        names = [f"B({j1},{j2},{j})" for j1, j2, j in component_indices(self._twojmax, self._style)]
        if not self._resolved:
            return names
        blocks = itertools.product([self._species[i] for i in self._channels], repeat=3)
        return [f"{name}:{'-'.join(block)}" for block in blocks for name in names]

    def _arguments(self) -> dict[str, Any]:
        shapes = {"twojmax": self._twojmax, "diagonalstyle": self._style, "resolve_species": self._resolved}
        return {"species": self.species, **shapes, **self._flags, **self._parameters.plain()}

    def _check(self, parameters: Parameters) -> None:
        arguments.check_positive(parameters, "rfac0", "radii")
        reach = self._reach(parameters)
        if parameters["rmin0"] >= (shortest := reach[reach > 0].min(initial=np.inf)):
            raise InputError(f"rmin0 is {parameters['rmin0']}, but must be below the cutoff, {shortest}")

    def _reach(self, parameters: Parameters) -> Floats:
        return parameters["cutoff"] * np.add.outer(parameters["radii"], parameters["radii"])
