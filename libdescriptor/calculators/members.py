"""The members of a `NeuralPotential` that is an ensemble, and how far their forces disagree."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from libdescriptor.calculators.network import Outline
from libdescriptor.engine.model import Model
from libdescriptor.engine.neighbors import Neighbors
from libdescriptor.engine.terms import Watch
from libdescriptor.errors import InputError
from libdescriptor.support.arrays import Floats


class Members:
    """Each element's network ends by scaling M energies and taking their mean.

    Other weights in that last layer give one member's departure from the mean, from the same compiled code.
    """

    def __init__(self, model: Model, outlines: Mapping[str, Outline]) -> None:
        self._model, self._named = model, model.named
        names = [f"{element}.{len(outline) - 1}.weight" for element, outline in outlines.items()]
        ends = {tuple(map(tuple, outline[-2:])) for outline in outlines.values()}
        count = np.size(model.named.get(names[0], ()))
        if not (
            count > 1
            and ends == {(("scale", count), ("linear", 1))}
            and all(np.allclose(model.named[name], 1 / count, rtol=1e-12, atol=0) for name in names)
        ):
            raise InputError(
                "this model holds no ensemble, so it has no uncertainty: it must be the plain mean of at "
                "least two members, as `libdescriptor train` makes it unless --members is 1"
            )
        self._departures = [model.copy() for _ in range(count - 1)]
        for departure, weights in zip(self._departures, np.eye(count)[1:] - 1 / count, strict=True):
            departure.set_watch(Watch.OFF)
            departure.set_named(model.named.updated(dict.fromkeys(names, weights[None])))

    def are_of(self, model: Model) -> bool:
        return model is self._model and model.named is self._named

    def spread(self, neighbors: Neighbors) -> Floats:
        """(N,), in eV/Å."""
        forces = []
        for departure in self._departures:
            departure.threads = self._model.threads
            # The network is the first term. Any repulsion is the same in all members.
            forces.append(departure.kernels[0].forces(neighbors).forces)
        forces.append(-np.sum(forces, axis=0))  # Departures from a mean add up to 0.
        return np.sqrt(np.square(forces).sum(axis=2).mean(axis=0))
