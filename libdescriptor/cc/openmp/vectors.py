"""Running the innermost loops of a phase on SIMD lanes.

LLVM won't do that for the adjoint of a stencil, since neighbouring iterations add to the same places. Those
additions may happen in any order. Other accesses must not meet, which a test before the loop makes sure of.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from libdescriptor.cc.openmp.calls import runtime
from libdescriptor.cc.openmp.loops import Loop, assuming_shadows, is_plain, moved
from libdescriptor.cc.openmp.spans import shift_index
from libdescriptor.compiler.backend.syntax import spell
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
    load,
    offset,
    repeat,
    select,
    store,
)
from libdescriptor.compiler.ir.fold import made_by
from libdescriptor.compiler.ir.nodes import I1, I32, I64, PTR, Block, Op, Value, append, const, number, undef
from libdescriptor.compiler.ir.rewrite import expand, use_counts

_STRIP = 512  # Bytes of terms that wait for their turn to be added.
_LINE = 64
_NO = const(I1, 0)


def vectorise(body: Block, size: int) -> None:
    """In place, for registers of `size` bytes."""

    def rule(op: Op) -> list[Value] | None:
        if op.name != "for" or not all(is_plain(x) or x.name == "fail" for x in op.blocks[0].walk()):
            return None
        usual, is_usual = assuming_shadows(op)
        if op.attrs.get("reverse"):
            _spare_divisions(usual.blocks[0])
        loop = Loop(usual, size) if all(map(is_plain, usual.blocks[0].walk())) else None
        if not loop or not loop.is_worthwhile():
            return None
        # An iteration is often one long chain, which fills the processor's queues. Two side by side overlap.
        return _replaced(op, [_Builder(Loop(usual, 2 * size)), _Builder(loop, runs_once=True)], is_usual)

    expand(body, rule)


def _spare_divisions(body: Block) -> None:
    """A quotient's slope is -(x / y) · (1 / y). Where nothing else needs x / y, one division is enough."""
    uses = use_counts(body)

    def rule(op: Op) -> list[Value] | None:
        for quotient, factor in (op.args, op.args[::-1]) if op.name == "fmul" else ():
            (inverse,) = made_by(factor, "fneg") or [factor]
            parts, others = made_by(quotient, "fdiv"), made_by(inverse, "fdiv")
            if parts and others and parts[1] is others[1] and number(others[0]) == 1 and uses[quotient] == 1:
                return [parts[0] * inverse * factor]
        return None

    expand(body, rule)


def _replaced(op: Op, builders: list[_Builder], is_usual: Callable[[], Value]) -> list[Value]:
    """Loops over ever shorter vectors, and then the old one for the iterations that are left."""
    count, narrowest = op.args[0], builders[-1].loop

    def run() -> list[Value]:
        (is_free,) = branch(is_usual(), lambda: [narrowest.test() or _NO], lambda: [_NO])
        done: Value = const(I64, 0)
        sums, usable = ops.initial(op), select(is_free, count, 0)
        for builder in builders:
            first, end = (apply("sdiv", x, builder.loop.lanes) for x in (done, usable))
            sums = [x + part for x, part in zip(sums, builder.build(first, end - first), strict=True)]
            done = end * builder.loop.lanes
        return [done, *sums]

    is_long = compare("sge", count, narrowest.lanes)
    done, *firsts = branch(is_long, run, lambda: [const(I64, 0), *ops.initial(op)])
    shift_index(op.blocks[0], done)
    for inner in op.blocks[0].walk():
        inner.attrs.pop("unordered", None)
    return append(Op("for", [count - done, *firsts], [x.type for x in firsts], op.blocks, op.attrs)).results


class _Builder:
    """A loop over vectors."""

    def __init__(self, loop: Loop, runs_once: bool = False) -> None:
        self.loop, self.body, self.is_reversed = loop, loop.body, bool(loop.op.attrs.get("reverse"))
        self.size = loop.lanes * max(moved(x).size for x in loop.accesses)
        self.notes = {
            op: allocate(2 * _STRIP, "stack", self.size) for op in loop.postponed() if not runs_once
        }
        self.risky = loop.at_risk() if loop.reads_first() and not runs_once else []
        self.tapes = [op for op in loop.accesses if self._fills_tape(op)]
        self.bypasses = compare("ne", runtime("is_long", [], I32)[0], 0) if self.tapes else const(I1, 0)

    def _fills_tape(self, op: Op) -> bool:
        """Whether it writes an array of the tape from its start, which is then put on a cache line."""
        array, position = made_by(op.args[0], "ptradd") or (None, None)
        if (
            op.name != "store"
            or array is None
            or position is None
            or array.op is None
            or not array.op.attrs.get("once")
        ):
            return False
        if not self.loop.is_dense(op) or made_by(position, "mul")[:1] != self.body.params[:1]:
            return False
        array.op.attrs["align"] = _LINE
        return moved(op).is_float

    def build(self, first: Value, vectors: Value) -> list[Value]:
        """Returns what these vectors add to the loop's sums."""
        strip = _STRIP // self.size

        def step(k: Value, *sums: Value) -> list[Value]:
            return self._strip(first + k * strip, apply("smin", vectors - k * strip, strip), sums)

        sums: list[Value] = [const(x.type.wide(self.loop.lanes), -0.0) for x in self.loop.op.results]
        if self.notes:
            sums = repeat(apply("sdiv", vectors + (strip - 1), strip), step, sums, self.is_reversed)
        else:
            sums = self._strip(first, vectors, sums)
        return [emit("reduce", [x], x.type.scalar, by="fadd") for x in sums]

    def _strip(self, first: Value, length: Value, sums: Sequence[Value]) -> list[Value]:
        def iteration(i: Value, *carried: Value) -> list[Value]:
            return self._iteration(first + i, i, carried)

        def add(op: Op, i: Value) -> None:
            note, type = offset(self.notes[op], i * (2 * self.size)), moved(op).wide(self.loop.lanes)
            accumulate(load(PTR, offset(note, self.size)), load(type, note), op.attrs["align"])

        results = repeat(length, iteration, sums, self.is_reversed)
        for op in self.notes:
            repeat(length, partial(add, op))
        return results

    def _iteration(self, index: Value, place: Value, sums: Sequence[Value]) -> list[Value]:
        """It tries plain products first. A NaN can't vanish, so a result without one is right."""
        lanes = _Lanes(self, index, sums, place)
        if not self.risky:
            return lanes.block(self.body)
        reading = [op for op in self.body.ops if op.name not in ops.WRITES]

        def carefully() -> list[Value]:
            # LLVM must not know the index, or it would spill the quick path's values for this one.
            same = emit(
                "opaque", [index], I64, text='call i64 asm sideeffect "", "=r,0"(i64 {0})', what="a copy"
            )
            again = _Lanes(self, same, sums)
            again.run(reading)
            return list(map(again.vector, self.risky))

        lanes.run(reading, is_careful=False)
        quick = list(map(lanes.vector, self.risky))
        widest = max(x.type for x in self.risky)
        terms = [
            cast("fpext", lanes.vector(x), widest) for x in dict.fromkeys(map(self.loop.term, self.risky))
        ]
        while len(terms) > 1:
            terms = [*terms[2:], terms[0] + terms[1]]
        has_nan = emit("reduce", [compare("uno", terms[0], 0)], I1, by="or")
        for value, vector in zip(
            self.risky, branch(has_nan, carefully, lambda: quick, rare=True), strict=True
        ):
            lanes.define(value, vector)
        lanes.run([op for op in self.body.ops if op.name in ops.WRITES])
        return list(map(lanes.vector, self.body.yields))


def _joined(scalars: Sequence[Value]) -> Value:
    vector: Value = undef(scalars[0].type.wide(len(scalars)))
    for lane, scalar in enumerate(scalars):
        vector = emit("insert", [vector, scalar, const(I32, lane)], vector.type)
    return vector


def _interleaved(fields: list[Value]) -> list[Value]:
    """The first lane of each field, then the second, and so on. Halving takes the fewest shuffles."""
    if len(fields) == 1:
        return fields
    half, lanes = len(fields) // 2, fields[0].type.lanes
    parts = _interleaved(fields[:half]), _interleaved(fields[half:])
    places = [
        (part, lane * len(part) + k) for lane in range(lanes) for part in parts for k in range(len(part))
    ]
    sources = [(part[at // lanes], at % lanes) for part, at in places]
    vectors = []
    for wanted in (sources[at : at + lanes] for at in range(0, len(sources), lanes)):
        vector, *others = dict.fromkeys(x for x, _ in wanted)
        picked = [lane for _, lane in wanted]
        for other in others:
            picked = [lane + lanes * (x is other) for (x, _), lane in zip(wanted, picked, strict=True)]
            vector = emit("shuffle", [vector, other], vector.type, lanes=picked)
            picked = [
                lane if x in others[others.index(other) + 1 :] else k for k, (x, lane) in enumerate(wanted)
            ]
        vectors.append(vector if others else emit("shuffle", [vector, vector], vector.type, lanes=picked))
    return vectors


class _Lanes:
    """One iteration of the vector loop. Each value is made both whole and lane by lane, and most then die."""

    def __init__(
        self, builder: _Builder, index: Value, sums: Sequence[Value] = (), place: Value | None = None
    ) -> None:
        self.builder, self.loop, self.lanes, self.place = builder, builder.loop, builder.loop.lanes, place
        self.vectors: dict[Value, Value] = {}
        self.scalars: dict[Value, list[Value]] = {}
        self._from_lanes(self.loop.body.params[0], [index * self.lanes + lane for lane in range(self.lanes)])
        for value, vector in zip(ops.carried(self.loop.op), sums, strict=False):
            self.define(value, vector)

    def _from_lanes(self, value: Value, scalars: list[Value]) -> None:
        type = value.type.wide(self.lanes)
        self.scalars[value] = scalars
        self.vectors[value] = _joined(scalars) if len(set(scalars)) > 1 else emit("splat", scalars[:1], type)

    def define(self, value: Value, vector: Value) -> None:
        self.vectors[value] = vector
        self.scalars[value] = [
            emit("extract", [vector, const(I32, k)], value.type) for k in range(self.lanes)
        ]

    def vector(self, value: Value) -> Value:
        return self.vectors.get(value) or emit("splat", [value], value.type.wide(self.lanes))

    def lane(self, values: Sequence[Value], lane: int) -> list[Value]:
        return [self.scalars[x][lane] if x in self.scalars else x for x in values]

    def block(self, block: Block) -> list[Value]:
        self.run(block.ops)
        return [self.vector(x) for x in block.yields]

    def run(self, steps: Sequence[Op], is_careful: bool = True) -> None:
        for op in steps:
            if op.name == "smul" and not is_careful and self.loop.step(op.result) != 0:
                self.define(op.result, self.vector(op.args[0]) * self.vector(op.args[1]))
            elif op.name == "if":
                sides = (lambda side=side: self.block(side) for side in op.blocks)
                for value, vector in zip(op.results, branch(self.lane(op.args, 0)[0], *sides), strict=True):
                    self.define(value, vector)
            elif op in self.loop.records:
                self._record(op, self.loop.records[op])
            elif op.name in ops.WRITES:
                self._write(op)
            else:
                self._compute(op)

    def _record(self, op: Op, fields: list[Op]) -> None:
        """All fields are read where the first is, and written where the last is."""
        order = [x for x in self.loop.accesses if x in fields]
        if op is not order[0 if op.name == "load" else -1]:
            return
        type, count = moved(op), len(fields) * self.lanes
        start = offset(self.lane(op.args, 0)[0], -fields.index(op) * type.size)
        align = min(x.attrs["align"] for x in fields)
        if op.name == "load":
            whole = load(type.wide(count), start, min(align, type.size))
            for position, field in enumerate(fields):
                picked = list(range(position, count, len(fields)))
                self.define(
                    field.result, emit("shuffle", [whole, whole], type.wide(self.lanes), lanes=picked)
                )
            return
        for position, vector in enumerate(_interleaved([self.vector(x.args[1]) for x in fields])):
            at = position * self.lanes * type.size
            effect(op.name, [offset(start, at), vector], align=min(align, type.size))

    def _compute(self, op: Op) -> None:
        value, wide = op.result, op.result.type.wide(self.lanes)
        attrs = {key: x for key, x in op.attrs.items() if key != "unordered"}
        if self.loop.step(value) == 0:
            self._from_lanes(value, [emit(op.name, self.lane(op.args, 0), value.type, **attrs)] * self.lanes)
        elif op.name == "load" and self.loop.is_dense(op):
            self.define(value, emit("load", self.lane(op.args, 0), wide, **attrs))
        elif op.name != "load" and any(x.type.is_float or x.type == I1 for x in (*op.args, value)):
            self.define(value, emit(op.name, list(map(self.vector, op.args)), wide, **attrs))
        else:
            self._from_lanes(
                value, [emit(op.name, self.lane(op.args, k), value.type, **attrs) for k in range(self.lanes)]
            )

    def _write(self, op: Op) -> None:
        attrs = {key: x for key, x in op.attrs.items() if key != "unordered"}
        pointer, vector = self.lane(op.args, 0)[0], self.vector(op.args[1])
        builder = self.builder
        if op in builder.notes and self.place is not None:
            note = offset(builder.notes[op], self.place * (2 * builder.size))
            store(note, vector)
            store(offset(note, builder.size), pointer)
        elif op in builder.tapes:
            # A long tape would only push the arrays out of the caches, and be fetched there first.
            align = min(self.lanes * vector.type.size, _LINE)
            text = f"store {spell(vector.type)} {{1}}, ptr {{0}}, align {align}, !nontemporal !{{{{i32 1}}}}"

            def bypass() -> None:
                effect("opaque", [pointer, vector], text=text, what="a store")

            branch(builder.bypasses, bypass, lambda: store(pointer, vector))
        elif self.loop.is_dense(op):
            effect(op.name, [pointer, vector], **attrs)
        elif self.loop.step(op.args[0]) == 0:
            effect(op.name, [pointer, emit("reduce", [vector], op.args[1].type, by="fadd")], **attrs)
        else:
            for lane in range(self.lanes):
                effect(op.name, self.lane(op.args, lane), **attrs)
