"""Running the two sweeps of a called function at different times.

The forward sweep leaves what the backward sweep needs in one record per call, and returns it.
"""

from __future__ import annotations

from collections.abc import Container

from libdescriptor.compiler.analysis.pointers import Pointers
from libdescriptor.compiler.autodiff.cut import cheapest_cut
from libdescriptor.compiler.autodiff.tape import (
    STORE_COST,
    can_recompute,
    kept_memory,
    recompute_cost,
    slot_size,
)
from libdescriptor.compiler.ir.build import allocate, cast, into, load, offset, store
from libdescriptor.compiler.ir.nodes import I1, I8, PTR, Block, Const, Op, Symbol, Value, append, const
from libdescriptor.compiler.ir.rewrite import Renaming, clone_op, free_values, substitute


def split(forward: Block, backward: Block, overwritten: Container[Op], pointers: Pointers) -> None:
    """`forward` gains the record as its last result, and `backward` as its first parameter."""

    def recipe(value: Value) -> tuple[int, list[Value]] | None:
        op = value.op
        if op is None or not can_recompute(op, overwritten):
            return None
        if op.name == "load" and any(r.op in frame for r in pointers[op.args[0]]):
            return None  # That frame will be gone.
        return recompute_cost(op), [x for x in op.args if not isinstance(x, Const | Symbol)]

    kept = kept_memory(backward, pointers)
    for op in forward.walk():
        if op.attrs.get("space") == "stack" and not kept.isdisjoint(pointers[op.result]):
            op.attrs["space"] = "arena"
    frame = {op for op in forward.walk() if op.attrs.get("space") == "stack"}
    stored, recomputed = cheapest_cut(free_values(backward), recipe, lambda value: STORE_COST[1])
    values = [*forward.params, *(x for op in forward.ops for x in op.results)]
    fields = [x for x in values if x in stored]
    here, head, renaming, at = Value(PTR), list[Op](), Renaming(), 0
    with into(forward):
        size = sum(map(slot_size, fields))
        there = allocate(size, "arena", name="the tape", once=True) if fields else const(PTR, 0)
    for value in fields:
        type = I8 if value.type == I1 else value.type
        with into(forward):
            store(offset(there, at), cast("zext", value, type))
        with into(head):
            renaming[value] = cast("trunc", load(type, offset(here, at)), value.type)
        at += slot_size(value)
    with into(head):
        for value in values:
            if value in recomputed and value.op is not None:
                append(clone_op(value.op, renaming))
    substitute(backward, renaming)
    backward.ops[:0] = head
    backward.params.insert(0, here)
    forward.yields.append(there)
