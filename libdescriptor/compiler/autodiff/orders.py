"""Code that asks how many times it has been differentiated, so that a series can be just long enough."""

from __future__ import annotations

from libdescriptor.compiler.analysis.activity import Activity
from libdescriptor.compiler.ir.nodes import I64, Symbol, const, number

# `ORDER(x, count)` returns the count, which starts at 0 and rises with each derivative that varies x.
ORDER = "__ld_order"


def count_derivative(activity: Activity) -> None:
    """In the working copy."""
    for op in activity.walk():
        if op.name == "call" and op.args[0] == Symbol(ORDER) and op.args[1] in activity.varied:
            op.args[2] = const(I64, number(op.args[2]) + 1)
