"""Running the innermost loops of a derivative on SIMD lanes.

LLVM won't do that for the adjoint of a stencil, since neighbouring iterations add to the same places. Those
additions may happen in any order. Other accesses must not meet, which a test before the loop makes sure of.
"""

from __future__ import annotations

from collections.abc import Callable

from libdescriptor.cc.simd.builder import VectorLoop
from libdescriptor.cc.simd.loops import Loop, assuming_shadows, is_plain
from libdescriptor.cc.simd.packing import pack_records
from libdescriptor.cc.simd.spans import shift_index
from libdescriptor.compiler.autodiff.program import unused_name
from libdescriptor.compiler.backend.target import Target
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import (
    apply,
    branch,
    compare,
    into,
    select,
)
from libdescriptor.compiler.ir.dead_code import base_pointer
from libdescriptor.compiler.ir.fold import made_by
from libdescriptor.compiler.ir.nodes import (
    I1,
    I64,
    Block,
    Function,
    Module,
    Op,
    Symbol,
    Value,
    append,
    const,
    number,
)
from libdescriptor.compiler.ir.rewrite import expand, free_values, substitute, use_counts
from libdescriptor.compiler.ir.simplify import simplify

_MOST_PAIRED_WRITES = 8  # With more, it is the stores that fill the processor's queues.
_FEW_ARRAYS = 6
_NO = const(I1, 0)


def vectorise(module: Module, function: Function, target: Target) -> None:
    """In place, after all differentiation."""
    if function.is_vector_loop:
        return
    size = 64 if target.has_avx512 else 32 if target.has("avx") or target.has_avx2 else 16

    def rule(op: Op) -> list[Value] | None:
        if op.name != "for" or not all(is_plain(x) or x.name == "fail" for x in op.blocks[0].walk()):
            return None
        if not _is_beyond_llvm(Loop(op, size)):
            return None
        usual, is_usual = assuming_shadows(op)
        if op.attrs.get("reverse"):
            _spare_divisions(usual.blocks[0])
        loop = Loop(usual, size) if all(map(is_plain, usual.blocks[0].walk())) else None
        return _replaced(module, op, loop, is_usual) if loop and loop.is_worthwhile() else None

    if pack_records(function.body, size):
        simplify(function.body)
    expand(function.body, rule)


def _has_many_arrays(loop: Loop) -> bool:
    return len({base_pointer(x.args[0]) for x in loop.accesses}) > _FEW_ARRAYS


def _is_beyond_llvm(loop: Loop) -> bool:
    """LLVM is better at a plain loop over a few arrays, above all a short one."""
    sums = {x.args[0] for x in loop.accesses if x.name == "accumulate" and loop.is_dense(x)}
    is_stencil = len(set(map(base_pointer, sums))) < len(sums)
    return is_stencil or _has_many_arrays(loop) or bool(loop.records) or "packed" in loop.op.attrs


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


def _replaced(module: Module, op: Op, loop: Loop, is_usual: Callable[[], Value]) -> list[Value]:
    """Loops over ever shorter vectors, and then the old one for the iterations that are left."""
    count, parts = op.args[0], [VectorLoop(loop)]
    if len({x.args[0] for x in loop.accesses if x.name != "load"}) <= _MOST_PAIRED_WRITES:
        # An iteration is often one long chain, which fills the processor's queues. Two side by side overlap.
        parts = [VectorLoop(Loop(loop.op, 2 * loop.size)), VectorLoop(loop, runs_once=True)]

    def vectors(usable: Value) -> list[Value]:
        done: Value = const(I64, 0)
        sums = ops.initial(op)
        for part in parts:
            first, end = (apply("sdiv", x, part.loop.lanes) for x in (done, usable))
            sums = [x + y for x, y in zip(sums, part.build(first, end - first), strict=True)]
            done = end * part.loop.lanes
        return [done, *sums]

    def run() -> list[Value]:
        (is_free,) = branch(is_usual(), lambda: [loop.test() or _NO], lambda: [_NO])
        usable = select(is_free, count, 0)
        return _apart(module, lambda: vectors(usable)) if _has_many_arrays(loop) else vectors(usable)

    done, *firsts = branch(compare("sge", count, loop.lanes), run, lambda: [const(I64, 0), *ops.initial(op)])
    shift_index(op.blocks[0], done)
    for inner in op.blocks[0].walk():
        inner.attrs.pop("unordered", None)
    return append(Op("for", [count - done, *firsts], [x.type for x in firsts], op.blocks, op.attrs)).results


def _apart(module: Module, build: Callable[[], list[Value]]) -> list[Value]:
    """In a function of its own, since in a long one LLVM spills what a loop needs most."""
    body, name = Block(), unused_name(module, "vectors")
    with into(body):
        body.yields = build()
    simplify(body)
    given = free_values(body)
    body.params = [Value(x.type) for x in given]
    substitute(body, dict(zip(given, body.params, strict=True)))
    module.functions[name] = Function(name, body, is_vector_loop=True)
    return append(Op("call", [Symbol(name), *given], [x.type for x in body.yields])).results
