"""Rewrites before differentiation, after which values and slopes have their costly parts in common.

Like `x / y` as `x · (1 / y)`, each is as if an operand were rounded once more.
"""

from __future__ import annotations

import math
from collections import Counter

from libdescriptor.compiler.ir.build import apply, emit
from libdescriptor.compiler.ir.fold import made_by
from libdescriptor.compiler.ir.nodes import Block, Op, Value, append, number
from libdescriptor.compiler.ir.rewrite import clone_op, expand, use_counts
from libdescriptor.compiler.lanes.maths.bounds import bounds
from libdescriptor.compiler.lanes.maths.powers import LARGEST_MULTIPLIED

_MOST_FACTORS = 16


def share_maths(body: Block) -> None:
    """In place. Merge identical ops afterwards."""
    _share_gaussians(body)
    _share_reciprocals(body)
    _mark_small_tangents(body)


def _mark_small_tangents(body: Block) -> None:
    """From -1 to 1, as in a cutoff function, neither `tanh` nor its slope needs an `exp`."""
    for op in body.walk():
        if op.name == "tanh" and max(map(abs, bounds(op.args[0]))) <= 1:
            op.attrs["small"] = True


def _share_gaussians(body: Block) -> None:
    """erfc(a · r), its slope and the kernel's own exp(-a · a · r · r) need only one `exp`."""
    arguments = [op.args[0] for op in body.walk() if op.name in ("erf", "erfc")]
    squares = [(x, *_factors(x)) for x in arguments]

    def rule(op: Op) -> list[Value] | None:
        if op.name in ("erf", "erfc"):
            return [apply(op.name, op.args[0], _gaussian(op.args[0]))]
        if op.name == "exp" and squares:
            scale, factors = _factors(op.args[0])
            for x, root, once in squares:
                if once and factors == once + once and scale == -(root * root):
                    return [_gaussian(_product_again(x))]
        return None

    expand(body, rule)


def _gaussian(x: Value) -> Value:
    return apply("exp", -(x * x))


def _parts(x: Value) -> list[Value]:
    if (power := made_by(x, "pow")) and number(power[1]) == 2:
        return [power[0]] * 2
    return made_by(x, "fmul") or made_by(x, "fneg")


def _factors(x: Value) -> tuple[float, Counter[Value]]:
    """A product's constant, and how often it has each other factor. A long one is its own only factor."""
    scale, factors, pending = 1.0, Counter[Value](), [x]
    for value in pending:
        if len(pending) > 2 * _MOST_FACTORS:
            return math.nan, Counter([x])
        if number(value) is not None:
            scale *= number(value)
        elif parts := _parts(value):
            scale *= -1 if len(parts) == 1 else 1
            pending += parts
        else:
            factors[value] += 1
    return scale, factors


def _product_again(x: Value) -> Value:
    """At the cursor, where its factors are in reach, though `x` itself may not be."""
    if x.op is None or not _parts(x):
        return x
    return append(clone_op(x.op, {part: _product_again(part) for part in _parts(x)})).result


def _share_reciprocals(body: Block) -> None:
    """1 / x^n as (1 / x)^n, where 1 / x is needed anyway: by the kernel, or by the slope of a root.

    An exponent of unknown sign might make x = 0 a smooth point. So there x must be a root, which has none.
    """
    uses = use_counts(body)
    inverted = {op.args[1] for op in body.walk() if op.name == "fdiv" and number(op.args[0]) == 1}
    roots = {op.result for op in body.walk() if op.name in ("sqrt", "hypot")}
    inverted |= roots

    def rule(op: Op) -> list[Value] | None:
        is_reciprocal = op.name == "fdiv" and number(op.args[0]) == 1
        power = op.args[1].op if is_reciprocal else op
        if power is None or power.name not in ("pow", "powi") or power.args[0] not in inverted:
            return None
        x, y = power.args
        if number(y) is not None:
            n = number(y) if is_reciprocal else -number(y)
            return [apply("pow", 1 / x, float(n))] if 0 < n <= LARGEST_MULTIPLIED and n == int(n) else None
        if x in roots and is_reciprocal and uses[power.result] == 1:
            return [emit(power.name, [1 / x, y], x.type)]
        if x in roots and not is_reciprocal and (opposite := made_by(y, "fneg")):
            return [apply("pow", 1 / x, opposite[0])]
        return None

    expand(body, rule)
