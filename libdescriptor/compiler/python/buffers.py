"""C++ arrays."""

from __future__ import annotations

from collections.abc import Sequence

from libdescriptor.compiler.python import scalars as s
from libdescriptor.compiler.python.code import out
from libdescriptor.compiler.python.loops import Index, offset, size_of
from libdescriptor.compiler.python.scalars import Scalar

# Lanes move eight bytes best.
STORED = {bool: "long", int: "long", float: "double"}


class Buffer:
    """Memory in C order. Without a `name`, it is declared here."""

    def __init__(self, shape: Index, kind: type, name: str = "") -> None:
        self.shape, self.kind, self.name = shape, kind, name or out.name("a")
        if not name:
            size = size_of(shape)
            out.line(f"{STORED[kind]} {self.name}[{'1' if size.value == 0 else size.code}];")

    def load(self, index: Index, state: object = None) -> Scalar:
        """Loads with the same `state` are known to see the same contents."""
        mark = None if state is None else s.marked(self.name, state, *index)
        return s.read(f"{self.name}[{offset(self.shape, index).code}]", self.kind, mark)

    def store(self, index: Index, value: Scalar) -> None:
        out.line(f"{self.name}[{offset(self.shape, index).code}] = {s.spelt(s.cast(value, self.kind))};")


def one_of(entries: Sequence[Scalar], position: Scalar, kind: type) -> Scalar:
    """The position is known to be among them."""
    if position.is_constant:
        return entries[position.value]
    listed = ", ".join(s.spelt(s.cast(x, kind)) for x in entries) or "0"
    if all(x.is_constant for x in entries):
        name = out.tables.setdefault(f"static const {STORED[kind]} @[] = {{{listed}}};", out.name("table"))
    else:

        def declare() -> str:
            name = out.name("a")
            out.line(f"const {STORED[kind]} {name}[] = {{{listed}}};")
            return name

        name = out.once(("entries", listed, kind), declare)
    is_natural = kind is int and all(x.is_natural for x in entries)
    is_whole = all(x.is_whole for x in entries)
    return s.pure(f"{name}[{{}}]", kind, position, low=0 if is_natural else None, is_whole=is_whole)
