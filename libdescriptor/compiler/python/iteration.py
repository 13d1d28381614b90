"""What a `for` can go through."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from libdescriptor.compiler.python import scalars as s
from libdescriptor.compiler.python.arrays import Array
from libdescriptor.compiler.python.buffers import one_of
from libdescriptor.compiler.python.code import Again, Block, out, refuse
from libdescriptor.compiler.python.flow import Variable, first_of, loop
from libdescriptor.compiler.python.lists import List
from libdescriptor.compiler.python.loops import counted, plain
from libdescriptor.compiler.python.scalars import ONE, ZERO, Scalar, constant
from libdescriptor.compiler.python.slots import Transient
from libdescriptor.errors import CompileError

Consume = Callable[[Any], object]

_SHORT = 8  # A loop of this fixed length is unrolled, unless the loops around it make
_MOST_COPIES = 32  # more than this many copies.
_LONGEST_UNROLLED = 512  # A longer one is unrolled only where its body needs constants.


class Iterator(Transient):
    """Python's iterators can be gone through once."""

    _spent_in: Block | None = None

    def spend(self) -> None:
        if not out.block.is_live:
            return
        if (self._spent_in and self._spent_in.is_live) or out.block.loops_since(self.home):
            refuse("an iterator or generator is used a second time, when it is empty", "make a list of it")
        self._spent_in = out.block


class Generator(Iterator):
    """`run` calls its first argument with each item. The second names the variables that this may set."""

    def __init__(self, run: Callable[[Consume, Collection[Variable]], object]) -> None:
        super().__init__()
        self.run = run


class Series(Iterator):
    """Items by position. They `differ` if only a constant position can give one."""

    def __init__(
        self, length: Scalar, get: Callable[[Scalar], Any], differ: bool = False, lists: Sequence[List] = ()
    ) -> None:
        super().__init__()
        self.length, self.get, self.differ, self.lists = plain(length), get, differ, lists


class Range(Transient):
    def __init__(self, start: Scalar, stop: Scalar, step: Scalar) -> None:
        super().__init__()
        s.require(s.compare("!=", step, ZERO), "the step of a range is 0")
        self.start, self.stop, self.step = plain(start), plain(stop), step

    def length(self) -> Scalar:
        if self.step.value == 1:
            span = s.subtract(self.stop, self.start)
        else:
            span = s.negative(s.floor_divide(s.subtract(self.start, self.stop), self.step))
        return span if span.is_natural else s.larger(span, ZERO)

    def get(self, position: Scalar) -> Scalar:
        return s.add(s.multiply(position, self.step), self.start)


def row(array: Array, position: Scalar) -> Any:
    view = array.view(array.shape[1:], lambda index: (position, *index))
    return view if view.shape else view.formula().at(())


def series(value: Any) -> Series:
    if isinstance(value, Series):
        value.spend()
        return value
    if isinstance(value, Range):
        return Series(value.length(), value.get)
    if isinstance(value, Array):
        return Series(value.shape[0], lambda i: row(value, i))
    if isinstance(value, Generator):
        value = collected(value)
    elif isinstance(value, tuple | dict | str):
        value = List([_key(x) for x in value] if isinstance(value, dict) else tuple(value), "a tuple")
    if not isinstance(value, List):
        refuse(f"{described(value)} can't be looped over or unpacked")
    items = value.items or ()
    differ = not all(isinstance(x, Scalar) and x.kind is items[0].kind for x in items)
    get = partial(_at, items) if value.origin else value.get
    return Series(value.length(), get, differ, [value])


def _key(key: Any) -> Any:
    return (
        tuple(map(_key, key))
        if isinstance(key, tuple)
        else constant(key)
        if isinstance(key, int | float)
        else key
    )


def _at(items: Sequence[Any], position: Scalar) -> Any:
    """From a tuple or a list that can't change. Rows of numbers become a table for each column."""
    if position.is_constant:
        return items[position.value]
    if items and all(isinstance(x, Scalar) for x in items):
        return one_of(items, position, s.widest(*(x.kind for x in items)))
    rows: list[Any] = [
        x if isinstance(x, tuple) else x.items if isinstance(x, List) and x.origin else None for x in items
    ]
    if (
        rows
        and None not in rows
        and len({(type(x), len(row)) for x, row in zip(items, rows, strict=True)}) == 1
    ):
        parts = [_at(column, position) for column in zip(*rows, strict=True)]
        return (
            List(parts, items[0].origin)
            if isinstance(items[0], List)
            else tuple.__new__(type(items[0]), parts)
        )
    return first_of(
        [(s.compare("==", position, constant(i)), x) for i, x in enumerate(items)], "an index is out of range"
    )


def described(value: Any) -> str:
    kinds = {Scalar: "a number", Array: "an array", List: "a list", Range: "a range", Iterator: "an iterator"}
    name = next((name for kind, name in kinds.items() if isinstance(value, kind)), None)
    return name or ("None" if value is None else f"an object of type {type(value).__name__}")


def collected(value: Any) -> List:
    result = List()
    length = iterate(value, result.append)
    if length:
        result.settle(length)
    return result


def items_of(value: Any, what: str) -> list[Any]:
    """The items of something whose length is fixed."""
    found = series(value)
    if not found.length.is_constant:
        refuse(f"{what} needs a fixed number of items")
    return [found.get(constant(i)) for i in range(found.length.value)]


def iterate(value: Any, consume: Consume, assigned: Collection[Variable] = ()) -> Scalar | None:
    """Give the number of items, where that is known."""
    if isinstance(value, Generator):
        value.spend()
        value.run(consume, assigned)
        return None
    found = series(value)
    length, key = found.length, ("unrolled", out.site.key)
    with ExitStack() as stack:
        for read in found.lists:
            read.readers += 1
            stack.callback(lambda read=read: setattr(read, "readers", read.readers - 1))  # type: ignore[misc]
        is_short = length.is_constant and length.value <= min(_SHORT, _MOST_COPIES // out.copies or 1)
        if length.is_constant and (is_short or found.differ or key in out.facts):
            stack.callback(setattr, out, "copies", out.copies)
            out.copies *= max(length.value, 1)
            for position in range(length.value):
                consume(found.get(constant(position)))
            return length
        try:
            if isinstance(value, Range) and value.step.value == 1:
                loop(lambda: counted(value.start, value.stop), consume, assigned)
            else:
                loop(lambda: counted(ZERO, length), lambda i: consume(found.get(i)), assigned)
        except CompileError:
            if not length.is_constant or length.value > _LONGEST_UNROLLED:
                raise
            out.learn(key)
            raise Again from None
    return length


def backwards(value: Any) -> Series:
    found = series(value)
    last = s.subtract(found.length, ONE)

    def get(position: Scalar) -> Any:
        return found.get(s.larger(s.subtract(last, position), ZERO))

    return Series(found.length, get, found.differ, found.lists)


def zipped(*values: Any, strict: Scalar = s.FALSE) -> Series:
    parts = [series(value) for value in values]
    length = parts[0].length if parts else ZERO
    for part in parts[1:]:
        agree = s.compare("==", length, part.length)
        s.require(s.either(s.opposite(strict), agree), "the arguments of zip differ in length")
        length = s.smaller(length, part.length)
    lists = [x for part in parts for x in part.lists]
    return Series(length, lambda i: tuple(x.get(i) for x in parts), any(x.differ for x in parts), lists)


def enumerated(iterable: Any, start: Scalar = ZERO) -> Series:
    found, first = series(iterable), s.integer(start, "start")
    return Series(found.length, lambda i: (s.add(i, first), found.get(i)), found.differ, found.lists)
