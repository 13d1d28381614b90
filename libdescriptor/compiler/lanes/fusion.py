"""Deciding here, and not in LLVM, which products fuse with sums.

LLVM's choice depends on the code around, masks included. Ours gives two versions of a kernel the same bits.
"""

from __future__ import annotations

from libdescriptor.compiler.ir.build import apply, load, store
from libdescriptor.compiler.ir.dead_code import drop_dead_code
from libdescriptor.compiler.ir.fold import made_by
from libdescriptor.compiler.ir.nodes import F32, F64, Function, Op, Value
from libdescriptor.compiler.ir.rewrite import expand, use_counts


def fix_roundings(function: Function) -> None:
    """In place, for a target with FMA. No other rewrite that is left may change a bit."""
    uses = use_counts(function.body)
    home = {op: block for block in function.body.blocks() for op in block.ops}

    def factors(term: Value, user: Op) -> list[Value]:
        if term.op is None or term.op.attrs.get("unfused") or term.type not in (F32, F64):
            return []
        return made_by(term, "fmul") if uses[term] == 1 and home.get(term.op) is home[user] else []

    def rule(op: Op) -> list[Value] | None:
        op.attrs.pop("unordered", None)
        if op.name == "fmuladd":
            return [apply("fma", *op.args)]
        if op.name == "accumulate" and (pair := factors(op.args[1], op)):
            pointer, align = op.args[0], op.attrs["align"]
            store(pointer, apply("fma", *pair, load(pair[0].type, pointer, align)), align)
            return []
        if op.name in ("fadd", "fsub"):
            left, right = op.args
            if pair := factors(right, op):
                return [apply("fma", pair[0] if op.name == "fadd" else -pair[0], pair[1], left)]
            if pair := factors(left, op):
                return [apply("fma", *pair, right if op.name == "fadd" else -right)]
        return None

    expand(function.body, rule)
    drop_dead_code(function.body)
    for op in function.body.walk():
        if op.name in ("fmul", "fdiv"):  # LLVM turns a division by a power of two into a product.
            op.attrs["unfused"] = True
