"""The tables of potentials/learned/polynomials.hpp."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from libdescriptor.descriptors.tables import array, constants, grouped

T = TypeVar("T")

HEADER = "polynomial_tables.hpp"
ONE = 0  # The entry that holds 1.
# Sums are cut into pieces of these lengths, since a loop of varying length would be mispredicted.
_PRODUCT_LENGTHS, _ROW_LENGTHS = (4, 2, 1), (8, 4, 2, 1)


class Polynomials:
    """Those of one species. An *entry* is 1, one of the variables, which follow it, or a sub-product."""

    def __init__(self, variables: int) -> None:
        self.levels = [0] * (1 + variables)  # By entry.
        self.products: dict[int, Sequence[tuple[int, int, float]]] = {}
        self.terms: list[tuple[int, int, int, Any]] = []

    def product(self, terms: Sequence[tuple[int, int, float]]) -> int:
        """A new entry: the sum of factor × a × b over these (a, b, factor)."""
        self.products[len(self.levels)] = terms
        self.levels.append(1 + max((self.levels[x] for a, b, _ in terms for x in (a, b)), default=0))
        return len(self.levels) - 1

    def add(self, a: int, b: int, coefficient: int, factor: Any) -> None:
        """Add a × b × factor × coefficients[coefficient]. A factor has a number for each polynomial."""
        self.terms.append((min(a, b), max(a, b), coefficient, factor))

    def used_products(self) -> list[int]:
        used = {x for a, b, _, _ in self.terms for x in (a, b)}
        for entry in reversed(self.products):
            if entry in used:
                used.update(x for a, b, _ in self.products[entry] for x in (a, b))
        return [entry for entry in self.products if entry in used]

    def rows(self) -> dict[int, list[int]]:
        """Each pair of entries that a term has, under the one that has more partners."""
        pairs = sorted({term[:2] for term in self.terms})
        partners = Counter(x for pair in pairs for x in pair)
        rows = defaultdict(list)
        for a, b in pairs:
            x, y = (a, b) if partners[a] >= partners[b] else (b, a)
            rows[x].append(y)
        return rows


class Tables(NamedTuple):
    text: str
    factors: list[Any]  # For `add_weights`.


def tables(species: Sequence[Polynomials]) -> Tables:
    places, size, products = _placed(species)
    text = ""
    for (level, length), groups in sorted(products.items()):
        table = grouped(f"Product<{length}>", "ENTRIES", "FIRST", groups)
        text += f"template <> struct Products<{level}, {length}> {{\n{table}}};\n"
    text += array("int", "PRODUCT_LEVEL", [level for level, _ in sorted(products)])
    text += array("int", "PRODUCT_LENGTH", [length for _, length in sorted(products)])

    rows: defaultdict[int, list[list[Any]]] = defaultdict(lambda: [[] for _ in species])
    for s, polynomials in enumerate(species):
        for x, partners in polynomials.rows().items():
            for piece in _pieces(partners, _ROW_LENGTHS):
                rows[len(piece)][s].append((x, piece))
    weights: dict[tuple[int, int, int], int] = {}
    for length, groups in rows.items():
        table = constants(FIRST_WEIGHT=len(weights))
        for s, group in enumerate(groups):
            for x, piece in group:
                for y in piece:
                    weights[s, min(x, y), max(x, y)] = len(weights)
        entries = [
            [(place[x], [place[y] for y in piece]) for x, piece in group]
            for place, group in zip(places, groups, strict=True)
        ]
        table += grouped(f"Row<{length}>", "ENTRIES", "FIRST", entries)
        text += f"template <> struct Rows<{length}> {{\n{table}}};\n"
    shares = [(weights[s, a, b], index) for s, x in enumerate(species) for a, b, index, _ in x.terms]
    text += array("int", "ROW_LENGTH", list(rows)) + array("Share", "SHARES", shares)
    text += constants(SIZE=size, WEIGHTS=max(len(weights), 1), SHARE_COUNT=len(shares))
    text += constants(PRODUCT_TABLES=len(products), ROW_TABLES=len(rows))
    return Tables(text, [term[3] for x in species for term in x.terms])


def _placed(
    species: Sequence[Polynomials],
) -> tuple[list[dict[int, int]], int, dict[tuple[int, int], list[list[Any]]]]:
    """Each entry's place in the kernel's array, that array's size, and the products by level and length.

    A level starts at the same place for all species, so the compiler sees that it overwrites no operand.
    """
    size = species[0].levels.count(0)
    places = [{entry: entry for entry in range(size)} for _ in species]
    levels: defaultdict[int, list[list[int]]] = defaultdict(lambda: [[] for _ in species])
    for s, polynomials in enumerate(species):
        for entry in polynomials.used_products():
            levels[polynomials.levels[entry]][s].append(entry)
    products: defaultdict[tuple[int, int], list[list[Any]]] = defaultdict(lambda: [[] for _ in species])
    for level, members in sorted(levels.items()):
        for s, (place, entries) in enumerate(zip(places, members, strict=True)):
            for position, entry in enumerate(entries, size):
                place[entry] = position
                for piece in _pieces(species[s].products[entry], _PRODUCT_LENGTHS):
                    a, b, factors = zip(*((place[a], place[b], float(x)) for a, b, x in piece), strict=True)
                    products[level, len(piece)][s].append((position, a, b, factors))
        size += max(map(len, members))
    return places, size, products


def _pieces(items: Sequence[T], lengths: Sequence[int]) -> Iterator[Sequence[T]]:
    start = 0
    for length in lengths:
        while start + length <= len(items):
            yield items[start : start + length]
            start += length
