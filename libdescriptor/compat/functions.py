"""Values and gradients on a caller's neighbour list.

`coords` is (M, 3): the real atoms and their periodic copies. `species` is (M,) codes. `neighbors` holds
rows of `coords`, for all centres joined, and `counts` says how many each has. Gradients are not forces,
and are not folded onto the real atoms. `values` is accepted and never read.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from libdescriptor.compat.errors import CallError, SignatureError, raising
from libdescriptor.compat.kind import DescriptorKind, around
from libdescriptor.engine.neighbors import Neighbors
from libdescriptor.support.arrays import Floats, floats, integers


@raising(CallError)
def compute_single_atom(
    descriptor: DescriptorKind, index: int, species: ArrayLike, neighbors: ArrayLike, coords: ArrayLike
) -> Floats:
    """(width,)"""
    return _checked(descriptor).compute(index, species, neighbors, coords)


@raising(CallError)
def compute(
    descriptor: DescriptorKind,
    n_atoms: int,
    species: ArrayLike,
    neighbors: ArrayLike,
    counts: ArrayLike,
    coords: ArrayLike,
) -> Floats:
    """(n_atoms, width)"""
    return _checked(descriptor)._values(_stacked([n_atoms], [0], species, neighbors, counts, coords))


@raising(CallError)
def compute_batch(
    descriptor: DescriptorKind,
    n_atoms: ArrayLike,
    starts: ArrayLike,
    species: ArrayLike,
    neighbors: ArrayLike,
    counts: ArrayLike,
    coords: ArrayLike,
) -> Floats:
    """(sum of n_atoms, width). Structure c has its n_atoms[c] real atoms from row starts[c] on."""
    return _checked(descriptor)._values(_stacked(n_atoms, starts, species, neighbors, counts, coords))


@raising(CallError)
def gradient_single_atom(
    descriptor: DescriptorKind,
    index: int,
    species: ArrayLike,
    neighbors: ArrayLike,
    coords: ArrayLike,
    values: object,
    cotangent: ArrayLike,
) -> Floats:
    """(M, 3): the gradient of cotangent·values of one centre."""
    return _checked(descriptor)._gradient(around(index, species, neighbors, coords), cotangent)


def num_gradient_single_atom(
    descriptor: DescriptorKind,
    index: int,
    species: ArrayLike,
    neighbors: ArrayLike,
    coords: ArrayLike,
    cotangent: ArrayLike,
) -> Floats:
    """(3,): the centre's own row of `gradient_single_atom`. Despite the name, it is exact."""
    return gradient_single_atom(descriptor, index, species, neighbors, coords, None, cotangent)[
        int(index)
    ].copy()


@raising(CallError)
def gradient(
    descriptor: DescriptorKind,
    n_atoms: int,
    species: ArrayLike,
    neighbors: ArrayLike,
    counts: ArrayLike,
    coords: ArrayLike,
    values: object,
    cotangent: ArrayLike,
) -> Floats:
    """(M, 3): the gradient of Σ cotangent·values."""
    return gradient_batch(descriptor, [n_atoms], [0], species, neighbors, counts, coords, values, cotangent)


@raising(CallError)
def gradient_batch(
    descriptor: DescriptorKind,
    n_atoms: ArrayLike,
    starts: ArrayLike,
    species: ArrayLike,
    neighbors: ArrayLike,
    counts: ArrayLike,
    coords: ArrayLike,
    values: object,
    cotangent: ArrayLike,
) -> Floats:
    """Shaped like `coords`."""
    return _checked(descriptor)._gradient(
        _stacked(n_atoms, starts, species, neighbors, counts, coords), cotangent
    )


@raising(CallError)
def jacobian(
    descriptor: DescriptorKind,
    n_atoms: int,
    species: ArrayLike,
    neighbors: ArrayLike,
    counts: ArrayLike,
    coords: ArrayLike,
) -> Floats:
    """Dense, (n_atoms·width, 3M). Row i·width + column; column 3·atom + axis."""
    return _checked(descriptor)._jacobian(_stacked([n_atoms], [0], species, neighbors, counts, coords))


def _checked(descriptor: object) -> DescriptorKind:
    if not isinstance(descriptor, DescriptorKind):
        raise SignatureError(f"expected what DescriptorKind.init_descriptor made, not {descriptor!r:.80}")
    return descriptor


def _stacked(
    n_atoms: ArrayLike,
    starts: ArrayLike,
    species: ArrayLike,
    neighbors: ArrayLike,
    counts: ArrayLike,
    coords: ArrayLike,
) -> Neighbors:
    positions = floats(coords, "coords", None, 3)
    sizes = integers(n_atoms, "n_atoms", None).tolist()
    spans = list(zip(integers(starts, "starts", len(sizes)).tolist(), sizes, strict=True))
    for start, size in spans:
        if start < 0 or size < 0 or start + size > len(positions):
            raise CallError(f"{size} atoms from row {start} on don't fit the {len(positions)} rows of coords")
    centers = np.concatenate([np.empty(0, int), *(np.arange(start, start + size) for start, size in spans)])
    return Neighbors.given(positions, species, centers, counts, neighbors)
