"""The embedded-atom method."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from typing import Any

from libdescriptor.calculators.base import KernelCalculator
from libdescriptor.compiler.kernels.abi import KernelSource
from libdescriptor.compiler.kernels.sources import read_source
from libdescriptor.engine.kernel import Kernel
from libdescriptor.errors import KernelError
from libdescriptor.formats.eam import read_eam
from libdescriptor.formats.elements import Elements
from libdescriptor.support.shipped import POTENTIALS


class EAM(KernelCalculator):
    """The embedded-atom potential of a funcfl, `eam/alloy` or `eam/fs` file, or of a list of funcfl files.

    The parameters are `cutoff` and the tables. `F` is (S, Nrho). `rho` is (S, Nr), or for `eam/fs` (S, S, Nr)
    by source and host. `rphi` is r·phi for the pairs 00, 10, 11, 20 …

    `elements` is a list that picks some of the file's elements, or a dictionary such as {"Cu": "Cu1"} for
    labels that aren't chemical symbols. The other options are `threads`, `skin` and `max_neighbors`.
    """

    # A kernel can't warn. This one throws at a density past the table until we, having warned, tell it not
    # to.
    _warned = False

    def __init__(
        self,
        path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
        elements: Elements = None,
        **options: Any,
    ) -> None:
        tables = read_eam(
            [path] if isinstance(path, str) or not isinstance(path, Sequence) else path, elements
        )
        values: dict[str, Any] = {
            "F": tables.F,
            "rho": tables.rho,
            "rphi": tables.rphi,
            "cutoff": tables.cutoff,
        }
        settings = {"drho": tables.drho, "dr": tables.dr, "rho_max": tables.rho_max}
        super().__init__(tables.species, values, settings, **options)

    @property
    def drho(self) -> float:
        """The step of the table `F`."""
        return self._settings["drho"]

    @property
    def dr(self) -> float:
        """The step of the tables `rho` and `rphi`, in Å."""
        return self._settings["dr"]

    def _source(self, count: int) -> KernelSource:
        species, rho = len(self._species), self._values["rho"].shape
        macros = {"NRHO": self._values["F"].shape[1], "NR": rho[-1], "HOSTS": species if len(rho) == 3 else 1}
        return read_source(
            POTENTIALS / "classical" / "eam.cpp",
            entry="energy",
            species=species,
            outputs=1,
            parameters=count,
            macros=macros,
        )

    def _constants(self) -> Sequence[float]:
        return self.drho, self.dr, self._settings["rho_max"], float(self._warned)

    def _recover(self, error: KernelError) -> bool:
        if self._warned or error.kind != "extrapolation":
            return False
        warnings.warn(
            f"an atom's density is past the end of the embedding table ({self._settings['rho_max']:g}), "
            "so its energy is extrapolated along a straight line. Are some atoms too close?",
            stacklevel=2,
        )
        self._warned = True
        self._kernel.set_parameters(*self._flatten(self._values))
        return True

    def _independent_kernel(self) -> Kernel:
        kernel = super()._independent_kernel()
        kernel.set_parameters([*kernel.parameters[:-2], 1.0, kernel.parameters[-1]], kernel.cutoffs)
        return kernel
