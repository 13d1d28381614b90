"""LLVM text for the ops that read and write memory."""

from __future__ import annotations

from collections.abc import Callable

from libdescriptor.compiler.backend.syntax import spell, suffix
from libdescriptor.compiler.backend.writer import Writer
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.nodes import Op, Type, Value, const


def _stored(type: Type) -> Type:
    """LLVM packs a vector of i1 into bits, where the IR gives each lane a byte."""
    return type._replace(bits=8) if type.bits == 1 and type.lanes > 1 else type


def _to_memory(w: Writer, value: Value) -> Value:
    type = _stored(value.type)
    return value if type == value.type else w.convert("zext", value, type)


def _from_memory(w: Writer, value: Value, result: Value) -> None:
    w.names[result] = w.name(value if value.type == result.type else w.convert("trunc", value, result.type))


def _align(op: Op) -> str:
    return f"align {op.attrs.get('align') or 1}"


def _volatile(op: Op) -> str:
    return "volatile " if op.attrs.get("volatile") else ""


def _aligned(w: Writer, op: Op) -> tuple[str, str]:
    return "ptr", f"{_align(op)} {w.name(op.args[0])}"


def _read(w: Writer, op: Op, type: Type) -> Value:
    if mask := ops.mask(op):
        args = [_aligned(w, op), w.pair(mask), w.pair(const(type, 0))]
        return w.value(type, w.external(f"llvm.masked.load.{suffix(type)}.p0", spell(type), args))
    return w.compute(type, f"load {_volatile(op)}{spell(type)}, {w.typed(op.args[0])}, {_align(op)}")


def _write(w: Writer, op: Op, value: Value) -> None:
    if mask := ops.mask(op):
        args = [w.pair(value), _aligned(w, op), w.pair(mask)]
        w.external(f"llvm.masked.store.{suffix(value.type)}.p0", "void", args)
    else:
        w.do(f"store {_volatile(op)}{w.typed(value)}, {w.typed(op.args[0])}, {_align(op)}")


def _store(w: Writer, op: Op) -> None:
    value, target = _to_memory(w, op.args[1]), w.target
    is_blend = value.type.is_float and value.type.lanes > 1 and value.op and value.op.name == "select"
    if is_blend and target.has_avx2 and not target.has_avx512:
        # Or LLVM makes a masked store of it, which AMD's processors run in microcode.
        value = w.call(f"llvm.arithmetic.fence.{suffix(value.type)}", value.type, [value])
    _write(w, op, value)


def _accumulate(w: Writer, op: Op) -> None:
    term = op.args[1]
    _write(w, op, w.arithmetic("fadd", _read(w, op, term.type), term, "contract" if w.unit.contract else ""))


def _bulk(w: Writer, op: Op) -> None:
    args = [(t, f"{_align(op)} {x}" if t == "ptr" else x) for t, x in map(w.pair, op.args)]
    overloads = ".".join(suffix(x.type) for x in op.args if x.type.bits > 8)
    w.external(f"llvm.{op.name}.{overloads}", "void", [*args, ("i1", "1" if _volatile(op) else "0")])


RULES: dict[str, Callable[[Writer, Op], None]] = {
    "load": lambda w, op: _from_memory(w, _read(w, op, _stored(op.result.type)), op.result),
    "store": _store,
    "accumulate": _accumulate,
    "memcpy": _bulk,
    "memmove": _bulk,
    "memset": _bulk,
}
