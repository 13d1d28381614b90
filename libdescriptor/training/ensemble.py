"""Several fits that run side by side, and their mean as one potential.

Models that start from different weights make different errors, and their mean cancels a good part of those.
One model of their combined size would not: it overfits.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from libdescriptor.calculators.network import Layer
from libdescriptor.calculators.neural import NeuralPotential
from libdescriptor.descriptors.cluster_expansion import ClusterExpansion
from libdescriptor.training.training import Training


class Ensemble:
    """Each member runs on one thread at a time, so the result doesn't depend on the count of `threads`."""

    def __init__(self, members: Sequence[Training], threads: int) -> None:
        self._members, self._threads = members, threads
        self._steps = {member: member.steps() for member in members}
        self.state = {
            f"{i}.{name}": x for i, member in enumerate(members) for name, x in member.state.items()
        }

    @property
    def epoch(self) -> int:
        """How many all members have completed."""
        return min(member.epoch for member in self._members)

    @property
    def summary(self) -> str:
        return self._members[0].summary

    def advance(self, pause: Callable[[], bool]) -> None:
        """Complete the next epoch. A member stops short of that if `pause` says so after one of its steps."""
        epoch = self.epoch

        def run(member: Training) -> None:
            for _ in self._steps[member]:
                if member.epoch > epoch or pause():
                    break

        behind = [member for member in self._members if member.epoch == epoch]
        if self._threads == 1 or len(behind) == 1:
            for member in behind:
                run(member)
        else:
            with ThreadPoolExecutor(self._threads) as pool:
                list(pool.map(run, behind))

    def best_model(self) -> NeuralPotential:
        model = mean_model([member.best_model() for member in self._members])
        model.threads = self._threads
        return model


def mean_model(models: Sequence[NeuralPotential]) -> NeuralPotential:
    """Of models that `first_guess` made alike: they differ only in what is trained."""
    first = models[0]
    if len(models) == 1:
        return first
    descriptor = first.descriptor
    own_inputs = isinstance(descriptor, ClusterExpansion)
    if isinstance(descriptor, ClusterExpansion):
        parameters = [model.descriptor.parameters for model in models]
        weights = {
            name: np.concatenate([each[name] for each in parameters]) for name in descriptor.weight_names
        }
        changes: dict[str, Any] = {"groups": len(weights["radial"]), "weights": weights}
        descriptor = ClusterExpansion(**descriptor._arguments() | changes)
    networks = [model.networks for model in models]
    joined = {key: _side_by_side([each[key] for each in networks], own_inputs) for key in first.species}
    options: dict[str, Any] = {name: getattr(first, name) for name in ("threads", "skin", "max_neighbors")}
    return NeuralPotential(descriptor, joined, repulsion=first.parameters.get("repulsion"), **options)


def _side_by_side(networks: Sequence[Sequence[Layer]], own_inputs: bool) -> list[Any]:
    layers: list[Any] = []
    for parts in zip(*networks, strict=True):
        kinds, *arrays = zip(*parts, strict=True)
        kind = kinds[0]
        if kind == "linear" and own_inputs:
            layers.append(("blocks", *map(np.stack, arrays)))
        elif kind == "linear" or (kind == "scale" and own_inputs):
            layers.append((kind, *map(np.concatenate, arrays)))
            own_inputs = True
        else:  # An activation, or the scaling of a descriptor that all share.
            layers.append(parts[0])
    return [*layers, ("linear", np.full((1, len(networks)), 1 / len(networks)), [0.0])]
