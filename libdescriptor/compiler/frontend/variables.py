"""Global variables: their bytes, and the addresses stored in them."""

from __future__ import annotations

import struct

from libdescriptor.compiler.frontend.llvm_types import LlvmType
from libdescriptor.compiler.frontend.operands import Operands
from libdescriptor.compiler.frontend.reader import LlvmModule
from libdescriptor.compiler.frontend.syntax import Tokens, Unsupported, unquote
from libdescriptor.compiler.ir.build import into
from libdescriptor.compiler.ir.nodes import Const, Global, Symbol, Value, number

_PLAIN = {"i16": struct.Struct("<h"), "i32": struct.Struct("<i"), "i64": struct.Struct("<q")}


def read_global(module: LlvmModule, name: str) -> Global:
    """A variable whose initialiser we can't evaluate is left for its own file to define."""
    tokens = Tokens(module.variables[name])
    words = module.read_prefix(tokens)
    variable = Global(name, 0, None, "constant" in words, thread_local="thread_local" in words)
    operands = Operands(module.types, module.resolve, as_bits=True)
    data = bytearray()
    lengths: dict[LlvmType, int] = {}  # In tokens. Large tables repeat a few types many times.

    def fill_member(type: LlvmType, start: int) -> None:
        if type not in lengths:
            before = tokens.position
            module.types.read(tokens)
            lengths[type], tokens.position = tokens.position - before, before
        tokens.position += lengths[type]
        if type.spelling in _PLAIN and (token := tokens.items[tokens.position]).isdigit():
            _PLAIN[type.spelling].pack_into(data, start, int(token))
            tokens.position += 1 + (tokens.items[tokens.position + 1] == ",")
        else:
            fill(type, start)

    def fill(type: LlvmType, start: int) -> None:
        token = tokens.peek()
        if token in ("zeroinitializer", "undef", "poison"):
            tokens.take()
        elif token.startswith('c"'):
            data[start : start + type.size] = unquote(tokens.take())
        elif type.kind in ("struct", "array"):
            brackets = 2 if token == "<" else 1
            tokens.position += brackets
            for index in range(type.count):
                offset, member = type.member(index)
                fill_member(member, start + offset)
            tokens.position += brackets
        else:
            for (offset, leaf), value in zip(type.placed, operands.value(tokens, type), strict=True):
                symbol, content = _evaluate(value)
                if symbol is not None:
                    variable.pointers[start + offset] = symbol, int(content)
                elif isinstance(content, float):
                    struct.pack_into("<d" if leaf.bits == 64 else "<f", data, start + offset, content)
                else:
                    raw = (content % (1 << leaf.bits)).to_bytes(leaf.size, "little")
                    data[start + offset : start + offset + leaf.size] = raw
        tokens.accept(",")

    try:
        type = module.types.read(tokens)
        variable.size, variable.layout = type.size, type.layout
        variable.align = int(tokens.after("align") or type.align)
        if "external" not in words and "extern_weak" not in words:
            data.extend(bytes(type.size))
            with into([]):
                fill(type, 0)
            variable.data = bytes(data)
    except Unsupported:
        variable.pointers.clear()
    return variable


def _evaluate(value: Value) -> tuple[str | None, int | float]:
    """A constant expression as a symbol, if it has one, plus a number."""
    if isinstance(value, Const):
        return None, 0 if value.value is None or (value.type.bits > 64 and not value.value) else value.value
    if isinstance(value, Symbol):
        return value.name, 0
    assert value.op is not None
    first, *rest = value.op.args
    symbol, content = _evaluate(first)
    if value.op.name in ("ptrtoint", "inttoptr", "bitcast") and (symbol is None or value.type.bits == 64):
        return symbol, content
    if value.op.name in ("ptradd", "add") and number(rest[0]) is not None:
        return symbol, content + number(rest[0])
    raise Unsupported("an address computed from two others")
