"""The spectral neighbour analysis potential."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from libdescriptor.calculators.base import KernelCalculator
from libdescriptor.compiler.kernels.abi import KernelSource
from libdescriptor.compiler.kernels.sources import read_source
from libdescriptor.descriptors.bispectrum_tables import HEADER, bispectrum_tables
from libdescriptor.errors import InputError
from libdescriptor.formats.elements import Elements
from libdescriptor.formats.snap import read_snap, snap_fault
from libdescriptor.formats.snap_script import read_script
from libdescriptor.support.arrays import Floats
from libdescriptor.support.parameters import Parameters
from libdescriptor.support.shipped import POTENTIALS


class SNAP(KernelCalculator):
    """SNAP from a coefficient file and a parameter file, or from one `.snap` script with its ZBL overlay.

    The parameters are `rcutfac`, `rfac0`, `rmin0`, `radii`, `weights` and `beta`, whose first column is the
    constant term. A quadratic model adds `alpha` (upper triangles), the inner switch `sinner` and `dinner`,
    and an overlay `zbl.inner`, `zbl.outer`, `zbl.Z_i` and `zbl.Z_j`.

    `elements` is a list that picks some of the file's elements, or a dictionary such as {"Ta": "Ta1"} for
    labels that aren't chemical symbols. The other options are `threads`, `skin` and `max_neighbors`.
    """

    _cutoff_rule = "snap"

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

    def _source(self, count: int) -> KernelSource:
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
        optional = {"QUADRATIC": "alpha", "INNER": "sinner", "ZBL": "zbl.outer"}
        return read_source(
            POTENTIALS / "learned" / "snap.cpp",
            entry="energy",
            species=species,
            outputs=1,
            parameters=count,
            macros={macro: int(name in self._values) for macro, name in optional.items()},
            headers={HEADER: tables},
        )

    def _cutoffs(self, values: Parameters) -> Floats:
        if fault := snap_fault(values):
            raise InputError(fault[1])
        reach = values["rcutfac"] * np.add.outer(values["radii"], values["radii"])
        return np.maximum(reach, values.get("zbl.outer", 0.0))
