"""Interleaving independent chains of arithmetic, such as several `exp`s.

An inline `exp` is a chain some fifty cycles long, which fills most of the processor's queue while it waits.
Written one after another they hardly overlap, and LLVM leaves them so.
"""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Container

from libdescriptor.compiler.analysis.overwrites import writes
from libdescriptor.compiler.analysis.pointers import Pointers
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.nodes import Function, Module, Op, number
from libdescriptor.compiler.ir.rewrite import expand
from libdescriptor.compiler.lanes.stages import LONG
import os
_MOST_TOGETHER = int(os.environ.get("XJ", 4))  # Iterations. Any more would spill their registers.
_LARGEST_BODY = 150  # Ops.
_WINDOW = int(os.environ.get("XW", 250))  # How many ops ahead of its place one may move.
_LATENCY = {"fmul": 3, "fadd": 3, "fsub": 3, "fmuladd": 4, "fma": 4, "fdiv": 13, "sqrt": 20}
_PER_CYCLE = int(os.environ.get("XP", 2))  # Of those.


def group_iterations(function: Function) -> None:
    """In place, before the maths is expanded: gives `interleave` several iterations of a short loop."""

    def rule(op: Op) -> list[Value] | None:
        if op.name != "for" or (count := number(op.args[0])) is None:
            return None
        body = op.blocks[0].ops
        chains = sum(inner.name in LONG for inner in body)
        if not chains or len(body) > _LARGEST_BODY or any(inner.blocks for inner in body):
            return None
        most = min(_MOST_TOGETHER // chains, count)
        # The fewest rounds, and of those the most even ones.
        return in_groups(op, count // -(-count // most)) if most > 1 else None

    expand(function.body, rule)


def interleave(module: Module, function: Function) -> None:
    """In place. Only pure ops and loads of memory that nothing writes change places."""
    pointers = Pointers(module, function)
    written = {write.region for op in function.body.walk() for write in writes(op, pointers)}
    is_open = any(region.external for region in written)

    def is_free(op: Op) -> bool:
        if op.name != "load" or op.attrs.get("volatile") or is_open:
            return op.name in ops.PURE
        regions = pointers[op.args[0]]
        return bool(regions) and written.isdisjoint(regions)

    for block in function.body.blocks():
        originals, block.ops, run = block.ops, [], []
        for op in originals:
            if op.name in ops.PURE or op.name in ("load", "store", "accumulate"):
                run.append(op)
            else:
                block.ops += [*_scheduled(run, set(filter(is_free, run))), op]
                run = []
        block.ops += _scheduled(run, set(filter(is_free, run)))


def _scheduled(run: list[Op], free: Container[Op]) -> list[Op]:
    """The order in which a processor with a longer queue would start them: the oldest that is ready."""
    slow = [op for op in run if op.name in _LATENCY]
    place = {op: i for i, op in enumerate(slow)}
    needs: dict[Op, list[Op]] = {}
    last: list[Op] = []
    for op in run:
        needs[op] = [x.op for x in op.args if x.op in needs]
        if op not in free:
            needs[op] += last
            last = [op]
    users: defaultdict[Op, list[Op]] = defaultdict(list)
    for op, sources in needs.items():
        for source in sources:
            users[source].append(op)
    index = {op: i for i, op in enumerate(run)}
    start: dict[Op, int] = {}
    busy: Counter[int] = Counter()
    floor = 0
    for i, op in enumerate(run):
        if i >= _WINDOW:
            floor = max(floor, start[run[i - _WINDOW]])
        cycle = max([floor, *(start[x] + _LATENCY.get(x.name, 0) for x in needs[op])])
        if op.name in _LATENCY:
            while busy[cycle] >= _PER_CYCLE:
                cycle += 1
            busy[cycle] += 1
        start[op] = cycle
    for op in reversed(run):  # What takes no time waits for its first user, and so holds no register.
        if op.name not in _LATENCY and op in free and users[op] and (op.name == "load" or not op.result.type.is_float):
            start[op] = min(start[user] for user in users[op])
    return sorted(run, key=start.__getitem__)
