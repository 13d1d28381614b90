"""Splitting a dear function of two neighbours into a factor for each, which can then be tabulated."""

from __future__ import annotations

from collections import defaultdict
from itertools import permutations

from libdescriptor.compiler.ir.build import apply, branch, emit, into, select
from libdescriptor.compiler.ir.fold import made_by
from libdescriptor.compiler.ir.nodes import I1, Op, Value, const, number
from libdescriptor.compiler.ir.rewrite import expand
from libdescriptor.compiler.kernels.speedups.nests import Nest


def split_factors(nest: Nest) -> None:
    """In place: 1 / (a · b), and exp(a + b), where a and b follow different loops."""
    after: defaultdict[Op | None, list[Op]] = defaultdict(list)

    def are_apart(parts: list[Value]) -> bool:
        loops = {nest.follows.get(x) for x in parts}
        return len(loops) == 2 and None not in loops

    def exponential(op: Op) -> list[Value] | None:
        scale, terms = None, made_by(op.args[0], "fadd")
        for factor, total in permutations(made_by(op.args[0], "fmul"), 2):
            if are_apart(parts := made_by(total, "fadd")):
                scale, terms = nest.steady(factor), parts
                terms = terms if scale else []
        if not are_apart(terms):
            return None
        factors, tests = [], []
        for term in terms:
            with into(after[term.op], op.location):
                exponent = term if scale is None else term * nest.make(scale, {})
                # A factor that may be large could overflow, or hide that the other has underflowed.
                tests.append(
                    emit("fcmp", [exponent, const(exponent.type, 1)], I1, predicate="olt", alike=True)
                )
                factors.append(apply("exp", select(tests[-1], exponent, 0.0)))
        is_large = apply("xor", apply("and", *tests), 1)
        return branch(
            is_large, lambda: [apply("exp", op.args[0])], lambda: [factors[0] * factors[1]], rare=True
        )

    def rule(op: Op) -> list[Value] | None:
        if op.name == "fdiv" and number(op.args[0]) == 1 and are_apart(parts := made_by(op.args[1], "fmul")):
            return [(1 / parts[0]) * (1 / parts[1])]
        return exponential(op) if op.name == "exp" else None

    expand(nest.outer.blocks[0], rule)
    for block in list(nest.outer.blocks[0].blocks()):
        block.ops = [x for op in block.ops for x in (op, *after[op])]
