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

from libdescriptor.compiler.frontend.operands import wide_bits
from libdescriptor.compiler.ir.build import emit
from libdescriptor.compiler.ir.fold import made_by
from libdescriptor.compiler.ir.nodes import Op, Value, const, number

_LITERAL = r"-?\d\.\d+e[-+]\d+|0x[KL]?[0-9A-F]{16,32}"
_TEST = re.compile(
    rf"^(  %[\w.]+ = fcmp (?:\w+ )*(?:oeq|une) (double|float|x86_fp80|fp128)) "
    rf"(?:(%[\w.]+), ({_LITERAL})|({_LITERAL}), (%[\w.]+))",
    re.MULTILINE,
)
_POWERS = range(21, 61)
_LARGEST = 2.0**60  # Any larger, and a scaled `float` could overflow.


def _spelt(value: float) -> str:
    return "0x" + struct.pack(">d", value).hex().upper()


def _scaled(literal: str, power: int) -> tuple[str, str] | None:
    """A power of two and a literal times it, spelt for the literal's type. None if that might overflow."""
    if literal[:3] not in ("0xK", "0xL"):
        value = struct.unpack(">d", bytes.fromhex(literal[2:]))[0] if "x" in literal else float(literal)
        return (_spelt(2.0**power), _spelt(value * 2.0**power)) if abs(value) <= _LARGEST else None
    bits, places = wide_bits(literal), 64 if literal[2] == "K" else 112
    exponent = bits >> places & 0x7FFF
    if not 0 < exponent < 0x7F00 and bits % (1 << places + 15):
        return None
    factor, bits = 0x3FFF + power << places, bits + (power << places if exponent else 0)
    if literal[2] == "K":
        return f"0xK{factor | 1 << 63:020X}", f"0xK{bits:020X}"
    return f"0xL{0:016X}{factor >> 64:016X}", f"0xL{bits % 2**64:016X}{bits >> 64:016X}"


def disguise(text: str) -> str:
    numbers = count()

    def scale(test: re.Match[str]) -> str:
        k = next(numbers)
        if (scaled := _scaled(test[4] or test[5], _POWERS[k % len(_POWERS)])) is None:
            return test[0]
        product = f"  %ld.scaled.{k} = fmul {test[2]} {test[3] or test[6]}, {scaled[0]}"
        return f"{product}\n{test[1]} %ld.scaled.{k}, {scaled[1]}"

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
