"""The names of openkim/libdescriptor's module of this name."""

from libdescriptor.compat.errors import NeighborListError
from libdescriptor.compat.neighbor_list import NeighborList, assemble_forces

__all__ = ["NeighborList", "NeighborListError", "assemble_forces"]
