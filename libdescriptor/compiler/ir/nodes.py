"""Types, values, instructions and the tree that holds them.

A function is a tree in SSA form. A `Block` is a list of `Op`s, and the ops `if`, `for` and `while`
hold blocks of their own. A value is visible after its definition, in its block and the blocks
inside it. It leaves a block only through the block's `yields`. There are no aggregates: the front
end splits structs and vectors into scalars. Only widening makes types of several lanes.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple


class Type(NamedTuple):
    kind: str  # "int", "float" or "ptr"
    bits: int
    lanes: int = 1

    @property
    def size(self) -> int:
        """Bytes that one lane takes in memory."""
        return (self.bits + 7) // 8

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def scalar(self) -> Type:
        return self.wide(1)

    def wide(self, lanes: int) -> Type:
        return Type(self.kind, self.bits, lanes)

    def __str__(self) -> str:
        name = "ptr" if self.kind == "ptr" else f"{self.kind[0]}{self.bits}"
        return name if self.lanes == 1 else f"{name}x{self.lanes}"


I1, I8, I16, I32, I64 = (Type("int", bits) for bits in (1, 8, 16, 32, 64))
F32, F64 = Type("float", 32), Type("float", 64)
PTR = Type("ptr", 64)


class Location(NamedTuple):
    """A place in the user's source. Code inlined from a system header has its caller's place."""

    file: str
    line: int
    column: int = 0

    def __str__(self) -> str:
        # For a kernel in Python, the columns are those of its C++.
        has_column = self.column and not self.file.endswith(".py")
        return f"{self.file}:{self.line}" + (f":{self.column}" if has_column else "")


class Value:
    """The result of `op`, or a block's parameter where `op` is None. Compared by identity.

    Arithmetic on values appends instructions at the current `build.into` block.
    """

    __slots__ = ("name", "op", "type")

    def __init__(self, type: Type, op: Op | None = None, name: str = "") -> None:
        self.type = type
        self.op = op
        self.name = name

    def _arithmetic(self, name: str, left: Operand, right: Operand) -> Value:
        args = [x if isinstance(x, Value) else const(self.type, x) for x in (left, right)]
        return append(Op("f" + name if self.type.is_float else name, args, [self.type])).result

    def __add__(self, other: Operand) -> Value:
        return self._arithmetic("add", self, other)

    def __radd__(self, other: Operand) -> Value:
        return self._arithmetic("add", other, self)

    def __sub__(self, other: Operand) -> Value:
        return self._arithmetic("sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return self._arithmetic("sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return self._arithmetic("mul", self, other)

    def __rmul__(self, other: Operand) -> Value:
        return self._arithmetic("mul", other, self)

    def __truediv__(self, other: Operand) -> Value:
        return self._arithmetic("div", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self._arithmetic("div", other, self)

    def __neg__(self) -> Value:
        return append(Op("fneg", [self], [self.type])).result if self.type.is_float else 0 - self


Operand = Value | int | float


class Const(Value):
    """A number, the same in every lane, or an undefined value where `value` is None.

    Integers are signed, except that an i1 is 0 or 1. Make one with `const` or `undef`.
    """

    __slots__ = ("_hash", "_key", "value")

    def __init__(self, type: Type, value: int | float | None) -> None:
        super().__init__(type)
        self.value: Any = value
        # By bits, so that 0.0 and -0.0 differ and NaN equals itself.
        self._key = type, struct.pack("d", value) if isinstance(value, float) else value
        self._hash = hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Const) and self._key == other._key

    def __hash__(self) -> int:
        return self._hash


class Symbol(Value):
    """The address of a global variable or a function."""

    __slots__ = ()

    def __init__(self, name: str) -> None:
        super().__init__(PTR, None, name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbol) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)


def const(type: Type, value: int | float) -> Const:
    """A constant, wrapped or rounded to its type."""
    if type.is_float:
        real = float(value)
        if type.bits == 32:
            overflows = abs(real) >= 2.0**128 - 2.0**103
            real = real * float("inf") if overflows else struct.unpack("f", struct.pack("f", real))[0]
        return Const(type, real)
    if type.bits == 1:
        return Const(type, int(value) & 1)
    half = 1 << (type.bits - 1)
    return Const(type, (int(value) + half) % (2 * half) - half)


def undef(type: Type) -> Const:
    return Const(type, None)


def is_undef(value: Value) -> bool:
    return isinstance(value, Const) and value.value is None


def number(value: Value) -> Any:
    """The value of a constant, or None."""
    return value.value if isinstance(value, Const) else None


class Op:
    """One instruction. `ops` lists the names, operands and attributes."""

    __slots__ = ("args", "attrs", "blocks", "location", "name", "results")

    def __init__(
        self,
        name: str,
        args: Sequence[Value],
        types: Sequence[Type] = (),
        blocks: Sequence[Block] = (),
        attrs: dict[str, Any] | None = None,
        location: Location | None = None,
    ) -> None:
        self.name = name
        self.args = list(args)
        self.results = [Value(type, self) for type in types]
        self.blocks = list(blocks)
        self.attrs = attrs or {}
        self.location = location

    @property
    def result(self) -> Value:
        return self.results[0]

    def add_result(self, type: Type) -> Value:
        self.results.append(Value(type, self))
        return self.results[-1]

    def with_inner(self) -> list[Op]:
        """This op, and then every op that it holds."""
        return [self, *(x for block in self.blocks for x in block.walk())]


class Block:
    __slots__ = ("ops", "params", "yields")

    def __init__(self, params: Sequence[Value] = ()) -> None:
        self.params = list(params)
        self.ops: list[Op] = []
        self.yields: list[Value] = []

    def walk(self) -> Iterator[Op]:
        """Every op inside, in program order, each before the ops that it holds."""
        # Not by recursion, which would hand each op up through every enclosing block.
        pending = [iter(self.ops)]
        while pending:
            for op in pending[-1]:
                yield op
                if op.blocks:
                    pending += [iter(block.ops) for block in reversed(op.blocks)]
                    break
            else:
                pending.pop()

    def blocks(self) -> Iterator[Block]:
        """This block and every block inside it."""
        yield self
        for op in self.walk():
            yield from op.blocks


class Abi(NamedTuple):
    """How a foreign function takes its scalars, in LLVM's spelling.

    Each parameter is a type and its attributes, such as `("ptr", "byval([24 x i8]) align 8")`.
    Types are literal, never named. A struct, array or vector takes one IR value per leaf, in
    order. Parameters from `fixed` on are variadic.
    """

    result: str
    parameters: tuple[tuple[str, str], ...]
    result_attributes: str = ""
    convention: str = ""
    fixed: int | None = None


@dataclass(eq=False)
class Function:
    """The body's parameters are the arguments, and its yields are the results.

    Without an `abi`, each value is one LLVM argument and several results return as a struct.
    `distinct` holds the positions of pointer arguments that alias nothing else.
    A `rare` function seldom runs, so if it is large it is not worth optimising.
    """

    name: str
    body: Block
    abi: Abi | None = None
    location: Location | None = None
    distinct: frozenset[int] = frozenset()
    rare: bool = False


@dataclass(eq=False)
class Global:
    """A global variable. `data` is None where another file defines it.

    `pointers` maps a byte offset to the symbol, and the addend, whose address is stored there.
    `layout` lists the scalars of its declared type, as the `layout` of an `alloc` does.
    """

    name: str
    size: int
    data: bytes | None
    constant: bool = False
    align: int = 16
    thread_local: bool = False
    pointers: dict[int, tuple[str, int]] = field(default_factory=dict)
    layout: tuple[Field, ...] = ()


class Field(NamedTuple):
    """`length` scalars of one type, the first at `offset`, `stride` bytes apart."""

    offset: int
    type: Type
    stride: int = 0
    length: int = 1


class CustomRule(NamedTuple):
    """Names of the functions that stand for one function's derivative, with Enzyme's signatures.

    Each takes the arguments with a shadow after every pointer, and after every integer or none.
    `forward` also takes a tangent after every float, and returns (result, tangent) or the tangent.
    `augmented` returns a tape pointer if it wants one, then the result, then the result's shadow.
    `gradient` also takes the result's adjoint and the tape, and returns each float's adjoint.
    """

    forward: str | None = None
    augmented: str | None = None
    gradient: str | None = None


@dataclass(eq=False)
class Module:
    """Functions with bodies, and globals. Any other `Symbol` is a function defined elsewhere.

    The other fields tell differentiation what only the whole program knows. `inactive` names the
    functions and globals that no derivative passes through. `custom` holds the user's own rules,
    whose functions must be in `functions`. `address_taken` names the functions that a pointer from
    outside may lead to, beside those in the globals here, such as vtables.
    """

    functions: dict[str, Function] = field(default_factory=dict)
    globals: dict[str, Global] = field(default_factory=dict)
    inactive: set[str] = field(default_factory=set)
    custom: dict[str, CustomRule] = field(default_factory=dict)
    address_taken: set[str] = field(default_factory=set)
    flat_roots: bool = False  # Whether the slope of sqrt is 0 at 0, as in Enzyme.
    # For an argument of the next derivative that is its own shadow: whether it is then a constant, or stops
    # the program where that would spoil the result. With None, the caller promises that there is none.
    own_shadows: Literal["constant", "stop"] | None = None


# Where `append` puts instructions, and the source line that they get. Set by `build.into`.
cursor: ContextVar[tuple[list[Op], Location | None]] = ContextVar("cursor")


def append(op: Op) -> Op:
    ops, location = cursor.get()
    if op.location is None:
        op.location = location
    ops.append(op)
    return op
