"""A second version of a kernel, for when its frozen parameters follow their usual pattern.

Rows of a table often repeat a number, or hold a whole exponent. In the second version, equal numbers are
one value, so the work that rows share is done once, and whole powers are products.
"""

from __future__ import annotations

from functools import partial, reduce

from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import apply, compare, into, load, offset
from libdescriptor.compiler.ir.dead_code import base_pointer
from libdescriptor.compiler.ir.fold import record_and_field
from libdescriptor.compiler.ir.nodes import F64, I64, Block, Function, Op, Value, append, const, number
from libdescriptor.compiler.ir.rewrite import clone_op, expand
from libdescriptor.compiler.ir.simplify import simplify
from libdescriptor.compiler.kernels.abi import KernelSource
from libdescriptor.compiler.lanes.maths.powers import LARGEST_MULTIPLIED
from libdescriptor.compiler.lanes.stages import LONG

# Past so many rows, or so many calls such as `exp` that are left of them, the code compiles too slowly.
_MOST_ROWS, _MOST_CALLS = 256, 32


def specialise(root: Function, source: KernelSource) -> None:
    """In place, on a root whose arguments have their names. The kernel tests the pattern as it runs."""
    same, whole, body = dict(source.same), dict(source.whole), root.body
    if not (same or whole):
        return
    parameters = next(param for param in body.params if param.name == "parameters")
    first: list[Op] = []
    with into(first, root.location):
        values = {i: load(F64, offset(parameters, 8 * i)) for i in sorted({*same, *same.values(), *whole})}
    usual = values | {i: values[j] for i, j in same.items()} | {i: const(F64, n) for i, n in whole.items()}
    used: set[int] = set()

    def assume(op: Op) -> list[Value] | None:
        if op.name == "load" and op.result.type == F64:
            base, position = record_and_field(op.args[0])
            if base is parameters and position % 8 == 0 and position // 8 in usual:
                used.add(position // 8)
                return [usual[position // 8]]
        if op.name == "pow" and number(op.args[1]) in range(1, LARGEST_MULTIPLIED + 1):
            return [_power(op.args[0], int(number(op.args[1])))]
        return None

    def write_out(op: Op) -> list[Value] | None:
        if not _reads_rows(op, parameters):
            return None
        rows = Block()
        with into(rows):
            rows.yields = _unrolled(op)
        simplify(rows)
        before = set(used)
        expand(rows, assume)
        simplify(rows)
        if _calls(rows) > min(_MOST_CALLS, number(op.args[0]) * _calls(op.blocks[0]) - 1):
            used.intersection_update(before)
            return None
        for inner in rows.ops:
            append(inner)
        return rows.yields

    general, special = Block(), Block()
    renaming: dict[Value, Value] = {}
    general.ops, special.ops = body.ops, [clone_op(op, renaming) for op in body.ops]
    general.yields, special.yields = body.yields, [renaming.get(x, x) for x in body.yields]
    expand(special, write_out)
    expand(special, assume)
    with into(first, root.location):
        tests = [compare("oeq", values[i], usual[i]) for i in sorted(used) if usual[i] is not values[i]]
        if not tests:
            return
        holds = reduce(partial(apply, "and"), tests)
        choice = append(Op("if", [holds], [x.type for x in body.yields], [special, general]))
    body.ops, body.yields = first, choice.results[:]
    simplify(body)


def _reads_rows(op: Op, parameters: Value) -> bool:
    return (
        op.name == "for"
        and number(op.args[0]) in range(_MOST_ROWS + 1)
        and _calls(op.blocks[0]) > 0
        and not any(inner.name in ops.LOOPS for inner in op.blocks[0].walk())
        and any(x.name == "load" and base_pointer(x.args[0]) is parameters for x in op.blocks[0].walk())
    )


def _unrolled(loop: Op) -> list[Value]:
    (body,), state = loop.blocks, ops.initial(loop)
    for i in range(number(loop.args[0]))[:: -1 if loop.attrs.get("reverse") else 1]:
        renaming = dict(zip(body.params, (const(I64, i), *state), strict=True))
        for op in body.ops:
            append(clone_op(op, renaming))
        state = [renaming.get(x, x) for x in body.yields]
    return state


def _calls(block: Block) -> int:
    return sum(op.name in LONG for op in block.walk())


def _power(x: Value, n: int) -> Value:
    if n == 1:
        return x
    half = _power(x, n // 2)
    return half * half * x if n % 2 else half * half
