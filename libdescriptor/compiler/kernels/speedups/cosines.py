"""The cosine of a cutoff function, cos(pi r / R) where r < R, as a series in r².

The branch bounds the angle, so it needs no reduction. And a cosine is even, so it needs no root.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import mul

from libdescriptor.compiler.ir.build import compare, select
from libdescriptor.compiler.ir.fold import made_by
from libdescriptor.compiler.ir.nodes import F64, Block, Op, Value, const, number
from libdescriptor.compiler.ir.rewrite import expand
from libdescriptor.compiler.kernels.safety.ranges import conjuncts

# Of cos(x / 2), in x². Up to x = pi, the next term is below 1e-17.
_SERIES = [(-0.25) ** k / math.factorial(2 * k) for k in range(11)]
_LAST_SINGLE_TERM = 6  # The next is below 1e-8.
_LARGEST_SQUARE = math.pi**2 * (1 + 1e-6)  # Some write pi with few digits.
_ROUNDING = 1e-10  # Further below 0, a square is a mistake, and its root NaN.
_DEEPEST = 6


@dataclass
class _Product:
    scale: float
    powers: Counter[Value]

    def times(self, other: _Product, power: int = 1) -> _Product:
        powers = Counter(self.powers)
        powers.update({x: power * n for x, n in other.powers.items()})
        return _Product(self.scale * other.scale**power, Counter({x: n for x, n in powers.items() if n}))


def expand_cosines(body: Block) -> None:
    """In place, before differentiation. The result is within 1e-15 of the cosine."""
    found = dict(_bounded(body, []))
    if found:
        expand(body, lambda op: [_series(*found[op])] if op in found else None)


def shorten_series(body: Block) -> None:
    """In place, for mixed precision: drop the terms that a float can't hold."""
    expand(body, lambda op: [const(F64, op.attrs["for_singles"])] if "for_singles" in op.attrs else None)


def _product(x: Value, depth: int = _DEEPEST) -> _Product:
    if number(x) is not None and 1e-9 < abs(number(x)) < 1e9:
        return _Product(number(x), Counter())
    if depth and x.op is not None and x.op.name in ("fmul", "fdiv"):
        left, right = (_product(part, depth - 1) for part in x.op.args)
        found = left.times(right, 1 if x.op.name == "fmul" else -1)
        if 1e-9 < abs(found.scale) < 1e9:
            return found
    return _Product(1.0, Counter([x]))


def _bounded(block: Block, known: list[tuple[Value, Value]]) -> Iterator[tuple[Op, tuple[Value, _Product]]]:
    """Each cos(k sqrt(u)) of at most pi, with u and k. In each `known` pair, the first is not the larger."""
    for op in block.ops:
        for inner, outcome in zip(op.blocks, (True, False), strict=False):
            yield from _bounded(inner, known + (_orders(op.args[0], outcome) if op.name == "if" else []))
        if op.name != "cos" or op.result.type != F64:
            continue
        angle = _product(op.args[0])
        for root in [x for x, n in angle.powers.items() if n == 1 and made_by(x, "sqrt")]:
            (square,), k = made_by(root, "sqrt"), angle.times(_product(root), -1)
            for low, high in known:
                if low is root or low is square:
                    most = k.times(k).times(_product(high), 2 if low is root else 1)
                    if not most.powers and 0 < most.scale <= _LARGEST_SQUARE:
                        yield op, (square, k)


def _orders(condition: Value, outcome: bool) -> list[tuple[Value, Value]]:
    pairs = []
    for test, holds in conjuncts(condition, outcome):
        if (
            test.op
            and test.op.name == "fcmp"
            and (kind := test.op.attrs["predicate"][1:]) in ("lt", "le", "gt", "ge")
        ):
            left, right = test.op.args
            pairs.append((left, right) if (kind[0] == "l") == holds else (right, left))
    return pairs


def _series(square: Value, k: _Product) -> Value:
    factors = [x if n > 0 else 1 / x for x, n in k.powers.items() for _ in range(abs(n))]
    scale = reduce(mul, factors, const(F64, k.scale))
    z = square * (scale * scale)
    twice = z * z
    half: Value = const(F64, _SERIES[-1])
    for low, high in zip(_SERIES[-3::-2], _SERIES[-2::-2], strict=True):  # Two terms a step halve the wait.
        half = half * twice + (low + high * z)
        if half.op is not None and low == _SERIES[_LAST_SINGLE_TERM]:
            half.op.attrs["for_singles"] = low
    return select(compare("olt", z, -_ROUNDING), math.nan, (half + half) * half - 1.0)
