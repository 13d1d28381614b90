"""The spectral neighbour analysis potential."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.descriptors.bispectrum_tables import HEADER, bispectrum_tables
from libdescriptor.engine.terms import Term
from libdescriptor.formats.elements import Elements
from libdescriptor.formats.snap import Model, read_snap
from libdescriptor.formats.snap_script import read_script
from libdescriptor.formats.snap_writer import write_snap


class SNAP(ModelCalculator):
    """SNAP from a coefficient file and a parameter file, or from one `.snap` script with its ZBL overlay.

    The parameters are `rcutfac`, `rfac0`, `rmin0`, `radii`, `weights` and `beta`, whose first column is the
    constant term. A quadratic model adds `alpha` (upper triangles), the inner switch `sinner` and `dinner`,
    and an overlay `zbl.inner`, `zbl.outer`, `zbl.Z_i` and `zbl.Z_j`.

    `elements` is a list that picks some of the file's elements, or a dictionary such as {"Ta": "Ta1"} for
    labels that aren't chemical symbols. The other options are `threads`, `skin` and `max_neighbors`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        parameter_path: str | os.PathLike[str] | None = None,
        elements: Elements = None,
        **options: Any,
    ) -> None:
        model = (
            read_script(path, elements)
            if parameter_path is None
            else read_snap(path, parameter_path, elements)
        )
        super().__init__(list(model.labels), model.values, model.settings, **options)

    @classmethod
    def of(cls, model: Model) -> SNAP:
        """For the rest of the package: a model that has been read."""
        calculator = cls.__new__(cls)
        ModelCalculator.__init__(calculator, list(model.labels), model.values, model.settings)
        return calculator

    def write(
        self, path: str | os.PathLike[str], parameter_path: str | os.PathLike[str] | None = None
    ) -> None:
        """Write a `.snap` script, with a `.snapcoeff` and a `.snapparam` of the same stem beside it.

        Given the name of one of those two, or of both, it writes no script. An overlay needs one.
        """
        labels = {symbol: symbol for symbol in self._species}
        write_snap(path, parameter_path, Model(labels, dict(self.named()), self._settings))

    def _terms(self, values: Mapping[str, Any]) -> list[Term]:
        flags, species = self._settings, len(self._species)
        tables = bispectrum_tables(
            flags["twojmax"],
            channels=species if flags["chemflag"] else 1,
            switch=flags["switchflag"],
            inner_switch=flags["switchinnerflag"],
            bzero=flags["bzeroflag"],
            bnorm=flags["bnormflag"],
            wselfall=flags["wselfallflag"],
        )
        macros = {"QUADRATIC": int("alpha" in values), "INNER": int("sinner" in values)}
        overlay = {name: value for name, value in values.items() if name.startswith("zbl.")}
        own = {name: value for name, value in values.items() if name not in overlay}
        terms = [self._shipped_term("learned/snap.cpp", own, macros=macros, headers={HEADER: tables})]
        return terms + ([self._shipped_term("classical/zbl.cpp", overlay, kind="pair")] if overlay else [])
