"""The neighbour list of an ASE structure, with explicit padding atoms."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols
from numpy.typing import ArrayLike, NDArray

from libdescriptor.compat.errors import NeighborListError, raising
from libdescriptor.compat.lists import NeighList, create_paddings
from libdescriptor.support.arrays import Floats, Integers, floats, integers


class NeighborList:
    """The atoms closer than `infl_dist` to each atom of `conf`.

    `coords`, `species` and `image` have a row for each real atom, in order, and then one for each
    periodic copy ("padding"). `image` gives the real atom that a row copies. Getters return copies.
    """

    def __init__(self, conf: Atoms, infl_dist: float, padding_need_neigh: bool = False) -> None:
        self.conf = conf
        self.infl_dist = infl_dist
        self.padding_need_neigh = padding_need_neigh
        self.neigh = NeighList()
        self.create_neigh()

    @raising(NeighborListError)
    def create_neigh(self) -> None:
        """Build the list again, for `conf` as it is now."""
        conf = self.conf
        if not isinstance(conf, Atoms):
            raise NeighborListError(f"expected an ase.Atoms, but got a {type(conf).__name__}")
        padding, _, image = create_paddings(
            self.infl_dist, conf.cell.array, conf.pbc, conf.positions, conf.numbers
        )
        coords = np.concatenate([conf.positions, padding])
        needed = (np.arange(len(coords)) < len(conf)) | bool(self.padding_need_neigh)
        self.neigh.build(coords, self.infl_dist, [self.infl_dist], needed)
        self.coords = coords
        self.image = np.concatenate([np.arange(len(conf), dtype=np.int32), image])
        self.species = np.array([chemical_symbols[number] for number in conf.numbers], str)[self.image]
        self.padding_coords = padding
        self.padding_image = image
        self.padding_species: list[str] = self.species[len(conf) :].tolist()

    @raising(NeighborListError)
    def get_neigh(self, index: int) -> tuple[Integers, Floats, NDArray[np.str_]]:
        """The rows, coordinates and symbols of one atom's neighbours."""
        _, rows = self.neigh.get_neigh([self.infl_dist], 0, index)
        return rows, self.coords[rows], self.species[rows]

    def get_numneigh_and_neighlist_1D(self, request_padding: bool = False) -> tuple[Integers, Integers]:
        """Each real atom's number of neighbours, and all their rows joined. Padding atoms too, on request."""
        if request_padding and not self.padding_need_neigh:
            raise NeighborListError("padding atoms have neighbours only with padding_need_neigh=True")
        count = len(self.coords) - (0 if request_padding else len(self.padding_coords))
        _, starts, others = self.neigh._lists[0]
        return np.diff(starts[: count + 1]).astype(np.int32), others[: starts[count]].copy()

    def get_coords(self) -> Floats:
        return self.coords.copy()

    def get_species(self) -> NDArray[np.str_]:
        return self.species.copy()

    def get_species_code(self, mapping: Mapping[str, int]) -> Integers:
        return _codes(self.species.tolist(), mapping)

    def get_image(self) -> Integers:
        return self.image.copy()

    def get_padding_coords(self) -> Floats:
        return self.padding_coords.copy()

    def get_padding_species(self) -> list[str]:
        return list(self.padding_species)

    def get_padding_species_code(self, mapping: Mapping[str, int]) -> Integers:
        return _codes(self.padding_species, mapping)

    def get_padding_image(self) -> Integers:
        return self.padding_image.copy()


@raising(NeighborListError)
def assemble_forces(forces: ArrayLike, n: int, padding_image: ArrayLike) -> Floats:
    """Fold (M, 3) into a new (n, 3), adding each padding row to the row of its real atom."""
    count = int(integers(n, "n"))
    image = integers(padding_image, "padding_image", None)
    if count < 0 or ((image < 0) | (image >= count)).any():
        raise NeighborListError(f"padding_image must hold rows of the {count} real atoms")
    rows = floats(forces, "forces", count + len(image), 3)
    total = rows[:count].copy()
    np.add.at(total, image, rows[count:])
    return total


class _UnmappedSpeciesError(NeighborListError, KeyError):
    __str__ = Exception.__str__  # KeyError's would quote the message.


@raising(NeighborListError)
def _codes(symbols: Iterable[str], mapping: Mapping[str, int]) -> Integers:
    try:
        return integers([mapping[symbol] for symbol in symbols], "the mapping", None)
    except (TypeError, IndexError):
        raise NeighborListError(f"expected a dictionary from symbols to codes, not {mapping!r:.80}") from None
    except KeyError as error:
        raise _UnmappedSpeciesError(f"the mapping has no code for {error.args[0]}") from None
