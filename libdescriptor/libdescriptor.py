"""The names of openkim/libdescriptor's extension module. The package exports them too."""

from libdescriptor.compat.functions import (
    compute,
    compute_batch,
    compute_single_atom,
    gradient,
    gradient_batch,
    gradient_single_atom,
    jacobian,
    num_gradient_single_atom,
)
from libdescriptor.compat.kind import AvailableDescriptors, DescriptorKind
from libdescriptor.compat.lists import NeighList, create, create_paddings, get_neigh_kim

__all__ = [
    "AvailableDescriptors",
    "DescriptorKind",
    "NeighList",
    "compute",
    "compute_batch",
    "compute_single_atom",
    "create",
    "create_paddings",
    "get_neigh_kim",
    "gradient",
    "gradient_batch",
    "gradient_single_atom",
    "jacobian",
    "num_gradient_single_atom",
]
