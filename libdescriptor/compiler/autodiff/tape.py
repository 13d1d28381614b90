"""Bringing the forward sweep's values to the backward sweep, by storing or by recomputing.

The tape is ordinary memory, so the result can be differentiated again. A counted loop allocates
its records on entry and indexes them by its counter. Any other loop links one record per iteration.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from typing import NamedTuple

from libdescriptor.compiler.analysis.pointers import Pointers, Region
from libdescriptor.compiler.autodiff.cut import cheapest_cut
from libdescriptor.compiler.autodiff.rewinding import REWOUND
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import (
    allocate,
    apply,
    cast,
    effect,
    emit,
    into,
    load,
    natural_alignment,
    offset,
    store,
)
from libdescriptor.compiler.ir.nodes import I1, I8, PTR, Block, Location, Op, Value, const, number, undef
from libdescriptor.compiler.ir.rewrite import operands, substitute

# Costs are in tenths of a multiplication. A store is paid again as a load, and in cache. In nested
# loops it is dearer than nearly any recomputation, or the tape would grow quadratically.
STORE_COST = (5, 30, 20_000)
_SHARED_STORE_COST = 50
_LANES_STORE_COST = 150  # Parallel loops and stencils run on SIMD lanes, and wait on memory sooner.
# Short loops of fixed length don't change how the tape grows, so an `exp` in them is still stored.
_FIXED_STORE_COST, _MOST_FIXED_RECORDS = 150, 256
# A nest that runs forwards anyway may still keep a few roots and `exp`s for each iteration of its inner loop.
_NEST_STORE_COST, _MOST_NEST_FIELDS, _DEEPEST_NEST = 110, 6, 3
_RECOMPUTE_COST = {"fdiv": 70, "sqrt": 120, "load": 12, "call": 500, "fabs": 10, "fmin": 10, "fmax": 10}
_NAMES = {"fmul": "product", "fadd": "sum", "fsub": "difference", "fdiv": "division", "for": "loop result"}
_NAMES |= {"while": "loop result", "if": "conditional value", "fcmp": "condition", "icmp": "condition"}


class Decision(NamedTuple):
    what: str
    how: str  # "stored", "recomputed", "replayed" or "fused"
    location: Location | None


def recompute_cost(op: Op) -> int:
    if op.name in _RECOMPUTE_COST:
        return _RECOMPUTE_COST[op.name]
    if op.name in ops.MATHS - ops.ROUNDINGS or op.name == "pow_below":
        return 200
    return 10 if op.result.type.is_float else 1


def can_recompute(op: Op, overwritten: Container[Op]) -> bool:
    is_plain_call = op.name == "call" and op.attrs.get("effects") == "none" and len(op.results) == 1
    return op.name in ops.PURE or is_plain_call or (op.name == "load" and op not in overwritten)


def kept_memory(backward: Block, pointers: Pointers) -> set[Region]:
    """What a backward sweep may address, also through the records of the calls that it reverses."""
    calls = (op.attrs["reverses"] for op in backward.walk() if "reverses" in op.attrs)
    return pointers.reachable([*operands(backward), *(x for call in calls for x in call.args)])


class Tape:
    """`backward`'s control ops name, as `mirror`, the ops of `forward` that they reverse.

    With `roomy`, the tape need not fit in the fastest cache, as a kernel's should. `runs_anyway` says that
    `forward` is no replay, so that its loops cost nothing more if they fill a tape. With `narrowed`, the two
    sweeps may round differently, so a test is not made again where its outcome says which records exist.
    """

    def __init__(
        self,
        forward: Block,
        backward: Block,
        overwritten: set[Op],
        extra: set[Op],
        pointers: Pointers,
        roomy: bool,
        runs_anyway: bool,
        narrowed: bool,
    ) -> None:
        self.roomy, self.runs_anyway, self.narrowed = roomy, runs_anyway, narrowed
        self.forward, self.backward = forward, backward
        self.overwritten, self.extra, self.pointers = overwritten, extra, pointers
        self.mirrors = {op.attrs.pop("mirror"): op for op in backward.walk() if "mirror" in op.attrs}
        self.home: dict[Value, Block] = {}  # Of the values that the end of `forward` can't see.
        self.parent: dict[Block, tuple[Op, Block]] = {}
        self.loop: dict[Block, Op | None] = {forward: None}
        self.depth: dict[Block, int] = {forward: 0}
        self.renaming: dict[Value, Value] = {}
        self.heads: defaultdict[Block, list[Op]] = defaultdict(list)
        self.taped: defaultdict[Op, list[Value]] = defaultdict(list)
        self._survey(forward)

    def _survey(self, block: Block) -> None:
        for op in block.ops:
            if block is not self.forward:
                self.home.update((result, block) for result in op.results)
            for inner in op.blocks:
                self.parent[inner] = op, block
                self.loop[inner] = op if op.name in ops.LOOPS else self.loop[block]
                self.depth[inner] = self.depth[block] + (op.name in ops.LOOPS and "strips" not in op.attrs)
                self.home.update((param, inner) for param in inner.params[1:])
                if inner.params and op in self.mirrors:
                    self.renaming[inner.params[0]] = self.mirrors[op].blocks[0].params[0]
                self._survey(inner)

    def _mirror(self, block: Block) -> Block:
        op = self.parent[block][0]
        return self.mirrors[op].blocks[op.blocks.index(block)]

    def _is_linear(self, block: Block) -> bool:
        counts = []
        while (loop := self.loop[block]) is not None:
            counts.append(number(loop.args[0]) if loop.name == "for" else None)
            block = self.parent[loop.blocks[0]][1]
        return counts.count(None) <= 1 and math.prod(filter(None, counts)) <= _MOST_FIXED_RECORDS

    def _inner_loops(self) -> set[Op | None]:
        """The innermost loops of shallow nests whose tapes would grow faster than linearly."""
        outer = {
            self.loop[self.parent[block][1]]
            for block in self.parent
            if self.parent[block][0].name in ops.LOOPS
        }
        return {
            loop
            for block, loop in self.loop.items()
            if loop not in outer and self.depth[block] <= _DEEPEST_NEST and not self._is_linear(block)
        }

    def _choose(self) -> tuple[list[Value], list[Value]]:
        def recipe(value: Value) -> tuple[int, list[Value]] | None:
            op = value.op
            if op is None or value in verdicts or not can_recompute(op, self.overwritten):
                return None
            cost = 0 if op in self.extra else recompute_cost(op)
            if op.name == "pow" and self.loop[self.home[value]] in nests and number(op.args[1]) in range(33):
                cost = min(cost, 10 * int(number(op.args[1])).bit_length())
            return cost, [x for x in op.args if x in self.home]

        def store_cost(value: Value) -> int:
            # An integer or pointer that is stored hides from later analyses what it was.
            cost = STORE_COST[min(self.depth[self.home[value]], 2)]
            if self.loop[self.home[value]] in taped:
                cost = min(cost, _LANES_STORE_COST if self.home[value] in on_lanes else _SHARED_STORE_COST)
            if self.loop[self.home[value]] in nests and value.op is not None and value.op.name in ops.MATHS:
                cost = min(cost, _NEST_STORE_COST)
            if self._is_linear(self.home[value]):
                cost = min(cost, _FIXED_STORE_COST)
            return cost * (1 if value.type.is_float else 3)

        needed = [x for x in dict.fromkeys(operands(self.backward)) if x in self.home]
        taped: set[Op | None] = set()
        verdicts: set[Value] = set()
        teams = (op.blocks[0] for op in self.forward.walk() if op.attrs.keys() & {"team", "rank"})
        on_lanes = {block for body in teams for block in body.blocks()}
        on_lanes |= {b for b in self.parent if any(op.attrs.get("settled") == REWOUND for op in b.ops)}
        nests = self._inner_loops() if self.runs_anyway and not self.roomy else set()
        stored, recomputed = cheapest_cut(needed, recipe, store_cost)
        fields = Counter(self.loop[self.home[x]] for x in stored)
        if crowded := {loop for loop in nests if fields[loop] > _MOST_NEST_FIELDS}:
            nests -= crowded
            stored, recomputed = cheapest_cut(needed, recipe, store_cost)
        if self.roomy and any(self.depth[self.home[x]] > 1 for x in stored):
            # Where a loop needs a record anyway, one more field doesn't change how the tape grows.
            taped = {self.loop[self.home[x]] for x in stored}
            stored, recomputed = cheapest_cut(needed, recipe, store_cost)
        while self.narrowed and (risky := self._guards(stored, recomputed)):
            verdicts |= risky
            stored, recomputed = cheapest_cut(needed, recipe, store_cost)
        return [x for x in self.home if x in stored], [x for x in self.home if x in recomputed]

    def _guards(self, stored: Iterable[Value], recomputed: Iterable[Value]) -> set[Value]:
        """The recomputed tests of floats that steer a loop with records, and don't just choose a float."""
        recording: set[Op | None] = set()
        for value in stored:
            block = self.home[value]
            while (loop := self.loop[block]) is not None:
                recording.add(loop)
                block = self.parent[loop.blocks[0]][1]
        users = (op for op in self.forward.walk() if not (op.name == "select" and op.result.type.is_float))
        steering = {x for op in users for x in op.args}
        tests = (x for x in recomputed if x.op is not None and x.op.name == "fcmp")
        return {x for x in tests if x in steering and self.loop[self.home[x]] in recording}

    def build(self) -> list[Decision]:
        stored, recomputed = self._choose()
        decisions = self._describe(stored, recomputed)
        self._outlive_iterations(stored + recomputed)
        for value in stored:
            self._keep(value)
        # Inner loops first: where their records lie is a value of the enclosing loop.
        for loop in reversed([op for op in self.forward.walk() if op.name in ops.LOOPS]):
            if self.taped[loop]:
                with into([], loop.location):
                    is_indexed = loop.name == "for" and "steps" not in loop.attrs
                    (self._index if is_indexed else self._link)(loop, self.taped[loop])
        for value in recomputed:
            op = value.op
            assert op is not None
            again = Op(op.name, op.args, [value.type], attrs=dict(op.attrs), location=op.location)
            self.heads[self._mirror(self.home[value])].append(again)
            self.renaming[value] = again.result
            self.pointers.alias(again.result, value)
        for block, head in self.heads.items():
            block.ops[:0] = head
        substitute(self.backward, self.renaming)
        return decisions

    def _describe(self, stored: list[Value], recomputed: list[Value]) -> list[Decision]:
        decisions = []
        for how, values in (("stored", stored), ("recomputed", recomputed)):
            for value in values:
                op, loop = value.op, self.loop[self.home[value]]
                if loop is None:
                    continue
                if op is None:
                    decisions.append(Decision("loop variable", how, loop.location))
                elif how == "stored" or (value.type.is_float and op not in self.extra):
                    decisions.append(Decision(_NAMES.get(op.name, op.name), how, op.location))
        return decisions

    def _outlive_iterations(self, values: list[Value]) -> None:
        """Scratch of a taped loop's iteration must last until that iteration is reversed."""
        reached = self.pointers.reachable(values) | kept_memory(self.backward, self.pointers)
        for value, block in self.home.items():
            op = value.op
            if op is None or op.attrs.get("space") != "stack" or self.loop[block] is None:
                continue
            if not reached.isdisjoint(self.pointers[value]):
                op.attrs["space"] = "arena"

    def _keep(self, value: Value) -> None:
        block = self.home.get(value, self.forward)
        loop = self.loop[block]
        if loop is not None:
            self.taped[loop].append(value)
            return
        outer = value
        while block is not self.forward:  # Outside all loops, the conditionals hand it out.
            op, parent = self.parent[block]
            for inner in op.blocks:
                inner.yields.append(outer if inner is block else undef(value.type))
            outer, block = op.add_result(value.type), parent
            self.renaming[value] = outer
            self.pointers.alias(outer, value)

    def _fill(self, values: list[Value], there: Value, here: Value, start: int = 0) -> None:
        """Store values in the record at `there`, and load them from it at `here`."""
        for position, value in enumerate(values):
            block, type = self.home[value], I8 if value.type == I1 else value.type
            at = start + sum(slot_size(x) for x in values[:position])
            attrs: dict[str, object] = {"reaches": frozenset(), "taped": True} if self.roomy else {}
            attrs["align"] = natural_alignment(type)
            with into(block):
                effect("store", [offset(there, at), cast("zext", value, type)], **attrs)
            with into(self.heads[self._mirror(block)]):
                self.renaming[value] = cast(
                    "trunc", emit("load", [offset(here, at)], type, **attrs), value.type
                )
            self.pointers.alias(self.renaming[value], value)

    def _export(self, value: Value, block: Block) -> None:
        if block is not self.forward:
            self.home[value] = block
            self._keep(value)

    def _nest(self, loop: Op) -> list[Op]:
        """The loops that share one array of a loop's records, from the outermost one to itself."""
        nest = [loop]
        while not self.roomy and number(nest[0].args[0]) is not None and self._is_linear(loop.blocks[0]):
            outer = self.loop[self.parent[nest[0].blocks[0]][1]]
            if outer is None or outer.name != "for":
                break
            nest.insert(0, outer)
        return nest

    def _index(self, loop: Op, values: list[Value]) -> None:
        body, (top, *fixed) = loop.blocks[0], self._nest(loop)
        outer, counts = self.parent[top.blocks[0]][1], [number(inner.args[0]) for inner in fixed]

        def record(array: Value, size: int) -> Value:
            index = top.blocks[0].params[0]
            for inner, count in zip(fixed, counts, strict=True):
                index = index * count + inner.blocks[0].params[0]
            return offset(array, index * size)

        # Anything but floats gets an array to itself, as it may be the same in every lane.
        groups = [[x for x in values if x.type.is_float], *([x] for x in values if not x.type.is_float)]
        if self.roomy and not any(op.name in ops.LOOPS for op in body.walk()):
            groups = [[x] for x in values]  # LLVM vectorises a loop best over plain arrays.
        for group in filter(None, groups):
            size = sum(map(slot_size, group))
            before: list[Op] = []
            first: list[Op] = []
            with into(before):
                length = apply("smax", top.args[0], 0) * (math.prod(counts) * size)
                array = allocate(length, "arena", name="the tape", once=True)
            with into(first):
                there = record(array, size)
            with into(self.heads[self._mirror(body)]):
                here = record(array, size)
            position = outer.ops.index(top)
            outer.ops[position:position] = before
            body.ops[:0] = first
            self._fill(group, there, here)
            self._export(array, outer)

    def _link(self, loop: Op, values: list[Value]) -> None:
        body, mirror = loop.blocks[0], self.mirrors[loop]
        previous, last = ops.carry(loop, const(PTR, 0))
        first: list[Op] = []
        with into(first):
            there = allocate(8 + sum(map(slot_size, values)), "arena", name="the tape", once=True)
            store(there, previous)
        body.ops[:0] = first
        body.yields.append(there)
        here = ops.carry(mirror, last)[0]
        with into(mirror.blocks[0]):
            mirror.blocks[0].yields.append(load(PTR, here))
        for link in (there.op, mirror.blocks[0].ops[-1]) if "steps" in loop.attrs else ():
            assert link is not None
            link.attrs["link"] = True
        self._fill(values, there, here, 8)
        self._export(last, self.parent[body][1])


def slot_size(value: Value) -> int:
    return -(-value.type.size // 8) * 8
