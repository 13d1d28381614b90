"""Running the innermost loops of a derivative on SIMD lanes.

LLVM won't do that for the adjoint of a stencil, since neighbouring iterations add to the same places. Those
additions may happen in any order. Other accesses must not meet, which a test before the loop makes sure of.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from libdescriptor.cc.simd.branches import without_branches
from libdescriptor.cc.simd.builder import VectorLoop
from libdescriptor.cc.simd.edges import Interior, has_edges
from libdescriptor.cc.simd.loops import Loop, assuming_shadows, is_plain
from libdescriptor.cc.simd.packing import pack_records
from libdescriptor.cc.simd.spans import shift_index
from libdescriptor.compiler.backend.target import Target
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import (
    apply,
    branch,
    compare,
    select,
)
from libdescriptor.compiler.ir.dead_code import base_pointer
from libdescriptor.compiler.ir.fold import made_by
from libdescriptor.compiler.ir.nodes import (
    I1,
    I64,
    Block,
    Op,
    Value,
    append,
    const,
    number,
)
from libdescriptor.compiler.ir.rewrite import clone_op, expand, use_counts
from libdescriptor.compiler.ir.simplify import simplify

_MOST_PAIRED_WRITES = 8  # With more, it is the stores that fill the processor's queues.
_FEW_ARRAYS = 6
_NO = const(I1, 0)


def vectorise(body: Block, target: Target) -> None:
    """In place, after all differentiation."""
    size = 64 if target.has_avx512 else 32 if target.has("avx") or target.has_avx2 else 16

    def rule(op: Op) -> list[Value] | None:
        if op.name != "for" or not all(is_plain(x) or x.name == "fail" for x in op.blocks[0].walk()):
            return None
        if not (_is_beyond_llvm(given := Loop(op, size)) or has_edges(given)):
            return None
        usual, is_usual = assuming_shadows(op)
        interior = Interior(usual, size)
        if op.attrs.get("reverse"):
            _spare_divisions(usual.blocks[0])
        loop = without_branches(Loop(usual, size)) if all(map(is_plain, usual.blocks[0].walk())) else None
        return _replaced(op, loop, is_usual, interior) if loop and loop.is_worthwhile() else None

    if pack_records(body, size):
        simplify(body)
    expand(body, rule)


def _is_beyond_llvm(loop: Loop) -> bool:
    """LLVM is better at a plain loop over a few arrays, above all a short one."""
    sums = {x.args[0] for x in loop.accesses if x.name == "accumulate" and loop.is_dense(x)}
    return (
        len(set(map(base_pointer, sums))) < len(sums)
        or len({base_pointer(x.args[0]) for x in loop.accesses}) > _FEW_ARRAYS
        or any(x.attrs.get("old") for x in loop.accesses)
        or bool(loop.records or "packed" in loop.op.attrs)
    )


def _spare_divisions(body: Block) -> None:
    """A quotient's slope is -(x / y) · (1 / y). Where nothing else needs x / y, one division is enough."""
    uses = use_counts(body)

    def rule(op: Op) -> list[Value] | None:
        for quotient, factor in (op.args, op.args[::-1]) if op.name == "fmul" else ():
            (inverse,) = made_by(factor, "fneg") or [factor]
            parts, others = made_by(quotient, "fdiv"), made_by(inverse, "fdiv")
            if parts and others and parts[1] is others[1] and number(others[0]) == 1 and uses[quotient] == 1:
                return [parts[0] * inverse * factor]
        return None

    expand(body, rule)


def _replaced(op: Op, loop: Loop, is_usual: Callable[[], Value], interior: Interior) -> list[Value]:
    """Loops over ever shorter vectors, and the old one for the iterations at the ends."""
    count, zero, has_head = op.args[0], const(I64, 0), bool(interior.probes)
    if len({x.args[0] for x in loop.accesses if x.name != "load"}) > _MOST_PAIRED_WRITES:
        parts = [VectorLoop(loop, has_head)]
    else:
        # An iteration is often one long chain, which fills the processor's queues. Two side by side overlap.
        parts = [
            VectorLoop(Loop(loop.op, 2 * loop.size), has_head),
            VectorLoop(loop, has_head, runs_once=True),
        ]

    def plan() -> list[Value]:
        margin = interior.margin(count)
        length = apply("sdiv", apply("smax", count - margin * 2, 0), loop.lanes) * loop.lanes
        has_vectors = apply("and", compare("sge", margin, 0), compare("sgt", length, 0))
        (is_free,) = branch(
            has_vectors, lambda: [loop.test((margin, margin + length - 1)) or _NO], lambda: [_NO]
        )
        return [select(is_free, margin, 0), select(is_free, length, 0)]

    def vectors(sums: list[Value]) -> list[Value]:
        done: Value = zero
        for part in parts:
            whole = apply("sdiv", length - done, part.loop.lanes)
            sums = [x + y for x, y in zip(sums, part.build(start + done, whole), strict=True)]
            done += whole * part.loop.lanes
        return sums

    def scalars(first: Value, end: Value, sums: list[Value]) -> list[Value]:
        copy = clone_op(op, {})
        copy.args = [end - first, *sums]
        shift_index(copy.blocks[0], first)
        for inner in copy.blocks[0].walk():
            inner.attrs.pop("unordered", None)
        return append(copy).results

    (is_wanted,) = branch(compare("sge", count, loop.lanes), lambda: [is_usual()], lambda: [_NO])
    start, length = branch(is_wanted, plan, lambda: [zero, zero])
    pieces: list[Callable[[list[Value]], list[Value]]] = [vectors, partial(scalars, start + length, count)]
    if has_head:
        pieces.insert(0, partial(scalars, zero, start))
    sums = ops.initial(op)
    for piece in pieces[::-1] if op.attrs.get("reverse") else pieces:
        sums = piece(sums)
    return sums
