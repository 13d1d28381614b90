"""Instructions that we don't understand, kept as text. They may lie in code that needs no derivative."""

from __future__ import annotations

from libdescriptor.compiler.frontend.llvm_types import LlvmType
from libdescriptor.compiler.frontend.operands import Operands
from libdescriptor.compiler.frontend.reader import LlvmModule
from libdescriptor.compiler.frontend.syntax import Tokens, Unsupported, symbol_name
from libdescriptor.compiler.ir.build import emit
from libdescriptor.compiler.ir.nodes import I1, I32, Op, Symbol, Value, append, const, undef

_THROUGH_POINTER = ("atomicrmw", "cmpxchg", "va_arg")


def keep_as_text(tokens: Tokens, what: str, module: LlvmModule, operands: Operands) -> list[Value]:
    """Append an `opaque` op for the rest of the line, and return its scalars."""
    words = _words(tokens)
    result = _result_type(tokens, what, module, operands)
    args: list[Value] = []
    spelt = []
    for position, word in enumerate(words):
        if word[0] == "@" and not word.startswith("@llvm."):
            args.append(Symbol(module.resolve(symbol_name(word))))
        elif word in operands.named:
            if len(operands.named[word]) > 1 and ">" not in words[:position]:
                raise Unsupported(what)
            args.append(_as_vector(operands.named[word]))
        else:
            text = module.types.read(Tokens(word)).spelling if word in module.types.named else word
            spelt.append(text.replace("{", "{{").replace("}", "}}"))
            continue
        spelt.append(f"{{{len(args) - 1}}}")
    attrs = {"what": what, "text": " ".join(spelt)}
    leaves = (result.leaves if result else ()) + ((I1,) if words[0] == "cmpxchg" else ())
    if result is None or result.kind != "vector":
        return append(Op("opaque", args, leaves, attrs=attrs)).results
    vector = emit("opaque", args, leaves[0].wide(len(leaves)), **attrs)
    return [emit("extract", [vector, const(I32, lane)], leaf) for lane, leaf in enumerate(leaves)]


def _words(tokens: Tokens) -> list[str]:
    """The instruction without what refers to the rest of its module: metadata, attribute groups, labels."""
    words = tokens.items[tokens.position :]
    if words[0] == "invoke":
        words = ["call", *words[1 : len(words) - words[::-1].index("to") - 1]]
    end = next((i - 1 for i, word in enumerate(words) if word[0] == "!" and words[i - 1] == ","), None)
    return [word for word in words[:end] if word[0] != "#"]


def _result_type(tokens: Tokens, what: str, module: LlvmModule, operands: Operands) -> LlvmType | None:
    name = tokens.take()
    if name in ("store", "fence"):
        return None
    if name not in ("call", "invoke", "load", "frem", *_THROUGH_POINTER):
        raise Unsupported(what)
    module.read_prefix(tokens)
    if name in _THROUGH_POINTER:
        operands.typed(tokens)
    return module.types.read(tokens)


def _as_vector(values: list[Value]) -> Value:
    if len(values) == 1:
        return values[0]
    vector: Value = undef(values[0].type.wide(len(values)))
    for lane, value in enumerate(values):
        vector = emit("insert", [vector, value, const(I32, lane)], vector.type)
    return vector
