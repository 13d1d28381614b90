"""Proving that a read of local memory comes after a write of the same bytes."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from libdescriptor.compiler.analysis.pointers import Pointers, accesses
from libdescriptor.compiler.frontend.induction import Sum
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.dead_code import base_pointer
from libdescriptor.compiler.ir.nodes import Block, Op, Value, number
from libdescriptor.compiler.kernels.safety.cases import MOST_CASES, Cases
from libdescriptor.compiler.kernels.safety.ranges import (
    Ranges,
    Step,
    failing_side,
    largest_step,
    quotient,
    times,
)


@dataclass(frozen=True)
class _Run:
    """The bytes from `start` to `end` of each of the first `count` records of `stride` bytes are set."""

    stride: int
    start: int
    end: int
    count: Sum


@dataclass(frozen=True)
class _Set:
    """What is known to be set in one allocation. `mask` marks the bytes of one of fixed size."""

    mask: NDArray[np.bool_] | None = None
    runs: tuple[_Run, ...] = ()


_State = dict[Value, _Set]


def proven_reads(ranges: Ranges, pointers: Pointers, resets: Collection[Op]) -> set[Op]:
    """The loads and copies that find all their bytes written. `resets` make all of an allocation unset."""
    return _Written(ranges, pointers, resets).proven


class _Written:
    def __init__(self, ranges: Ranges, pointers: Pointers, resets: Collection[Op]) -> None:
        self.ranges, self.cases, self.resets = ranges, Cases(ranges), resets
        self.pointers = pointers
        self.proven: set[Op] = set()
        self._block(ranges.function.body, {})

    def _block(self, block: Block, outer: _State) -> _State:
        state = dict(outer)
        for op in self.ranges.ops(block):
            inside = op.with_inner()
            reset = {base_pointer(x.args[0]) for x in inside if x in self.resets} & state.keys()
            if op.name != "if":
                state |= dict.fromkeys(reset, _Set())
            for pointer, size, writes in accesses(op):
                if writes:
                    continue
                arrays = (r.op and state.get(r.op.result) for r in self.pointers[pointer])
                is_whole = all(x and x.mask is not None and x.mask.all() for x in arrays)
                if is_whole or (size and self._is_set(state.get(base_pointer(pointer)), pointer, size)):
                    self.proven.add(op)
            first = len(self.ranges.rank)
            ends = [self._block(inner, state) for inner in self.ranges.blocks(op)]
            if op.name == "alloc":
                state[op.result] = _Set()
            elif op.name == "if":
                state = {array: self._join(op, first, ends[0][array], ends[1][array]) for array in state}
                for result, sources in ops.merges(op):  # An empty container has no memory to read.
                    for end, array, other in zip(ends, sources, sources[::-1], strict=True):
                        if array in end and array not in state and number(other) == 0:
                            state[result] = end[array]
            elif op.name != "while":
                for write, steps in _writes(op, ()):
                    if (array := base_pointer(write.args[0])) in state and array not in reset:
                        state[array] = self._add(state[array], op, write, steps)
        return state

    def _is_set(self, known: _Set | None, pointer: Value, size: int) -> bool:
        if known is None:
            return False
        position = self.ranges.position(pointer)
        if known.mask is not None:
            # Any other read is out of bounds, and so stops the kernel.
            low, high = self.ranges.span(position)
            if known.mask[max(low, 0) : max(high + size, 0)].all() and max(-low, high) < 1 << 62:
                return True
            if (starts := self.cases.possible(position)) is not None:
                return bool(known.mask[_bytes(starts, size, len(known.mask))].all())
        for stride in {run.stride for run in known.runs}:
            start = position.constant % stride
            if (record := quotient(position.shifted(-start), stride)) is None:
                continue
            missing = set(range(start, start + size))
            for run in known.runs:
                field = range(run.start, run.end)
                if run.stride != stride or missing.isdisjoint(field):
                    continue
                if self.ranges.proves(run.count.plus(record, -1).shifted(-1)):
                    missing.difference_update(field)
            if not missing:
                return True
        return False

    def _add(self, known: _Set, statement: Op, write: Op, steps: tuple[Step, ...]) -> _Set:
        """What one write has set, once the statement that holds it is over."""
        pointer, size, _ = accesses(write)[0]
        array, position = base_pointer(pointer).op, self.ranges.position(pointer)
        if size is None and write is statement and not position.terms and position.constant == 0:
            whole = quotient(self.ranges.form(write.args[2]), 8)
            return known if whole is None else replace(known, runs=(*known.runs, _Run(8, 0, 8, whole)))
        if size is None or size <= 0:
            return known
        length = number(array.args[0]) if array and array.name == "alloc" else None
        if length is not None and 0 < length <= MOST_CASES:
            starts = self.cases.certain(position, steps)
            if starts is not None and len(starts) * size <= 8 * MOST_CASES:
                mask = np.zeros(length, bool) if known.mask is None else known.mask.copy()
                mask[_bytes(starts, size, length)] = True
                return replace(known, mask=mask)
        if statement.name != "for" or len(position.terms) != 1:
            return known
        ((moving, stride),) = position.terms.items()
        count = self._count(statement, moving, write)
        if count is None or not 0 <= position.constant <= stride - size:
            return known
        return replace(
            known, runs=(*known.runs, _Run(stride, position.constant, position.constant + size, count))
        )

    def _count(self, loop: Op, moving: Value, write: Op) -> Sum | None:
        """How many records a loop fills, at its index or at a counter that goes up only as it writes."""
        block = loop.blocks[0]
        if moving is block.params[0]:
            return self.ranges.form(loop.args[0]) if write in block.ops else None
        if moving not in ops.carried(loop):
            return None
        position = ops.carried(loop).index(moving)
        value = ops.following(loop)[position]
        while write not in block.ops:
            branch = value.op
            if branch is None or branch.name != "if" or branch not in block.ops:
                return None
            sides = list(zip(branch.blocks, dict(ops.merges(branch))[value], strict=True))
            (block, value), (_, other) = sides if write in sides[0][0].walk() else sides[::-1]
            if other is not moving:
                return None
        fits = number(ops.initial(loop)[position]) == 0 and largest_step(value, moving) == 1
        return self.ranges.form(loop.results[position]) if fits else None

    def _join(self, branch: Op, first: int, yes: _Set, no: _Set) -> _Set:
        """`first` is the rank of the first value inside the branch."""
        if yes is no or failing_side(branch) is not None:
            return no if failing_side(branch) else yes
        mask = None if yes.mask is None or no.mask is None else yes.mask & no.mask
        runs = [run for run in yes.runs if run in no.runs]
        # A loop stands in a branch that skips it only where it would have nothing to do.
        for side, known in enumerate((yes, no)):
            facts = self.ranges.known_after(branch.blocks[1 - side])
            for run in (run for run in known.runs if run not in runs):
                for result, sources in ops.merges(branch):
                    if result.type.kind != "int" or number(sources[1 - side]) != 0:
                        continue
                    if self.ranges.form(sources[side]) == run.count:
                        runs.append(replace(run, count=self.ranges.form(result)))
                is_outer = all(self.ranges.rank[x] < first for x in run.count.terms)
                if is_outer and self.ranges.proves(times(run.count, -1), facts):
                    runs.append(run)
        return _Set(mask, tuple(runs))


def _writes(op: Op, steps: tuple[Step, ...]) -> Iterator[tuple[Op, tuple[Step, ...]]]:
    if op.name in ops.WRITES:
        yield op, steps
    for block in op.blocks if op.name != "while" else ():
        step = Step(op.args[0], block is op.blocks[0]) if op.name == "if" else Step(block.params[0], None)
        for inner in block.ops:
            yield from _writes(inner, (*steps, step))


def _bytes(starts: NDArray[np.int64], size: int, length: int) -> NDArray[np.int64]:
    """Those that some accesses cover, of an array's `length`."""
    hit = np.zeros(length, bool)
    hit[starts[(starts >= 0) & (starts <= length - size)]] = True
    return (np.flatnonzero(hit)[:, None] + np.arange(size)).ravel()
