"""How LLVM spells types, constants, names and global variables."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from libdescriptor.compiler.ir.nodes import Abi, Const, Global, Type

_FLOATS = {16: "half", 32: "float", 64: "double", 80: "x86_fp80", 128: "fp128"}
_ESCAPES = [chr(b) if 32 <= b < 127 and chr(b) not in '"\\' else f"\\{b:02X}" for b in range(256)]


@cache
def spell(type: Type) -> str:
    name = _FLOATS[type.bits] if type.is_float else str(type.scalar)
    return name if type.lanes == 1 else f"<{type.lanes} x {name}>"


def suffix(type: Type) -> str:
    """A type's name within an overloaded intrinsic's."""
    name = "p0" if type.kind == "ptr" else str(type.scalar)
    return name if type.lanes == 1 else f"v{type.lanes}{name}"


def quoted(data: bytes) -> str:
    return '"' + "".join(map(_ESCAPES.__getitem__, data)) + '"'


def symbol(name: str) -> str:
    return "@" + quoted(name.encode("utf-8", "surrogateescape"))


def constant(value: Const) -> str:
    type = value.type
    if value.value is None:
        return "undef"
    if type.is_float:
        text = _real(value.value, type.bits)
    elif type.kind == "ptr":
        text = f"inttoptr (i64 {value.value} to ptr)" if value.value else "null"
    else:
        text = str(int(value.value))
    return text if type.lanes == 1 else f"splat ({spell(type.scalar)} {text})"


def _real(value: float, bits: int) -> str:
    if bits <= 64:
        return "0x" + struct.pack(">d", value).hex().upper()
    if math.isfinite(value):
        fraction, power = math.frexp(abs(value))
        exponent, mantissa = (power + 16382 if value else 0), int(fraction * 2.0**64)
    else:
        exponent, mantissa = 0x7FFF, (3 if math.isnan(value) else 2) << 62
    head = exponent | (0x8000 if math.copysign(1.0, value) < 0 else 0)
    if bits == 80:
        return f"0xK{head:04X}{mantissa:016X}"
    whole = head << 112 | (mantissa % 2**63) << 49
    return f"0xL{whole % 2**64:016X}{whole >> 64:016X}"  # The low half comes first.


def result_type(types: Iterable[Type]) -> str:
    """What a function with these results returns."""
    names = [spell(type) for type in types]
    return "void" if not names else names[0] if len(names) == 1 else "{ " + ", ".join(names) + " }"


def plain_abi(parameters: Iterable[Type], results: Iterable[Type]) -> Abi:
    return Abi(result_type(results), tuple((spell(type), "") for type in parameters))


class Shape(NamedTuple):
    """A literal LLVM type. A scalar has no `parts`."""

    text: str
    parts: tuple[Shape, ...] | None = None

    @property
    def is_vector(self) -> bool:
        return self.text.startswith("<") and not self.text.startswith("<{")


@cache
def shape_of(text: str) -> Shape:
    tokens = re.findall(r"<\{|\}>|[<>\[\]{}]|[\w.]+", text)[::-1]

    def parse() -> Shape:
        token = tokens.pop()
        if token in ("{", "<{"):
            parts = []
            while not tokens[-1].startswith("}"):
                parts.append(parse())
            return Shape(f"{token} {', '.join(part.text for part in parts)} {tokens.pop()}", tuple(parts))
        if token in ("[", "<"):
            count, _, element = int(tokens.pop()), tokens.pop(), parse()
            return Shape(f"{token}{count} x {element.text}{tokens.pop()}", (element,) * count)
        return Shape(token, () if token == "void" else None)

    return parse()


def global_variable(variable: Global, define: bool, exported: bool) -> str:
    kind = ("thread_local " if variable.thread_local else "") + (
        "constant" if variable.constant else "global"
    )
    name, align = symbol(variable.name), f", align {max(1, variable.align)}"
    if variable.data is None or not define:
        return f"{name} = external {kind} [{variable.size} x i8]{align}"
    data = variable.data.ljust(variable.size, b"\0")
    fields, start = [], 0
    for at, (target, addend) in sorted(variable.pointers.items()):
        fields += [_bytes(data[start:at]), ("ptr", f"getelementptr (i8, ptr {symbol(target)}, i64 {addend})")]
        start = at + 8
    fields.append(_bytes(data[start:]))
    types = ", ".join(type for type, _ in fields)
    values = ", ".join(f"{type} {value}" for type, value in fields)
    return f"{name} = {'' if exported else 'internal '}{kind} <{{ {types} }}> <{{ {values} }}>{align}"


def _bytes(data: bytes) -> tuple[str, str]:
    return f"[{len(data)} x i8]", "c" + quoted(data) if any(data) else "zeroinitializer"
