"""AVX-512 instructions on doubles that LLVM has no portable name for, at 1, 2, 4, 8 or 16 lanes.

The vector maths asks for them as `intrinsic` ops, by the names in `INTRINSICS`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from libdescriptor.compiler.backend.writer import Writer
from libdescriptor.compiler.ir.nodes import F64, I8, I32, Op, Value, const, undef


def _by_halves(w: Writer, args: Sequence[Value], make: Callable[..., Value]) -> Value:
    """Mixed precision has 16 lanes, also for the doubles that remain."""
    low, high = (make(*(w.shuffle(x, None, range(start, start + 8)) for x in args)) for start in (0, 8))
    return w.shuffle(low, high, range(16))


def _masked(w: Writer, name: str, args: Sequence[Value], immediates: Sequence[int] = ()) -> Value:
    type = args[0].type
    if type.lanes == 16:
        return _by_halves(w, args, lambda *halves: _masked(w, name, halves, immediates))
    if type.lanes == 1:
        pairs = [w.join([x, undef(F64)]) for x in args]
        return w.lane(_masked(w, name, pairs, immediates), 0)
    rest: list[Value] = [*(const(I32, n) for n in immediates), undef(type), const(I8, -1)]
    if type.lanes == 8:
        rest.append(const(I32, 4))  # The current rounding mode.
    return w.call(f"llvm.x86.avx512.mask.{name}.pd.{64 * type.lanes}", type, [*args, *rest])


def scale(w: Writer, x: Value, power: Value) -> Value:
    """x * 2**floor(power)."""
    return _masked(w, "scalef", [x, power])


def _lookup(w: Writer, index: Value, numbers: Sequence[float]) -> Value:
    """The one of 16 doubles that the lowest four bits of an i64 choose."""
    entries, lanes = [const(F64, x) for x in numbers], index.type.lanes
    if lanes == 16:
        return _by_halves(w, [index], lambda half: _lookup(w, half, numbers))
    if lanes == 1:
        table = w.unit.table(f"[16 x double] [{', '.join(map(w.typed, entries))}]")
        position = w.arithmetic("and", index, const(index.type, 15))
        return w.compute(
            F64, f"load double, ptr {w.let(f'getelementptr double, ptr {table}, {w.typed(position)}')}"
        )
    low, high = (
        w.value(F64.wide(8), f"<{', '.join(map(w.typed, half))}>") for half in (entries[:8], entries[8:])
    )
    index = w.shuffle(index, None, [i % lanes for i in range(8)])
    return w.shuffle(
        w.call("llvm.x86.avx512.vpermi2var.pd.512", low.type, [low, index, high]), None, range(lanes)
    )


INTRINSICS: dict[str, Callable[[Writer, Op], Value]] = {
    "avx512.scale": lambda w, op: scale(w, *op.args),
    "avx512.lookup": lambda w, op: _lookup(w, op.args[0], op.attrs["table"]),
    # floor(log2 |x|), which is infinite at zero and at infinity.
    "avx512.exponent": lambda w, op: _masked(w, "getexp", op.args),
    # What is left, from 1 to 2: NaN below zero, and 1 at either zero and at infinity.
    "avx512.mantissa": lambda w, op: _masked(w, "getmant", op.args, [0b1100]),
}
