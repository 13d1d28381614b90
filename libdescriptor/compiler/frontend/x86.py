"""The x86 intrinsics that SIMD libraries use on floats, where LLVM has no plain instruction for them."""

from __future__ import annotations

import re
from collections.abc import Sequence

from libdescriptor.compiler.frontend.operands import resize
from libdescriptor.compiler.ir.build import apply, compare, load, offset, select, store
from libdescriptor.compiler.ir.nodes import I64, Value, number

_NAME = re.compile(r"x86\.(?:sse\d*|avx\d*|fma)\.(?:mask\.)?([a-z]+?)\.?[dq]?([ps])[sd](?:\.256|\.512)?")
_USUAL_ROUNDING = 4


def x86_intrinsic(name: str, groups: list[list[Value]]) -> Sequence[Value] | None:
    """`groups` has the lanes of each operand. None for an intrinsic that we don't know."""
    found = _NAME.fullmatch(name)
    if found is None or (".mask." in name) != (found[1] in ("gather", "scatter")):
        return None
    padded: list[list[Value]] = [*groups, []]
    name, (a, b, *rest) = found[1], padded
    if name in ("min", "max"):
        count = len(a) if found[2] == "p" else 1
        pairs = zip(a[:count], b, strict=False)
        return [
            *(select(compare("olt" if name == "min" else "ogt", x, y), x, y) for x, y in pairs),
            *a[count:],
        ]
    if name in ("hadd", "hsub"):
        step = 128 // a[0].type.bits
        lanes = [x for at in range(0, len(a), step) for x in (*a[at : at + step], *b[at : at + step])]
        return [apply("f" + name[1:], *pair) for pair in zip(lanes[::2], lanes[1::2], strict=True)]
    if name == "addsub":
        return [x + y if lane % 2 else x - y for lane, (x, y) in enumerate(zip(a, b, strict=True))]
    if name == "vfmaddsub" and all(number(x) == _USUAL_ROUNDING for x in rest[1]):
        triples = enumerate(zip(a, b, rest[0], strict=True))
        return [apply("fma", x, y, z if lane % 2 else -z) for lane, (x, y, z) in triples]
    if name == "blendv":
        signs = (compare("olt", apply("copysign", 1, mask), 0) for mask in rest[0])
        return [select(*choice) for choice in zip(signs, b, a, strict=True)]
    if name == "gather" and all(map(number, rest[1])):
        return [load(a[0].type, pointer, 1) for pointer in _addresses(b[0], rest[0], rest[2][0])]
    if name == "scatter" and all(map(number, b)):
        for pointer, value in zip(_addresses(a[0], rest[0], rest[2][0]), rest[1], strict=True):
            store(pointer, value, 1)
        return []
    return None


def _addresses(start: Value, indices: list[Value], scale: Value) -> list[Value]:
    return [offset(start, resize(index, I64, signed=True) * number(scale)) for index in indices]
