"""The chain rule, as both modes apply it: slopes from the table, and their products with seeds."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable

from libdescriptor.analysis.calls import parallel_library
from libdescriptor.autodiff.rules import PARTIALS, SINGULAR, Slope
from libdescriptor.errors import NotDifferentiableError
from libdescriptor.ir import ops
from libdescriptor.ir.build import apply, cast, select
from libdescriptor.ir.nodes import Block, Const, Op, Symbol, Type, Value, number
from libdescriptor.ir.symbols import readable


def slopes(op: Op) -> list[tuple[Value, Slope]]:
    """Pair each operand with the result's derivative by it, built at the cursor."""
    if op.name not in PARTIALS:
        raise no_rule(op)
    return list(zip(op.args, PARTIALS[op.name](op.result, *op.args), strict=True))


def no_rule(op: Op) -> NotDifferentiableError:
    if op.name == "call":
        name = readable(op.args[0].name) if isinstance(op.args[0], Symbol) else ""
        if library := parallel_library(op):
            return NotDifferentiableError(
                f"cannot differentiate code that uses {library} ('{name}')",
                op.location,
                f"differentiate a serial function, and use {library} around its derivative",
            )
        if not name:
            return NotDifferentiableError(
                "cannot differentiate this call: the function that it reaches is unknown",
                op.location,
                "call the function by its name",
            )
        return NotDifferentiableError(
            f"cannot differentiate '{name}': its body is not visible",
            op.location,
            f"define '{name}' in this file or in a header it includes",
        )
    if op.name in ("opaque", "intrinsic"):
        what = op.attrs.get("what") or op.attrs["name"]
        return NotDifferentiableError(
            f"cannot differentiate {what}", op.location, "write it as plain arithmetic"
        )
    return NotDifferentiableError(
        "cannot differentiate integer arithmetic on the bits of a floating-point number",
        op.location,
        "use floating-point operations, such as those of <cmath>",
    )


def convert(value: Value, type: Type) -> Value:
    return cast("fpext" if type.bits > value.type.bits else "fptrunc", value, type)


def total(a: Value | None, b: Value | None) -> Value | None:
    """A sum in which None is zero."""
    return b if a is None else a if b is None else a + b


def summed(body: Block) -> set[Op]:
    """The ops that can't be infinite or NaN without making a sum in memory so."""
    found: set[Op] = set()
    for block in body.blocks():
        terms: set[Value] = set()  # Of this block alone: one further in may not run.
        for op in reversed(block.ops):
            if op.name == "accumulate":
                terms.add(op.args[1])
            elif op.name in ops.PURE and op.result in terms:
                found.add(op)
                if op.name in ("fadd", "fsub", "fmul", "fneg"):
                    terms.update(op.args)
    return found


class Products:
    """Multiplies seeds by slopes so that zero times infinity is zero.

    That costs a comparison, so it is done only where a factor may not be finite. Unless `strict`
    is set, arguments and memory are taken to hold finite numbers. `finite` lists ops whose results
    are known to be.
    """

    def __init__(self, program: Iterable[Op], strict: bool, finite: Collection[Op] = ()) -> None:
        self._strict = strict
        self._finite = finite
        self._wild: dict[Value, bool] = {}
        for op in program:  # In order, so that `is_wild` never recurses far.
            if op.name in ops.PURE:
                self.is_wild(op.result)

    def is_wild(self, value: Slope) -> bool:
        """Whether a value may be infinite or NaN."""
        if not isinstance(value, Value) or not value.type.is_float:
            return False
        if isinstance(value, Const):
            return value.value is not None and not math.isfinite(value.value)
        if value not in self._wild:
            op = value.op
            if op is not None and op.name in ops.PURE:
                is_scaling = op.name == "fdiv" and bool(number(op.args[1]))
                wild = (op.name in SINGULAR and not is_scaling) or any(map(self.is_wild, op.args))
            elif op is not None and op.name == "if":
                wild = any(self.is_wild(block.yields[op.results.index(value)]) for block in op.blocks)
            else:
                wild = self._strict
            self._wild[value] = wild
        return self._wild[value]

    def scale(self, seed: Value, slope: Slope, op: Op, wild_seed: bool = False) -> Value | None:
        if slope is None:
            return None
        if not isinstance(slope, Value):
            return seed if slope == 1 else seed * slope
        if not slope.type.is_float:
            return select(slope, seed, 0.0)
        if number(slope) == 0:
            return None
        if op in self._finite and (op.name == "fmul" or slope is op.result) and not wild_seed:
            return seed * slope
        if op.name == "smul" or (wild_seed and self.is_wild(slope)):
            return apply("smul", seed, slope, both=True)
        if self.is_wild(slope):
            return apply("smul", seed, slope)
        return apply("smul", slope, seed) if wild_seed and number(slope) is None else seed * slope
