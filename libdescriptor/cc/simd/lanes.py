"""The ops of one iteration of a loop, on vectors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from libdescriptor.cc.simd.loops import Loop, moved
from libdescriptor.compiler.backend.syntax import spell
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import (
    accumulate,
    branch,
    effect,
    emit,
    load,
    offset,
    select,
    store,
)
from libdescriptor.compiler.ir.nodes import (
    I1,
    I32,
    Block,
    Op,
    Symbol,
    Value,
    append,
    const,
    undef,
)

LINE = 64  # Bytes of a cache line.
_AHEAD = 2048  # Bytes of tape.
_PREFETCH, _READ_ONCE = Symbol("llvm.prefetch.p0"), [const(I32, x) for x in (0, 0, 1)]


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


class Lanes:
    """Each value is made both whole and lane by lane, and most then die.

    `index` is that of the first lane. `bypasses` says whether stores to the tape go past the caches.
    """

    def __init__(self, loop: Loop, index: Value, sums: Sequence[Value], bypasses: dict[Op, Value]) -> None:
        self.loop, self.lanes, self.bypasses = loop, loop.lanes, bypasses
        self.chained = {op for chain in loop.chains for op, _ in chain}
        self.vectors: dict[Value, Value] = {}
        self.scalars: dict[Value, list[Value]] = {}
        self._from_lanes(self.loop.body.params[0], [index + lane for lane in range(self.lanes)])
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
        """Those that have their values already are left out, and so are the additions of chains."""
        for op in steps:
            if op in self.chained or (op.results and op.results[0] in self.vectors):
                continue
            if op.name == "smul" and not is_careful and self.loop.step(op.result) != 0:
                self.define(op.result, self.vector(op.args[0]) * self.vector(op.args[1]))
            elif op.name == "if":
                sides = (lambda side=side: self.block(side) for side in op.blocks)
                for value, vector in zip(op.results, branch(self.lane(op.args, 0)[0], *sides), strict=True):
                    self.define(value, vector)
            elif op.name not in ops.PURE and (mask := ops.mask(op)):
                self._masked(op, mask)
            elif op in self.loop.records:
                self._record(op, self.loop.records[op])
            elif op.name in ops.WRITES:
                self._write(op)
            else:
                self._compute(op)

    def add_together(self, chain: list[tuple[Op, int]], waiting: Iterator[Value]) -> list[Value]:
        """One addition for a whole chain, since a load waits for a store that it overlaps in part.

        Its first terms belong further down, and wait for the next iteration. Returns those.
        """
        sums = [self.vector(chain[0][0].args[1])]
        for op, gap in chain[1:]:
            picked = list(range(gap, gap + self.lanes))
            shifted = emit("shuffle", [sums[-1], next(waiting)], sums[-1].type, lanes=picked)
            sums.append(shifted + self.vector(op.args[1]))
        accumulate(self.lane(op.args, 0)[0], sums.pop(), op.attrs["align"])
        return sums

    def _record(self, op: Op, fields: list[Op]) -> None:
        """All fields are read where the first is, and written where the last is."""
        if op.name != "load" and op is not [x for x in self.loop.accesses if x in fields][-1]:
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

    def _masked(self, op: Op, mask: Value) -> None:
        """It touches no memory for a lane that is off."""
        type, whole, align = moved(op), self.vector(mask), op.attrs["align"]

        def once(runs: Value, args: list[Value]) -> list[Value]:
            def act() -> list[Value]:
                return append(Op(op.name, args, [x.type for x in op.results], attrs={"align": align})).results

            return branch(runs, act, lambda: [const(x.type, 0) for x in op.results])

        pointer, is_fixed = self.lane(op.args, 0)[0], self.loop.step(op.args[0]) == 0
        if self.loop.is_dense(op) and op.results:
            self.define(op.result, emit("load", [pointer, whole], type.wide(self.lanes), align=align))
        elif self.loop.is_dense(op):
            effect(op.name, [pointer, self.vector(op.args[1]), whole], align=align)
        elif is_fixed and op.name == "accumulate":
            total = emit("reduce", [select(whole, self.vector(op.args[1]), -0.0)], type, by="fadd")
            once(emit("reduce", [whole], I1, by="or"), [pointer, total])
        elif is_fixed and op.results:
            self._from_lanes(op.result, once(emit("reduce", [whole], I1, by="or"), [pointer]) * self.lanes)
        else:
            each = (self.lane(op.args, lane) for lane in range(self.lanes))
            if found := [x for *args, runs in each for x in once(runs, args)]:
                self._from_lanes(op.result, found)

    def _compute(self, op: Op) -> None:
        value, wide = op.result, op.result.type.wide(self.lanes)
        attrs = {key: x for key, x in op.attrs.items() if key != "unordered"}
        if self.loop.step(value) == 0:
            self._from_lanes(value, [emit(op.name, self.lane(op.args, 0), value.type, **attrs)] * self.lanes)
        elif op.name == "load" and self.loop.is_dense(op):
            self.define(value, emit("load", self.lane(op.args, 0), wide, **attrs))
            if op.attrs.get("taped") and self.loop.op.attrs.get("reverse"):
                for at in range(0, self.lanes * value.type.size, LINE):
                    effect("call", [_PREFETCH, offset(self.lane(op.args, 0)[0], at - _AHEAD), *_READ_ONCE])
        elif op.name != "load" and any(x.type.is_float or x.type == I1 for x in (*op.args, value)):
            self.define(value, emit(op.name, list(map(self.vector, op.args)), wide, **attrs))
        else:
            self._from_lanes(
                value, [emit(op.name, self.lane(op.args, k), value.type, **attrs) for k in range(self.lanes)]
            )

    def _write(self, op: Op) -> None:
        attrs = {key: x for key, x in op.attrs.items() if key != "unordered"}
        pointer, vector = self.lane(op.args, 0)[0], self.vector(op.args[1])
        if op in self.bypasses:
            # A long tape would only push the arrays out of the caches, and be fetched there first.
            align = min(self.lanes * vector.type.size, LINE)
            text = f"store {spell(vector.type)} {{1}}, ptr {{0}}, align {align}, !nontemporal !{{{{i32 1}}}}"

            def bypass() -> None:
                effect("opaque", [pointer, vector], text=text, what="a store")

            branch(self.bypasses[op], bypass, lambda: store(pointer, vector))
        elif self.loop.is_dense(op):
            effect(op.name, [pointer, vector], **attrs)
        elif self.loop.step(op.args[0]) == 0:
            effect(op.name, [pointer, emit("reduce", [vector], op.args[1].type, by="fadd")], **attrs)
        else:
            for lane in range(self.lanes):
                effect(op.name, self.lane(op.args, lane), **attrs)
