"""The whole of a `prepare`: the user's own, if there is one, and then what was hoisted from the kernel."""

from __future__ import annotations

import math

from libdescriptor.compiler.ir.build import apply, compare, into, load, offset, repeat, store
from libdescriptor.compiler.ir.nodes import F64, PTR, Block, Function, Op, Value
from libdescriptor.compiler.ir.rewrite import clone_op
from libdescriptor.compiler.ir.simplify import simplify
from libdescriptor.compiler.kernels.safety.bounds import fail_if
from libdescriptor.compiler.kernels.speedups.hoisting import Hoisting


def pass_through(own: Function, count: int) -> None:
    """In place: copy the first `count` parameters, and work on what follows them."""
    first: list[Op] = []
    parameters, out = own.body.params
    with into(first, own.location):
        _copy(parameters, out, count)
        shifted = {x: offset(x, 8 * count) for x in (parameters, out)}
    own.body.ops = first + [clone_op(op, shifted) for op in own.body.ops]


def _copy(parameters: Value, out: Value, count: int) -> None:
    repeat(count, lambda i: store(offset(out, i * 8), load(F64, offset(parameters, i * 8))))


def whole_prepare(own: Function | None, hoisting: Hoisting, checks: bool) -> Function:
    """With `checks`, what the user's part makes must be finite. A table may hold entries that aren't."""
    arguments = [Value(PTR, None, name) for name in ("parameters", "out")]
    function = own or Function("prepare", Block(arguments), None, hoisting.location, frozenset([0, 1]))
    parameters, out = function.body.params

    def check(i: Value) -> None:
        is_wild = compare("uge", apply("fabs", load(F64, offset(out, i * 8))), math.inf)
        fail_if(
            is_wild,
            "gets a value from prepare that is not finite (NaN or infinity). Check the parameters",
            "value",
        )

    with into(function.body, function.location):
        if own is None:
            _copy(parameters, out, hoisting.kept)
        elif checks:
            repeat(hoisting.kept, check)
        hoisting.fill(out if own else parameters, out)
    simplify(function.body)
    return function
