"""Masks on the sign bit of a float, which is how SIMD code spells fabs, negation and copysign."""

from __future__ import annotations

from libdescriptor.compiler.ir.build import apply
from libdescriptor.compiler.ir.fold import made_by
from libdescriptor.compiler.ir.nodes import Op, Type, Value, number
from libdescriptor.compiler.ir.twins import Twins


def as_arithmetic(op: Op, at: int, type: Type, floats: Twins) -> Value | None:
    """The float in an op's result from byte `at` on, if only its sign is changed."""
    if op.name not in ("and", "or", "xor", "add") or at + type.size > op.result.type.size:
        return None
    sign = 1 << type.bits - 1

    def part(value: Value) -> Value:
        return floats.of(value, type, at)

    def bits(mask: int | None) -> int | None:
        return None if mask is None else (mask >> 8 * at) % (2 * sign)

    for x, y in (op.args, op.args[::-1]):
        change = op.name, bits(number(y))
        if change in (("and", 2 * sign - 1), ("or", 0), ("xor", 0)):
            return part(x)
        if change == ("and", sign - 1):
            return apply("fabs", part(x))
        if change == ("and", sign):
            return apply("copysign", 0, part(x))
        if change == ("or", sign):
            return -apply("fabs", part(x))
        if change == ("xor", sign):
            return -part(x)
        kept, given = _mask(x), _mask(y)
        if bits(given) == sign and op.name == "xor":
            return part(x) * apply("copysign", 1, part(y))
        # The front end writes an `or` of separate bits as a sum.
        if kept and given and not kept & given and (bits(kept), bits(given)) == (sign - 1, sign):
            return None if op.name == "and" else apply("copysign", part(x), part(y))
    return None


def _mask(value: Value) -> int | None:
    operands = made_by(value, "and")
    return number(operands[1]) if operands else None
