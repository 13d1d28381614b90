"""How much memory a fit will take, known before any of it is taken."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from libdescriptor.descriptors.base import DescriptorBase
from libdescriptor.descriptors.cluster_expansion import ClusterExpansion
from libdescriptor.training.blocks import stack_of
from libdescriptor.training.first_guess import SAMPLED_ATOMS
from libdescriptor.training.frames import Frame
from libdescriptor.training.loss import ATOMS_AT_ONCE
from libdescriptor.training.optimizer import scratch_size, state_size

# Measured, in bytes.
_PROGRAM = 400 << 20  # Python, its libraries and the compiler.
_PER_FRAME, _PER_ATOM, _PER_NEIGHBOR = 3000, 300, 40
# For each member: a fit's copies of a weight, and those made in saving it. A descriptor's pass through JSON.
_PER_NETWORK_WEIGHT, _PER_DESCRIPTOR_WEIGHT = 150, 450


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
    neighbors = 0.1 * 4 / 3 * math.pi * descriptor.reach**3  # In a dense solid.
    data: float = _PER_FRAME * len(sizes) + _PER_ATOM * sum(sizes)
    data += _PER_NEIGHBOR * neighbors * min(sum(sizes), ATOMS_AT_ONCE + max(sizes))
    # The first guess holds a sample of descriptors, in four copies.
    sample = 4 * 8 * descriptor.width * min(sum(sizes), elements * (SAMPLED_ATOMS + max(sizes)))
    parts = {
        f"most of it is for the weights, which grow with the {elements} elements. Use fewer "
        "elements, fewer --members or a smaller descriptor": weights,
        "most of it is for the frames. Use fewer of them, or a shorter --cutoff": data,
        f"most of it is for the descriptor's {descriptor.width} columns. Use a narrower one": sample,
    }
    return Estimate(_PROGRAM + sum(parts.values()), max(parts, key=parts.__getitem__))
