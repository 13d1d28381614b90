"""The embedded-atom method."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.engine.terms import Term
from libdescriptor.formats.eam import read_eam
from libdescriptor.formats.elements import Elements


class EAM(ModelCalculator):
    """The embedded-atom potential of a funcfl, `eam/alloy` or `eam/fs` file, or of a list of funcfl files.

    The parameters are `cutoff` and the tables. `F` is (S, Nrho). `rho` is (S, Nr), or for `eam/fs` (S, S, Nr)
    by source and host. `rphi` is r·phi for the pairs 00, 10, 11, 20 …

    `elements` is a list that picks some of the file's elements, or a dictionary such as {"Cu": "Cu1"} for
    labels that aren't chemical symbols. The other options are `threads`, `skin` and `max_neighbors`.
    """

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

    def _knot_spacing(self) -> float:
        return self.dr

    def _terms(self, values: Mapping[str, Any]) -> list[Term]:
        rho, limit = values["rho"].shape, self._settings["rho_max"]
        macros = {"NRHO": values["F"].shape[1], "NR": rho[-1], "HOSTS": rho[0] if len(rho) == 3 else 1}
        warning = (
            f"an atom's density is past the end of the embedding table ({limit:g}), "
            "so its energy is extrapolated along a straight line. Are some atoms too close?"
        )
        constants = self.drho, self.dr, limit, 0.0
        return [
            self._shipped_term(
                "classical/eam.cpp", values, macros=macros, constants=constants, warning=warning
            )
        ]
