"""n2p2's high-dimensional neural network potentials."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from libdescriptor.calculators import n2p2_tables
from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.engine.terms import Term
from libdescriptor.errors import InputError
from libdescriptor.formats.elements import Elements
from libdescriptor.formats.n2p2 import read_n2p2, write_n2p2
from libdescriptor.support.parameters import real_array


class N2P2(ModelCalculator):
    """A second-generation network of n2p2, from its folder or the `input.nn` in it.

    The files don't state their units, so both must be given: `length_unit` in Å and `energy_unit` in eV.

    Each element has the parameters `H.w0` (outputs × inputs), `H.b0` and so on for each layer, and its
    offset `H.atom_energy`. They are in the files' units.

    `elements` is a list that picks some of the model's elements, or a dictionary such as {"Ge": "Si"} that
    lets one stand for another. The other options are `threads`, `skin` and `max_neighbors`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        elements: Elements = None,
        length_unit: float | None = None,
        energy_unit: float | None = None,
        **options: Any,
    ) -> None:
        model = read_n2p2(path, elements)
        if length_unit is None or energy_unit is None:
            # Bohr and Å are both common, and the wrong one gives numbers that can look plausible.
            raise InputError(
                f"{path}: n2p2's files state no units, so give length_unit and energy_unit. For bohr and "
                "hartree they are ase.units.Bohr and ase.units.Hartree, and for Å and eV both are 1. "
                f"The model's longest cutoff is {max(_cutoffs(model.settings).values()):g} of its units"
            )
        units = {"length_unit": length_unit, "energy_unit": energy_unit}
        for name, unit in units.items():
            if real_array(unit, name).ndim or not unit > 0:
                raise InputError(f"{name} must be a positive number, not {unit!r:.80}")
        settings = model.settings | {name: float(unit) for name, unit in units.items()}
        super().__init__(list(model.labels), model.values, settings, **options)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the model's files into the folder `path`, with the current parameters and the same units."""
        write_n2p2(path, self.named(), self._settings)

    def _terms(self, values: Mapping[str, Any]) -> list[Term]:
        settings, networks = self._settings, self._settings["networks"].values()
        length, energy, cutoffs = settings["length_unit"], settings["energy_unit"], _cutoffs(settings)
        scaling = np.zeros((len(networks), max(network["sizes"][0] for network in networks), 2))
        for rows, network in zip(scaling, networks, strict=True):
            rows[: network["sizes"][0]] = np.transpose([network["scale"], network["shift"]])
        constants = (1 / length, energy, 1 / settings["conv_energy"], settings["mean_energy"])
        term = self._shipped_term(
            "learned/n2p2.cpp",
            values,
            headers={n2p2_tables.HEADER: n2p2_tables.header(settings)},
            constants=(*constants, *scaling.ravel().tolist()),
            cutoffs=tuple((length * cutoffs[label],) * len(self._species) for label in settings["labels"]),
        )
        return [term.with_frozen_constants()]


def _cutoffs(settings: Mapping[str, Any]) -> dict[str, float]:
    networks = settings["networks"].items()
    return {label: max(x.rc for x in n2p2_tables.functions_of(network)) for label, network in networks}
