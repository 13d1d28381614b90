"""Helping LLVM to vectorise backward loops, in code that we don't widen ourselves.

The adjoint of a read at an irregular place is an addition there, and one such addition stops LLVM
from vectorising a loop. So the loop notes them for a batch of iterations, and a second loop adds.
"""

from __future__ import annotations

from functools import cache

from libdescriptor.compiler.analysis.overwrites import may_clash, writes
from libdescriptor.compiler.analysis.pointers import Pointers
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import allocate, apply, effect, into, load, offset, repeat, store
from libdescriptor.compiler.ir.fold import record_and_field
from libdescriptor.compiler.ir.nodes import Block, Function, Op, Value, append, number
from libdescriptor.compiler.ir.rewrite import definitions, expand, substitute

_BATCH = 64
_LEAST_WORK = 4  # Operations on floats for each addition, below which vectors don't repay the notes.


def _is_innermost(body: Block) -> bool:
    return not any(op.name in (*ops.LOOPS, "call", "opaque", "alloc", "fail") for op in body.walk())


def mark_unordered(body: Block, mirror: Block, sums: int, pointers: Pointers) -> None:
    """Mark the additions in a loop's mirror whose order is free. Its last `sums` values are sums."""
    if not _is_innermost(body):
        return
    written = [write for op in body.walk() for write in writes(op, pointers)]
    for op in mirror.ops:
        targets = pointers[op.args[0]].items() if op.name == "accumulate" else ()
        if targets and not any(
            may_clash(w, *t, op.args[1].type.size, True) for w in written for t in targets
        ):
            op.attrs["unordered"] = True
    for value in mirror.yields[len(mirror.yields) - sums :]:
        while value.op is not None and value.op.name == "fadd":
            value.op.attrs["unordered"] = True
            value = value.op.args[0]


def _irregular(body: Block) -> list[Op]:
    """The writes whose addresses don't move by a fixed step."""
    inside = set(definitions(body))

    @cache
    def is_regular(value: Value) -> bool:
        op = value.op
        if value not in inside or value is body.params[0]:
            return True
        if op is None:
            return False
        scales = op.name in ("mul", "shl") and number(op.args[1]) is not None
        is_linear = scales or op.name in ("add", "sub", "ptradd", "sext", "zext", "trunc")
        return all(map(is_regular if is_linear else is_fixed, op.args)) and op.name in ops.PURE

    @cache
    def is_fixed(value: Value) -> bool:
        op = value.op
        return value not in inside or (op is not None and op.name in ops.PURE and all(map(is_fixed, op.args)))

    return [op for op in body.walk() if op.name in ops.WRITES and not is_regular(op.args[0])]


def _in_batches(loop: Op) -> list[Value] | None:
    if loop.name != "for" or not _is_innermost(body := loop.blocks[0]):
        return None
    scatters = _irregular(body)
    work = sum(op.name in ops.PURE and op.result.type.is_float for op in body.walk())
    if not scatters or work < _LEAST_WORK * len(scatters):
        return None
    sums = (x.op is not None and x.op.attrs.get("unordered") for x in body.yields)
    if not all(op.attrs.get("unordered") and op in body.ops for op in scatters) or not all(sums):
        return None
    count = loop.args[0]
    noted = [x for op in scatters for x in (record_and_field(op.args[0])[0], op.args[1])]
    notes = {x: allocate(_BATCH * x.type.size, "stack", 64) for x in dict.fromkeys(noted)}

    def note(start: Value, i: Value, *carried: Value) -> list[Value]:
        index = count - 1 - start - i if loop.attrs.get("reverse") else start + i
        for op in body.ops:
            if op not in scatters:
                append(op)
        for value, array in notes.items():
            store(offset(array, i * value.type.size), value)
        renaming.update(zip(body.params, (index, *carried), strict=True))
        return body.yields

    def add(i: Value) -> None:
        found = {x: load(x.type, offset(array, i * x.type.size)) for x, array in notes.items()}
        for op in scatters:
            record, field = record_and_field(op.args[0])
            effect("accumulate", [offset(found[record], field), found[op.args[1]]], align=op.attrs["align"])

    def batch(which: Value, *carried: Value) -> list[Value]:
        start = which * _BATCH
        size = apply("smin", count - start, _BATCH)
        results = repeat(size, lambda *params: note(start, *params), carried)
        repeat(size, add)
        return results

    renaming: dict[Value, Value] = {}
    batches = apply("sdiv", count + (_BATCH - 1), _BATCH)
    whole = Block()
    with into(whole):
        results = repeat(batches, batch, ops.initial(loop))
    substitute(whole, renaming)
    append(whole.ops[0])
    return results


def separate_scatters(function: Function) -> None:
    """In place, after all differentiation."""
    expand(function.body, _in_batches)
