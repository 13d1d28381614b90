"""Where the bytes of an integer came from, however they were cut up and joined on the way."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cache

from libdescriptor.compiler.ir.dead_code import has_effect
from libdescriptor.compiler.ir.fold import record_and_field
from libdescriptor.compiler.ir.nodes import Block, Op, Value, number

Byte = tuple[Value, int]


class Origins:
    def __init__(self, body: Block) -> None:
        self._byte = cache(self._follow)
        self._runs: dict[Op | None, Hashable] = {}  # The same for loads with no write between them.
        for block in body.blocks():
            run: Hashable = block
            for op in block.ops:
                if op.name == "load":
                    self._runs[op] = run
                elif op.blocks or has_effect(op):
                    run = op

    def of(self, bits: Value, at: int, size: int) -> Byte:
        """The earliest integer in which the same bytes start, and where. They may run past a load's end."""
        first, *rest = (self._byte(bits, at + i) for i in range(size))
        if first is None:
            return bits, at
        home, start = self._address(first)
        in_a_row = all(byte and self._address(byte) == (home, start + i) for i, byte in enumerate(rest, 1))
        return first if in_a_row else (bits, at)

    def _address(self, byte: Byte) -> tuple[Hashable, int]:
        value, at = byte
        if value.op is None or value.op not in self._runs:
            return byte
        record, field = record_and_field(value.op.args[0])
        return (self._runs[value.op], record), field + at

    def _follow(self, bits: Value, at: int) -> Byte | None:
        """Follow a byte back through casts, shifts and masks. None means that it is zero."""
        op = bits.op
        if not 0 <= at < bits.type.size or (number(bits) is not None and not number(bits) >> 8 * at & 255):
            return None
        if op is None or not op.args or op.args[0].type.kind != "int" or op.args[0].type.bits % 8:
            return bits, at
        first, constant = op.args[0], number(op.args[-1])
        if op.name in ("trunc", "zext"):
            return self._byte(first, at)
        if op.name in ("lshr", "ashr", "shl") and constant is not None and constant % 8 == 0:
            moved = at + (-constant if op.name == "shl" else constant) // 8
            if op.name != "ashr" or moved < bits.type.size:
                return self._byte(first, moved)
        if op.name == "and" and constant is not None:
            masks = [constant >> 8 * i & 255 for i in range(bits.type.size)]
            if not masks[at] or set(masks) <= {0, 255}:  # Any other mask may act on a float's sign.
                return self._byte(first, at) if masks[at] else None
        # The front end writes an `or` of separate bits as a sum, in which nothing is carried.
        if op.name in ("or", "add"):
            pairs = [[self._byte(x, i) for x in op.args] for i in range(at if op.name == "or" else 0, at + 1)]
            if all(None in pair for pair in pairs):
                return pairs[-1][0] or pairs[-1][1]
        return bits, at
