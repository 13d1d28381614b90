"""A loop whose iterations branch differently, as one that takes both sides and selects.

An access on one side gets that side's condition as its mask, unless it would be harmless anyway.
"""

from __future__ import annotations

from functools import cache

from libdescriptor.cc.simd.loops import Loop, moved
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import into, negate, select
from libdescriptor.compiler.ir.nodes import Op, Value, append, const, number
from libdescriptor.compiler.ir.rewrite import clone_op, expand
from libdescriptor.compiler.ir.simplify import simplify

# Bytes of a register. Before AVX there are no masks, and too few lanes to pay for both sides.
_LEAST_SIZE = 32


def without_branches(loop: Loop) -> Loop:
    """A copy, or the loop itself if that can't be made. It serves only to build vectors from."""
    forks = [op for op in loop.body.walk() if op.name == "if" and loop.step(op.args[0]) != 0]
    if not forks or loop.size < _LEAST_SIZE or any(_may_trap(x) for op in forks for x in op.with_inner()):
        return loop
    copy = clone_op(loop.op, {})
    body = copy.blocks[0]
    varying = {new for new, old in zip(body.walk(), loop.body.walk(), strict=True) if old in forks}
    expand(body, lambda op: _both_sides(op) if op in varying else None)
    for op in body.walk():
        op.attrs.pop("flags", None)  # They may hold only where a side runs.
    simplify(body)
    copy.attrs["flattened"] = True
    _drop_masks(Loop(copy, loop.size))
    if loop.is_free:
        with into(body):
            body.yields = [_as_sum(*pair) for pair in zip(ops.carried(copy), body.yields, strict=True)]
    simplify(body)
    return Loop(copy, loop.size)


def _may_trap(op: Op) -> bool:
    return op.name in ops.DIVISIONS and (number(op.args[1]) or 0) <= 0


def _both_sides(fork: Op) -> list[Value]:
    condition = fork.args[0]
    for side, runs in zip(fork.blocks, (condition, negate(condition)), strict=True):
        expand(side, lambda op: _both_sides(op) if op.name == "if" else None)
        for op in side.ops:
            if op.name not in ops.PURE:
                # Not `and`: an inner condition may be poison where the outer one fails.
                op.args.append(select(runs, op.args.pop(), 0) if ops.mask(op) else runs)
            append(op)
    return [select(condition, *sources) for _, sources in ops.merges(fork)]


def _drop_masks(loop: Loop) -> None:
    """The tape has room for every iteration, and an address that each one uses can take another access."""
    always = [op for op in loop.body.ops if op in loop.accesses and not ops.mask(op)]
    used = {(op.args[0], moved(op)) for op in always}
    written = {(op.args[0], moved(op)) for op in always if op.name != "load"}

    def rule(op: Op) -> None:
        if op.name == "if" or op.name in ops.PURE or not ops.mask(op):
            return
        place = op.args[0], moved(op)
        if op.name == "accumulate" and place in written:
            op.args[1] = select(op.args.pop(), op.args[1], -0.0)
        elif (op.name == "load" and place in used) or (
            op.name != "accumulate" and op.attrs.get("taped") and loop.is_dense(op)
        ):
            op.args.pop()

    expand(loop.body, rule)


def _as_sum(start: Value, end: Value) -> Value:
    """`end` as `start` plus one term, if it is made from that by additions and selections."""

    @cache
    def term(value: Value) -> Value | None:
        if value is start:
            return const(start.type, -0.0)
        if value.op is None or value.op.name not in ("fadd", "select"):
            return None
        a, b = value.op.args[-2:]
        if value.op.name == "select":
            return (yes := term(a)) and (no := term(b)) and select(value.op.args[0], yes, no)
        return next((known + other for x, other in ((a, b), (b, a)) if (known := term(x))), None)

    return start + added if start.type.is_float and (added := term(end)) else end
