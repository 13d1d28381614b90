"""ACE's products of complex A, as real polynomials that share their sub-products."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import cache
from itertools import combinations
from typing import Any, NamedTuple

from libdescriptor.calculators.polynomials import Polynomials

Factors = tuple[int, ...]  # Sorted. A factor is the entry of its A's m = 0, plus its m.


class _Complex(NamedTuple):
    re: int
    im: int | None
    sign: int  # Of the imaginary part.


class Products:
    """Those of one centre. `centres[factor]` is the entry of its m = 0.

    The kernel's A has cosines at m > 0 and sines at m < 0. Here A_m stands for cosine + i sine, and A_-m for
    its conjugate: phases and norms are the caller's.
    """

    def __init__(self, centres: list[int]) -> None:
        self.polynomials = Polynomials(len(centres) - 1)
        self._conjugates = [2 * centre - factor for factor, centre in enumerate(centres)]
        self._made: dict[Factors, _Complex] = {
            (factor,): _Complex(self._conjugates[factor], factor if factor != centre else None, -1)
            for factor, centre in enumerate(centres)
            if factor <= centre
        }
        self._uses: Counter[Factors] = Counter()
        self._canonical = cache(self._first_of_two)

    def add(self, terms: Iterable[tuple[Factors, int, Any]]) -> None:
        """The real part of each product, times its coefficient and its factor."""
        terms = [(self._canonical(factors), index, factor) for factors, index, factor in terms]
        splits = {
            factors: self._splits(factors)
            for factors in sorted({x[0] for x in terms}, key=lambda x: (len(x), x))
        }
        self._uses.update(self._canonical(part) for own in splits.values() for split in own for part in split)
        halves = {factors: self._halves(own) for factors, own in splits.items()}
        for factors, index, factor in terms:
            for a, b, sign in _real_part(*halves[factors]):
                self.polynomials.add(a, b, index, factor * sign)

    def _first_of_two(self, factors: Factors) -> Factors:
        """A product and its conjugate are made once."""
        return min(factors, self._conjugate(factors))

    def _conjugate(self, factors: Factors) -> Factors:
        return tuple(sorted(map(self._conjugates.__getitem__, factors)))

    def _splits(self, factors: Factors) -> list[tuple[Factors, Factors]]:
        # Combinations come in the opposite order to their complements.
        small = combinations(factors, len(factors) // 2)
        large = reversed(list(combinations(factors, (len(factors) + 1) // 2)))
        return list(dict.fromkeys(zip(small, large, strict=True)))

    def _halves(self, splits: list[tuple[Factors, Factors]]) -> tuple[_Complex, _Complex]:
        """Those that exist, or else those that most other terms could use."""

        def cost(split: tuple[Factors, Factors]) -> float:
            return sum(1 / (1 + self._uses[x]) for x in map(self._canonical, split) if x not in self._made)

        x, y = min(splits, key=cost)
        return self._product(x), self._product(y)

    def _product(self, factors: Factors) -> _Complex:
        key = self._canonical(factors)
        if key not in self._made:
            x, y = self._halves(self._splits(key))
            re, im = self.polynomials.product(_real_part(x, y)), None
            if key != self._conjugate(key):
                im = self.polynomials.product(
                    [(a.re, b.im, b.sign) for a, b in ((x, y), (y, x)) if b.im is not None]
                )
            self._made[key] = _Complex(re, im, 1)
        made = self._made[key]
        return made if key == factors else made._replace(sign=-made.sign)


def _real_part(x: _Complex, y: _Complex) -> list[tuple[int, int, float]]:
    both = [] if x.im is None or y.im is None else [(x.im, y.im, -x.sign * y.sign)]
    return [(x.re, y.re, 1), *both]
