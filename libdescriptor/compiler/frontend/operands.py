"""Operands and constants, each read as a list of scalars. Constant expressions become instructions."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable

from libdescriptor.compiler.frontend.llvm_types import LlvmType, Types
from libdescriptor.compiler.frontend.syntax import Tokens, Unsupported, symbol_name, unquote
from libdescriptor.compiler.ir import build
from libdescriptor.compiler.ir.nodes import (
    I8,
    I64,
    Const,
    Symbol,
    Type,
    Value,
    const,
    is_undef,
    number,
    undef,
)

FLAGS = frozenset(
    """nuw nsw exact disjoint nneg samesign inbounds nusw volatile
    fast nnan ninf nsz arcp contract afn reassoc""".split()
)
_CASTS = frozenset(["ptrtoint", "ptrtoaddr", "inttoptr", "bitcast", "trunc", "addrspacecast"])
_ARITHMETIC = frozenset(["add", "sub", "mul", "xor"])
_VALUE_WORDS = (_CASTS | _ARITHMETIC).union(
    """true false null none undef poison zeroinitializer getelementptr splat blockaddress
    dso_local_equivalent no_cfi""".split()
)
_FIRST_PAGE = 4096
_PASSING = frozenset("zeroext signext inreg nest byval sret alignstack".split())


def read_attributes(tokens: Tokens, types: Types) -> tuple[str, bool]:
    """Take a parameter's attributes. Return those that change how it is passed, and if it is noalias."""
    kept, align, distinct = [], "", False
    while (word := tokens.peek())[0] == '"' or (word.replace("_", "").isalpha() and word not in _VALUE_WORDS):
        tokens.take()
        if word in ("byval", "sret"):
            tokens.expect("(")
            kept.append(f"{word}({types.read(tokens).spelling})")
            tokens.expect(")")
        elif word == "alignstack":
            kept.append("".join([word, tokens.take(), tokens.take(), tokens.take()]))
        elif word == "align":
            align = f"align {tokens.take()}"
        elif tokens.peek() == "(":
            tokens.skip_group()
        elif tokens.accept("="):
            tokens.take()
        elif word in _PASSING:
            kept.append(word)
        distinct |= word == "noalias"
    if align and any(word.startswith(("byval", "sret")) for word in kept):
        kept.append(align)
    return " ".join(kept), distinct


def resize(value: Value, type: Type, signed: bool = False) -> Value:
    """An integer at another width."""
    if is_undef(value):
        return undef(type)
    if (known := number(value)) is not None:
        if value.type.bits == 1 and signed:
            return const(type, -known)
        return const(type, known if signed else known % (1 << value.type.bits))
    return build.cast("trunc" if type.bits < value.type.bits else "sext" if signed else "zext", value, type)


def moved(pointer: Value, by: int) -> Value:
    return build.offset(pointer, by) if by else pointer


def bitcast(values: list[Value], leaves: tuple[Type, ...]) -> list[Value]:
    """The same bits as other scalars, lowest first."""
    if len(values) == len(leaves):
        return [build.cast("bitcast", value, leaf) for value, leaf in zip(values, leaves, strict=True)]
    source, target = Type("int", values[0].type.bits), Type("int", leaves[0].bits)
    words = [build.cast("bitcast", value, source) for value in values]
    results = []
    for position, leaf in enumerate(leaves):
        start = position * target.bits
        pieces = []
        for index in range(start // source.bits, (start + target.bits - 1) // source.bits + 1):
            shift = index * source.bits - start
            piece = resize(build.apply("lshr", words[index], -shift) if shift < 0 else words[index], target)
            pieces.append(build.apply("shl", piece, shift) if shift > 0 else piece)
        whole = pieces[0]
        for piece in pieces[1:]:
            whole = build.apply("or", whole, piece)
        results.append(build.cast("bitcast", whole, leaf))
    return results


def convert(name: str, values: list[Value], type: LlvmType) -> list[Value]:
    if name in ("bitcast", "addrspacecast"):
        return bitcast(values, type.leaves)
    if name in ("trunc", "zext", "sext"):
        return [resize(value, leaf, name == "sext") for value, leaf in zip(values, type.leaves, strict=True)]
    if name == "inttoptr" and all(0 < abs(number(value) or 0) < _FIRST_PAGE for value in values):
        # Like null, these address nothing. Rust's empty vectors hold their alignment as a pointer,
        # and MPI_IN_PLACE may be -1.
        return [const(leaf, number(value)) for value, leaf in zip(values, type.leaves, strict=True)]
    name = "ptrtoint" if name == "ptrtoaddr" else name
    return [build.emit(name, [value], leaf) for value, leaf in zip(values, type.leaves, strict=True)]


def _number(token: str, type: Type, as_bits: bool) -> Value:
    if not type.is_float:
        return const(type, int(token))
    if not token.startswith("0x"):
        return const(type, float(token))
    if token[2] not in "KLH":
        return const(type, struct.unpack(">d", bytes.fromhex(token[2:].zfill(16)))[0])
    bits = wide_bits(token)
    if not as_bits and type.bits > 64 and (value := _as_double(bits, type.bits)) is not None:
        return const(type, value)
    return build.emit("bitcast", [const(Type("int", type.bits), bits)], type)  # Python has no such floats.


def wide_bits(token: str) -> int:
    """Of a half or a long double. LLVM prints an fp128's low half first."""
    return int(token[19:] + token[3:19] if token[2] == "L" else token[3:], 16)


def _as_double(bits: int, size: int) -> float | None:
    """A long double's value, if a normal double, a zero or an infinity has it too."""
    head, digits = divmod(bits, 1 << size - 16)
    sign, power = -1.0 if head >> 15 else 1.0, (head & 0x7FFF) - 16383
    places = 63 if size == 80 else 112
    fraction, rest = divmod(digits % (1 << places), 1 << places - 52)
    if power in (-16383, 16384) and not fraction and not rest:
        return sign * (math.inf if power > 0 else 0.0)
    return math.ldexp(sign * (1 + fraction / 2**52), power) if not rest and abs(power) <= 1022 else None


class Operands:
    """`named` maps each local name, such as "%x", to its scalars.

    With `as_bits`, every long double is a `bitcast` of an integer.
    """

    def __init__(self, types: Types, resolve: Callable[[str], str], as_bits: bool = False) -> None:
        self.types = types
        self.as_bits = as_bits
        self.resolve = resolve
        self.named: dict[str, list[Value]] = {}

    def typed(self, tokens: Tokens) -> tuple[LlvmType, list[Value]]:
        """Take a type, a value of it, and any comma after them."""
        type = self.types.read(tokens)
        return type, self.value(tokens, type)

    def value(self, tokens: Tokens, type: LlvmType) -> list[Value]:
        token = tokens.take()
        if token[0] != "%":
            values = self._constant(token, tokens, type)
        elif token in self.named:
            values = self.named[token]
        else:
            raise Unsupported(f"the value {token}")
        tokens.accept(",")
        return values

    def _constant(self, token: str, tokens: Tokens, type: LlvmType) -> list[Value]:
        if token[0] == "@":
            return [Symbol(self.resolve(symbol_name(token)))]
        if token[0] in "-0123456789":
            return [_number(token, type.leaves[0], self.as_bits)]
        if token in ("undef", "poison"):
            return [undef(leaf) for leaf in type.leaves]
        if token in ("zeroinitializer", "null", "false", "none", "true"):
            return [const(leaf, token == "true") for leaf in type.leaves]
        if token.startswith('c"'):
            return [const(I8, byte) for byte in unquote(token)]
        if token in ("dso_local_equivalent", "no_cfi"):
            return self._constant(tokens.take(), tokens, type)
        if token in ("[", "{", "<"):
            packed = token == "<" and tokens.accept("{")
            values = [leaf for _ in range(type.count) for leaf in self.typed(tokens)[1]]
            tokens.position += 1 + packed
            return values
        return self._expression(token, tokens, type)

    def _expression(self, name: str, tokens: Tokens, type: LlvmType) -> list[Value]:
        tokens.words(FLAGS)
        if tokens.accept("inrange"):
            tokens.skip_group()
        tokens.expect("(")
        if name == "getelementptr":
            values = self.address(tokens)
        elif name == "splat":
            values = self.typed(tokens)[1] * type.count
        elif name in _CASTS:
            values = self.typed(tokens)[1]
            tokens.expect("to")
            values = convert(name, values, self.types.read(tokens))
        elif name in _ARITHMETIC:
            values = [
                build.apply(name, *pair)
                for pair in zip(self.typed(tokens)[1], self.typed(tokens)[1], strict=True)
            ]
        else:
            raise Unsupported(f"a constant {name}")
        tokens.expect(")")
        return values

    def address(self, tokens: Tokens) -> list[Value]:
        """The operands of a getelementptr: a ptradd for each variable index, then one for the rest."""
        element = self.types.read(tokens)
        tokens.expect(",")
        operands = [self.typed(tokens)[1]]
        while self.types.starts(tokens.peek()):
            operands.append(self.typed(tokens)[1])
        results = []
        for lane in range(max(map(len, operands))):
            pointer, *indices = (values[lane % len(values)] for values in operands)
            type, fixed = element, 0
            for depth, index in enumerate(indices):
                index = resize(index, I64, signed=True)
                if isinstance(index, Const):
                    offset, type = (
                        type.member(index.value or 0) if depth else ((index.value or 0) * type.size, type)
                    )
                    fixed += offset
                else:
                    type = type.members[0] if depth else type
                    pointer = build.offset(pointer, index if type.size == 1 else index * type.size)
            results.append(moved(pointer, fixed))
        return results
