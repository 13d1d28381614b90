"""Identities on single instructions. None changes a result by even one bit."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from libdescriptor.compiler.ir.build import apply, offset, select
from libdescriptor.compiler.ir.nodes import I1, I64, Const, Op, Value, const, is_undef, number

_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "smin": min,
    "smax": max,
    "fadd": operator.add,
    "fsub": operator.sub,
    "fmul": operator.mul,
    "fneg": operator.neg,
    "trunc": int,
    "fpext": float,
    "fptrunc": float,
}
_ORDERS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_RIGHT_IDENTITY = {"add": 0, "sub": 0, "mul": 1, "or": 0, "xor": 0, "shl": 0, "lshr": 0, "ashr": 0}
_RIGHT_IDENTITY |= {"ptradd": 0, "fmul": 1, "fdiv": 1, "sdiv": 1, "udiv": 1}
COMMUTATIVE = frozenset(["add", "mul", "and", "or", "xor", "smin", "smax", "umin", "umax", "fadd", "fmul"])


def made_by(value: Value, name: str) -> list[Value]:
    """The operands of the op that made a value, if it has this name; else nothing."""
    return value.op.args if value.op is not None and value.op.name == name else []


def record_and_field(pointer: Value) -> tuple[Value, int]:
    """An address as a pointer and a constant offset."""
    field = 0
    while (step := made_by(pointer, "ptradd")) and number(step[1]) is not None:
        pointer, field = step[0], field + number(step[1])
    return pointer, field


def base_and_position(pointer: Value) -> tuple[Value, Value]:
    """The pointer that an address starts from, and the sum of all its offsets, built at the cursor."""
    position: Value = const(I64, 0)
    while parts := made_by(pointer, "ptradd"):
        pointer, position = parts[0], position + parts[1]
    return pointer, position


def _unsigned(value: Value) -> int:
    return int(number(value)) % (1 << value.type.bits)


def _evaluate(op: Op) -> Value | None:
    type, first = op.result.type, op.args[0]
    numbers = [number(x) for x in op.args]
    if type.is_float and type.bits > 64 and op.name not in ("fneg", "fpext", "splat"):
        return None  # Python has no such floats.
    if op.name in _ARITHMETIC and (first.type.bits > 1 or op.name not in ("smin", "smax")):
        return const(type, _ARITHMETIC[op.name](*numbers))
    if op.name == "fdiv" and numbers[1] != 0:
        return const(type, numbers[0] / numbers[1])
    if op.name == "udiv" and numbers[1] != 0:
        return const(type, _unsigned(first) // _unsigned(op.args[1]))
    if op.name == "shl" and 0 <= numbers[1] < type.bits:
        return const(type, numbers[0] << numbers[1])
    if op.name == "sdiv" and numbers[1] > 0:
        return const(type, numbers[0] // numbers[1] if numbers[0] >= 0 else -(-numbers[0] // numbers[1]))
    if op.name in ("lshr", "ashr") and 0 <= numbers[1] < type.bits and type.bits > 1:
        return const(type, (_unsigned(first) if op.name == "lshr" else numbers[0]) >> numbers[1])
    if op.name in ("umin", "umax"):
        return (min if op.name == "umin" else max)(op.args, key=_unsigned)
    if op.name == "zext":
        return const(type, _unsigned(first))
    if op.name == "sext":
        return const(type, -numbers[0] if first.type.bits == 1 else numbers[0])
    if op.name == "splat":
        return const(type, numbers[0])
    if op.name == "fcmp" and op.attrs["predicate"] in ("uno", "ord"):
        return const(type, any(map(math.isnan, numbers)) == (op.attrs["predicate"] == "uno"))
    if op.name == "icmp" and first.type.bits > 1:
        predicate = op.attrs["predicate"]
        if predicate[0] == "u":
            numbers = [_unsigned(x) for x in op.args]
        return const(type, _ORDERS[predicate[-2:]](*numbers))
    return None


def _fold_select(op: Op) -> Value | None:
    condition, yes, no = op.args
    if number(condition) is not None:
        return yes if number(condition) else no
    if yes == no or is_undef(no):
        return yes
    if is_undef(yes):
        return no
    if yes.type.scalar == I1 and yes.type == condition.type and (number(yes), number(no)) == (1, 0):
        return condition
    # c ? s + t : s  =  s + (c ? t : -0), which lets a conditional sum be seen as a sum.
    for total, rest in ((yes, no), (no, yes)):
        terms = made_by(total, "fadd")
        if rest in terms and not isinstance(rest, Const):
            term = terms[1] if terms[0] == rest else terms[0]
            return rest + (select(condition, term, -0.0) if total is yes else select(condition, -0.0, term))
    return None


def _fold_strong_product(op: Op) -> Value | None:
    a, b = op.args
    both = op.attrs.get("both")
    if number(a) == 0 or (both and number(b) == 0):
        return const(a.type, 0)
    if any(number(x) and math.isfinite(number(x)) for x in ((a, b) if both else (b,))):
        return a * b
    return a * b if number(a) and not both else None


def fold(op: Op) -> Value | None:
    """A simpler value equal to the result of a pure op, built at the cursor; or None."""
    name, args = op.name, op.args
    if name == "select":
        return _fold_select(op)
    if name == "smul":
        return _fold_strong_product(op)
    if not args:
        return None
    if all(number(x) is not None for x in args) and (value := _evaluate(op)) is not None:
        return value
    x = args[0]
    if len(args) == 1:
        inverse = {"fneg": "fneg", "bitcast": "bitcast", "inttoptr": "ptrtoint"}.get(name, "")
        inner = made_by(x, inverse)
        return inner[0] if inner and inner[0].type == op.result.type else None
    k = number(args[1])
    if k is None:
        return None
    if _RIGHT_IDENTITY.get(name) == k and x.type == op.result.type:
        return x
    if name in ("mul", "and") and k == 0:
        return args[1]
    if name == "and" and args[1] == const(x.type, -1):
        return x
    if name == "fadd" and args[1] == const(x.type, -0.0):
        return x
    if name == "fmul" and k == -1:
        return -x
    inner = made_by(x, name)
    if name in ("ptradd", "add", "xor") and inner and number(inner[1]) is not None:
        if name == "ptradd":
            return offset(inner[0], k + number(inner[1])) if args[1].type.lanes == 1 else None
        return apply(name, inner[0], _ARITHMETIC[name](k, number(inner[1])))
    return None
