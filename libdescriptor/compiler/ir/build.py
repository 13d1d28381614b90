"""Writing IR. Inside `with into(block):`, these functions and operators on values append to it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from libdescriptor.compiler.ir.nodes import (
    I1,
    I8,
    I64,
    PTR,
    Block,
    Location,
    Op,
    Operand,
    Type,
    Value,
    append,
    const,
    cursor,
)

Yields = Sequence[Value] | None


class into:
    """Passes enter it for nearly every op, and a class costs a third of what `contextmanager` does."""

    __slots__ = ("_location", "_target", "_token")

    def __init__(self, target: Block | list[Op], location: Location | None = None) -> None:
        self._target, self._location = target, location

    def __enter__(self) -> None:
        target, location = self._target, self._location or cursor.get(([], None))[1]
        self._token = cursor.set((target.ops if isinstance(target, Block) else target, location))

    def __exit__(self, *error: object) -> None:
        cursor.reset(self._token)


def as_value(x: Operand, type: Type) -> Value:
    return x if isinstance(x, Value) else const(type, x)


def _alike(operands: Sequence[Operand]) -> list[Value]:
    type = next(x.type for x in operands if isinstance(x, Value))
    return [as_value(x, type) for x in operands]


def emit(name: str, args: Sequence[Value], type: Type, /, **attrs: Any) -> Value:
    """An op with one result."""
    return append(Op(name, args, [type], attrs=attrs)).result


def effect(name: str, args: Sequence[Value], /, **attrs: Any) -> Op:
    """An op with no result."""
    return append(Op(name, args, attrs=attrs))


def apply(name: str, /, *operands: Operand, **attrs: Any) -> Value:
    """An op whose result, and whose plain numbers, have the type of its first value."""
    args = _alike(operands)
    return emit(name, args, args[0].type, **attrs)


def cast(name: str, value: Value, type: Type) -> Value:
    type = type.wide(value.type.lanes)
    return value if value.type == type else emit(name, [value], type)


def compare(predicate: str, left: Operand, right: Operand) -> Value:
    args = _alike([left, right])
    name = "fcmp" if args[0].type.is_float else "icmp"
    return emit(name, args, I1.wide(args[0].type.lanes), predicate=predicate)


def select(condition: Value, yes: Operand, no: Operand) -> Value:
    args = _alike([yes, no])
    return emit("select", [condition, *args], args[0].type)


def negate(condition: Value) -> Value:
    return apply("xor", condition, 1)


def offset(pointer: Value, by: Value | int) -> Value:
    by = as_value(by, I64)
    return emit("ptradd", [pointer, by], PTR.wide(max(pointer.type.lanes, by.type.lanes)))


def load(type: Type, pointer: Value, align: int = 0) -> Value:
    return emit("load", [pointer], type, align=align or natural_alignment(type))


def store(pointer: Value, value: Value, align: int = 0) -> None:
    effect("store", [pointer, value], align=align or natural_alignment(value.type))


def accumulate(pointer: Value, value: Value, align: int = 0) -> None:
    effect("accumulate", [pointer, value], align=align or natural_alignment(value.type))


def natural_alignment(type: Type) -> int:
    return min(8, type.size & -type.size)


def allocate(size: Value | int, space: str, align: int = 8, **attrs: Any) -> Value:
    return emit("alloc", [as_value(size, I64)], PTR, space=space, align=align, **attrs)


def clear(pointer: Value, size: Value | int, align: int = 8) -> Op:
    return effect("memset", [pointer, const(I8, 0), as_value(size, I64)], align=align)


def _fill(block: Block, body: Callable[..., Yields]) -> Block:
    with into(block):
        block.yields = list(body(*block.params) or ())
    return block


def branch(
    condition: Value, yes: Callable[[], Yields], no: Callable[[], Yields] = lambda: None, **attrs: Any
) -> list[Value]:
    blocks = [_fill(Block(), yes), _fill(Block(), no)]
    return append(Op("if", [condition], [y.type for y in blocks[0].yields], blocks, attrs)).results


def stop_if(condition: Value, message: str) -> None:
    """A check of ours in a general program. The message follows the line and the word "this"."""

    def stop() -> None:
        effect("fail", [], message=message, announce=True)

    branch(condition, stop, rare=True)


def repeat(
    count: Value | int, body: Callable[..., Yields], first: Sequence[Value] = (), reverse: bool = False
) -> list[Value]:
    """A `for` loop. `body(index, *carried)` returns the next carried values."""
    types = [x.type for x in first]
    block = _fill(Block([Value(t) for t in (I64, *types)]), body)
    attrs = {"reverse": True} if reverse else {}
    return append(Op("for", [as_value(count, I64), *first], types, [block], attrs)).results


def iterate(body: Callable[..., Yields], first: Sequence[Value] = ()) -> list[Value]:
    """A `while` loop. `body(index, *carried)` returns (again, *next)."""
    types = [x.type for x in first]
    block = _fill(Block([Value(t) for t in (I64, *types)]), body)
    return append(Op("while", first, types, [block])).results
