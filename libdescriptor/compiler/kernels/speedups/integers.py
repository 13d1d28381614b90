"""Dropping the clamps, scalings and tests that the other passes add, where they prove needless."""

from __future__ import annotations

from libdescriptor.compiler.frontend.induction import Sum
from libdescriptor.compiler.ir.build import into
from libdescriptor.compiler.ir.nodes import I1, I64, Op, Value, const, number
from libdescriptor.compiler.ir.rewrite import substitute
from libdescriptor.compiler.ir.simplify import simplify
from libdescriptor.compiler.kernels.safety.ranges import Ranges, quotient


def tidy_integers(ranges: Ranges) -> None:
    """In place."""
    simpler: dict[Op, Value | Sum] = {}
    passed = []
    for op in ranges.walk():
        k = number(op.args[1]) if len(op.args) == 2 and op.results and op.result.type == I64 else None
        if op.attrs.pop("speculative", False) and ranges.decides(op.args[0], True):
            passed.append(op)
        elif op.name == "umin" and k is not None:
            form = ranges.form(op.args[0])
            if ranges.proves(form) and ranges.proves(ranges.form(op.args[1]).plus(form, -1)):
                simpler[op] = op.args[0]
        elif op.name in ("ashr", "lshr", "sdiv", "udiv") and k is not None and 0 < k < 1 << 12:
            form = ranges.form(op.args[0])
            exact = quotient(form, 1 << k if op.name.endswith("shr") else k)
            if (
                exact
                and all(x.type == I64 for x in exact.terms)
                and (op.name[0] in "as" or ranges.proves(form))
            ):
                simpler[op] = exact
    for op in passed:
        op.args = [const(I1, 1)]
    made: dict[Value, Value] = {}
    for block in list(ranges.function.body.blocks()):
        originals, block.ops = block.ops, []
        for op in originals:
            with into(block, op.location):
                if found := simpler.get(op):
                    made[op.result] = found.build(I64) if isinstance(found, Sum) else found
            block.ops.append(op)
    substitute(ranges.function.body, made)
    simplify(ranges.function.body)
