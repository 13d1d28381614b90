"""Which loads would read something else if they ran again at the end of a block."""

from __future__ import annotations

from collections import defaultdict

from libdescriptor.analysis.pointers import ANYWHERE, Place, Pointers, Region, accesses
from libdescriptor.ir import ops
from libdescriptor.ir.dead_code import has_effect
from libdescriptor.ir.nodes import Block, Op

Write = tuple[Region, Place, int | None]


def writes(op: Op, pointers: Pointers) -> list[Write]:
    """The memory that an op may change, through the functions that it calls too."""
    found: list[Write] = []
    pending, seen = [op], set()
    while pending:
        op = pending.pop()
        for pointer, size, is_write in accesses(op):
            if is_write:
                found += [(region, place, size) for region, place in pointers[pointer].items()]
        if op.name in ("call", "opaque") and has_effect(op):
            functions, foreign = pointers.callees(op) if op.name == "call" else ([], True)
            if foreign:
                found += [(r, ANYWHERE, None) for r in (pointers.unknown, *pointers.reachable(op.args))]
            for function in set(functions) - seen:
                seen.add(function)
                pending += function.body.walk()
    return found


def overwritten_reads(scope: Block, pointers: Pointers) -> set[Op]:
    """The ops in `scope` that read memory which a later op in `scope` may write.

    A stack allocation in a loop counts as new memory in each iteration.
    """
    latest: defaultdict[Region, dict[tuple[Place, int | None], int]] = defaultdict(dict)
    loops_around: dict[Op, tuple[int, ...]] = {}
    times: dict[Op, int] = {}

    def scan(block: Block, loop_starts: tuple[int, ...]) -> None:
        for op in block.ops:
            time = times[op] = len(times)
            loops_around[op] = loop_starts
            for region, place, size in writes(op, pointers):
                latest[region][place, size] = time
            for inner in op.blocks:
                scan(inner, (*loop_starts, time) if op.name in ops.LOOPS else loop_starts)

    scan(scope, ())
    external = {region: max(written.values()) for region, written in latest.items() if region.external}

    def is_overwritten(op: Op, region: Region, place: Place, size: int | None) -> bool:
        if region.constant:
            return False
        fresh = 0
        if region.op in loops_around and region.op is not None and region.op.attrs["space"] == "stack":
            fresh = len(loops_around[region.op])
        since = (*loops_around[op][fresh:], times[op])[0]
        if region.external and any(t >= since and _may_alias(region, r) for r, t in external.items()):
            return True
        return any(t >= since and place.overlaps(size, *span) for span, t in latest[region].items())

    return {
        op
        for op in times
        for pointer, size, is_write in accesses(op)
        if not is_write
        and (
            op.attrs.get("volatile")
            or not pointers[pointer]
            or any(is_overwritten(op, region, place, size) for region, place in pointers[pointer].items())
        )
    }


def _may_alias(a: Region, b: Region) -> bool:
    """For two different regions that the caller can reach."""
    return a is not b and not (a.kind == b.kind == "global")
