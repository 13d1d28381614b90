"""The chain rule, as both modes apply it: slopes from the table, and their products with seeds."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable

from libdescriptor.compiler.analysis.calls import parallel_library
from libdescriptor.compiler.autodiff.rules import PARTIALS, SINGULAR, Slope, flat_root
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import apply, cast, select
from libdescriptor.compiler.ir.nodes import Block, Const, Module, Op, Symbol, Type, Value, number
from libdescriptor.compiler.ir.symbols import readable
from libdescriptor.errors import NotDifferentiableError


def slopes(op: Op, module: Module) -> list[tuple[Value, Slope]]:
    """Pair each operand with the result's derivative by it, built at the cursor."""
    if op.name not in PARTIALS:
        raise no_rule(op)
    rule = flat_root if module.flat_roots and op.name == "sqrt" else PARTIALS[op.name]
    return list(zip(op.args, rule(op.result, *op.args), strict=True))


def no_rule(op: Op) -> NotDifferentiableError:
    if op.name == "call":
        name = readable(op.args[0].name) if isinstance(op.args[0], Symbol) else ""
        if name.startswith(("MPI_", "PMPI_")) or parallel_library(op) == "MPI":
            return NotDifferentiableError(
                f"cannot differentiate '{name}': there is no rule for this MPI call",
                op.location,
                "use those sends, receives and collectives of MPI's C interface that docs/parallel.md lists",
            )
        if library := parallel_library(op):
            return NotDifferentiableError(
                f"cannot differentiate code that uses {library} ('{name}')",
                op.location,
                f"differentiate a serial function, and use {library} around its derivative",
            )
        if op.attrs.get("variadic"):
            return NotDifferentiableError(
                f"cannot differentiate '{name}', which takes a variable number of arguments",
                op.location,
                "give it fixed arguments, or register it as inactive if no derivative passes through it",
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
            f"cannot differentiate {what}", op.location, op.attrs.get("fix", "write it as plain arithmetic")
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


def summed(body: Block, in_memory: bool) -> set[Op]:
    """The ops that can't be infinite or NaN without making a sum in memory so, or else the only result."""
    found: set[Op] = set()

    def visit(block: Block, yields: list[Value]) -> None:
        terms = set(yields)  # What a block further in adds to these stays there, as it may not run.
        for op in reversed(block.ops):
            wanted = [i for i, result in enumerate(op.results) if result in terms]
            if op.name == "accumulate" and in_memory:
                terms.add(op.args[1])
            elif op.name == "if":
                for inner in op.blocks:
                    visit(inner, [inner.yields[i] for i in wanted])
            elif op.name in ops.LOOPS:
                sums = [i for i in wanted if _keeps(ops.following(op)[i], ops.carried(op)[i])]
                visit(op.blocks[0], [ops.following(op)[i] for i in sums])
            elif op.name in ops.PURE and wanted:
                found.add(op)
                if op.name in ("fadd", "fsub", "fmul", "fneg"):
                    terms.update(op.args)

    visit(body, body.yields if len(body.yields) == 1 else [])
    return found


def _keeps(total: Value, start: Value) -> bool:
    """Whether `total` is `start` plus other terms, as far as a chain of additions shows."""
    pending, seen = [total], set()
    while pending and start not in pending:
        value = pending.pop()
        if value not in seen and value.op is not None and value.op.name in ("fadd", "fsub"):
            seen.add(value)
            pending += value.op.args
    return bool(pending)


class Products:
    """Multiplies seeds by slopes so that zero times infinity is zero.

    That costs a comparison, so it is done only where a factor may not be finite. Unless `strict`
    is set, arguments and memory are taken to hold finite numbers. `finite` lists ops whose results
    are known to be.
    """

    def __init__(self, program: Iterable[Op], strict: bool, finite: Collection[Op] = ()) -> None:
        self.strict = strict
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
                wild = self.strict or bool(op and op.attrs.get("wild"))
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
