"""Which loads would read something else if they ran again at the end of a block."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from libdescriptor.compiler.analysis.calls import is_harmless
from libdescriptor.compiler.analysis.libraries import spans
from libdescriptor.compiler.analysis.pointers import ANYWHERE, Access, Place, Pointers, Region, accesses
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.dead_code import has_effect
from libdescriptor.compiler.ir.nodes import Block, Op


class Write(NamedTuple):
    region: Region
    place: Place
    size: int | None
    floats: bool | None  # Whether it writes floats or something else, where that is known.


def _moves_floats(op: Op) -> bool | None:
    """An integer may be the bits of anything, unless the source's type says otherwise."""
    if op.name not in ("load", "store", "accumulate"):
        return "library" in op.attrs or None
    type = (op.result if op.name == "load" else op.args[1]).type
    kinds = (
        {field.type.is_float for field in op.attrs.get("layout", ())}
        if type.kind == "int"
        else {type.is_float}
    )
    return kinds.pop() if len(kinds) == 1 else None


def _returning(block: Block) -> Iterator[Op]:
    """The ops inside, less those on the way to a failure."""
    for op in block.ops if not _fails(block) else ():
        yield op
        for inner in op.blocks:
            yield from _returning(inner)


def _fails(block: Block) -> bool:
    return any(op.name == "fail" for op in block.ops)


def _with_callees(op: Op, pointers: Pointers) -> list[Op]:
    found, seen = [op], set()
    for op in found:
        for function in pointers.callees(op)[0] if op.name == "call" else ():
            if function not in seen:
                seen.add(function)
                found += _returning(function.body)
    return found


def _library_writes(call: Op, pointers: Pointers) -> Iterator[Write]:
    for pointer, span in spans(call):
        floats = None if span.floats and span.type is None else span.floats
        for region, place in pointers[pointer].items() if span.writes else ():
            yield Write(region, ANYWHERE if floats is None else place, span.size, floats)


def _library_reads(call: Op) -> list[Access]:
    return [Access(x, span.size, False) for x, span in spans(call) if span.floats and not span.writes]


def writes(op: Op, pointers: Pointers) -> list[Write]:
    """The memory that an op may change, through the functions that it calls too."""
    found: list[Write] = []
    for inner in _with_callees(op, pointers):
        if "library" in inner.attrs:
            found += _library_writes(inner, pointers)
            continue
        written = [(pointer, size) for pointer, size, is_write in accesses(inner) if is_write]
        if inner.name == "free" and inner is not op and not inner.attrs.get("deferred"):
            written.append((inner.args[0], None))
        for pointer, size in written:
            found += [Write(*target, size, _moves_floats(inner)) for target in pointers[pointer].items()]
        is_call = inner.name in ("call", "opaque") and not inner.attrs.get("aside")
        if is_call and has_effect(inner) and pointers.callees(inner)[1]:
            floats = False if is_harmless(inner) else None
            regions = (r for r in (pointers.unknown, *pointers.reachable(inner.args)) if not r.constant)
            found += [Write(region, ANYWHERE, None, floats) for region in regions]
    return found


def may_clash(write: Write, region: Region, place: Place, size: int | None, floats: bool | None) -> bool:
    """Whether a write may change what an access reads.

    Where only the caller can have made them overlap, C's rule holds that a float is no other type.
    """
    if region is write.region and place.overlaps(size, write.place, write.size):
        return True
    if region is write.region and not region.indirect:
        return False
    both_external = region.external and write.region.external
    both_global = region.kind == write.region.kind == "global"
    return both_external and not both_global and {floats, write.floats} != {True, False}


def overwritten_reads(scope: Block, pointers: Pointers) -> set[Op]:
    """The ops in `scope`, and in its callees, that read memory which a later op may write.

    A stack allocation in a loop counts as new memory in each iteration. All that a callee does
    counts as done at once, when it is first called.
    """
    # The time of each kind of write. Regions that may be one another share the key None.
    latest: defaultdict[Region | None, dict[Write, int]] = defaultdict(dict)
    starts: dict[Op, tuple[int, ...]] = {}  # The times of the loops around an op, and then its own.
    depths: dict[Op | None, int] = {}

    def scan(block: Block, loops: tuple[int, ...]) -> None:
        for op in block.ops if block is scope or not _fails(block) else ():
            time = len(starts)
            for inner in _with_callees(op, pointers):
                starts.setdefault(inner, (*loops, time))
            if op.attrs.get("space") == "stack":
                depths[op] = len(loops)
            for write in writes(op, pointers):
                latest[None if write.region.external else write.region][write] = time
            for inner_block in op.blocks:
                scan(inner_block, (*loops, time) if op.name in ops.LOOPS else loops)

    scan(scope, ())

    def is_overwritten(op: Op, region: Region, place: Place, size: int | None) -> bool:
        since, floats = starts[op][min(depths.get(region.op, 0), len(starts[op]) - 1)], _moves_floats(op)
        return not region.constant and any(
            time >= since and may_clash(write, region, place, size, floats)
            for write, time in latest[None if region.external else region].items()
        )

    return {
        op
        for op in starts
        for pointer, size, is_write in accesses(op) or _library_reads(op)
        if not is_write
        and not op.attrs.get("settled")
        and (
            op.attrs.get("volatile")
            or not pointers[pointer]
            or any(is_overwritten(op, region, place, size) for region, place in pointers[pointer].items())
        )
    }
