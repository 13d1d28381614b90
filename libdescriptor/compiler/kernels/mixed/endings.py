"""All that decides when a `while` loop ends. Floats might never meet its tolerance.

A `for` loop with a `break`, or with a float as its counter, is a `while` loop here.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping

from libdescriptor.compiler.analysis.pointers import ANYWHERE, Place, Pointers, Region, accesses
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.nodes import F64, Block, Op, Value
from libdescriptor.compiler.kernels.mixed.cells import Cell

_Spot = tuple[Region, Place, int | None]


def endings(pointers: Pointers, cells: Mapping[Op, Cell]) -> set[Value | Cell]:
    """Followed back through values of every type, through memory, and through the tests that choose."""
    pending: list[Value | Cell | Op] = [op for op in pointers.root.body.walk() if op.name == "while"]
    if not pending:
        return set()
    causes, found = _Causes(pointers, cells), set(pending)
    while pending:
        fresh = set(causes.of(pending.pop())) - found
        found |= fresh
        pending += fresh
    return {x for x in found if isinstance(x, Cell) or (isinstance(x, Value) and x.type == F64)}


class _Causes:
    """An `if` or a loop stands for whether, and how often, its blocks run."""

    def __init__(self, pointers: Pointers, cells: Mapping[Op, Cell]) -> None:
        self._pointers, self._cells = pointers, cells
        self._around: dict[Op, Op] = {}
        self._merged: dict[Value, list[Value | Op]] = {}
        self._stores: defaultdict[Cell, list[Op]] = defaultdict(list)
        self._writes: defaultdict[Region, list[tuple[Place, int | None, Op]]] = defaultdict(list)
        self._survey(pointers.root.body, None)

    def _survey(self, block: Block, around: Op | None) -> None:
        for op in block.ops:
            if around:
                self._around[op] = around
            if op.blocks:
                self._merged.update((value, [*sources, op]) for value, sources in ops.merges(op))
            elif op not in self._cells:
                for region, place, size in self._spots(op, written=True):
                    self._writes[region].append((place, size, op))
            elif op.name != "load":
                self._stores[self._cells[op]].append(op)
            for inner in op.blocks:
                self._merged.update((index, [op]) for index in inner.params[:1])
                self._survey(inner, op)

    def _spots(self, op: Op, written: bool) -> Iterator[_Spot]:
        if op.name in ("call", "opaque"):
            yield from ((region, ANYWHERE, None) for region in self._pointers.reachable(op.args))
        for pointer, size, writes in accesses(op):
            if writes == written:
                yield from ((region, place, size) for region, place in self._pointers[pointer].items())

    def of(self, node: Value | Cell | Op) -> Iterator[Value | Cell | Op]:
        if isinstance(node, Cell):
            yield from self._stores[node]
        elif isinstance(node, Value):
            yield from self._merged.get(node) or ([node.op] if node.op else [])
        else:
            if node.name == "while":
                yield node.blocks[0].yields[0]
            else:
                yield from node.args[:1] if node.blocks else node.args
            if node in self._around:
                yield self._around[node]
            yield from [self._cells[node]] if node in self._cells else self._writers(node)

    def _writers(self, reader: Op) -> Iterator[Op]:
        for region, place, size in self._spots(reader, written=False):
            for target, writes in self._writes.items():
                if "forged" in (region.kind, target.kind):
                    yield from (op for *_, op in writes)
                elif target is region:
                    yield from (op for other, length, op in writes if place.overlaps(size, other, length))
