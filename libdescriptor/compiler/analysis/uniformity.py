"""Which values, and which memory, are the same in every lane that is running."""

from __future__ import annotations

from collections.abc import Iterable

from libdescriptor.compiler.analysis.pointers import Pointers, Region
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.nodes import Block, Op, Value, is_undef


class Uniformity:
    """`per_lane` is the memory that each lane has its own copy of. All other memory is shared.

    It starts from the given arguments' regions. Local memory joins it when lanes may write
    different things there. A pointer into it is uniform if every lane is at the same offset.
    """

    def __init__(self, pointers: Pointers, per_lane: Iterable[Region], varying: Iterable[Value] = ()) -> None:
        self.pointers = pointers
        self.per_lane = set(per_lane)
        self.varying = set(varying)
        self._fork_of: dict[Op | None, Op | None] = {}
        count = -1
        while count != (count := len(self.varying) + len(self.per_lane)):
            self._visit(pointers.root.body, None)

    def diverges(self, op: Op) -> bool:
        """Whether lanes may part ways at a control op."""
        return (op.blocks[0].yields[0] if op.name == "while" else op.args[0]) in self.varying

    def is_per_lane(self, pointer: Value) -> bool:
        return not self.per_lane.isdisjoint(self.pointers[pointer])

    def _separate(self, pointer: Value) -> None:
        self.per_lane.update(region for region in self.pointers[pointer] if region.kind == "alloc")

    def _visit(self, block: Block, fork: Op | None) -> None:
        """`fork` is the innermost divergent op around the block."""
        varying = self.varying
        for op in block.ops:
            for value in (*op.args, *op.results):
                if self.is_per_lane(value):  # One pointer can't serve two layouts.
                    self._separate(value)
            if op.name in ops.CONTROL:
                for inner in op.blocks:
                    self._visit(inner, op if self.diverges(op) else fork)
                varying.update(x for x, sources in ops.merges(op) if self._merge_varies(op, x, sources))
            elif op.name == "agreed":
                continue
            elif op.name == "alloc":
                self._fork_of[op] = fork
            elif op.name in ops.WRITES:
                partial = any(
                    self._fork_of.get(region.op) is not fork
                    and not (region.op and region.op.attrs.get("once"))
                    for region in self.pointers[op.args[0]]
                )
                source_differs = op.name in ops.COPIES and self.is_per_lane(op.args[1])
                if partial or source_differs or not varying.isdisjoint(op.args):
                    self._separate(op.args[0])
            elif not varying.isdisjoint(op.args) or (op.name == "load" and self.is_per_lane(op.args[0])):
                varying.update(op.results)

    def _merge_varies(self, op: Op, value: Value, sources: list[Value]) -> bool:
        if not self.varying.isdisjoint(sources):
            return True
        if not self.diverges(op):
            return False
        if op.name == "if":
            return not any(map(is_undef, sources))
        # Running lanes are all in the same iteration. But they leave, or in reverse join, at different ones.
        return value.op is op or bool(op.attrs.get("reverse"))
