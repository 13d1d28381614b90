"""Letting Ctrl-C into loops that may never end."""

from __future__ import annotations

from libdescriptor.compiler.safety.ranges import Ranges
from libdescriptor.ir import ops
from libdescriptor.ir.nodes import Block, Op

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
                inside = (inside + 1) * (ranges.span(ranges.form(op.blocks[0].params[0]))[1] + 1)
                if inside > _MOST_UNPOLLED:
                    polled.append(op)
                    inside = 0
            total += inside
        return total

    iterations(ranges.function.body)
    for loop in polled:
        loop.blocks[0].ops.append(Op("poll", [], location=loop.location))
