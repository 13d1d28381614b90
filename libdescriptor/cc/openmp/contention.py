"""Keeping apart the threads that add to the same adjoints.

Where threads read the same number, their backward sweeps add to the same adjoint. So each thread runs its
share of a loop in a few blocks, and first works out which addresses a block adds to. It holds those
meanwhile, which neighbours in a stencil never notice. Where another thread holds them, or all will want them,
it adds to a copy of its own, and hands that in afterwards. Addresses that follow from a table of indices are
found by a run through it. Additions are atomic only where they are spread too thinly for a copy, or can't be
foreseen at all, or may meet such ones.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce

from libdescriptor.cc.openmp.calls import runtime
from libdescriptor.cc.openmp.inspection import Extent, inspect
from libdescriptor.cc.simd.spans import Spans, shift_index, streams_of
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
from libdescriptor.compiler.ir.rewrite import clone_op, expand

_BLOCKS = 4  # So a thread has long left one end of its share when its neighbour comes to the other side.
_STREAM, _SHIFT = 48, 40  # The size of teams.c's Stream, and the place of its last field.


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
    foreseen = {op for loop in units.values() for op in _foreseen(loop)}
    atomic = [op for op in (*body.walk(), *elsewhere) if "adds" in op.attrs and op not in foreseen]
    while met := [op for op in foreseen if any(op.attrs["adds"] & x.attrs["adds"] for x in atomic)]:
        foreseen.difference_update(atomic := met)

    def rule(op: Op) -> list[Value] | None:
        adds = [x for x in units[op].blocks[0].walk() if x in foreseen] if op in units else []
        return _in_blocks(units[op], adds, size) if adds else None

    expand(body, rule)


def _foreseen(loop: Op) -> list[Op]:
    adds = [op for op in loop.blocks[0].walk() if "adds" in op.attrs]
    adds = [op for op in adds if op.args[1].type.size in (4, 8) and op.attrs["align"] >= op.args[1].type.size]
    with into([]):
        spans = Spans(loop, (const(I64, 0), loop.args[0]))
        regular, irregular = _added(adds, spans)
        inspected = [x for x in irregular if inspect(loop, [x], spans, ops.initial(loop))]
        return [op for stream in regular + inspected for op in stream]


def _added(adds: list[Op], spans: Spans) -> tuple[list[list[Op]], list[list[Op]]]:
    """The streams whose bounds can be computed, and the others."""
    irregular: defaultdict[Value, list[Op]] = defaultdict(list)
    for op in (op for op in adds if spans.of(op.args[0]) is None):
        irregular[record_and_field(op.args[0])[0]].append(op)
    alike = [x for x in irregular.values() if len({op.args[1].type for op in x}) == 1]
    return streams_of(op for op in adds if spans.of(op.args[0]) is not None), alike


def _extents(streams: list[list[Op]], spans: Spans) -> list[Extent]:
    """Where a stream can't be bounded, it covers all memory."""
    ranges = [spans.covering(stream) or (const(I64, 0), const(I64, -1)) for stream in streams]
    works = [reduce(lambda a, b: a + b, map(spans.repeats, stream)) for stream in streams]
    return [
        Extent(select(spans.are_valid, start, 0), select(spans.are_valid, end, -1), work)
        for (start, end), work in zip(ranges, works, strict=True)
    ]


def _in_blocks(loop: Op, adds: list[Op], size: Value) -> list[Value]:
    body, count, is_shared = loop.blocks[0], loop.args[0], compare("sgt", size, 1)
    kinds = frozenset().union(*(op.attrs["adds"] for op in adds))
    taken = streams_of(op for op in body.walk() if op.attrs.get("takes", set()) & kinds)
    with into([]):
        regular, irregular = _added(adds, Spans(loop, (const(I64, 0), count)))
    added = regular + irregular
    table = allocate(_STREAM * len(added + taken), "stack")
    blocks = apply("smin", count, select(is_shared, const(I64, _BLOCKS), 1))

    def enter(spans: Spans, carried: Sequence[Value]) -> list[Value]:
        """Whether the block's additions must be atomic, and each stream's shift."""
        known = _extents(regular + taken, spans)
        found = (inspect(loop, irregular, spans, carried) or []) if irregular else []
        extents = known[: len(regular)] + found + known[len(regular) :]
        for position, (stream, extent) in enumerate(zip(added + taken, extents, strict=True)):
            facts = accesses(stream[0])[0].size or 1, stream in irregular
            for at, field in enumerate([*extent, *(const(I64, x) for x in facts)]):
                store(offset(table, position * _STREAM + 8 * at), field)
        answer = runtime("enter", [table, const(I32, len(added)), const(I32, len(extents))], I32)
        return answer + [load(I64, offset(table, i * _STREAM + _SHIFT)) for i in range(len(added))]

    def block(number: Value, *carried: Value) -> list[Value]:
        first, end = (apply("sdiv", x * count, blocks) for x in (number, number + 1))
        alone = [const(I32, 0), *[const(I64, 0)] * len(added)]
        is_atomic, *shifts = branch(
            is_shared, lambda: enter(Spans(loop, (first, end - 1)), carried), lambda: alone
        )
        shift_index(body, first)
        plain = Op(
            "for", [end - first, *carried], [x.type for x in carried], [body], loop.attrs, loop.location
        )
        atomic = clone_op(plain, {})
        _redirect(body, {op: shift for stream, shift in zip(added, shifts, strict=True) for op in stream})
        if irregular:
            results = branch(
                compare("ne", is_atomic, 0), lambda: append(atomic).results, lambda: append(plain).results
            )
        else:
            results = append(plain).results
        branch(is_shared, lambda: runtime("leave", [table, const(I32, len(added))]))
        return results

    return repeat(blocks, block, ops.initial(loop), bool(loop.attrs.get("reverse")))


def _redirect(body: Block, shifts: dict[Op, Value]) -> None:
    def rule(op: Op) -> None:
        if op in shifts:
            record, field = record_and_field(op.args[0])
            op.args[0] = offset(offset(record, shifts[op]), field)
            del op.attrs["adds"]

    expand(body, rule)


def make_atomic(body: Block, is_shared: Value) -> None:
    """The additions that nothing else keeps apart. Adjoints are often zero, and then need none."""

    def rule(op: Op) -> list[Value] | None:
        if op.name != "accumulate" or not op.attrs.keys() & {"adds", "atomic"}:
            return None
        pointer, term = op.args

        def add() -> None:
            if term.type.size > 8:
                runtime("add_long", op.args)
                return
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
