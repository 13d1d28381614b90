"""Narrowing: the same scalar function, with floats wherever `choices` allows them.

The arrays that a kernel is given and returns stay doubles, and so do the sums that it adds to there.
"""

from __future__ import annotations

import struct
from contextlib import suppress
from dataclasses import replace

from libdescriptor.compiler.analysis.pointers import Pointers, Region
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import apply, cast, compare, emit, into, offset
from libdescriptor.compiler.ir.fold import made_by
from libdescriptor.compiler.ir.nodes import (
    F32,
    F64,
    I32,
    I64,
    Block,
    Const,
    Function,
    Module,
    Op,
    Symbol,
    Type,
    Value,
    append,
    const,
)
from libdescriptor.compiler.ir.rewrite import substitute
from libdescriptor.compiler.ir.simplify import simplify
from libdescriptor.compiler.kernels.mixed.cells import find_cells, halved, is_even, packable
from libdescriptor.compiler.kernels.mixed.choices import UNSET, Choices, is_named, through_tables
from libdescriptor.compiler.kernels.safety.unset import PATTERN
from libdescriptor.compiler.lanes.layout import NotWidenable, spell_out_copies

_UNSET_WORD = const(I64, int.from_bytes(bytes([PATTERN]) * 8, "little"))
_UNSET_HALF = const(I32, _UNSET_WORD.value)
_UNSET_SINGLE = const(F32, struct.unpack("f", bytes([PATTERN]) * 4)[0])


def narrow(module: Module, function: Function, singles: int | None = None, wide_tables: bool = False) -> None:
    """In place, after all differentiation, and before the maths is expanded and the code is widened.

    Arguments are known by their names in LdGang. With `singles`, that many doubles behind `parameters` are
    followed by the same numbers as floats. Otherwise each is converted as it is read. With `wide_tables`,
    loops that address scratch through a constant table keep their doubles.
    """
    with suppress(NotWidenable):  # That memory then keeps its doubles.
        if spell_out_copies(Pointers(module, function)):
            simplify(function.body)
    narrower = _Narrower(Pointers(module, function), singles, wide_tables)
    tables = narrower.tables()
    narrower.block(function.body, [Value(x.type) for x in function.body.yields])
    substitute(function.body, narrower.renaming | tables)
    simplify(function.body)


def share_of_doubles(function: Function) -> str:
    """For `explain`."""
    types = [op.result.type for op in function.body.walk() if op.name in ops.FLOAT | ops.MATHS]
    return f"Mixed precision: {types.count(F32)} operations in 32 bits, and {types.count(F64)} in 64"


class _Narrower:
    def __init__(self, pointers: Pointers, singles: int | None, wide_tables: bool) -> None:
        self.pointers, self.singles = pointers, singles
        cells = find_cells(pointers)
        choices = Choices(pointers, cells)
        self.wide, self.exact = choices.wide, choices.exact
        self.wide |= through_tables(pointers, cells) if wide_tables else set()
        self.cells = {op: cell for op, cell in cells.items() if cell not in self.wide}
        self.packed = packable(pointers, self.cells.__contains__)
        self.narrowed: set[Value] = set()
        self.twins: dict[Value, Value] = {}  # A parameter as it is read from the floats.
        self.renaming: dict[Value, Value] = {}

    def tables(self) -> dict[Value, Value]:
        """Make the constant tables again, with floats. `prepare` may still need the first ones."""
        globals_, starts = self.pointers.module.globals, dict[Region, set[int]]()
        for region, (first, stride) in {x for cell in self.cells.values() for x in cell.places}:
            if region.kind == "global":
                end = globals_[region.name].size - 7
                found = range(first, end, stride) if stride else [first] * (0 <= first < end)
                starts.setdefault(region, set()).update(found)
        renaming: dict[Value, Value] = {}
        for region in sorted(starts, key=lambda region: region.name):
            old, is_packed = globals_[region.name], region in self.packed
            given = (old.data or b"").ljust(old.size, b"\0")
            data = bytearray(old.size // 2 if is_packed else given)
            for at in starts[region]:
                single = _single(struct.unpack_from("d", given, at)[0])
                struct.pack_into("f", data, at // 2 if is_packed else at, single.value)
            name = f"{old.name}.single"
            globals_[name] = replace(old, name=name, size=len(data), data=bytes(data), layout=())
            renaming[Symbol(old.name)] = Symbol(name)
        return renaming

    def block(self, block: Block, results: list[Value]) -> None:
        """Its last yields get the types of `results`."""
        originals, block.ops = block.ops, []
        for op in originals:
            with into(block, op.location):
                self.op(op)
        with into(block):
            first = len(block.yields) - len(results)
            block.yields[first:] = map(self.to, block.yields[first:], [x.type for x in results])

    def to(self, x: Value, type: Type) -> Value:
        if x.type == type:
            return x
        if type == F64:
            return cast("fpext", x, F64)
        if isinstance(x, Const):
            return Const(F32, None) if x.value is None else _single(x.value)
        source = made_by(x, "fpext")
        return self.twins.get(x) or (
            source[0] if source and source[0].type == F32 else cast("fptrunc", x, F32)
        )

    def op(self, op: Op) -> None:
        if op.blocks:
            self.control(op)
        elif op.name in ("load", "store", "accumulate"):
            self.access(op)
        elif (
            op.name == "icmp"
            and op.args[1] == _UNSET_WORD
            and op.attrs["predicate"] == "eq"
            and made_by(op.args[0], "bitcast")
        ):
            self.unset_test(op)
        else:
            self.plain(op)
        append(op)

    def control(self, op: Op) -> None:
        inside = op.results if op.name == "if" else ops.carried(op)
        for result, param in zip(op.results, inside, strict=True):
            if result.type == F64 and self.wide.isdisjoint((result, param)):
                result.type = param.type = F32
                self.narrowed.update((result, param))
        if op.name != "if" and op.results:
            op.args[-len(inside) :] = map(self.to, ops.initial(op), [x.type for x in inside])
        for block in op.blocks:
            self.block(block, op.results)

    def operands(self, op: Op, type: Type) -> list[Value]:
        """With all that were doubles as `type`."""
        return [self.to(x, type) if x.type == F64 or x in self.narrowed else x for x in op.args]

    def plain(self, op: Op) -> None:
        makes_double = [x.type for x in op.results] == [F64]
        is_narrow = op.result not in self.wide if makes_double else op.name == "fcmp" and op not in self.exact
        op.args = self.operands(op, F32 if is_narrow else F64)
        if is_narrow and makes_double:
            op.result.type = F32
            self.narrowed.add(op.result)
            if op.name in ops.MATHS:
                op.attrs = op.attrs | {"narrowed": True}
        elif op.name in ("alloc", "ptradd", "memset"):
            pointer = op.result if op.name == "alloc" else op.args[0]
            if not self.packed.isdisjoint(self.pointers[pointer]):
                op.args[-1] = halved(op.args[-1])
            op.attrs.pop("layout", None)

    def access(self, op: Op) -> None:
        op.args = self.operands(op, F32 if op in self.cells else F64)
        if op in self.cells:
            op.attrs = op.attrs | {"align": min(op.attrs["align"], 4)}
            op.attrs.pop("layout", None)
            for result in op.results:
                result.type = F32
                self.narrowed.add(result)
        elif op.name == "load" and op.result.type == F64 and (address := self.among_singles(op)):
            self.twins[op.result] = emit("load", [address], F32, align=4)

    def among_singles(self, load: Op) -> Value | None:
        base, steps = load.args[0], list[Value]()
        while parts := made_by(base, "ptradd"):
            base, steps = parts[0], [parts[1], *steps]
        is_parameter = base in self.pointers.root.body.params and any(
            is_named(x, "parameters") for x in self.pointers[base]
        )
        # The whole offset is even, so if all steps but one are, that one is too.
        odd = sum(not is_even(self.pointers, step) for step in steps)
        if self.singles is None or not is_parameter or odd > 1 or load.attrs["align"] < 8:
            return None
        address = offset(base, 8 * self.singles)
        for step in steps:
            address = offset(address, halved(step))
        return address

    def unset_test(self, op: Op) -> None:
        """A float that was never set has half of the pattern, also after it is copied to a double."""
        (x,) = made_by(op.args[0], "bitcast")
        if x.type == F64:
            is_half = compare("eq", cast("bitcast", self.to(x, F32), I32), _UNSET_HALF)
            is_whole = const(is_half.type, 0) if made_by(x, "fpext") else compare("eq", *op.args)
            self.renaming[op.result] = apply("or", is_half, is_whole)


def _single(value: float) -> Const:
    return _UNSET_SINGLE if value == UNSET else const(F32, value)
