"""One term of a model's energy."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Literal

from libdescriptor.compiler.kernels.abi import KernelSource

Matrix = tuple[tuple[float, ...], ...]
Pairs = frozenset[tuple[str, str]]


class Watch(IntEnum):
    """How far outside its training data an atom must be for a watched term to throw."""

    FAR = 0
    LOST = 1
    OFF = 2


@dataclass(frozen=True)
class Law:
    """How a long-range term is summed. Its parameters are its charges, unless those are the structure's.

    Of a structure's, those of the elements in `fixed` are replaced. Two elements that are `apart` must not
    both have charges. With `damping`, the numbers that its pair term reads, the law has a cutoff.
    """

    routines: KernelSource
    charges: Literal["species", "atoms", "structure"]
    accuracy: float
    method: str
    fixed: tuple[tuple[str, float], ...] = ()
    apart: tuple[tuple[str, str], ...] = ()
    damping: tuple[float, ...] = ()


@dataclass(frozen=True)
class Term:
    """A kernel, and what it reads: the model's parameters of these `names`, and then its own `constants`.

    A "site" term is a function of one atom's neighbours. A "pair" term is one of a distance and two species,
    written with potentials/include/pair.hpp, and each pair is computed once. A "long range" term is a
    function of the whole structure. Its source is a pair term for the near part, and `long_range` gives the
    rest.

    `cutoffs` is a matrix [centre][neighbour], or says where that comes from: the source's function
    `cutoffs`, or the last number that the kernel reads.

    With a `warning`, the kernel throws `ld::Extrapolation` while its last constant is 0. That becomes 1
    once the user has been given this warning. A `watched` kernel throws it too, and its first constant is a
    `Watch`.

    Its energy is multiplied by `scale`. With `pairs`, which lists each in both orders, it acts only between
    those species, and one that is in no pair gets no energy from it.
    """

    source: KernelSource
    species: tuple[str, ...]
    names: tuple[str, ...]
    constants: tuple[float, ...] = ()
    kind: Literal["site", "pair", "long range"] = "site"
    cutoffs: Literal["compiled", "last"] | Matrix = "compiled"
    warning: str = ""
    long_range: Law | None = None
    scale: float = 1.0
    pairs: Pairs | None = None
    watched: bool = False

    def with_frozen_constants(self) -> Term:
        """The same term, with no derivative by its constants, which spares the parameters' gradient."""
        count = self.source.parameters
        return replace(self, source=replace(self.source, frozen=((count - len(self.constants), count),)))
