"""AVX-512 instructions on doubles that LLVM has no portable name for, at 1, 2, 4 or 8 lanes.

The vector maths asks for them as `intrinsic` ops, by the names in `INTRINSICS`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from libdescriptor.backend.writer import Writer
from libdescriptor.ir.nodes import I8, I32, Value, const, undef


def _masked(w: Writer, name: str, args: Sequence[Value], immediates: Sequence[int] = ()) -> Value:
    lanes = args[0].type.lanes
    if lanes == 1:
        return w.lane(_masked(w, name, [w.join([x, x]) for x in args], immediates), 0)
    type = args[0].type
    rest: list[Value] = [*(const(I32, n) for n in immediates), undef(type), const(I8, -1)]
    if lanes == 8:
        rest.append(const(I32, 4))  # The current rounding mode.
    return w.call(f"llvm.x86.avx512.mask.{name}.pd.{64 * lanes}", type, [*args, *rest])


def scale(w: Writer, x: Value, power: Value) -> Value:
    """x * 2**floor(power)."""
    return _masked(w, "scalef", [x, power])


INTRINSICS: dict[str, Callable[..., Value]] = {"avx512.scale": scale}
