"""libm's functions as inline arithmetic, which widens like any other code.

Results are within 2 ulp, or 4 for `tan` and 5 for `erfc`, and right for zeros, subnormals, infinities and
NaN. A power with a small whole or half-whole exponent n multiplies, and so is within |n| + 2 ulp.
A function that isn't listed here stays as it is, and calls libm once per lane. Floats go through doubles,
but for the `narrowed` ones that singles.py has.

A lane's result never depends on the other lanes. Its value may send them all through a rare branch,
but through libm only for a huge angle or a remainder that is hard to decide.
"""

from __future__ import annotations

from collections.abc import Callable

from libdescriptor.compiler.ir.build import cast
from libdescriptor.compiler.ir.fold import made_by
from libdescriptor.compiler.ir.nodes import F32, F64, Block, Function, Op, Type, Value, const, number
from libdescriptor.compiler.ir.rewrite import expand, use_counts
from libdescriptor.compiler.lanes.maths import (
    error_functions,
    exact,
    exponentials,
    logarithms,
    powers,
    roots,
    trigonometry,
)
from libdescriptor.compiler.lanes.maths.basics import Machine
from libdescriptor.compiler.lanes.maths.singles import SINGLES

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
    "asinh": logarithms.asinh,
    "acosh": logarithms.acosh,
    "atanh": logarithms.atanh,
    "erf": error_functions.erf,
    "erfc": error_functions.erfc,
    "cbrt": roots.cbrt,
    "hypot": roots.hypot,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "tan": trigonometry.tan,
    "asin": trigonometry.asin,
    "acos": trigonometry.acos,
    "atan": trigonometry.atan,
    "atan2": trigonometry.atan2,
    "floor": exact.floor,
    "ceil": exact.ceil,
    "ftrunc": exact.trunc,
    "round": exact.round_away,
    "rint": exact.rint,
    "fmod": exact.fmod,
    "remainder": exact.remainder,
    "fdim": exact.fdim,
    "logb": exact.logb,
    "ldexp": exact.ldexp,
}
_POWERS = ("pow", "powi")


def expand_maths(
    function: Function, target: Machine, uniform: Callable[[Value], bool] = lambda value: False
) -> None:
    """Expand scalar code in place, after differentiation and before widening.

    `uniform` tells the values that are the same in every lane. It is asked only about values of
    the function as it came. Merge identical ops afterwards, so that `sin` and `cos` share their
    work, and hoist invariant ones, so that an exponent is examined once.

    Run this before the derivatives are lowered: a `pow_below` whose third operand is the `pow`
    itself is then computed along with it. Any other is left as it is.
    """
    ops = list(function.body.walk())
    exponents = {op: _choices(op.args[1], uniform) for op in ops if op.name in _POWERS}
    partners = {op: op.args[2].op for op in ops if op.name == "pow_below" and _is_power_of(*op.args)}
    paired = set(partners.values())
    slopes = {op: op.args[1] for op in ops if op.name == "smul" and op.args[1].op in partners}
    uses = use_counts(function.body)
    uses.subtract(x for op, x in slopes.items() if x.op is not None and op.args[0] == x.op.args[1])
    unscaled = {power for op, power in partners.items() if uses[op.result]}
    below: dict[Op | None, list[Value]] = {}
    blocks = {op: block for block in function.body.blocks() for op in block.ops}
    logs: dict[tuple[Block, Value, Type], list[Value]] = {}

    def rule(op: Op) -> list[Value] | None:
        if op in partners:
            return below.get(partners[op])
        if (op.name not in EXPANSIONS and op.name not in _POWERS) or op.result.type not in (F32, F64):
            return None
        if op.attrs.get("narrowed") and op.name in SINGLES:
            return [SINGLES[op.name](target, *op.args)]
        args = [_as_double(x) for x in op.args]
        if op.attrs.get("narrowed") and op.name in _POWERS:
            args[0] = op.args[0]
        if op.name in ("erf", "erfc") and op.result.type == F32:
            del args[1:]  # A float's Gaussian is too coarse to build on.
        if op.name in _POWERS:
            choices = [_as_double(_follow(op.args[1], path)) for path in exponents[op]]
            key = blocks[op], op.args[0], args[0].type
            power = powers.Power(
                target, args[0], args[1], choices, op in paired, op not in unscaled, logs.get(key)
            )
            values, logs[key] = power.expand()
        elif op.attrs.get("small"):
            values = [exponentials.small_tanh(target, *args)]
        else:
            values = [EXPANSIONS[op.name](target, *args)]
        result, *below[op] = (cast("fptrunc", x, op.result.type) for x in values)
        return [result]

    expand(function.body, rule)


def _choices(value: Value, uniform: Callable[[Value], bool], depth: int = 3) -> list[tuple[int, ...]]:
    """The ways through `select`s to a value's alternatives, if all of these are uniform."""
    if uniform(value):
        return [()]
    if not depth or not (operands := made_by(value, "select")):
        return []
    sides = [[(i, *path) for path in _choices(operands[i], uniform, depth - 1)] for i in (1, 2)]
    return sides[0] + sides[1] if all(sides) else []


def _follow(value: Value, path: tuple[int, ...]) -> Value:
    for position in path:
        value = made_by(value, "select")[position]
    return value


def _is_power_of(x: Value, y: Value, power: Value) -> bool:
    return power.op is not None and power.op.name == "pow" and power.op.args == [x, y]


def _as_double(x: Value) -> Value:
    if number(x) is not None:
        return const(F64, number(x))
    return cast("fpext" if x.type.is_float else "sitofp", x, F64)
