"""libm's functions as inline arithmetic, which widens like any other code.

Results are within 2 ulp, and right for zeros, subnormals, infinities and NaN. The exception is a
power with a small constant or uniform exponent n, which multiplies, and so is within |n| + 1 ulp.
A function that isn't listed here stays as it is, and calls libm once per lane.

No lane's value, however wild, costs the others time, bar huge arguments of `sin` and `cos`.
"""

from __future__ import annotations

from collections.abc import Callable

from libdescriptor.ir.build import cast
from libdescriptor.ir.nodes import F32, F64, Function, Op, Value, const, number
from libdescriptor.ir.rewrite import expand
from libdescriptor.lanes.maths import exponentials, logarithms, powers, trigonometry
from libdescriptor.lanes.maths.basics import Machine

# Each takes the machine, then the operands as doubles.
EXPANSIONS: dict[str, Callable[..., Value]] = {
    "exp": exponentials.exp,
    "exp2": exponentials.exp2,
    "exp10": exponentials.exp10,
    "expm1": exponentials.expm1,
    "sinh": exponentials.sinh,
    "cosh": exponentials.cosh,
    "tanh": exponentials.tanh,
    "log": logarithms.log,
    "log2": logarithms.log2,
    "log10": logarithms.log10,
    "log1p": logarithms.log1p,
    "pow": powers.power,
    "powi": powers.power,
    "cbrt": powers.cbrt,
    "hypot": powers.hypot,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "asin": trigonometry.asin,
    "acos": trigonometry.acos,
    "atan": trigonometry.atan,
    "atan2": trigonometry.atan2,
}


def expand_maths(
    function: Function, target: Machine, uniform: Callable[[Value], bool] = lambda value: False
) -> None:
    """Expand scalar code in place, after differentiation and before widening.

    `uniform` tells the values that are the same in every lane. It is asked only about values of
    the function as it came. Merge identical ops afterwards, so that `sin` and `cos` share their
    work, and hoist invariant ones, so that an exponent is examined once.
    """
    shared_exponent = {
        op for op in function.body.walk() if op.name in ("pow", "powi") and uniform(op.args[1])
    }

    def rule(op: Op) -> list[Value] | None:
        if op.name not in EXPANSIONS or op.result.type not in (F32, F64):
            return None
        expansion = powers.uniform_power if op in shared_exponent else EXPANSIONS[op.name]
        return [cast("fptrunc", expansion(target, *map(_as_double, op.args)), op.result.type)]

    expand(function.body, rule)


def _as_double(x: Value) -> Value:
    if number(x) is not None:
        return const(F64, number(x))
    return cast("fpext" if x.type.is_float else "sitofp", x, F64)
