"""Turning an array of structs into an array for each field, where an inner loop runs over it many times.

On SIMD lanes, half the work of a sum over pairs is otherwise shuffling. The fields that are read are copied
before the outer loop, and what is added to fields is handed in after it.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, reduce

from libdescriptor.cc.simd.branches import without_branches
from libdescriptor.cc.simd.lanes import LINE
from libdescriptor.cc.simd.loops import Loop, is_plain, may_meet, moved
from libdescriptor.cc.simd.spans import Spans, are_apart, streams_of
from libdescriptor.compiler.analysis.pointers import accesses
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import (
    accumulate,
    allocate,
    apply,
    branch,
    cast,
    compare,
    effect,
    emit,
    into,
    load,
    offset,
    repeat,
    select,
    store,
)
from libdescriptor.compiler.ir.dead_code import has_effect
from libdescriptor.compiler.ir.nodes import I64, PTR, Block, Op, Value, append, const
from libdescriptor.compiler.ir.rewrite import clone_op, expand

_LEAST_ROUNDS, _LEAST_COUNT = 4, 32  # Of the loops around, and of the inner one.


def pack_records(block: Block, size: int) -> int:
    """In place, for registers of `size` bytes, around the outermost loops that allow it. Returns how many."""
    pending, block.ops, count = block.ops[::-1], [], 0
    while pending:
        op, made = pending.pop(), list[Op]()
        with into([]):
            loop = next((x for x in _inner_loops(op, size) if _Packing(op, x).test()), None)
        if loop:
            with into(made, op.location):
                _Packing(op, loop).build()
            pending += reversed(made)
            count += 1
        else:
            block.ops.append(op)
            count += sum(pack_records(inner, size) for inner in op.blocks)
    return count


def _inner_loops(outer: Op, size: int) -> Iterator[Loop]:
    steps = list(outer.blocks[0].walk()) if outer.name == "for" else []
    if any(op.name == "call" or (has_effect(op) and op.name not in ops.WRITES - ops.COPIES) for op in steps):
        return
    for op in steps:
        if op.name == "for" and "packed" not in op.attrs and all(map(is_plain, op.blocks[0].walk())):
            yield Loop(op, size)


class _Packing:
    """It builds at the cursor, which is before the outer loop."""

    def __init__(self, outer: Op, loop: Loop) -> None:
        self.outer, self.loop = outer, loop
        self.spans = Spans(outer, (const(I64, 0), outer.args[0] - 1))
        self.repeats = cache(self._repeats)
        self.fields = [op for op in loop.body.ops if self._is_field(op)]

    def _is_field(self, op: Op) -> bool:
        if op.name not in ("load", "accumulate") or not moved(op).is_float:
            return False
        if op.name == "accumulate" and not self.loop.is_free:
            return False
        return bool(self.loop.step(op.args[0])) and not self.loop.is_dense(op) and self.repeats(op.args[0])

    def _repeats(self, value: Value) -> bool:
        """Whether it takes the same values each time that the inner loop runs."""
        if value is self.loop.body.params[0] or self.spans.fixed(value):
            return True
        op = value.op
        return op is not None and op.name in ops.PURE - ops.DIVISIONS and all(map(self.repeats, op.args))

    def _at(self, value: Value, index: Value) -> Value:
        if value is self.loop.body.params[0]:
            return index
        if fixed := self.spans.fixed(value):
            return fixed
        assert value.op is not None
        return emit(value.op.name, [self._at(x, index) for x in value.op.args], value.type, **value.op.attrs)

    def test(self) -> Value | None:
        """Whether it pays, and nothing else in the outer loop uses the fields. None if that can't be told."""
        spans, inner = self.spans, self.loop.op
        count, runs = spans.fixed(inner.args[0]), spans.runs(self.loop.body)
        if not self.fields or not count or not runs:
            return None
        packed = Loop(self._packed(dict.fromkeys(self.fields, Value(PTR))), self.loop.size)
        if not without_branches(packed).is_worthwhile():
            return None
        others = [op for op in spans.body.walk() if accesses(op) and not spans.is_local(op.args[0])]
        tests = [
            runs,
            compare("sge", count, _LEAST_COUNT),
            compare("sge", spans.repeats(inner), _LEAST_ROUNDS),
        ]
        for fields in streams_of(self.fields):
            rivals = [op for op in others if op.name != fields[0].name and may_meet(op, fields[0])]
            for stream in streams_of(rivals):
                one, other = spans.covering(fields), spans.covering(stream)
                if one is None or other is None:
                    return None
                tests.append(are_apart(one, other))
        return reduce(lambda a, b: apply("and", a, b), tests, spans.are_valid)

    def _packed(self, arrays: dict[Op, Value]) -> Op:
        copy = clone_op(self.loop.op, {})
        body, start = copy.blocks[0], list[Op]()
        for old, new in zip(self.loop.body.ops, body.ops, strict=True):
            if old in arrays:
                with into(start):
                    new.args[0] = offset(arrays[old], body.params[0] * moved(old).size)
                new.attrs["reaches"] = frozenset()
        body.ops[:0] = start
        return copy

    def build(self) -> None:
        inner, is_wanted, count = self.loop.op, self.test(), self.spans.fixed(self.loop.op.args[0])
        assert is_wanted and count
        # An odd number of cache lines apart, the arrays don't crowd one set of the cache.
        stride = apply("or", apply("lshr", count * 8 + (LINE - 1), 6), 1) * LINE
        (memory,) = branch(
            is_wanted,
            lambda: [allocate(stride * len(self.fields) + LINE, "heap", 16, via="malloc")],
            lambda: [const(PTR, 0)],
        )
        is_packed = compare("ne", memory, 0)
        start = offset(memory, apply("and", 0 - cast("ptrtoint", memory, I64), LINE - 1))
        arrays = {op: offset(start, stride * k) for k, op in enumerate(self.fields)}

        def fill(i: Value) -> None:
            for op, array in arrays.items():
                type, align = moved(op), op.attrs["align"]
                value = load(type, self._at(op.args[0], i), align) if op.name == "load" else const(type, -0.0)
                store(offset(array, i * type.size), value)

        def hand_in(i: Value) -> None:
            for op, array in arrays.items():
                if op.name == "accumulate":
                    total = load(moved(op), offset(array, i * moved(op).size))
                    accumulate(self._at(op.args[0], i), total, op.attrs["align"])

        def rule(op: Op) -> list[Value] | None:
            if op is not inner:
                return None
            inner.attrs["packed"] = True
            packed, plain = self._packed(arrays), clone_op(inner, {})
            return branch(is_packed, lambda: append(packed).results, lambda: append(plain).results)

        count, after = select(is_packed, count, 0), list[Op]()
        repeat(count, fill)
        with into(after):
            repeat(count, hand_in)
            effect("free", [memory], via="free")
        expand(self.outer.blocks[0], rule)
        for op in (self.outer, *after):
            append(op)
