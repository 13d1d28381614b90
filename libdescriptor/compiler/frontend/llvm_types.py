"""LLVM's types, laid out as on every 64-bit target that we support."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache, cached_property

from libdescriptor.compiler.frontend.syntax import Tokens, Unsupported
from libdescriptor.compiler.ir.nodes import I8, PTR, Field, Type

_FLOATS = {"half": 16, "float": 32, "double": 64, "x86_fp80": 80, "fp128": 128}
_EMPTY = frozenset(["void", "metadata", "label", "token"])
_INTEGER = re.compile(r"i\d+$")
_MOST_FIELDS = 256


@dataclass(eq=False)
class LlvmType:
    """A scalar, or a "struct" of `members`, or an "array" or "vector" of `count` of its one member."""

    kind: str
    spelling: str
    size: int = 0  # With the padding that an array of them has.
    align: int = 1
    scalar: Type | None = None
    members: tuple[LlvmType, ...] = ()
    offsets: tuple[int, ...] = ()
    count: int = 0
    union: bool = False

    def member(self, index: int) -> tuple[int, LlvmType]:
        """The byte offset and type of a member or an element."""
        if self.kind == "struct":
            return self.offsets[index], self.members[index]
        return index * self.members[0].size, self.members[0]

    @cached_property
    def placed(self) -> tuple[tuple[int, Type], ...]:
        """Each scalar inside, with its byte offset."""
        if self.scalar is not None:
            return ((0, self.scalar),)
        members = map(self.member, range(self.count))
        return tuple((start + offset, leaf) for start, member in members for offset, leaf in member.placed)

    @cached_property
    def leaves(self) -> tuple[Type, ...]:
        return tuple(leaf for _, leaf in self.placed)

    @cached_property
    def layout(self) -> tuple[Field, ...]:
        """The scalars that memory of this type is sure to hold. Bytes and unions may hold anything."""
        if self.scalar is not None:
            return () if self.scalar == I8 else (Field(0, self.scalar),)
        if self.union:
            return ()
        if self.kind != "struct":
            return self.members[0].repeated(self.count) if self.members else ()
        pairs = zip(self.offsets, self.members, strict=True)
        return tuple(f._replace(offset=start + f.offset) for start, member in pairs for f in member.layout)

    def repeated(self, count: int) -> tuple[Field, ...]:
        """The layout of an array of these."""
        fields: list[Field] = []
        for offset, type, stride, inner in self.layout if count else ():
            if inner == 1 or inner * stride == self.size:
                fields.append(Field(offset, type, self.size // inner, count * inner))
            elif min(inner, count) > _MOST_FIELDS:
                return ()
            elif inner <= count:
                fields += [Field(offset + i * stride, type, self.size, count) for i in range(inner)]
            else:
                fields += [Field(offset + i * self.size, type, stride, inner) for i in range(count)]
        return tuple(fields)


def _round_up(size: int, align: int) -> int:
    return -(-size // align) * align


def _power_of_two(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()


@cache
def _simple(word: str) -> LlvmType | None:
    if word in _EMPTY:
        return LlvmType("void", word)
    if word in _FLOATS:
        scalar = Type("float", _FLOATS[word])
    elif _INTEGER.match(word):
        scalar = Type("int", int(word[1:]))
    elif word == "ptr":
        scalar = PTR
    else:
        return None
    align = min(16, _power_of_two(scalar.size))
    return LlvmType("scalar", word, _round_up(scalar.size, align), align, scalar)


POINTER = LlvmType("scalar", "ptr", 8, 8, PTR)


def _sequence(kind: str, count: int, element: LlvmType) -> LlvmType:
    inside = f"{count} x {element.spelling}"
    if kind == "array":
        return LlvmType(kind, f"[{inside}]", count * element.size, element.align, None, (element,), (), count)
    size = _power_of_two((count * element.leaves[0].bits + 7) // 8)
    return LlvmType(kind, f"<{inside}>", size, size, None, (element,), (), count)


def _struct(members: list[LlvmType], packed: bool) -> LlvmType:
    offsets, size = [], 0
    for member in members:
        offsets.append(size if packed else _round_up(size, member.align))
        size = offsets[-1] + member.size
    align = 1 if packed else max((member.align for member in members), default=1)
    inside = "{ " + ", ".join(member.spelling for member in members) + " }"
    text = f"<{inside}>" if packed else inside
    return LlvmType(
        "struct", text, _round_up(size, align), align, None, (*members,), (*offsets,), len(members)
    )


class Types:
    """Reads types. `named` holds the text of each of a module's named types."""

    def __init__(self, named: dict[str, str]) -> None:
        self.named = named
        self._resolved: dict[str, LlvmType] = {}

    def starts(self, token: str) -> bool:
        return token in ("[", "{", "<") or token in self.named or _simple(token) is not None

    def read(self, tokens: Tokens) -> LlvmType:
        token = tokens.take()
        if simple := _simple(token):
            if tokens.accept("addrspace"):
                tokens.skip_group()
            return simple
        if token in self.named:
            if token not in self._resolved:
                self._resolved[token] = self.read(Tokens(self.named[token]))
                self._resolved[token].union = token.lstrip('%"').startswith("union.")
            return self._resolved[token]
        if token == "opaque":
            return _struct([], False)
        if token == "{" or (token == "<" and tokens.accept("{")):
            members = []
            while not tokens.accept("}"):
                members.append(self.read(tokens))
                tokens.accept(",")
            return _struct(members, packed=token == "<" and tokens.accept(">"))
        if token in ("[", "<") and tokens.peek().isdigit():
            count = int(tokens.take())
            tokens.expect("x")
            element = self.read(tokens)
            tokens.take()
            return _sequence("array" if token == "[" else "vector", count, element)
        raise Unsupported(f"the type {token}")
