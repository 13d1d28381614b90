"""A loop over vectors, for one over numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

from libdescriptor.cc.simd.lanes import LINE, Lanes
from libdescriptor.cc.simd.loops import Loop, moved
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import (
    accumulate,
    apply,
    branch,
    cast,
    compare,
    emit,
    repeat,
)
from libdescriptor.compiler.ir.fold import made_by
from libdescriptor.compiler.ir.nodes import (
    I1,
    I32,
    I64,
    Op,
    Symbol,
    Value,
    const,
)
from libdescriptor.compiler.ir.rewrite import producers

_IS_LONG = Symbol("__ld_tape_is_long")


def _fills_tape(loop: Loop, op: Op) -> bool:
    """Whether it writes floats to an array of the tape from its start, which is then put on a cache line."""
    array, position = made_by(op.args[0], "ptradd") or (op.args[0], op.args[0])
    if op.name != "store" or not moved(op).is_float or not loop.is_dense(op) or ops.mask(op):
        return False
    if (
        array.op is None
        or not array.op.attrs.get("once")
        or made_by(position, "mul")[:1] != loop.body.params[:1]
    ):
        return False
    array.op.attrs["align"] = LINE
    return True


def _hidden(index: Value) -> Value:
    """A copy of which LLVM knows nothing."""
    return emit("opaque", [index], I64, text='call i64 asm sideeffect "", "=r,0"(i64 {0})', what="a copy")


class VectorLoop:
    """Made at the cursor. One that `has_head` may start anywhere, and one that `runs_once` is kept short."""

    def __init__(self, loop: Loop, has_head: bool, runs_once: bool = False) -> None:
        self.loop, self.body = loop, loop.body
        self.reading = [op for op in self.body.ops if op.name not in ops.WRITES]
        is_tuned = loop.reads_first() and not runs_once
        self.slow = loop.slow_values() if is_tuned else []
        # A side of a branch often gives NaN in the lanes that don't take it.
        self.risky = loop.at_risk() if is_tuned and "flattened" not in loop.op.attrs else []
        self.witnesses = loop.witnesses() if self.risky else None
        tapes = [op for op in loop.accesses if not has_head and _fills_tape(loop, op)]
        self.bypasses = (
            dict.fromkeys(tapes, compare("ne", emit("call", [_IS_LONG], I32, aside=True), 0)) if tapes else {}
        )

    def _lanes(self, index: Value, sums: Sequence[Value] = ()) -> Lanes:
        return Lanes(self.loop, index, sums, self.bypasses)

    def build(self, first: Value, vectors: Value) -> list[Value]:
        """Returns what these vectors, from the iteration `first` on, add to the loop's sums.

        It also carries the terms that wait in chains, and the quotients and roots of the next iteration.
        """
        loop, count, width = self.loop, len(self.loop.op.results), self.loop.lanes
        last = first + (vectors - 1) * width
        links = [(op, gap) for chain in loop.chains for (op, _), (_, gap) in pairwise(chain)]
        types = [*(x.type for x in loop.op.results), *(moved(op) for op, _ in links)]
        zeros: list[Value] = [const(x.wide(loop.lanes), -0.0) for x in types]
        is_reversed = bool(links or loop.op.attrs.get("reverse"))

        def iteration(i: Value, *carried: Value) -> list[Value]:
            # Or LLVM may step a pointer for each array, and spill them all.
            index = _hidden(first + i * width)
            sums, waiting = carried[:count], iter(carried[count:])
            slow = self._slow_values(
                apply("smax", index - width, first) if is_reversed else apply("smin", index + width, last)
            )
            lanes = self._lanes(index, sums)
            for value, vector in zip(self.slow, carried[len(zeros) :], strict=True):
                lanes.define(value, vector)
            following = self._iteration(lanes, index, sums)
            return following + [x for chain in loop.chains for x in lanes.add_together(chain, waiting)] + slow

        def run() -> list[Value]:
            results = repeat(
                vectors, iteration, zeros + self._slow_values(last if is_reversed else first), is_reversed
            )
            lanes = self._lanes(first)
            lanes.run(producers(self.reading, [op.args[0] for op, _ in links]))
            for (op, gap), terms in zip(links, results[count:], strict=False):
                for lane in range(gap):
                    term = emit("extract", [terms, const(I32, lane)], moved(op))
                    accumulate(lanes.lane(op.args, lane)[0], term, op.attrs["align"])
            return [emit("reduce", [x], x.type.scalar, by="fadd") for x in results[:count]]

        return branch(compare("sgt", vectors, 0), run, lambda: [const(x, -0.0) for x in types[:count]])

    def _slow_values(self, index: Value) -> list[Value]:
        lanes = self._lanes(index)
        lanes.run(producers(self.reading, self.slow))
        return list(map(lanes.vector, self.slow))

    def _iteration(self, lanes: Lanes, index: Value, sums: Sequence[Value]) -> list[Value]:
        """It tries plain products first, which are right unless a factor is infinite or NaN."""
        if not self.witnesses:
            return lanes.block(self.body)

        def carefully() -> list[Value]:
            # LLVM must not know the index, or it would spill the quick path's values for this one.
            again = self._lanes(_hidden(index), sums)
            again.run(self.reading)
            return list(map(again.vector, self.risky))

        lanes.run(self.reading, is_careful=False)
        quick = list(map(lanes.vector, self.risky))
        widest = max(x.type for x in self.witnesses)
        terms = [cast("fpext", lanes.vector(x), widest) for x in self.witnesses]
        while len(terms) > 1:
            terms = [*terms[2:], terms[0] + terms[1]]
        is_wild = emit("reduce", [compare("ueq", apply("fabs", terms[0]), math.inf)], I1, by="or")
        for value, vector in zip(
            self.risky, branch(is_wild, carefully, lambda: quick, rare=True), strict=True
        ):
            lanes.define(value, vector)
        lanes.run([op for op in self.body.ops if op.name in ops.WRITES])
        return list(map(lanes.vector, self.body.yields))
