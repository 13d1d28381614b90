"""C++ variables for a Python variable that gets its value on several paths."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from libdescriptor.compiler.python import scalars as s
from libdescriptor.compiler.python.arrays import Array, Store
from libdescriptor.compiler.python.buffers import STORED, Buffer
from libdescriptor.compiler.python.code import out, refuse
from libdescriptor.compiler.python.formulas import broadcast, filled, listed
from libdescriptor.compiler.python.lists import List
from libdescriptor.compiler.python.loops import along, fixed_size, for_each, is_small, size_of
from libdescriptor.compiler.python.scalars import Scalar
from libdescriptor.compiler.python.sharing import Mutable, share

Write = Callable[[], object]


class Slot:
    """This one is for a value that is the same on all paths."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def fits(self, value: Any) -> bool:
        return is_same(value, self._value)

    def take(self, value: Any) -> Write:
        """Look at the value now, and store it when called, as other slots' values may depend on this one."""
        return lambda: None

    def read(self) -> Any:
        return self._value


def is_same(a: Any, b: Any) -> bool:
    return a is b or (
        isinstance(a, Scalar) and isinstance(b, Scalar) and (a.code, a.kind) == (b.code, b.kind)
    )


def _is_in_scope(value: Any) -> bool:
    if isinstance(value, Scalar):
        return out.sees(value.block)
    if isinstance(value, tuple | dict):
        return all(map(_is_in_scope, value.values() if isinstance(value, dict) else value))
    if isinstance(value, Array):
        return out.sees(value.store.home) and out.sees(value.block)
    return out.sees(value.home) if isinstance(value, Mutable | Transient) else True


class Transient:
    """A value, such as a generator, that is of use only in the scope where it was made."""

    def __init__(self) -> None:
        self.home = out.block


def is_kept(samples: Sequence[Any]) -> bool:
    return all(is_same(x, samples[0]) for x in samples) and _is_in_scope(samples[0])


def slot_for(samples: Sequence[Any], what: str, is_loop: bool = False) -> Slot:
    """Declare one that takes all these values."""
    first = samples[0]
    if all(isinstance(x, Scalar) for x in samples):
        return Slot(first) if not is_loop and is_kept(samples) else Number(samples)
    if is_kept(samples):
        return Slot(first)
    if all(isinstance(x, tuple) and type(x) is type(first) and len(x) == len(first) for x in samples):
        return _Tuple(type(first), [slot_for(parts, what, is_loop) for parts in zip(*samples, strict=True)])
    if all(isinstance(x, List) for x in samples):
        items = [x.items for x in samples]
        if all(x is not None and len(x) == len(items[0]) for x in items):
            return _FixedList([slot_for(parts, what, is_loop) for parts in zip(*items, strict=True)])
        if not is_loop:
            return _GrowingList()
        refuse(f"{what} is given a new list of another length in this loop", "append to one list")
    arrays = [x for x in samples if isinstance(x, Array)]
    # A sum of arrays may start as a plain 0.
    starts = [x for x in samples if isinstance(x, Scalar) and x.value == 0 and is_loop]
    if len(arrays) + len(starts) == len(samples) and len({(len(x.shape), x.is_list) for x in arrays}) == 1:
        return _Array(arrays, what)
    fix = "make it a number on all of them, or an array on all; in place of None, use math.inf or a flag"
    refuse(f"{what} is not the same kind of value on every path to here", fix)


class Number(Slot):
    def __init__(self, samples: Sequence[Scalar]) -> None:
        self._name, self._kind = out.name("v"), s.widest(*(x.kind for x in samples))
        self._is_natural = self._kind is not float and all(x.is_natural for x in samples)
        self._is_whole = self._kind is float and all(x.is_whole or x.kind is not float for x in samples)
        out.line(f"{s.TYPES[self._kind]} {self._name};")

    def fits(self, value: Any) -> bool:
        return (
            isinstance(value, Scalar)
            and s.widest(value.kind, self._kind) is self._kind
            and (not self._is_natural or value.is_natural or value.kind is bool)
            and (not self._is_whole or value.is_whole or value.kind is not float)
        )

    def take(self, value: Scalar) -> Write:
        return lambda: out.line(f"{self._name} = {s.spelt(s.cast(value, self._kind))};")

    def read(self) -> Scalar:
        return s.read(self._name, self._kind, low=0 if self._is_natural else None, is_whole=self._is_whole)


class _Tuple(Slot):
    def __init__(self, kind: type, parts: Sequence[Slot]) -> None:
        self._kind, self._parts = kind, parts

    def fits(self, value: Any) -> bool:
        return (
            isinstance(value, tuple)
            and type(value) is self._kind
            and len(value) == len(self._parts)
            and all(part.fits(x) for part, x in zip(self._parts, value, strict=True))
        )

    def take(self, value: Any) -> Write:
        writes = [part.take(x) for part, x in zip(self._parts, value, strict=True)]
        return lambda: [write() for write in writes]

    def read(self) -> Any:
        return tuple.__new__(self._kind, [part.read() for part in self._parts])


class _FixedList(_Tuple):
    def __init__(self, parts: Sequence[Slot]) -> None:
        super().__init__(tuple, parts)
        self._identity = Mutable(None)

    def fits(self, value: Any) -> bool:
        return isinstance(value, List) and super().fits(value.items)

    def take(self, value: List) -> Write:
        share(self._identity, value)
        return super().take(value.items)

    def read(self) -> List:
        result = List(super().read())
        share(self._identity, result)
        return result


class _GrowingList(Slot):
    def __init__(self) -> None:
        super().__init__(List())

    def take(self, value: List) -> Write:
        def write() -> None:
            target = self._value
            before = len(target.changes)
            if (items := value.items) is not None:
                for item in items:
                    target.append(item)
            else:
                along(value.length(), lambda i: target.append(value.get(i)))
            del target.changes[before:]  # These are ours, and not the user's.
            share(target, value)

        return write


class _Array(Slot):
    def __init__(self, samples: Sequence[Array], what: str) -> None:
        self._kind, self._is_list = s.widest(*(x.kind for x in samples)), samples[0].is_list
        self._axes = [slot_for(lengths, what) for lengths in zip(*(x.shape for x in samples), strict=True)]
        self._identity, self._what = Mutable(None), what
        self._is_sized = not any(isinstance(axis, Number) for axis in self._axes)
        self._entries: list[Number] | None = None
        shape = tuple(axis.read() for axis in self._axes) if self._is_sized else ()
        if not self._is_sized:
            self._name = out.name("a")
            out.line(f"std::vector<{STORED[self._kind]}> {self._name};")
        elif is_small(shape):
            self._entries = [Number([s.unknown("", self._kind)]) for _ in range(fixed_size(shape) or 0)]
        else:
            self._name = Buffer(shape, self._kind).name
        self._stores: list[Store] = []

    def fits(self, value: Any) -> bool:
        return (
            isinstance(value, Array)
            and (len(value.shape), value.is_list) == (len(self._axes), self._is_list)
            and s.widest(value.kind, self._kind) is self._kind
            and all(axis.fits(x) for axis, x in zip(self._axes, value.shape, strict=True))
        )

    def take(self, value: Array | Scalar) -> Write:
        if isinstance(value, Array):
            share(self._identity, value.store)
            formula = value.formula()
        elif self._is_sized:
            formula = broadcast(filled((), value), tuple(axis.read() for axis in self._axes))
        else:
            refuse(f"{self._what} starts as a number and becomes an array", "start it as np.zeros(shape)")
        if self._entries is not None:
            return _Tuple(tuple, self._entries).take(formula.entries())

        def write() -> None:
            for store in self._stores:
                store.for_writing()
            for axis, length in zip(self._axes, formula.shape, strict=True):
                axis.take(length)()
            if not self._is_sized:
                out.line(f"{self._name}.resize({size_of(formula.shape).code});")
            buffer = Buffer(formula.shape, self._kind, self._name)
            for_each(formula.shape, lambda index: buffer.store(index, formula.at(index)))

        return write

    def read(self) -> Array:
        shape = tuple(axis.read() for axis in self._axes)
        if self._entries is not None:
            store = Store(listed(shape, self._kind, [x.read() for x in self._entries]))
        else:
            store = Store(Buffer(shape, self._kind, self._name))
            self._stores.append(store)
        share(self._identity, store)
        return replace(Array(store, shape), is_list=self._is_list)
