"""The state of one LLVM function's text while it is written."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from libdescriptor.compiler.backend.syntax import Shape, constant, result_type, shape_of, spell, symbol
from libdescriptor.compiler.backend.target import Target
from libdescriptor.compiler.ir.nodes import Abi, Const, Module, Symbol, Type, Value, undef


@dataclass
class Unit:
    """What the functions of one LLVM module share."""

    module: Module
    target: Target
    contract: bool
    symbols: dict[str, None] = field(default_factory=dict)  # Every name used, in order.
    declarations: dict[str, str] = field(default_factory=dict)
    metadata: list[str] = field(default_factory=list)
    tables: dict[str, str] = field(default_factory=dict)

    def table(self, constant: str) -> str:
        """The address of a typed constant."""
        return self.tables.setdefault(constant, f"@__ld_table.{len(self.tables)}")


def signature(name: str, abi: Abi, parameters: Sequence[str]) -> str:
    """What follows `declare` or `define`."""
    listed = parameters if abi.fixed is None else [*parameters[: abi.fixed], "..."]
    return f"{abi.convention} {abi.result_attributes} {abi.result} {symbol(name)}({', '.join(listed)})"


class Writer:
    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.target = unit.target
        self.allocas: list[str] = []
        self.lines: list[str] = []
        self.names: dict[Value, str] = {}
        self.label = "entry"
        self._count = 0

    def fresh(self, stem: str = "%v") -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def name(self, value: Value) -> str:
        if isinstance(value, Const):
            return constant(value)
        if not isinstance(value, Symbol):
            return self.names[value]
        self.unit.symbols[value.name] = None
        variable = self.unit.module.globals.get(value.name)
        if variable is not None and variable.thread_local:
            return self.external("llvm.threadlocal.address.p0", "ptr", [("ptr", symbol(value.name))])
        return symbol(value.name)

    def typed(self, value: Value) -> str:
        return f"{spell(value.type)} {self.name(value)}"

    def pair(self, value: Value) -> tuple[str, str]:
        return spell(value.type), self.name(value)

    def do(self, text: str) -> None:
        self.lines.append("  " + text)

    def let(self, text: str) -> str:
        name = self.fresh()
        self.lines.append(f"  {name} = {text}")
        return name

    def value(self, type: Type, name: str) -> Value:
        """An IR value for something already written."""
        value = Value(type)
        self.names[value] = name
        return value

    def compute(self, type: Type, text: str) -> Value:
        return self.value(type, self.let(text))

    def start(self, label: str) -> None:
        self.lines.append(label + ":")
        self.label = label

    def alloca(self, type: str, align: int) -> str:
        name = self.fresh()
        self.allocas.append(f"  {name} = alloca {type}, align {align}")
        return name

    def external(self, name: str, result: str, args: Sequence[tuple[str, str]], attributes: str = "") -> str:
        """Declare and call a function, given each argument's type and text."""
        types = ", ".join(type for type, _ in args)
        self.unit.declarations.setdefault(name, f"declare {result} {symbol(name)}({types}) {attributes}")
        text = f"call {result} {symbol(name)}({', '.join(f'{type} {x}' for type, x in args)})"
        if result == "void":
            self.do(text)
            return ""
        return self.let(text)

    def call(self, name: str, type: Type, args: Sequence[Value], attributes: str = "") -> Value:
        return self.value(type, self.external(name, spell(type), [self.pair(x) for x in args], attributes))

    def pack(self, type: str, leaves: Iterator[Value]) -> str:
        """Build a value of an LLVM type from as many IR values as it takes."""
        shape = shape_of(type)
        if shape.parts is None:
            return self.name(next(leaves))
        whole = "undef"
        for i, part in enumerate(shape.parts):
            if shape.is_vector:
                leaf = next(leaves)
                if leaf.type.lanes > 1:
                    return self.name(leaf)
                whole = self.let(f"insertelement {shape.text} {whole}, {self.typed(leaf)}, i32 {i}")
            else:
                inner = self.pack(part.text, leaves)
                whole = self.let(f"insertvalue {shape.text} {whole}, {part.text} {inner}, {i}")
        return whole

    def unpack(self, type: str, whole: str, leaves: Iterator[Value]) -> None:
        """Name the IR values that a value of an LLVM type holds."""
        shape: Shape = shape_of(type)
        if shape.parts is None:
            self.names[next(leaves)] = whole
            return
        for i, part in enumerate(shape.parts):
            if shape.is_vector:
                leaf = next(leaves)
                if leaf.type.lanes > 1:
                    self.names[leaf] = whole
                    return
                self.names[leaf] = self.let(f"extractelement {shape.text} {whole}, i32 {i}")
            else:
                self.unpack(part.text, self.let(f"extractvalue {shape.text} {whole}, {i}"), leaves)

    def define(self, results: Sequence[Value], text: str) -> None:
        """Write an instruction that gives no result, one, or several as a struct."""
        if results:
            self.unpack(result_type(x.type for x in results), self.let(text), iter(results))
        else:
            self.do(text)

    def lane(self, vector: Value, index: int) -> Value:
        if vector.type.lanes == 1:
            return vector
        return self.compute(vector.type.scalar, f"extractelement {self.typed(vector)}, i32 {index}")

    def join(self, lanes: Sequence[Value]) -> Value:
        type = lanes[0].type.wide(len(lanes))
        return self.value(type, self.pack(spell(type), iter(lanes)))

    def shuffle(self, first: Value, second: Value | None, lanes: Sequence[int]) -> Value:
        operands = f"{self.typed(first)}, {self.typed(second or undef(first.type))}"
        if len(lanes) == 1:
            return self.lane(self.shuffle(first, second, [lanes[0], lanes[0]]), 0)
        mask = f"<{len(lanes)} x i32> <{', '.join(f'i32 {i}' for i in lanes)}>"
        return self.compute(first.type.wide(len(lanes)), f"shufflevector {operands}, {mask}")

    def convert(self, how: str, value: Value, type: Type) -> Value:
        return self.compute(type, f"{how} {self.typed(value)} to {spell(type)}")

    def arithmetic(self, name: str, left: Value, right: Value, flags: str = "") -> Value:
        return self.compute(left.type, f"{name} {flags} {self.typed(left)}, {self.name(right)}")
