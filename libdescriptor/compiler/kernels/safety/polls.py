"""Letting Ctrl-C into loops that may never end."""

from __future__ import annotations

from libdescriptor.compiler.analysis.pointers import accesses
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.nodes import Block, Op
from libdescriptor.compiler.kernels.safety.ranges import Ranges

USUAL_NEIGHBOURS = 300
_MOST_UNPOLLED = 10**8  # Iterations of a nest of loops, for an atom with that many neighbours.


def add_polls(ranges: Ranges) -> None:
    """A nest that is surely short, as those over neighbours are, gets none."""
    polled = []

    def iterations(block: Block) -> int:
        total = 0
        for op in ranges.ops(block):
            inside = sum(iterations(inner) for inner in ranges.blocks(op))
            if op.name in ops.LOOPS:
                inside = (inside + 1) * _length(ranges, op)
                if inside > _MOST_UNPOLLED:
                    polled.append(op)
                    inside = 0
            total += inside
        return total

    iterations(ranges.function.body)
    for loop in polled:
        loop.blocks[0].ops.append(Op("poll", [], location=loop.location))


def _length(ranges: Ranges, loop: Op) -> int:
    """One that steps through an array ends where the array does, whatever its count."""
    index, most = loop.blocks[0].params[0], ranges.span(ranges.form(loop.blocks[0].params[0]))[1] + 1
    positions = (ranges.position(access.pointer) for op in loop.blocks[0].ops for access in accesses(op))
    is_walk = most > _MOST_UNPOLLED and any(position.terms.get(index) for position in positions)
    return USUAL_NEIGHBOURS if is_walk else most
