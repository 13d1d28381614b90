"""Removing what no effect and no result depends on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import TypeVar

from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.nodes import Block, Op, Value

T = TypeVar("T")
_REMOVABLE = ops.PURE | ops.CONTROL | {"load", "alloc", "mark", "refuse"}


def has_effect(op: Op) -> bool:
    """Whether the op itself, apart from the blocks that it holds, must run even if unused."""
    if op.name == "call":
        return op.attrs.get("effects") not in ("none", "reads")
    return op.name not in _REMOVABLE or bool(op.attrs.get("volatile"))


def base_pointer(pointer: Value) -> Value:
    while pointer.op is not None and pointer.op.name == "ptradd":
        pointer = pointer.op.args[0]
    return pointer


def live_values(body: Block, instead: Mapping[Value, list[Value]] | None = None) -> set[Value | Op]:
    """The values and ops that matter. Writes to memory that is never read don't.

    `instead` asks what would, if some values were made from these others.
    """
    needs: defaultdict[Value | Op, list[Value | Op]] = defaultdict(list)
    pending: list[Value | Op] = list(body.yields)
    inside = set(body.walk())

    def scan(block: Block, parent: list[Op]) -> None:
        for op in block.ops:
            needs[op] += parent
            for result in op.results:
                needs[result].append(op)
            if op.name in ops.CONTROL:
                needs[op].append(op.blocks[0].yields[0] if op.name == "while" else op.args[0])
                for value, sources in ops.merges(op):
                    needs[value] += sources
                for inner in op.blocks:
                    for param in inner.params:
                        needs[param].append(op)
                    scan(inner, [op])
                if op.name != "if":
                    for param, result in zip(ops.carried(op), op.results, strict=True):
                        needs[result].append(param)
                continue
            needs[op] += op.args
            if has_effect(op):
                owner = base_pointer(op.args[0]).op if op.name in ops.WRITES or op.name == "free" else None
                if owner in inside and owner is not None and owner.name == "alloc":
                    needs[owner].append(op)
                else:
                    pending.append(op)

    scan(body, [])
    needs.update({value: [*sources] for value, sources in (instead or {}).items()})
    live: set[Value | Op] = set()
    while pending:
        item = pending.pop()
        if item not in live:
            live.add(item)
            pending += needs.get(item, ())
    return live


def _kept(items: list[T], keep: list[bool]) -> list[T]:
    """Filter the last `len(keep)` items."""
    start = len(items) - len(keep)
    return items[:start] + [item for item, wanted in zip(items[start:], keep, strict=True) if wanted]


def drop_dead_code(body: Block) -> None:
    """In place. Ops and blocks that stay keep their identity."""
    live = live_values(body)
    for block in body.blocks():
        block.ops = [op for op in block.ops if op in live]
        for op in block.ops:
            if op.name not in ops.CONTROL:
                continue
            keep = [x in live for x in (op.results if op.name == "if" else ops.carried(op))]
            op.results = _kept(op.results, keep)
            for inner in op.blocks:
                inner.yields = _kept(inner.yields, keep)
            if op.name != "if":
                op.args = _kept(op.args, keep)
                op.blocks[0].params = _kept(op.blocks[0].params, keep)
