"""Calling the openkim/libdescriptor interface on an ASE structure, as its users do."""

import libdescriptor as lds
from libdescriptor.neighbor import NeighborList, assemble_forces
from tests.descriptors.make_references import FUNCTIONS

Kinds = lds.AvailableDescriptors

# A name comes twice, and the blocks are in no order.
BLOCKS = [("g4", FUNCTIONS["g4"][:2]), ("g1", None), ("g2", FUNCTIONS["g2"]), ("g4", FUNCTIONS["g4"][2:])]
CUTOFFS = [[0.0, 3.5], [3.5, 4.3]]


def symmetry_functions():
    numbers = [1, 1, 0.02, 2.5, -1, 0.02, 99, 0.3, 0, 1.1, 2.2, 1, 1, 0.05]
    return lds.DescriptorKind.init_descriptor(
        Kinds(0), ["C", "Si"], "cos", CUTOFFS, ["g4", "g1", "G2", "g4"], [2, 3, 1, 1, 2, 2, 1, 3], numbers
    )


class Padded:
    def __init__(self, atoms, species, cutoff):
        self.list = NeighborList(atoms, cutoff)
        self.n = len(atoms)
        self.counts, self.neighbors = self.list.get_numneigh_and_neighlist_1D()
        self.species = self.list.get_species_code({symbol: i for i, symbol in enumerate(species)})
        self.coords = self.list.get_coords()
        self.arguments = (self.n, self.species, self.neighbors, self.counts, self.coords)

    def of_atom(self, i):
        return i, self.species, self.list.get_neigh(i)[0], self.coords

    def folded(self, gradient):
        return assemble_forces(gradient, self.n, self.list.padding_image)
