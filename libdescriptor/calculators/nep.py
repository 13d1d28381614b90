"""GPUMD's neuroevolution potential."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from libdescriptor.calculators import nep_tables
from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.engine.terms import Term
from libdescriptor.formats.elements import Elements
from libdescriptor.formats.nep import read_nep, write_nep


class NEP(ModelCalculator):
    """A neuroevolution potential of version 3, 4 or 5, from GPUMD's `nep.txt`.

    The parameters are the numbers that GPUMD fits. The networks have `w0`, `b0` and `w1`, with a row for
    each element or, in version 3, one for all. A second hidden layer adds `b1` and `w2`, and version 5 adds
    `element_bias`, as does a file with an `energy_reference`, which is its negative. Then come the common
    `bias`, and `c_radial` and `c_angular`: [centre, neighbour, n, k].

    `elements` is a list that picks some of the file's elements, or a dictionary such as {"Ge": "Si"} that
    lets one stand for another. The other options are `threads`, `skin` and `max_neighbors`.
    """

    def __init__(self, path: str | os.PathLike[str], elements: Elements = None, **options: Any) -> None:
        model = read_nep(path, elements)
        super().__init__(list(model.labels), model.values, model.settings, **options)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write a `nep.txt` of this calculator's elements, with the current parameters."""
        write_nep(path, self.named(), self._settings)

    def _terms(self, values: Mapping[str, Any]) -> list[Term]:
        settings, cutoffs = self._settings, nep_tables.pair_cutoffs(self._settings)
        has_pair_cutoffs = bool((cutoffs != cutoffs[0, 0]).any())
        parts = [settings["q_scaler"], cutoffs if has_pair_cutoffs else cutoffs[0, 0]]
        if settings["zbl"]:
            table = nep_tables.zbl_table(settings)
            parts += [table[..., 1].max(), table]
        constants = tuple(np.concatenate([np.ravel(part) for part in parts]).tolist())
        term = self._shipped_term(
            "learned/nep.cpp",
            values,
            macros={
                "ZBL": int(bool(settings["zbl"])),
                "SECOND_LAYER": int("w2" in values),
                "ELEMENT_BIAS": int("element_bias" in values),
            },
            headers={nep_tables.HEADER: nep_tables.header(settings, has_pair_cutoffs)},
            constants=constants,
            cutoffs=tuple(map(tuple, cutoffs.max(axis=2).tolist())),
        )
        return [term.with_frozen_constants()]
