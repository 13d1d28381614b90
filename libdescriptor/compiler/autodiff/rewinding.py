"""Putting an array back as it was, in place of taping each read of it.

A stencil reads each number several times for each time that it is written. So the forward sweep keeps what a
write destroys, the backward sweep writes that back, and the reads can then be repeated. Only the function's
own arrays are rewound, as the caller wants its own as the forward sweep left them.
"""

from __future__ import annotations

from collections import defaultdict
from functools import cache

from libdescriptor.compiler.analysis.activity import Activity
from libdescriptor.compiler.analysis.overwrites import overwritten_reads
from libdescriptor.compiler.analysis.pointers import Pointers, Region
from libdescriptor.compiler.autodiff.own_arrays import Use
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import effect, emit
from libdescriptor.compiler.ir.nodes import Block, Function, Op, Value, number
from libdescriptor.compiler.ir.rewrite import expand, producers

_LEAST_READS = 2  # For each write.
_LEAST_DEPTH = 2  # A loop over the array, in one that takes steps.
REWOUND = "rewound"


def _in_slopes(activity: Activity) -> dict[Op, set[Value]]:
    """About which values the backward sweep will want, under each load that they are made from."""
    factors: set[Value] = set()
    loads: dict[Value, set[Op]] = {}
    for op in activity.pointers.root.body.walk():
        if op.name == "load":
            loads[op.result] = {op}
        elif op.name in ops.PURE:
            loads[op.result] = set().union(*(loads.get(x, ()) for x in op.args))
        is_linear = op.name in ("fadd", "fsub", "fneg", "fpext", "fptrunc", "select") or (
            op.name in ("fmul", "fdiv") and number(op.args[1]) is not None
        )
        if op.name in ops.PURE and op.result in activity.active and not is_linear:
            others = (
                [x for x, other in (op.args, op.args[::-1]) if other in activity.active]
                if op.name == "fmul"
                else op.args
            )
            factors.update(others)
        elif op.name == "fcmp":
            factors.add(op.result)
    found: defaultdict[Op, set[Value]] = defaultdict(set)
    for factor in factors:
        for load in loads.get(factor, ()):
            found[load].add(factor)
    return found


def _families(arrays: dict[Region, list[Use]], pointers: Pointers) -> list[list[Use]]:
    """The uses of arrays that one pointer may stand for, as when two buffers trade places in each step."""
    families = {region: {region} for region in arrays}
    for use in (use for uses in arrays.values() for use in uses):
        joined = set().union(*(families.get(region, ()) for region in pointers[use.pointers[0]]))
        families |= dict.fromkeys(joined, joined)
    distinct = dict.fromkeys(map(frozenset, families.values()))
    by_time = ({(x.time, *x.pointers): x for r in family for x in arrays[r]} for family in distinct)
    return [sorted(uses.values(), key=lambda x: x.time) for uses in by_time]


class Rewinding:
    """Made before the shadows are. The order in which threads write must not matter to any of them."""

    def __init__(self, activity: Activity, arrays: dict[Region, list[Use]]) -> None:
        self.pointers = pointers = activity.pointers
        self.arrays, self.factors = arrays, _in_slopes(activity)
        self.olds: dict[Op, Value] = {}
        body = pointers.root.body
        overwritten = overwritten_reads(body, pointers)
        written = set()
        for uses in _families(arrays, pointers):
            reads = [x for x in uses if x.op in overwritten and x.op in self.factors]
            written.update(self._rewound(reads, uses))

        def keep_old(op: Op) -> None:
            if op in written and op.name == "call":
                op.attrs["rewinds"] = True
            elif op in written:
                attrs = {key: op.attrs[key] for key in ("align", "reaches")}
                self.olds[op] = emit("load", op.args[:1], op.args[1].type, old=True, **attrs)

        expand(body, keep_old)

    def _rewound(self, reads: list[Use], uses: list[Use]) -> list[Op]:
        """Mark the reads that can be repeated, and return the writes to undo for their sake."""
        inside = cache(lambda block: set(block.walk()))

        def crossed(read: Use) -> list[Use]:
            """The rest of its block, if that writes. It is repeated at the start of the block's mirror."""
            rest = [x for x in uses if x.time >= read.time and x.op in inside(read.block)]
            return rest if any(x.writes for x in rest) else []

        def lasts(read: Use) -> bool:
            rest = crossed(read)
            is_updated = any(x.writes and x.pointers == read.pointers for x in rest)  # Its old value serves.
            return not rest or (read.depth > 0 and not is_updated and self._can_go_first(rest, read.block))

        reads = [x for x in reads if self._is_plain(x) and lasts(x)]
        writes = [x for x in uses if x.writes and any(x.time >= read.since for read in reads)]
        deepest = max([_LEAST_DEPTH, *(x.depth for x in reads)])
        hot = [x.op for x in reads if x.depth >= deepest]
        write_count = sum(x.depth >= deepest for x in writes)
        # The tape would hold those reads, or else what the slopes make of them, such as one Laplacian.
        taped = min(len(hot), len({factor for op in hot for factor in self.factors[op]}))
        if not all(map(self._is_plain, writes)) or taped < _LEAST_READS * max(1, write_count):
            return []
        for read in reads:
            read.op.attrs["settled"] = REWOUND
            for use in (x for x in crossed(read) if x.block is read.block):
                use.op.attrs["turn"] = use.time
        return [x.op for x in writes]

    def _is_plain(self, use: Use) -> bool:
        """Whether it moves one float of the function's own, or is a call that can undo what it writes."""
        op = use.op
        moved = op.results if op.name == "load" else op.args[1:] if op.name in ("store", "accumulate") else []
        is_float = any(x.type.is_float for x in moved) and not op.attrs.keys() & {"volatile", "atomic"}
        return (is_float or op.name == "call") and self.pointers[use.pointers[0]].keys() <= self.arrays.keys()

    def _can_go_first(self, uses: list[Use], block: Block) -> bool:
        """Whether a block's mirror can start with these uses, in reverse, before it has any other float."""
        from_floats: set[Value] = set()
        for op in block.ops:
            if (op.name == "load" and op.result.type.is_float) or not from_floats.isdisjoint(op.args):
                from_floats.update(op.results)
        first_write = min(x.time for x in uses if x.writes)
        return all(
            self._is_plain(x) and x.op.name != "call" and x.pointers[0] not in from_floats
            if x.block is block
            else x.time < first_write
            for x in uses
        )

    def undo(self, op: Op) -> None:
        """At the cursor, in the backward sweep."""
        if op in self.olds:
            marks = {"turn": op.attrs["turn"], "undoes": True} if "turn" in op.attrs else {}
            effect("store", [op.args[0], self.olds[op]], align=op.attrs["align"], **marks)


def take_turns(backward: Block) -> None:
    """Once its reads are repeated, and before a replay joins it.

    The reads and the undoing that have a `turn` go to the start of their block, the latest first.
    """
    for mirror in backward.blocks():
        if not [op for op in mirror.ops if op.attrs.pop("undoes", False)]:
            continue
        turns = sorted((op for op in mirror.ops if "turn" in op.attrs), key=lambda op: -op.attrs["turn"])
        first = producers(mirror.ops, (x for op in turns for x in op.args))
        mirror.ops = list(dict.fromkeys([*first, *turns, *mirror.ops]))


def forget_rewinding(function: Function) -> None:
    """To a derivative of this one, those reads are like any others."""
    for op in function.body.walk():
        op.attrs.pop("turn", None)
        if op.attrs.get("settled") == REWOUND:
            del op.attrs["settled"]
