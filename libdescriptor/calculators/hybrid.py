"""A sum whose parts are scaled, and act only between some of the species."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import product
from typing import Any, NamedTuple

from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.calculators.sum import WHOLE, Portion, Sum, check_parts
from libdescriptor.errors import InputError
from libdescriptor.support.arrays import finite
from libdescriptor.support.species import checked_symbols


class Share(NamedTuple):
    """A calculator's energy times `scale`. It acts between `pairs` of symbols, or all that it knows."""

    calculator: ModelCalculator
    scale: float = 1.0
    pairs: Collection[Collection[str]] | None = None


class Hybrid(Sum):
    """What LAMMPS's hybrid styles make. A part sees no other atoms than those that it has a pair with."""

    def __init__(self, species: Sequence[str], shares: Sequence[Share], **options: Any) -> None:
        symbols, parts = checked_symbols(species, "species"), [share.calculator for share in shares]
        if not parts:
            raise InputError("a hybrid needs at least one part")
        check_parts(parts)
        self._join(symbols, parts, [_portion(share, symbols) for share in shares], **options)


def _portion(share: Share, species: Sequence[str]) -> Portion:
    name = type(share.calculator).__name__
    known = [symbol for symbol in species if symbol in share.calculator.species]
    pairs = frozenset(product(known, known))
    if share.pairs is not None:
        given = {(min(pair), max(pair)) for pair in share.pairs}
        for a, b in given - pairs:
            raise InputError(
                f"{name} can't act between {a} and {b}: it knows {', '.join(known) or 'neither'}"
            )
        pairs = frozenset(given | {(b, a) for a, b in given})
    portion = Portion(
        float(finite(share.scale, "a scale")), None if len(pairs) == len(species) ** 2 else pairs
    )
    if portion != WHOLE and share.calculator._model.has_long_range:
        raise InputError("Coulomb can't be scaled, or kept to some pairs: change its charges")
    return portion
