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
    for name, own in named.places().items():
        element, _, rest = name.partition(".")
        if rest and networks[element][int(rest.partition(".")[0])][0] == "linear":
            yield Block(int(own.flat[0]), _one_matrix(own), decay * (own.ndim == 2))
    for name, own in descriptor.parameters.places().items():
        if name in trained_names(descriptor):
            yield Block(len(named.flat) + int(own.flat[0]), stack_of(own.shape), decay * (name != "vectors"))


def common_blocks(model: NeuralPotential, named: Parameters) -> tuple[NDArray[np.intp], list[Block]]:
    """Where each species has its copy of the common weights, (S, P), and their blocks."""
    descriptor, species = model.descriptor, model.species
    own = named.places()
    parts: list[tuple[NDArray[np.intp], tuple[int, int, int], float]] = []
    for index, (kind, *_) in enumerate(model.networks[species[0]]):
        for name in ("weight", "bias") if kind == "linear" else ():
            places = np.stack([own[f"{symbol}.{index}.{name}"] for symbol in species])
            parts.append((places, _one_matrix(places[0]), _WEIGHT_DECAY * (name == "weight")))
    for name, places in descriptor.parameters.places().items():
        if name in trained_names(descriptor) and name != "vectors":
            by_species = len(named.flat) + places.swapaxes(0, 1)
            parts.append((by_species, stack_of(places[:, :1].shape), _WEIGHT_DECAY))
    starts = np.cumsum([0, *(places[0].size for places, _, _ in parts)]).tolist()
    blocks = [Block(start, shape, decay) for start, (_, shape, decay) in zip(starts, parts, strict=False)]
    return np.hstack([places.reshape(len(species), -1) for places, _, _ in parts]), blocks


def _one_matrix(layer: NDArray[np.intp]) -> tuple[int, int, int]:
    """A linear layer's weight, or its bias as one row."""
    return 1, layer.size // layer.shape[-1], layer.shape[-1]


def stack_of(shape: tuple[int, ...]) -> tuple[int, int, int]:
    """A descriptor's weights as a matrix for each group, species of the centre, and any degree."""
    stacked = min(3, len(shape) - 2)
    return math.prod(shape[:stacked]), shape[stacked], math.prod(shape[stacked + 1 :])
