"""Leaving out the root of a distance whose powers are all even, as in (sigma / r)^6."""

from __future__ import annotations

from libdescriptor.compiler.ir.build import apply
from libdescriptor.compiler.ir.fold import made_by
from libdescriptor.compiler.ir.nodes import Block, Op, Value, const, number
from libdescriptor.compiler.ir.rewrite import expand


def square_roots_away(body: Block) -> None:
    """In place, before differentiation. A root stays only where it is compared."""
    for root in [op for op in body.walk() if op.name == "sqrt" and _is_sum_of_squares(op.args[0])]:
        if odd := _odd_values(body, root.result):
            _rewrite(body, root, odd)


def _is_sum_of_squares(x: Value) -> bool:
    """The root of anything else may be NaN, which its square would hide."""
    if terms := made_by(x, "fadd"):
        return all(map(_is_sum_of_squares, terms))
    return len(set(made_by(x, "fmul"))) == 1


def _is_even_power(op: Op) -> bool:
    return op.name in ("pow", "powi") and number(op.args[1]) is not None and number(op.args[1]) % 2 == 0


def _odd_values(body: Block, root: Value) -> set[Value]:
    """The multiples of odd powers of the root, if all that they lead to is even, and otherwise nothing."""
    odd = {root}
    for op in body.walk():
        count = sum(x in odd for x in op.args)
        if count == 1 and op.name in ("fmul", "fdiv"):
            odd.add(op.result)
        elif count and not (op.name in ("fmul", "fdiv", "fcmp") or _is_even_power(op)):
            return set()
    return odd if all(odd.isdisjoint(block.yields) for block in body.blocks()) else set()


def _rewrite(body: Block, root: Op, odd: set[Value]) -> None:
    """Each odd value is a factor times the root or its reciprocal. What is then unused goes as dead code."""
    forms: dict[Value, tuple[Value | None, int]] = {root.result: (None, 1)}

    def times(a: Value | None, b: Value | None, power: int = 1) -> Value | None:
        if b is None:
            return a
        b = b if power > 0 else 1 / b
        return b if a is None else a * b

    def rule(op: Op) -> list[Value] | None:
        if op.name == "fcmp" or odd.isdisjoint(op.args):
            return None
        square = root.args[0]
        if _is_even_power(op):
            factor, power = forms[op.args[0]]
            base, half = times(times(factor, factor), square, power), number(op.args[1]) / 2
            assert base is not None
            return [apply("pow", base, float(half))]
        sign = 1 if op.name == "fmul" else -1
        (a, m), (b, n) = (forms.get(x, (x, 0)) for x in op.args)
        factor, power = times(a, b, sign), m + sign * n
        if op.result in odd:
            forms[op.result] = factor, power
            return None
        even = times(factor, square if power else None, power)
        return [const(square.type, 1) if even is None else even]

    expand(body, rule)
