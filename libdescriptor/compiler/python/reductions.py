"""Sums, products and extremes along axes, and products of matrices as a case of them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import reduce

from libdescriptor.compiler.python import maths
from libdescriptor.compiler.python import scalars as s
from libdescriptor.compiler.python.buffers import Buffer
from libdescriptor.compiler.python.code import out, refuse
from libdescriptor.compiler.python.formulas import Formula, computed, same_length, shown
from libdescriptor.compiler.python.loops import Index, along, fixed_size, for_each, is_small, size_of
from libdescriptor.compiler.python.scalars import ONE, ZERO, Scalar, constant

Combine = Callable[[Scalar, Scalar], Scalar]
# Adds the terms at these indices of the reduced axes to the results.
Take = Callable[[Sequence[Index]], object]


def reduced(formula: Formula, axes: Sequence[int], combine: Combine) -> Formula:
    kind = formula.kind
    if combine in (s.add, s.multiply):
        kind, start = s.widest(kind, int), ZERO if combine is s.add else ONE
    elif combine in (s.both, s.either):
        kind, start = bool, constant(combine is s.both)
    else:
        count = size_of([formula.shape[axis] for axis in axes])
        s.require(s.compare(">", count, ZERO), "an empty array has no maximum or minimum: give initial=")
        start = extreme_start(kind, combine)
    return fold(formula, axes, combine, s.cast(start, kind))


def extreme_start(kind: type, combine: Combine) -> Scalar:
    ends = {bool: (False, True), int: (1 - 2**63, 2**63 - 1), float: (-math.inf, math.inf)}
    return constant(ends[kind][combine is maths.minimum])


def fold(formula: Formula, axes: Sequence[int], combine: Combine, start: Scalar) -> Formula:
    kept = [axis for axis in range(len(formula.shape)) if axis not in axes]
    # Short axes go inside, where they are unrolled.
    axes = sorted(axes, key=lambda axis: formula.shape[axis].is_constant)
    shape, inner = ([formula.shape[axis] for axis in part] for part in (kept, axes))
    kind, order = start.kind, [[*kept, *axes].index(axis) for axis in range(len(formula.shape))]

    def terms(index: Index, places: Sequence[Index]) -> Scalar:
        found = [s.cast(formula.at(tuple((*index, *x)[i] for i in order)), kind) for x in places]
        if combine is s.add and kind is float:
            alike = [list(group) for _, group in itertools.groupby(found, lambda x: x.mark)]
            found = [s.multiply(constant(len(group)), group[0]) for group in alike]
        return reduce(combine, found)

    def totals(indices: Sequence[Index]) -> list[Scalar]:
        names = [out.name("v") for _ in indices]
        for name in names:
            out.line(f"{s.TYPES[kind]} {name} = {start.code};")

        def take(places: Sequence[Index]) -> None:
            for name, index in zip(names, indices, strict=True):
                term = terms(index, places)
                if not (combine is s.add and term.value == 0):
                    out.line(f"{name} = {combine(s.read(name, kind), term).code};")

        _run_through(inner, take, combine is s.add)
        return [s.read(name, kind) for name in names]

    def entry(index: Index) -> Scalar:
        if is_small(inner):
            places: list[Index] = []
            for_each(inner, places.append)
            return reduce(combine, (terms(index, [place]) for place in places), start)
        # The few results that differ only along short axes share one loop, and the work in it.
        short = [x.is_constant and i.is_constant for x, i in zip(shape, index, strict=True)]
        if not is_small(list(itertools.compress(shape, short))):
            return totals([index])[0]
        choices = (
            [constant(j) for j in range(x.value)] if is_short else [i]
            for x, i, is_short in zip(shape, index, short, strict=True)
        )
        group = list(itertools.product(*choices))
        codes = [tuple(i.code for i in member) for member in group]
        return out.once((entry, codes[0]), lambda: totals(group))[codes.index(tuple(i.code for i in index))]

    if is_small(shape) or fixed_size(shape) is None or is_small(inner):
        return computed(shape, kind, entry)
    buffer = Buffer(tuple(shape), kind)
    for_each(shape, lambda index: buffer.store(index, start))

    def take(places: Sequence[Index]) -> None:
        for_each(shape, lambda index: buffer.store(index, combine(buffer.load(index), terms(index, places))))

    _run_through(inner, take, combine is s.add)
    return Formula(shape, kind, lambda index: buffer.load(index, "fixed"))


def _run_through(shape: Sequence[Scalar], take: Take, is_sum: bool) -> None:
    """A sum over a square takes (j, k) with (k, j), so that what they share is computed once."""
    length = shape[0]
    is_square = len(shape) > 1 and not length.is_constant and length.code == shape[1].code
    if not (is_sum and is_square and length.selection is shape[1].selection and _has_order(length)):
        for_each(shape, lambda index: take([index]))
        return

    def row(j: Scalar) -> None:
        along(length, lambda k: for_each(shape[2:], lambda x: take([(j, k, *x), (k, j, *x)])), j)

    along(length, row)
    along(length, lambda j: for_each(shape[2:], lambda x: take([(j, j, *x)])))


def _has_order(length: Scalar) -> bool:
    return not length.selection or (
        len(length.selection.shape) == 1 and _has_order(length.selection.shape[0])
    )


def contracted(
    operands: Sequence[Formula], labels: Sequence[Sequence[object]], result: Sequence[object], loose: bool
) -> Formula:
    """Einstein's sum. If `loose`, a length of 1 broadcasts along the summed axes too."""
    problem = f"the shapes {' and '.join(shown(x.shape) for x in operands)} don't match"
    lengths: dict[object, Scalar] = {}
    for operand, own in zip(operands, labels, strict=True):
        if len(own) != len(operand.shape):
            refuse(f"{len(own)} indices are given for an array of shape {shown(operand.shape)}")
        for label, length in zip(own, operand.shape, strict=True):
            known = lengths.setdefault(label, length)
            if (loose or label in result) and 1 in (known.value, length.value):
                lengths[label] = length if known.value == 1 else known
            else:
                lengths[label] = same_length(known, length, problem)
    order = [*result, *(label for label in lengths if label not in result)]
    kind = s.widest(*(x.kind for x in operands))

    def entry(index: Index) -> Scalar:
        at = dict(zip(order, index, strict=True))
        factors = (
            x.at(tuple(ZERO if n.value == 1 else at[label] for label, n in zip(own, x.shape, strict=True)))
            for x, own in zip(operands, labels, strict=True)
        )
        return reduce(s.multiply, factors)

    products = Formula([lengths[label] for label in order], kind, entry)
    return reduced(products, range(len(result), len(order)), s.either if kind is bool else s.add)
