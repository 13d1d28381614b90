"""Instructions that exist only to be differentiated again, turned into ordinary ones at the end."""

from __future__ import annotations

from libdescriptor.compiler.ir.build import apply, branch, compare, select
from libdescriptor.compiler.ir.nodes import Function, Op, Value
from libdescriptor.compiler.ir.rewrite import expand


def _lower(op: Op) -> list[Value] | None:
    if op.name == "smul":
        a, b = op.args
        nonzero = compare("une", a, 0)
        if op.attrs.get("both"):
            nonzero = apply("and", nonzero, compare("une", b, 0))
        return [select(nonzero, a * b, 0.0)]
    if op.name == "pow_below":
        x, y, power = op.args
        limit = 1e290 if x.type.bits == 64 else 1e30
        size = apply("fabs", power)
        extreme = apply("or", compare("ole", size, 1 / limit), compare("oge", size, limit))
        quotient = power * (1 / x)
        extreme = apply("or", extreme, compare("olt", apply("fabs", x), 1 / limit))
        return branch(extreme, lambda: [apply("pow", x, y - 1)], lambda: [quotient])
    if op.name in ("pin", "detach"):
        return op.args[:1]
    if op.name == "refuse":
        raise op.attrs["error"]
    return None


def lower_derivatives(function: Function) -> None:
    """In place, after all differentiation and after dead code is gone.

    Lowered any earlier, the `select` of a strong product would zero its second derivatives.
    """
    expand(function.body, _lower)
