"""The embedded-atom method, and its angular-dependent form."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.engine.terms import Term
from libdescriptor.formats.eam import STYLES, Tables, read_eam
from libdescriptor.formats.eam_writer import write_eam
from libdescriptor.formats.elements import Elements
from libdescriptor.support.parameters import unknown_name


class _Tabulated(ModelCalculator):
    _headers: Sequence[list[str]] = ()  # A pickle may have none.

    def _start(self, tables: Tables, **options: Any) -> None:
        values: dict[str, Any] = {"F": tables.F, "rho": tables.rho, "rphi": tables.rphi}
        if tables.angular is not None:
            values["u"], values["w"] = tables.angular
        settings: dict[str, Any] = {"drho": tables.drho, "dr": tables.dr, "rho_max": tables.rho_max}
        if tables.style == "eam/he":
            settings["shifted"] = True
        self._headers = tables.headers
        super().__init__(tables.species, values | {"cutoff": tables.cutoff}, settings, **options)

    @property
    def style(self) -> str:
        """The `pair_style` of the file that it came from."""
        values = self._values
        if "u" in values or "shifted" in self._settings:
            return "adp" if "u" in values else "eam/he"
        if values["rho"].ndim == 3:
            return "eam/fs"
        # Only funcfl's common grid ends before the largest density.
        return "eam" if self._settings["rho_max"] > (values["F"].shape[1] - 1) * self.drho else "eam/alloy"

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the current tables as a LAMMPS file in metal units, labelled by chemical symbol.

        It has the style that was read, unless its name ends in `.alloy` or `.fs`. Several funcfl files
        become one for `eam/alloy`.
        """
        x = self.named()
        grid = self.drho, self.dr, self._settings["rho_max"], x["cutoff"]
        angular = np.array([x["u"], x["w"]]) if "u" in x else None
        write_eam(
            path,
            Tables(
                self.species, x["F"], x["rho"], x["rphi"], *grid, self.style, list(self._headers), angular
            ),
        )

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
        macros |= {"ANGULAR": 1} if "u" in values else {"SHIFTED": 1} if "shifted" in self._settings else {}
        start = limit - (macros["NRHO"] - 1) * self.drho
        span = f"{start:g} to {limit:g}" if "SHIFTED" in macros else f"{limit:g}"
        warning = (
            f"an atom's density is past the end of the embedding table ({span}), "
            "so its energy is extrapolated along a straight line. Are some atoms too close?"
        )
        constants = self.drho, self.dr, limit, 0.0
        return [
            self._shipped_term(
                "classical/eam.cpp", values, macros=macros, constants=constants, warning=warning
            )
        ]


class EAM(_Tabulated):
    """The embedded-atom potential of a funcfl, `eam/alloy`, `eam/fs` or `eam/he` file, or of funcfl files.

    Without a `style`, the file's content tells which, and failing that its ending.

    The parameters are `cutoff` and the tables. `F` is (S, Nrho). `rho` is (S, Nr), or for `eam/fs` and
    `eam/he` (S, S, Nr) by source and host. `rphi` is r·phi for the pairs 00, 10, 11, 20 …

    `elements` is a list that picks some of the file's elements, or a dictionary such as {"Cu": "Cu1"} for
    labels that aren't chemical symbols. The other options are `threads`, `skin` and `max_neighbors`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
        elements: Elements = None,
        style: str | None = None,
        **options: Any,
    ) -> None:
        styles = [name for name in STYLES if name != "adp"]
        if style is not None and style not in styles:
            raise unknown_name(style, styles, "style")
        paths = [path] if isinstance(path, str) or not isinstance(path, Sequence) else path
        self._start(read_eam(paths, elements, style), **options)


class ADP(_Tabulated):
    """The angular-dependent potential of a LAMMPS `.adp` file.

    It has the parameters and options of `EAM`, and the tables `u` and `w`, which are laid out like `rphi`.
    """

    def __init__(self, path: str | os.PathLike[str], elements: Elements = None, **options: Any) -> None:
        self._start(read_eam([path], elements, "adp"), **options)
