"""Loops over the entries of an array. A length is a `Scalar`, and a shape or an index is a tuple of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from libdescriptor.compiler.python import scalars as s
from libdescriptor.compiler.python.code import Block, out
from libdescriptor.compiler.python.scalars import ONE, ZERO, Scalar, constant

Index = tuple[Scalar, ...]
Body = Callable[[Index], object]

FEW = 27  # Arrays of up to this many entries are kept as separate numbers.


def fixed_size(shape: Sequence[Scalar]) -> int | None:
    return math.prod(x.value for x in shape) if all(x.is_constant for x in shape) else None


def is_small(shape: Sequence[Scalar]) -> bool:
    size = fixed_size(shape)
    return size is not None and size <= FEW


def size_of(shape: Sequence[Scalar]) -> Scalar:
    size = ONE
    for length in shape:
        size = length if size is ONE else _unchecked("*", size, length)
    return size


def offset(shape: Sequence[Scalar], index: Sequence[Scalar]) -> Scalar:
    place = ZERO
    for length, i in zip(shape, index, strict=True):
        place = i if place.value == 0 else _unchecked("+", _unchecked("*", place, length), i)
    return place


def _unchecked(sign: str, a: Scalar, b: Scalar) -> Scalar:
    if a.is_constant and b.is_constant:
        return s.add(a, b) if sign == "+" else s.multiply(a, b)
    return s.pure(f"{{}} {sign} {{}}", int, a, b, low=0)


def counted(start: Scalar, stop: Scalar) -> tuple[Block, Scalar]:
    """The block of a loop from `start` to before `stop`, not yet attached, and its counter."""
    name = out.name("i")
    trips = (stop.high[0], max(stop.high[1] - start.low, 0)) if stop.high and start.low is not None else None
    head = f"for (long {name} = {s.spelt(start)}; {name} < {s.spelt(stop)}; ++{name})"
    block = out.new_block(head, is_loop=True, trips=trips)
    high = stop.high and (stop.high[0], stop.high[1] - 1)
    with out.inside(block):
        return block, s.unknown(name, int, low=start.low, high=high, below=stop.below | {stop.code})


def along(length: Scalar, body: Callable[[Scalar], object], before: Scalar | None = None) -> None:
    """One loop over an axis, or over its part `before` a position that an outer loop has reached."""
    if length.selection:
        length.selection.each(body, before)
        return
    block, counter = counted(ZERO, before or length)
    with out.inside(out.attach(block)):
        body(counter)


def for_each(shape: Sequence[Scalar], body: Body, index: Index = ()) -> None:
    """In C order. The last axes are unrolled if they are short."""
    rest = shape[len(index) :]
    if not rest:
        body(index)
    elif is_small(rest) or (rest[0].is_constant and rest[0].value <= 1):
        for i in range(rest[0].value):
            for_each(shape, body, (*index, constant(i)))
    else:
        along(rest[0], lambda i: for_each(shape, body, (*index, i)))


def plain(x: Scalar) -> Scalar:
    """A length or position, less its tie to a selection."""
    return replace(x, selection=None, picked=None) if x.selection or x.picked else x
