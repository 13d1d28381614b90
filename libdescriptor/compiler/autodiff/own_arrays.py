"""The memory that a function allocates and that no one else sees, with every use of it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from libdescriptor.compiler.analysis.pointers import Pointers, Region, accesses
from libdescriptor.compiler.autodiff.libraries.mpi import rewindable
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.nodes import Block, Const, Op, Value
from libdescriptor.compiler.ir.rewrite import operands


class Use(NamedTuple):
    op: Op
    pointers: list[Value]
    writes: bool
    block: Block
    time: int
    since: int  # The time of the outermost loop around it.
    depth: float  # In loops. In a team, it is infinite.


def _uses(body: Block) -> Iterator[Use]:
    times = {op: time for time, op in enumerate(body.walk())}

    def visit(block: Block, since: int | None, depth: float) -> Iterator[Use]:
        for op in block.ops:
            start = times[op] if since is None else since
            if accesses(op):
                pointers = [x.pointer for x in accesses(op)]
                yield Use(op, pointers, op.name in ops.WRITES, block, times[op], start, depth)
            for buffer in (x for x, writes in rewindable(op) if writes):
                yield Use(op, [buffer], True, block, times[op], start, 0)
            for inner in op.blocks:
                yield from visit(
                    inner,
                    start if op.name in ops.LOOPS else since,
                    math.inf if "team" in op.attrs else depth + (op.name in ops.LOOPS),
                )

    return visit(body, None, 0)


def own_arrays(pointers: Pointers) -> dict[Region, list[Use]]:
    body = pointers.root.body
    uses: defaultdict[Region, list[Use]] = defaultdict(list)
    for use in _uses(body):
        for region in {r for pointer in use.pointers for r in pointers[pointer]}:
            uses[region].append(use)
    given = [
        x
        for op in body.walk()
        if op.name in ("call", "opaque") and not op.attrs.get("aside")
        for x in op.args
        if x not in dict(rewindable(op))
    ]
    given += [x for function in pointers.functions[1:] for x in operands(function.body)]
    outside = (
        r
        for region, slots in list(pointers.contents.items())
        if region.kind != "alloc"
        for held in slots.values()
        for r in held
    )
    seen = pointers.reachable([*given, *body.yields, *(r.op.result for r in outside if r.op)])
    return {region: own for region, own in uses.items() if region.kind == "alloc" and region not in seen}


def mark_first_fills(pointers: Pointers, arrays: dict[Region, list[Use]]) -> None:
    """Filling a new array with a constant is `fresh`: nothing reads the adjoints that it would clear."""
    for region, uses in arrays.items():
        fills = [
            x
            for x in uses
            if x.op.name == "store" and x.op.args[1].type.is_float and isinstance(x.op.args[1], Const)
        ]
        first = min((x.since for x in uses if x not in fills), default=math.inf)
        for fill in fills:
            if fill.time < first and list(pointers[fill.pointers[0]]) == [region]:
                fill.op.attrs["fresh"] = True
