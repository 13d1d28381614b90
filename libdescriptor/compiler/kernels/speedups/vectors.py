"""Giving a std::vector that grows all its room at the start, so that it is scratch like any array.

Lanes would otherwise outgrow their blocks at different times, and each have its own address. The three
pointers of one vector, wherever branches and loops take them, are its *family*.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import NamedTuple

from libdescriptor.compiler.frontend.expose import UNSET
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import allocate, cast, compare, effect, into, offset
from libdescriptor.compiler.ir.counters import merge_counters
from libdescriptor.compiler.ir.fold import made_by
from libdescriptor.compiler.ir.nodes import (
    I1,
    I64,
    PTR,
    Block,
    Const,
    Op,
    Type,
    Value,
    const,
    is_undef,
    number,
)
from libdescriptor.compiler.ir.rewrite import clone_op, expand, substitute
from libdescriptor.compiler.ir.simplify import simplify
from libdescriptor.compiler.ir.twins import Twins
from libdescriptor.compiler.kernels.safety.ranges import Ranges
from libdescriptor.compiler.kernels.speedups.integers import tidy_integers

_MOST_BYTES = 1 << 12  # For each neighbour, and besides.


class _Push(NamedTuple):
    """The `if` of a push_back: is there room? `roomy` is the side on which there is."""

    op: Op
    roomy: int
    begin: Value
    end: Value
    capacity: Value


class _UnfitError(Exception):
    """The vector stays as it is."""


def reserve_vectors(body: Block, new_ranges: Callable[[], Ranges], n: Value) -> int:
    """In place, before the kernel is made safe, so that its checks cover them. Return how many."""
    tried: set[Op] = set()
    count = 0
    while pushes := [push for op in body.walk() if op not in tried and (push := _read_push(op))]:
        tried.add(pushes[0].op)
        try:
            family = _Family(new_ranges(), pushes[0], n)
        except _UnfitError:
            continue
        family.rewrite()
        count += 1
        tidy_integers(new_ranges())
    if count:
        merge_counters(body)
    return count


def _read_push(op: Op) -> _Push | None:
    test = op.args[0].op if op.name == "if" else None
    if test is None or test.name != "icmp" or test.args[0].type != PTR:
        return None
    roomy = {"ult": 0, "ne": 0, "uge": 1, "eq": 1}.get(test.attrs["predicate"])
    growth = [] if roomy is None else list(op.blocks[1 - roomy].walk())
    if roomy is None or sum(x.name == "alloc" for x in growth) != 1:
        return None
    end, capacity = test.args
    for x in growth:  # It starts by taking the size.
        sides = [made_by(side, "ptrtoint") for side in x.args] if x.name == "sub" else []
        if sides and sides[0] == [end] and sides[1]:
            return _Push(op, roomy, sides[1][0], end, capacity)
    return None


class _Family:
    def __init__(self, ranges: Ranges, first: _Push, n: Value) -> None:
        self.ranges, self.body, self.n = ranges, ranges.function.body, n
        self.order = {op: i for i, op in enumerate(ranges.walk())}
        self.parents: dict[Op, list[tuple[Op, Block]]] = {}
        self.sources: dict[Value, list[Value]] = {}  # Of each choice, where every vector has room.
        self.owners: dict[Value, Op] = {}
        self.users: defaultdict[Value, list[Op]] = defaultdict(list)
        self.all_pushes: list[_Push] = []
        self._survey(self.body, [])
        self.members: dict[Value, None] = {}
        self.pushes = [first]
        self._gather()
        self.allocations = [x.op for x in self.members if x.op is not None and x.op.name == "alloc"]
        self.frees = [op for x in self.members for op in self.users[x] if op.name == "free"]
        self.home, self.start = self._home()
        self._check()
        self.unit, self.room = self._room()

    def _survey(self, block: Block, around: list[tuple[Op, Block]]) -> None:
        for op in block.ops:
            self.parents[op], blocks = around, op.blocks
            for value in op.args if not op.blocks and op.name != "select" else ():
                self.users[value].append(op)
            merges = (
                ops.merges(op) if op.blocks else [(op.result, op.args[1:])] if op.name == "select" else []
            )
            if push := _read_push(op):
                self.all_pushes.append(push)
                blocks, merges = [op.blocks[push.roomy]], [(x, [both[push.roomy]]) for x, both in merges]
            for value, sources in merges:
                self.sources[value], self.owners[value] = sources, op
            for inner in blocks:
                self._survey(inner, [*around, (op, inner)])

    def _behind(self, values: list[Value]) -> dict[Value, None]:
        """These, and all that they are made from."""
        found = dict.fromkeys(x for x in values if not isinstance(x, Const))
        pending = list(found)
        for value in pending:
            steps = self.sources.get(value) or (made_by(value, "ptradd") or made_by(value, "ptrtoint"))[:1]
            fresh = [x for x in steps if x not in found and not isinstance(x, Const)]
            found |= dict.fromkeys(fresh)
            pending += fresh
        return found

    def _gather(self) -> None:
        count = -1
        while count != (count := len(self.members)):
            self.members |= self._behind([x for push in self.pushes for x in push[2:]])
            self.pushes = [x for x in self.all_pushes if x in self.pushes or x.end in self.members]
            for value in list(self.members):
                derived = (op.result for op in self.users[value] if op.name in ("ptradd", "ptrtoint"))
                self.members |= dict.fromkeys(derived)
            for value, sources in self.sources.items():
                if not self.members.keys().isdisjoint(sources):
                    self.members |= self._behind([value])

    def _home(self) -> tuple[Block, Op]:
        """The innermost block that holds all of the vector's life, and the op in it where that starts."""
        made = [self.owners.get(x) or x.op for x in self.members]
        if None in made or any(op not in self.parents for op in made):
            raise _UnfitError
        paths = [[*self.parents[op], (op, None)] for op in (*made, *self.frees) if op is not None]
        depth = 0
        while all(len(path) > depth + 1 and path[depth] == paths[0][depth] for path in paths):
            depth += 1
        home = paths[0][depth - 1][1] if depth else self.body
        assert home is not None
        return home, min((path[depth][0] for path in paths), key=self.order.__getitem__)

    def _check(self) -> None:
        first, last = (pick(self.order[push.op] for push in self.pushes) for pick in (min, max))
        if len(self.allocations) > 1 or any(self.order[op] < last for op in self.frees):
            raise _UnfitError
        for op in self.allocations:  # That of `reserve`, or of the first elements.
            if op.attrs["space"] != "heap" or not self._is_early(op, first):
                raise _UnfitError
        for value in self.members:
            if value not in self.sources:
                if value.op is None or value.op.name not in ("alloc", "ptradd", "ptrtoint"):
                    raise _UnfitError
                continue
            # A null may only be the vector's own, from when it has no memory yet.
            given = [number(x) for x in self.sources[value] if number(x) is not None]
            if any(given) or (given and not self._is_early(self.owners[value], first)):
                raise _UnfitError
        self._check_uses()

    def _is_early(self, op: Op, first: int) -> bool:
        return self.order[op] <= first and not any(x.name in ops.LOOPS for x, _ in self._within(op))

    def _within(self, op: Op) -> list[tuple[Op, Block]]:
        blocks = [block for _, block in self.parents[op]]
        return self.parents[op][blocks.index(self.home) + 1 if self.home in blocks else 0 :]

    def _check_uses(self) -> None:
        """Nothing may see the capacity, or the address itself: only distances within the vector."""
        spare = self._behind([x.capacity for x in self.pushes]).keys() - self._behind(
            [x for push in self.pushes for x in (push.begin, push.end)]
        )
        spare |= {x for x in self.members if not spare.isdisjoint(self._behind([x]))}
        tests = {push.op.args[0].op for push in self.pushes}
        weights = dict.fromkeys(self.members, 1)  # How many times the address is in each.
        for op in self.parents:
            ours = [x for x in op.args if x in weights]
            if op.name == "for" and op.args[0] in weights:
                raise _UnfitError
            if not ours or op in tests or op.blocks or (op.results and op.result in self.members):
                continue
            if op.name in ("add", "sub"):
                weight = weights.get(op.args[0], 0) + weights.get(op.args[1], 0) * (
                    1 if op.name == "add" else -1
                )
                weights |= {op.result: weight} if weight else {}
            elif op.name == "icmp":
                is_null_test = op.args[0].type == PTR and number(op.args[1]) == 0
                if not is_null_test and len({weights.get(x) for x in op.args}) > 1:
                    raise _UnfitError
            elif (
                op.name not in ("load", "free", *ops.WRITES)
                or any(x.type != PTR for x in ours)
                or (op.name == "store" and op.args[1] in weights)
            ):
                raise _UnfitError
            is_idle = op.name not in ("icmp", "load", *ops.WRITES)
            if not spare.isdisjoint(op.args) and not (is_idle and all(map(self._only_frees, op.results))):
                raise _UnfitError
        if any(x in weights and x not in self.members for sources in self.sources.values() for x in sources):
            raise _UnfitError

    def _only_frees(self, value: Value) -> bool:
        merged = [x for x, sources in self.sources.items() if value in sources]
        if any(self.owners[x].name != "if" for x in merged):
            return False
        onward = [*merged, *(x for op in self.users[value] for x in op.results)]
        is_pure = all(op.name == "free" or op.name in ops.INTEGER for op in self.users[value])
        return is_pure and all(map(self._only_frees, onward))

    def _room(self) -> tuple[int, tuple[int, int]]:
        """The size of an element, and the bytes needed for each neighbour and besides."""
        growing = self._behind([x for x in self.members if x in self.sources] + [x.end for x in self.pushes])
        capacities = self._behind([x.capacity for x in self.pushes])
        steps = [x.op for x in growing if x.op and x.op.name == "ptradd" and x not in capacities]
        if any(number(op.args[1]) is None for op in steps):
            raise _UnfitError
        room = [0, 0]
        for op in steps:
            size, times_n = max(number(op.args[1]), 0), 0
            for loop, _ in self._within(op):
                if loop.name in ops.LOOPS and self._piles_up(op, loop):
                    most = self._most(loop)
                    size, times_n = size * (most or 1), times_n + (most is None)
            if times_n > 1:
                raise _UnfitError
            room[not times_n] += size
        if not steps or max(room) > _MOST_BYTES:
            raise _UnfitError
        self.capacities = {x for x in capacities if made_by(x, "ptradd")}
        # A last push may move the end where nothing carries it on.
        unit = math.gcd(*(number(op.args[1]) for op in steps))
        largest = max(number(op.args[1]) for op in steps)
        return unit, (room[0], room[1] + largest * len(self.pushes))

    def _piles_up(self, step: Op, loop: Op) -> bool:
        behind = self._behind([step.result])
        return any(x in behind and step.result in self._behind([x]) for x in ops.carried(loop))

    def _most(self, loop: Op) -> int | None:
        """The most iterations, or None if it has at most n."""
        if loop.name == "for":
            count = self.ranges.form(loop.args[0])
            if (most := self.ranges.span(count)[1]) <= _MOST_BYTES:
                return max(most, 1)
            if self.ranges.proves(self.ranges.form(self.n).plus(count, -1), self.ranges.known_inside(loop)):
                return None
        raise _UnfitError

    def rewrite(self) -> None:
        head: list[Op] = []
        growth = [op for push in self.pushes for op in push.op.blocks[1 - push.roomy].walk()]
        fills = [op for op in (*growth, *self.parents) if op.name == "memset" and _is_unset(op.args[1])]
        fills = [op for op in fills if op in growth or op.args[0].op in self.allocations]
        with into(head, self.pushes[0].op.location):
            size = cast("zext", self.n, I64) * self.room[0] + self.room[1]
            memory = allocate(size, "heap", 16, via="_Znwm")
            for op in fills[:1]:
                assert op.args[1].op is not None
                head.append(clone_op(op.args[1].op, {}))
                effect("memset", [memory, head[-1].result, size], **op.attrs)
        self.home.ops[self.home.ops.index(self.start) : self.home.ops.index(self.start)] = head
        for push in self.pushes:
            push.op.args = [const(I1, not push.roomy)]
            growing = push.op.blocks[1 - push.roomy]
            growing.ops, growing.yields = [], [Const(x.type, None) for x in growing.yields]
        for block in self.body.blocks():
            block.ops = [op for op in block.ops if op not in fills]
        for op in self.frees:
            op.args, op.attrs["via"] = op.args[:1], "_ZdlPv"
        self._count_from(memory)
        simplify(self.body)

    def _count_from(self, memory: Value) -> None:
        """Let branches and loops carry counts of elements, in place of addresses."""

        def leaf(value: Value, type: Type, key: Hashable) -> Value:
            if isinstance(value, Const) or value in self.capacities or made_by(value, "alloc"):
                return Const(I64, None if is_undef(value) else 0)
            assert value.op is not None
            start = twins.of(value.op.args[0], I64)
            return start if value.op.name == "ptrtoint" else start + number(value.op.args[1]) // self.unit

        twins = Twins(self.body, leaf)
        counts = {x: twins.of(x, I64) for x in self.members if x in self.sources}
        twins.commit()
        renaming = {op.result: memory for op in self.allocations}
        places: defaultdict[Op | Block | None, list[Op]] = defaultdict(list)
        for value, count in counts.items():
            with into(
                places[count.op if value.op else self.owners[value].blocks[0]], self.owners[value].location
            ):
                renaming[value] = (
                    count * self.unit if value.type == I64 else offset(memory, count * self.unit)
                )
        for block in list(self.body.blocks()):
            block.ops = places[block] + [x for op in block.ops for x in (op, *places[op])]
        substitute(self.body, renaming)

        def distance(pointer: Value) -> Value | None:
            parts = made_by(pointer, "ptradd")
            start = const(I64, 0) if pointer is memory else distance(parts[0]) if parts else None
            return start + parts[1] if parts and start is not None else start

        def rule(op: Op) -> list[Value] | None:
            if op.name not in ("ptrtoint", "icmp") or (first := distance(op.args[0])) is None:
                return None
            if op.name == "ptrtoint":
                return [first]
            if (second := distance(op.args[1])) is None:
                return [const(I1, op.attrs["predicate"] in ("ne", "ugt", "uge"))]
            return [compare(op.attrs["predicate"].replace("u", "s"), first, second)]

        expand(self.body, rule)


def _is_unset(value: Value) -> bool:
    return any(callee.name.startswith(UNSET) for callee in made_by(value, "call")[:1])
