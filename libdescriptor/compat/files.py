"""The parameter files of openkim/libdescriptor and KLIFF, read into the arguments of `builders`."""

from __future__ import annotations

from typing import Any

import numpy as np

from libdescriptor.compat.builders import check_block
from libdescriptor.descriptors.base import MAX_WIDTH
from libdescriptor.descriptors.soap import MAX_L, MAX_N
from libdescriptor.descriptors.symmetry_functions import FIELDS
from libdescriptor.descriptors.xi import MAX_Q
from libdescriptor.errors import InputError
from libdescriptor.formats.snap_components import MAX_TWOJMAX
from libdescriptor.formats.text import TextFile, is_number
from libdescriptor.support.arrays import Floats

MAX_SPECIES = 118


class ParameterFile(TextFile):
    """Each method takes one line, and ignores any words after those that it needs."""

    def __init__(self, path: str) -> None:
        super().__init__(path, "descriptor")

    def words(self, count: int, what: str) -> list[str]:
        line = self.expect(what)
        if len(line.words) < count:
            raise self.error(line.number, f"expected {count} words for {what}, but found {len(line.words)}")
        return line.words[:count]

    def reals(self, count: int, what: str) -> list[float]:
        return [self.number(self.position, word, what) for word in self.words(count, what)]

    def real(self, what: str) -> float:
        return self.reals(1, what)[0]

    def whole(self, what: str, least: int, most: int) -> int:
        (word,) = self.words(1, what)
        return self.integer(self.position, word, what, least, most)

    def keyword(self, only: str, what: str) -> str:
        (word,) = self.words(1, what)
        if word.lower() != only:
            raise self.error(self.position, f"{what} must be {only!r}, not {word[:40]!r}")
        return only

    def symbols(self) -> list[str]:
        """A count, and then that many symbols on one line."""
        return self.words(self.whole("the number of species", 1, MAX_SPECIES), "the species")

    def pair_cutoffs(self) -> tuple[list[str], Floats]:
        """The start that two formats share. Species are numbered in alphabetical order."""
        self.keyword("cos", "the cutoff function")
        count = self.whole("the number of species", 1, MAX_SPECIES)
        pairs: list[tuple[str, str, float]] = []
        while not pairs or ((line := self.peek()) and not is_number(line.words[0])):
            first, second, word = self.words(3, "two species and their cutoff")
            pairs.append((first, second, self.number(self.position, word, "the cutoff")))
        species = sorted({symbol for pair in pairs for symbol in pair[:2]})
        if len(species) != count:
            raise self.error(
                self.position, f"the file declares {count} species, but its cutoffs name {species}"
            )
        cutoffs = np.zeros((count, count))
        for first, second, cutoff in pairs:
            i, j = species.index(first), species.index(second)
            cutoffs[i, j] = cutoffs[j, i] = cutoff
        return species, cutoffs


def symmetry_functions(file: ParameterFile) -> tuple[Any, ...]:
    species, cutoffs = file.pair_cutoffs()
    types, sizes, parameters = [], [], []
    for _ in range(file.whole("the number of blocks", 1, MAX_WIDTH)):
        number, (name, *shape) = file.expect("a block of symmetry functions")
        types.append(name := name.lower())
        if name == "g1" and not (shape and is_number(shape[0])):  # KLIFF writes no table.
            sizes += [1, 1]
            parameters.append(0.0)
            continue
        if len(shape) < 2:
            raise file.error(number, "a block starts with its name, its rows and its columns")
        rows, columns = (file.integer(number, word, "a block's size", 0, MAX_WIDTH) for word in shape[:2])
        try:
            check_block(name, rows, columns)
        except InputError as error:
            raise file.error(number, str(error)) from None
        sizes += [rows, columns]
        for _ in range(rows):
            parameters += file.reals(columns, f"a row of {name}")
    # Nothing more is used, but this line shows that the last number is whole and that no row was left out.
    (word,) = file.words(1, "the center_and_normalize line")
    if is_number(word) or word.lower() in FIELDS:
        raise file.error(file.position, "there are more rows or blocks than the file declares")
    return species, "cos", cutoffs, types, sizes, parameters


def bispectrum(file: ParameterFile) -> tuple[Any, ...]:
    species, cutoffs = file.pair_cutoffs()
    twojmax = 2 * file.real("jmax")
    if not (twojmax.is_integer() and 0 <= twojmax <= MAX_TWOJMAX):
        raise file.error(file.position, f"twice jmax must be a whole number from 0 to {MAX_TWOJMAX}")
    rfac0, style, rmin0 = file.real("rfac0"), file.whole("diagonalstyle", 0, 3), file.real("rmin0")
    switch, bzero = file.whole("switch_flag", 0, 1), file.whole("bzero_flag", 0, 1)
    weights = file.reals(len(species), "the weights")
    return rfac0, int(twojmax), style, 0, rmin0, switch, bzero, cutoffs, species, weights


def soap(file: ParameterFile) -> tuple[Any, ...]:
    from_kliff = (line := file.peek()) is not None and not is_number(line.words[0])
    species = file.pair_cutoffs()[0] if from_kliff else []
    n_max, l_max, cutoff = (
        file.whole("n_max", 1, MAX_N),
        file.whole("l_max", 0, MAX_L),
        file.real("the cutoff"),
    )
    if from_kliff:
        return n_max, l_max, cutoff, species, file.keyword("polynomial", "the radial basis"), file.real("eta")
    eta, basis = file.real("eta"), file.keyword("polynomial", "the radial basis")
    return n_max, l_max, cutoff, file.symbols(), basis, eta


def xi(file: ParameterFile) -> tuple[Any, ...]:
    q, cutoff = file.whole("q", 0, MAX_Q), file.real("the cutoff")
    basis = file.keyword("bessel", "the radial basis")
    return q, cutoff, file.symbols(), basis
