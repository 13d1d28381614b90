"""Keeping apart the threads that add to the same adjoints.

Where threads read the same number, their backward sweeps add to the same adjoint. So each thread runs its
share of a loop in a few blocks, and first works out which addresses a block adds to. It holds those
meanwhile, which neighbours in a stencil never notice. Where another thread holds them, or all will want them,
it adds to a copy of its own, and hands that in afterwards. Only additions at addresses that can't be
foreseen are atomic, with those that may meet them.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import reduce

from libdescriptor.cc.openmp.calls import runtime
from libdescriptor.cc.openmp.spans import Spans, streams_of
from libdescriptor.cc.openmp.vectors import shift_index
from libdescriptor.compiler.analysis.pointers import accesses
from libdescriptor.compiler.backend.syntax import spell
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import (
    accumulate,
    allocate,
    apply,
    branch,
    compare,
    emit,
    into,
    load,
    offset,
    repeat,
    select,
    store,
)
from libdescriptor.compiler.ir.dead_code import has_effect
from libdescriptor.compiler.ir.fold import record_and_field
from libdescriptor.compiler.ir.nodes import I32, I64, Block, Op, Value, append, const
from libdescriptor.compiler.ir.rewrite import expand

_BLOCKS = 4  # So a thread has long left one end of its share when its neighbour comes to the other side.
_STREAM, _SHIFT = 40, 32  # The size of teams.c's Stream, and the place of its last field.


def _units(block: Block) -> Iterator[Op]:
    """The loops that share out the work, and the additions outside them."""
    for op in block.ops:
        if op.name == "if" or op.attrs.get("chunks"):
            for inner in op.blocks:
                yield from _units(inner)
        elif "adds" in op.attrs:
            yield op
        elif op.name == "for":
            # A call might wait for a thread that waits for us, or use the adjoints that we keep a copy of.
            calls = (x for x in op.blocks[0].walk() if x.name in ("call", "opaque"))
            if not any(has_effect(x) and not x.attrs.get("guard") for x in calls):
                yield op


def _as_loop(op: Op) -> Op:
    if op.name == "for":
        return op
    loop = Op("for", [const(I64, 1)], [], [Block([Value(I64)])], location=op.location)
    loop.blocks[0].ops.append(op)
    return loop


def keep_apart(body: Block, size: Value, elsewhere: Iterable[Op]) -> None:
    """In place, for a phase of `size` threads, whose callees hold the ops `elsewhere`."""
    units = {op: _as_loop(op) for op in _units(body)}
    foreseen: set[Op] = set()
    for loop in units.values():
        with into([]):
            spans = Spans(loop, (const(I64, 0), loop.args[0]))
            foreseen.update(
                op for op in loop.blocks[0].walk() if "adds" in op.attrs and _is_foreseen(op, spans)
            )
    atomic = [op for op in (*body.walk(), *elsewhere) if "adds" in op.attrs and op not in foreseen]
    while met := [op for op in foreseen if any(op.attrs["adds"] & x.attrs["adds"] for x in atomic)]:
        foreseen.difference_update(atomic := met)

    def rule(op: Op) -> list[Value] | None:
        adds = [x for x in units[op].blocks[0].walk() if x in foreseen] if op in units else []
        return _in_blocks(units[op], adds, size) if adds else None

    expand(body, rule)


def _is_foreseen(op: Op, spans: Spans) -> bool:
    size = op.args[1].type.size
    return size in (4, 8) and op.attrs["align"] >= size and spans.of(op.args[0]) is not None


def _describe(streams: list[list[Op]], table: Value, spans: Spans) -> None:
    """Fill in teams.c's Streams. Where one can't be bounded, it covers all memory."""
    ranges = [spans.covering(stream) or (const(I64, 0), const(I64, -1)) for stream in streams]
    for position, (stream, (start, end)) in enumerate(zip(streams, ranges, strict=True)):
        size = const(I64, accesses(stream[0])[0].size or 1)
        is_common = const(I64, not _depends(stream[0].args[0], spans.body.params[0], spans.loops))
        fields = select(spans.are_valid, start, 0), select(spans.are_valid, end, -1), size, is_common
        for at, field in enumerate(fields):
            store(offset(table, position * _STREAM + 8 * at), field)


def _depends(value: Value, index: Value, loops: dict[Value, Op]) -> bool:
    found = {value: None}
    pending = [value]
    for x in pending:
        more = [y for y in (x.op.args if x.op else loops[x].args[:1] if x in loops else ()) if y not in found]
        found.update(dict.fromkeys(more))
        pending += more
    return index in found


def _in_blocks(loop: Op, adds: list[Op], size: Value) -> list[Value]:
    body, count, is_reversed = loop.blocks[0], loop.args[0], bool(loop.attrs.get("reverse"))
    kinds = frozenset().union(*(op.attrs.pop("adds") for op in adds))
    added, taken = (
        streams_of(adds),
        streams_of(op for op in body.walk() if op.attrs.get("takes", set()) & kinds),
    )
    table = allocate(_STREAM * len(added + taken), "stack")
    blocks = apply("smin", count, select(compare("sgt", size, 1), const(I64, _BLOCKS), 1))

    def block(number: Value, *carried: Value) -> list[Value]:
        first, end = (apply("sdiv", x * count, blocks) for x in (number, number + 1))
        spans = Spans(loop, (first, end - 1))
        work = reduce(lambda a, b: a + b, map(spans.repeats, adds))
        _describe(added + taken, table, spans)
        runtime("enter", [table, const(I32, len(added)), const(I32, len(added + taken)), work])
        shifts = {
            op: shift for i, stream in enumerate(added) for shift in [_shift(table, i)] for op in stream
        }

        def shifted(op: Op) -> None:
            if op in shifts:
                record, field = record_and_field(op.args[0])
                op.args[0] = offset(offset(record, shifts[op]), field)

        expand(body, shifted)
        shift_index(body, first)
        results = append(
            Op("for", [end - first, *carried], [x.type for x in carried], [body], loop.attrs)
        ).results
        runtime("leave", [table, const(I32, len(added))])
        return results

    return repeat(blocks, block, ops.initial(loop), is_reversed)


def _shift(table: Value, stream: int) -> Value:
    return load(I64, offset(table, stream * _STREAM + _SHIFT))


def make_atomic(body: Block, is_shared: Value) -> None:
    """The additions that nothing else keeps apart. Adjoints are often zero, and then need none."""

    def rule(op: Op) -> list[Value] | None:
        if op.name != "accumulate" or not op.attrs.keys() & {"adds", "atomic"}:
            return None
        pointer, term = op.args

        def add() -> None:
            text = f"atomicrmw fadd ptr {{0}}, {spell(term.type)} {{1}} monotonic, align {term.type.size}"
            emit("opaque", op.args, term.type, text=text, what="an atomic operation")

        if "atomic" in op.attrs:  # The program's own, which threads outside the derivative may meet too.
            add()
        else:
            branch(
                is_shared,
                lambda: branch(compare("une", term, 0), add),
                lambda: accumulate(pointer, term, op.attrs["align"]),
            )
        return []

    expand(body, rule)
