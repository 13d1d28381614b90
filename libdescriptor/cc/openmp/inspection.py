"""Finding the addresses that a loop will add to, by first running only what they depend on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from libdescriptor.cc.simd.loops import may_meet
from libdescriptor.cc.simd.spans import Spans, shift_index
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import allocate, apply, cast, into, load, offset, store
from libdescriptor.compiler.ir.dead_code import drop_dead_code, has_effect
from libdescriptor.compiler.ir.fold import record_and_field
from libdescriptor.compiler.ir.nodes import I64, Block, Op, Value, append, const
from libdescriptor.compiler.ir.rewrite import Renaming, clone_block

_KNOWN = ops.PURE | ops.CONTROL | {"load"}


class Extent(NamedTuple):
    """Bytes from `start` up to `end`, which are used about `work` times."""

    start: Value
    end: Value
    work: Value


def inspect(
    loop: Op, streams: Sequence[list[Op]], spans: Spans, carried: Sequence[Value]
) -> list[Extent] | None:
    """At the cursor, for the iterations of `spans`, which start with these `carried` values.

    Each stream adds to the fields of one record. None where addresses depend on what the loop itself writes.
    """
    renaming, (first, last), found = Renaming(), spans.indices, Block()
    body = clone_block(loop.blocks[0], renaming)
    notes = {renaming[record_and_field(stream[0].args[0])[0]]: allocate(24, "stack") for stream in streams}
    for note in notes.values():
        for position, value in enumerate((-1, 0, 0)):
            store(offset(note, 8 * position), const(I64, value))
    probes: set[Op] = set()
    for block in list(body.blocks()):
        originals, block.ops = block.ops, []
        with into(block):
            _probe(block.params, notes)
            for op in (op for op in originals if op.results or not has_effect(op)):
                append(op).attrs.pop("flags", None)
                _probe(op.results, notes)
        probes.update(set(block.ops).difference(originals))
    shift_index(body, first)
    with into(found):
        append(Op("for", [last - first + 1, *carried], [x.type for x in carried], [body], loop.attrs))
    drop_dead_code(found)
    if not _is_settled([op for op in found.walk() if op not in probes], spans):
        return None
    for op in found.ops:
        append(op)
    extents = []
    for stream, note in zip(streams, notes.values(), strict=True):
        least, most, count = (load(I64, offset(note, 8 * position)) for position in range(3))
        fields = [record_and_field(op.args[0])[1] for op in stream]
        start = apply("umin", least, most) + min(fields)
        extents.append(Extent(start, most + (max(fields) + stream[0].args[1].type.size), count * len(stream)))
    return extents


def _probe(values: Sequence[Value], notes: dict[Value, Value]) -> None:
    for record in (x for x in values if x in notes):
        address = cast("ptrtoint", record, I64)
        for position, (name, term) in enumerate(
            [("umin", address), ("umax", address), ("add", const(I64, 1))]
        ):
            place = offset(notes[record], 8 * position)
            store(place, apply(name, load(I64, place), term))


def _is_settled(steps: list[Op], spans: Spans) -> bool:
    """Whether they find before the loop what they will find in it."""
    if any(op.name not in _KNOWN or op.attrs.keys() & {"takes", "volatile"} for op in steps):
        return False
    writes = [op for op in spans.body.walk() if op.name in ops.WRITES and not spans.is_local(op.args[0])]
    changes = [op for op in writes if not op.attrs.keys() & {"adds", "takes"}]
    reads = [op for op in steps if op.name == "load" and op.result.type.is_float]
    return not spans.changes_indices and not any(may_meet(a, b) for a in reads for b in changes)
