"""Python's operators, on any values."""

from __future__ import annotations

import ast
from typing import Any

from libdescriptor.compiler.python import maths
from libdescriptor.compiler.python import scalars as s
from libdescriptor.compiler.python.algebra import matmul
from libdescriptor.compiler.python.arrays import Array, array_of
from libdescriptor.compiler.python.code import out, refuse
from libdescriptor.compiler.python.formulas import elementwise
from libdescriptor.compiler.python.iteration import (
    Range,
    Series,
    collected,
    described,
    items_of,
    iterate,
    series,
)
from libdescriptor.compiler.python.lists import List
from libdescriptor.compiler.python.scalars import FALSE, ONE, ZERO, Scalar, constant
from libdescriptor.compiler.python.slots import Transient
from libdescriptor.compiler.python.values import fixed, formula_of

NAMES: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.BitXor: "bitwise_xor",
    ast.LShift: "left_shift",
    ast.RShift: "right_shift",
    ast.MatMult: "matmul",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.USub: "negative",
    ast.UAdd: "positive",
    ast.Invert: "invert",
}


def apply(function: maths.Function, *operands: Any) -> Any:
    """A function of numbers, entry by entry."""
    if all(isinstance(x, Scalar) for x in operands):
        return function(*operands)
    return array_of(elementwise(function, *map(formula_of, operands), is_cheap=function in maths.CHEAP))


def truth(value: Any) -> Scalar:
    if isinstance(value, Scalar):
        return s.cast(value, bool)
    if _is_ndarray(value):
        if any(x.value != 1 for x in value.shape):
            refuse("an array is neither true nor false", "use np.where, a mask, & and |, or .any() or .all()")
        return s.cast(value.formula().entries()[0], bool)
    if isinstance(value, List | Range | Array):
        return s.cast(series(value).length, bool)
    return constant(bool(value))


def _is_ndarray(value: Any) -> bool:
    return isinstance(value, Array) and not value.is_list


def operate(name: str, *operands: Any) -> Any:
    if name == "matmul":
        return matmul(*operands)
    if all(isinstance(x, Scalar) for x in operands):
        if all(x.kind is bool for x in operands) and name in ("add", "subtract", "invert"):
            # A comparison gives Python's bool or NumPy's, and they disagree on these.
            if name != "subtract" and not all(x.is_constant for x in operands):
                refuse("on single booleans, Python and NumPy disagree on this", "use int(...), `or` or `not`")
            operands = tuple(s.cast(x, int) for x in operands)
    elif not any(map(_is_ndarray, operands)):
        return _on_sequences(name, *operands)
    if name == "power" and _is_ndarray(operands[0]) and getattr(operands[1], "value", None) == 0.5:
        return apply(maths.sqrt, operands[0])
    return apply(maths.NUMPY[name], *operands)


def _on_sequences(name: str, a: Any, b: Any = None) -> Any:
    is_a, is_b = (isinstance(x, List | tuple | Array) for x in (a, b))
    if name in ("equal", "not_equal"):
        same = _equal(a, b)
        return same if name == "equal" else s.opposite(same)
    if name == "add" and isinstance(a, tuple) and isinstance(b, tuple):
        return (*a, *b)
    if name == "add" and is_a and is_b:
        result = collected(a)
        iterate(b, result.append)
        return result
    if name == "multiply" and is_a != is_b:
        sequence, times = (a, b) if is_a else (b, a)
        count = s.larger(s.integer(times, "what a list is multiplied by"), ZERO)
        if isinstance(sequence, tuple):
            return sequence * fixed(count, "what a tuple is multiplied by")
        found = series(sequence)
        if found.length.value == 1:
            return collected(Series(count, lambda _: found.get(ZERO)))
        result = List()
        iterate(Range(ZERO, count, ONE), lambda _: iterate(sequence, result.append))
        return result
    kinds = " and ".join(map(described, (a,) if name in ("negative", "positive", "invert") else (a, b)))
    refuse(f"this operator doesn't work on {kinds}", "make a list an array with np.array")


def _equal(a: Any, b: Any) -> Scalar:
    if isinstance(a, Scalar) and isinstance(b, Scalar):
        return s.compare("==", a, b)
    if isinstance(a, tuple) and isinstance(b, tuple):
        same = constant(len(a) == len(b))
        for x, y in zip(a, b, strict=False):
            same = s.both(same, _equal(x, y))
        return same
    if any(isinstance(x, List | Array | Transient) for x in (a, b)):
        refuse(f"{described(a)} can't be compared with {described(b)}", "compare numbers, tuples or arrays")
    if any(isinstance(x, Scalar) for x in (a, b)) and any(isinstance(x, str) for x in (a, b)):
        refuse("a number is compared with text", "a species is its position in the list `species`")
    return constant(bool(a == b))


def contains(container: Any, item: Any) -> Scalar:
    if isinstance(container, dict | str):
        return constant(fixed(item, "the key") in container)
    if isinstance(container, tuple) or (isinstance(container, List) and container.items is not None):
        found = FALSE
        for member in items_of(container, "`in`"):
            found = s.either(found, _equal(item, member))
        return found
    name = out.name("v")
    out.line(f"bool {name} = false;")
    iterate(container, lambda member: out.line(f"if ({_equal(item, member).code}) {name} = true;"))
    return s.read(name, bool)


def in_place(name: str, target: Any, value: Any) -> Any:
    """`target += value` and its like, less the final assignment."""
    if isinstance(target, List) and name == "add":
        iterate(collected(value) if value is target else value, target.append)
        return target
    if isinstance(target, List) or (isinstance(target, Array) and target.is_list):
        refuse("this changes a list in a way that isn't supported", "use a NumPy array")
    if not isinstance(target, Array):
        return operate(name, target, value)
    if name == "matmul":
        target.assign(formula_of(matmul(target, value)))
        return target
    function, operand = maths.NUMPY[name], formula_of(value)
    with out.trial():
        other = s.unknown("b", operand.kind) if operand.shape else operand.at(())
        kind = function(s.unknown("a", target.kind), other).kind
    if s.widest(kind, target.kind) is not target.kind:
        refuse(f"an array of {target.kind.__name__} can't take this result", "start it as floats")
    if target.is_replaceable:
        target.assign(elementwise(function, target.formula(), operand))
    else:
        target.update(function, operand)
    return target
