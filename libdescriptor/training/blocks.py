"""Which of a new model's parameters are trained, as the optimiser's matrices, and which elements share."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from libdescriptor.calculators.neural import NeuralPotential
from libdescriptor.descriptors.base import DescriptorBase
from libdescriptor.descriptors.cluster_expansion import ClusterExpansion
from libdescriptor.support.parameters import Parameters
from libdescriptor.training.optimizer import Block

_WEIGHT_DECAY, _DEPARTURE_DECAY = 0.03, 0.3


def trained_names(descriptor: DescriptorBase) -> tuple[str, ...]:
    return descriptor.weight_names if isinstance(descriptor, ClusterExpansion) else ()


def is_shared(descriptor: DescriptorBase) -> bool:
    """Whether the elements' weights start alike, and are trained as departures from common ones."""
    return isinstance(descriptor, ClusterExpansion) and descriptor.embedding > 0


def own_blocks(model: NeuralPotential, named: Parameters) -> Iterator[Block]:
    """The linear layers, and the weights of a descriptor that has any."""
    networks, descriptor = model.networks, model.descriptor
    decay = _DEPARTURE_DECAY if is_shared(descriptor) else _WEIGHT_DECAY
    for name, start, shape in _layout(named):
        element, _, rest = name.partition(".")
        if rest and networks[element][int(rest.partition(".")[0])][0] == "linear":
            yield Block(start, (1, math.prod(shape[:-1]), shape[-1]), decay * (len(shape) == 2))
    for name, start, shape in _layout(descriptor.parameters):
        if name in trained_names(descriptor):
            yield Block(len(named.flat) + start, stack_of(shape), decay * (name != "vectors"))


def common_blocks(model: NeuralPotential, named: Parameters) -> tuple[NDArray[np.intp], list[Block]]:
    """Where each species has its copy of the common weights, (S, P), and their blocks."""
    descriptor, species = model.descriptor, model.species
    own = {name: start + np.arange(math.prod(shape)).reshape(shape) for name, start, shape in _layout(named)}
    parts: list[tuple[NDArray[np.intp], tuple[int, int, int], float]] = []
    for index, (kind, *arrays) in enumerate(model.networks[species[0]]):
        for name, array in zip(("weight", "bias"), arrays if kind == "linear" else (), strict=False):
            places = np.stack([own[f"{symbol}.{index}.{name}"] for symbol in species])
            parts.append(
                (
                    places,
                    (1, array.size // array.shape[-1], array.shape[-1]),
                    _WEIGHT_DECAY * (name == "weight"),
                )
            )
    for name, start, shape in _layout(descriptor.parameters):
        if name in trained_names(descriptor) and name != "vectors":
            places = len(named.flat) + start + np.arange(math.prod(shape)).reshape(shape)
            parts.append((places.swapaxes(0, 1), stack_of((shape[0], 1, *shape[2:])), _WEIGHT_DECAY))
    starts = np.cumsum([0, *(places[0].size for places, _, _ in parts)]).tolist()
    blocks = [Block(start, shape, decay) for start, (_, shape, decay) in zip(starts, parts, strict=False)]
    return np.hstack([places.reshape(len(species), -1) for places, _, _ in parts]), blocks


def stack_of(shape: tuple[int, ...]) -> tuple[int, int, int]:
    """A descriptor's weights as a matrix for each group, species of the centre, and any degree."""
    stacked = min(3, len(shape) - 2)
    return math.prod(shape[:stacked]), shape[stacked], math.prod(shape[stacked + 1 :])


def _layout(values: Parameters) -> Iterator[tuple[str, int, tuple[int, ...]]]:
    start = 0
    for name, value in values.items():
        yield name, start, np.shape(value)
        start += np.size(value)
