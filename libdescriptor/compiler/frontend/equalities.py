"""Keeping from LLVM what a test such as `x == 1` says of x.

It would put 1 for x in that branch, which loses the branch's slope, and it would join a guard and a
shortcut that make the same test. So while it optimises, each test has both sides scaled by a power
of two of its own. That is exact, and still folds where x is a constant.
"""

from __future__ import annotations

import math
import re
import struct
from itertools import count

from libdescriptor.compiler.ir.build import emit
from libdescriptor.compiler.ir.fold import made_by
from libdescriptor.compiler.ir.nodes import Op, Value, const, number

_LITERAL = r"-?\d\.\d+e[-+]\d+|0x[0-9A-F]{16}"
_TEST = re.compile(
    rf"^(  %[\w.]+ = fcmp (?:\w+ )*(?:oeq|une) (double|float)) "
    rf"(?:(%[\w.]+), ({_LITERAL})|({_LITERAL}), (%[\w.]+))",
    re.MULTILINE,
)
_POWERS = range(21, 61)
_LARGEST = 2.0**60  # Any larger, and a scaled `float` could overflow.


def _spelt(value: float) -> str:
    return "0x" + struct.pack(">d", value).hex().upper()


def disguise(text: str) -> str:
    numbers = count()

    def scale(test: re.Match[str]) -> str:
        literal, k = test[4] or test[5], next(numbers)
        value = struct.unpack(">d", bytes.fromhex(literal[2:]))[0] if "x" in literal else float(literal)
        if not abs(value) <= _LARGEST:
            return test[0]
        factor = 2.0 ** _POWERS[k % len(_POWERS)]
        product = f"  %ld.scaled.{k} = fmul {test[2]} {test[3] or test[6]}, {_spelt(factor)}"
        return f"{product}\n{test[1]} %ld.scaled.{k}, {_spelt(value * factor)}"

    return text if "%ld.scaled." in text else _TEST.sub(scale, text)


def plain_test(op: Op) -> Value | None:
    """The test that `op` is a disguise of, built at the cursor. Its `origin` keeps it apart from others."""
    if op.name != "fcmp" or op.attrs["predicate"] not in ("oeq", "une") or number(op.args[1]) is None:
        return None
    product = made_by(op.args[0], "fmul")
    mantissa, power = math.frexp(number(product[1]) or 0) if product else (0, 0)
    scaled = number(op.args[1])
    if mantissa != 0.5 or power - 1 not in _POWERS or not (scaled == 0 or 1e-10 < abs(scaled) < math.inf):
        return None
    args = [product[0], const(product[0].type, math.ldexp(scaled, 1 - power))]
    return emit("fcmp", args, op.result.type, predicate=op.attrs["predicate"], origin=power)
