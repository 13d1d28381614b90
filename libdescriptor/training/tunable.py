"""What fine-tuning must know of each learned model: its weights, and where it keeps its zeros of energy."""

from __future__ import annotations

import copy
from collections.abc import Collection
from statistics import fmean
from typing import Any

import numpy as np
from ase import Atoms

from libdescriptor.calculators.ace import ACE
from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.calculators.mtp import MTP
from libdescriptor.calculators.n2p2 import N2P2
from libdescriptor.calculators.nep import NEP
from libdescriptor.calculators.neural import NeuralPotential
from libdescriptor.errors import InputError
from libdescriptor.support.arrays import Floats
from libdescriptor.training.blocks import trained_names
from libdescriptor.training.residuals import Residuals

_ABSORBED = 0.1  # In eV. Weights can learn so small a change in an element's zero.
_SATURATED = -20.0  # A neuron of NEP with this bias and no weights gives exactly 1.


def check_tunable(calc: ModelCalculator) -> None:
    if not isinstance(calc, NeuralPotential | NEP | N2P2 | ACE | MTP):
        raise InputError(
            f"a {type(calc).__name__} can't be fine-tuned: that takes a model of libdescriptor train, NEP, "
            "ACE, MTP or n2p2. ld.fit fits any calculator's named parameters"
        )


class Tunable:
    """A copy of a calculator's model. `arrays` has each array of weights' places in its flat parameters.

    `zeros` has, by species, the place of a number that does nothing but add to its energy.
    """

    def __init__(self, calc: ModelCalculator) -> None:
        check_tunable(calc)
        self._calc, named = calc, calc.named()
        places = self._places = named.places()
        self.model, self.zeros = calc.to_model(), dict[str, int]()
        self.model.execution.require_double("training")
        if isinstance(calc, NeuralPotential):
            self._neural(calc)
        elif isinstance(calc, NEP):
            self.arrays = [own for name, own in places.items() if name not in ("bias", "element_bias")]
            self.zeros = dict(zip(calc.species, places.get("element_bias", ()), strict=False))
        elif isinstance(calc, N2P2):
            self.arrays = [own for name, own in places.items() if not name.endswith(".atom_energy")]
            labels = zip(calc.species, calc.form()["labels"], strict=True)
            self.zeros = {symbol: int(places[f"{label}.atom_energy"]) for symbol, label in labels}
        elif isinstance(calc, ACE):
            self.arrays = [places[name] for name in ("coefficients", "pair_coefficients") if name in places]
            if "radcoefficients" in places:  # Zeros pad the bonds that have fewer functions.
                self.arrays.append(places["radcoefficients"][named["radcoefficients"] != 0])
            self.zeros = dict(zip(calc.species, places["E0"], strict=True))
        else:
            self.arrays = [places["radial_coeffs"], places["moment_coeffs"]]
            self.zeros = dict(zip(calc.species, places["species_coeffs"], strict=True))

    def calculator(self, flat: Floats) -> Any:
        if isinstance(self._calc, NeuralPotential):
            return self._calc.with_flat(flat)
        calc, named = copy.deepcopy(self._calc), self._calc.named()
        calc.set(named.unflatten(flat[: len(named.flat)]))
        return calc

    def align(self, residuals: Residuals) -> dict[str, float]:
        """Move the model's zeros of energy to the labels'. Returns, in eV, what it has no place for."""

        def wanted() -> dict[str, float]:
            offsets = zip(
                self.model.species, residuals.offsets(residuals.values()).tolist(), seen, strict=True
            )
            return {symbol: offset for symbol, offset, is_seen in offsets if is_seen}

        seen = np.asarray(residuals.compositions().any(axis=0))
        if isinstance(self._calc, NEP) and not self.zeros and seen.any():
            is_shared = self._calc.form()["version"] == 3
            if is_shared or seen.all():  # Otherwise the other elements keep their energies.
                self._shift(self.model.species[0], int(self._places["bias"]), fmean(wanted().values()))
            if not is_shared:
                self._spare_neurons([symbol for symbol, x in wanted().items() if abs(x) > _ABSORBED])
        left = {}
        for symbol, offset in wanted().items():
            if symbol in self.zeros:
                self._shift(symbol, self.zeros[symbol], offset)
            elif abs(offset) > _ABSORBED and not self.zeros:
                left[symbol] = offset
        return left

    def _neural(self, calc: NeuralPotential) -> None:
        self.arrays = []
        for symbol, layers in calc.networks.items():
            # An ensemble ends with the mean of its members, which `get_uncertainty` relies on.
            is_mean = [layer[0] for layer in layers[-2:]] == ["scale", "linear"] and not np.ptp(layers[-1][1])
            for index, (kind, *_) in enumerate(layers[:-1] if is_mean and len(layers) > 2 else layers):
                if kind in ("linear", "blocks"):
                    self.arrays += [self._places[f"{symbol}.{index}.{name}"] for name in ("weight", "bias")]
            if (last := f"{symbol}.{len(layers) - 1}.bias") in self._places:
                self.zeros[symbol] = self._places[last].item()
        names = trained_names(descriptor := calc.descriptor)
        own = descriptor.parameters.places()
        self.arrays += [len(calc.named().flat) + own[name] for name in names]
        self.model = calc.fitting_model(names)

    def _shift(self, symbol: str, place: int, offset: float) -> None:
        """The free atom's energy tells the unit and the sign of the number at this place."""
        model, flat = self.model, self.model.parameters.copy()
        alone = model.neighbors_of([Atoms([symbol])])
        slope = model.fitting_gradient(alone, np.zeros((1, 3)), np.zeros((1, 3, 3)), np.ones((1, 1)))[place]
        flat[place] += offset / slope
        model.set_parameters(flat)

    def _spare_neurons(self, symbols: Collection[str]) -> None:
        """NEP 4 has one bias for all elements. So each one's weakest neuron becomes a constant."""
        names = ("w1", "b1", "w2") if "w2" in self._places else ("w0", "b0", "w1")
        flat = self.model.parameters.copy()
        for symbol in symbols:
            inputs, biases, outputs = (self._places[name][self.model.species.index(symbol)] for name in names)
            neuron = np.argmin(abs(flat[outputs]) * np.linalg.norm(flat[inputs], axis=1))
            flat[inputs[neuron]], flat[biases[neuron]] = 0.0, _SATURATED
            self.zeros[symbol] = outputs[neuron]
            self.arrays = [np.setdiff1d(own, [*inputs[neuron], biases[neuron]]) for own in self.arrays]
        self.model.set_parameters(flat)
