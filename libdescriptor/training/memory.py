"""How much memory a fit will take, known before any of it is taken."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from libdescriptor.descriptors.base import DescriptorBase
from libdescriptor.descriptors.cluster_expansion import ClusterExpansion
from libdescriptor.engine.model import Model
from libdescriptor.training.anchors import LARGEST_MOLECULE, SOURCES
from libdescriptor.training.blocks import stack_of
from libdescriptor.training.curvature import sample_count
from libdescriptor.training.first_guess import SAMPLED_ATOMS
from libdescriptor.training.frames import Frame
from libdescriptor.training.loss import ATOMS_AT_ONCE
from libdescriptor.training.optimizer import scratch_size, state_size

# Measured, in bytes.
_PROGRAM = 400 << 20  # Python, its libraries and the compiler.
_PER_FRAME, _PER_ATOM, _PER_NEIGHBOR = 3000, 300, 40
# For each member: a fit's copies of a weight, and those made in saving it. A descriptor's pass through JSON.
_PER_NETWORK_WEIGHT, _PER_DESCRIPTOR_WEIGHT = 150, 450
_PER_SOURCE, _PER_PAIR = 40_000, 56  # Also for each member: a frame's made-up ones, and a molecule's pairs.
# Fine-tuning keeps every frame's neighbour list, and L-BFGS's history of each weight.
_PER_LISTED_NEIGHBOR, _PER_TUNED_WEIGHT = 12, 1200


class Estimate(NamedTuple):
    total: float  # In bytes, at the peak.
    advice: str  # How to shrink the largest part.


def estimate(
    descriptor: DescriptorBase, frames: Sequence[Frame], hidden: Sequence[int], members: int, threads: int
) -> Estimate:
    elements = len(descriptor.species)
    stacks = [(elements, b, a) for a, b in itertools.pairwise([descriptor.width, *hidden, 1])]
    weights = _PER_NETWORK_WEIGHT * sum(map(math.prod, stacks))
    if isinstance(descriptor, ClusterExpansion):
        stacks += [stack_of(np.shape(descriptor.parameters[name])) for name in descriptor.weight_names]
    weights += _PER_DESCRIPTOR_WEIGHT * len(descriptor.parameters.flat) + 8 * sum(map(state_size, stacks))
    weights = members * weights + min(members, threads) * 8 * max(map(scratch_size, stacks))

    sizes = [len(frame.atoms) for frame in frames]
    pairs = np.mean([size**2 * (size <= LARGEST_MOLECULE) for size in sizes]) / 2
    made_up = members * min(len(sizes), SOURCES) * (_PER_SOURCE + _PER_PAIR * float(pairs))
    data = _of_frames(sizes, descriptor.reach) + made_up
    # The first guess holds a sample of descriptors, in four copies.
    sample = 4 * 8 * descriptor.width * min(sum(sizes), elements * (SAMPLED_ATOMS + max(sizes)))
    parts = {
        f"most of it is for the weights, which grow with the {elements} elements. Use fewer "
        "elements, fewer --members or a smaller descriptor": weights,
        "most of it is for the frames. Use fewer of them, or a shorter --cutoff": data,
        f"most of it is for the descriptor's {descriptor.width} columns. Use a narrower one": sample,
    }
    return _summed(parts)


def estimate_of_tuning(model: Model, frames: Sequence[Frame]) -> Estimate:
    sizes, reach, count = [len(x.atoms) for x in frames], float(model.cutoffs.max()), len(model.parameters)
    data = _of_frames(sizes, reach) + _PER_LISTED_NEIGHBOR * _neighbors(reach) * sum(sizes)
    weights = count * (_PER_TUNED_WEIGHT + 3 * 8 * sample_count(count))
    return _summed(
        {
            "most of it is for the frames. Use fewer of them": data,
            f"most of it is for the model's {count:,} weights. Keep fewer elements, with --species": weights,
        }
    )


def _neighbors(reach: float) -> float:
    """In a dense solid."""
    return 0.1 * 4 / 3 * math.pi * reach**3


def _of_frames(sizes: Sequence[int], reach: float) -> float:
    at_once = _PER_NEIGHBOR * _neighbors(reach) * min(sum(sizes), ATOMS_AT_ONCE + max(sizes))
    return _PER_FRAME * len(sizes) + _PER_ATOM * sum(sizes) + at_once


def _summed(parts: dict[str, float]) -> Estimate:
    return Estimate(_PROGRAM + sum(parts.values()), max(parts, key=parts.__getitem__))
