"""Merging the integers that a loop carries in step, such as the sizes of two lists that grow together."""

from __future__ import annotations

from itertools import combinations

from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.nodes import Block, Value
from libdescriptor.compiler.ir.rewrite import substitute
from libdescriptor.compiler.ir.simplify import simplify


def merge_counters(body: Block) -> None:
    """In place."""
    renaming: dict[Value, Value] = {}
    for loop in [op for op in body.walk() if op.name in ops.LOOPS]:
        carried = zip(ops.carried(loop), ops.initial(loop), ops.following(loop), loop.results, strict=True)
        counters = [x for x in carried if x[0].type.kind == "int"]
        for (a, start, after, result), (b, other_start, other_after, other_result) in combinations(
            counters, 2
        ):
            if b not in renaming and start == other_start and _are_equal(after, other_after, (a, b), 8):
                renaming |= {b: a, other_result: result}
    substitute(body, renaming)
    simplify(body)


def _are_equal(a: Value, b: Value, assumed: tuple[Value, Value], depth: int) -> bool:
    if a == b or (a, b) == assumed:
        return True
    if a.op is None or b.op is None or a.type != b.type or not depth:
        return False
    if a.op is b.op and a.op.name == "if":
        pairs = [
            (block.yields[a.op.results.index(a)], block.yields[a.op.results.index(b)])
            for block in a.op.blocks
        ]
    elif a.op.name == b.op.name and a.op.name in ops.PURE and a.op.attrs == b.op.attrs:
        pairs = list(zip(a.op.args, b.op.args, strict=True))
    else:
        return False
    return all(_are_equal(x, y, assumed, depth - 1) for x, y in pairs)
