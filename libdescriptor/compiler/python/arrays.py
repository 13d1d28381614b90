"""NumPy's arrays: views of a store, which can change. An expression takes a snapshot of its operands."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from libdescriptor.compiler.python import scalars as s
from libdescriptor.compiler.python.buffers import Buffer
from libdescriptor.compiler.python.code import Again, Block, out
from libdescriptor.compiler.python.formulas import Formula, broadcast, stored
from libdescriptor.compiler.python.loops import Index, for_each, is_small
from libdescriptor.compiler.python.scalars import Scalar
from libdescriptor.compiler.python.sharing import Mutable


class _Snapshot:
    """A promise that memory stays as it is while a formula reads it. If broken, the next run takes a copy."""

    def __init__(self, key: Hashable) -> None:
        self.key, self.home, self.is_stale = key, out.block, False
        self.loops: set[Block] = set()

    def read(self) -> None:
        if out.block.is_live:
            self.loops.update(out.block.loops_since(self.home))
            if self.is_stale:
                out.learn(self.key)

    def spoil(self) -> None:
        self.is_stale = True
        if self.loops.intersection(out.block.chain()):
            out.learn(self.key)


class Store(Mutable):
    def __init__(self, contents: Formula | Buffer, origin: str = "", is_blank: bool = False) -> None:
        super().__init__(contents, origin)
        self.kind, self.shape = contents.kind, contents.shape
        self.buffer = contents if isinstance(contents, Buffer) else None
        self._snapshots: list[_Snapshot] = []
        self._state = out.tick()
        self.widen: Callable[[], None] | None = None  # Lets the lists in a list take floats.
        if isinstance(contents, Formula) and self.key in out.facts and not origin:
            self.buffer = buffer = Buffer(self.shape, self.kind)
            if not is_blank:
                for_each(self.shape, lambda index: buffer.store(index, contents.at(index)))

    def snapshot(self, shape: Index, to_store: Callable[[Index], Index] | None) -> Formula:
        self.note_use()
        if not (buffer := self.buffer):
            return self.contents.viewed(shape, to_store) if to_store else self.contents
        snapshot, state = _Snapshot(("copied", out.site.key)), (self._state, out.block)

        def entry(index: Index) -> Scalar:
            snapshot.read()
            return buffer.load(to_store(index) if to_store else index, state)

        formula = Formula(shape, self.kind, entry)
        if is_small(shape) or snapshot.key in out.facts:
            return stored(formula)
        self._snapshots.append(snapshot)
        return formula

    def for_writing(self) -> Buffer:
        if not self.buffer:
            out.learn(self.key)
            raise Again
        self._state = out.tick()
        for snapshot in self._snapshots:
            snapshot.spoil()
        return self.buffer


@dataclass(frozen=True, eq=False)
class Array:
    store: Store
    shape: Index
    to_store: Callable[[Index], Index] | None = None  # None for the whole store.
    is_list: bool = False  # A list of numbers inside another list.
    block: Block = field(default_factory=lambda: out.block)

    @property
    def kind(self) -> type:
        return self.store.kind

    def formula(self) -> Formula:
        return self.store.snapshot(self.shape, self.to_store)

    def view(self, shape: Index, to_self: Callable[[Index], Index]) -> Array:
        return Array(self.store, tuple(shape), lambda index: self._located(to_self(index)), self.is_list)

    @property
    def is_replaceable(self) -> bool:
        """Whether a change to it can be a new formula, with no memory."""
        return not self.to_store and not self.store.buffer and self.store.is_at_home

    def assign(self, value: Formula) -> None:
        self.store.note_change()
        value = broadcast(value, self.shape)
        if self.is_list and self.store.widen and s.widest(value.kind, self.kind) is not self.kind:
            self.store.widen()
        if self.is_replaceable:
            self.store.replace(Formula(self.shape, self.kind, value.at))
            return
        buffer = self.store.for_writing()
        for_each(self.shape, lambda index: buffer.store(self._located(index), value.at(index)))

    def update(self, combine: Callable[[Scalar, Scalar], Scalar], value: Formula) -> None:
        """Entry by entry in memory, so an entry that the view has twice is changed twice."""
        self.store.note_use()
        self.store.note_change()
        value, buffer = broadcast(value, self.shape), self.store.for_writing()

        def change(index: Index) -> None:
            operand, place = value.at(index), self._located(index)
            buffer.store(place, combine(buffer.load(place), operand))

        for_each(self.shape, change)

    def _located(self, index: Index) -> Index:
        return self.to_store(index) if self.to_store else index


def array_of(formula: Formula, origin: str = "") -> Array | Scalar:
    """A new array, or a number where there are no axes."""
    return Array(Store(formula, origin), formula.shape) if formula.shape else formula.at(())
