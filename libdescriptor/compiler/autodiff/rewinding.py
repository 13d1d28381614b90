"""Putting an array back as it was, in place of taping each read of it.

A stencil reads each number several times for each time that it is written. So the forward sweep keeps what a
write destroys, the backward sweep writes that back, and the reads can then be repeated. Only the function's
own arrays are rewound, as the caller wants its own as the forward sweep left them.
"""

from __future__ import annotations

from libdescriptor.compiler.analysis.activity import Activity
from libdescriptor.compiler.analysis.overwrites import overwritten_reads
from libdescriptor.compiler.analysis.pointers import Region
from libdescriptor.compiler.autodiff.own_arrays import Use
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import emit, store
from libdescriptor.compiler.ir.nodes import Function, Op, Value, number
from libdescriptor.compiler.ir.rewrite import expand

_LEAST_READS = 2  # For each write.
_LEAST_DEPTH = 2  # A loop over the array, in one that takes steps.
REWOUND = "rewound"


def _in_slopes(activity: Activity) -> set[Value]:
    """About which values the backward sweep will want."""
    pending: list[Value] = []
    for op in activity.pointers.root.body.walk():
        is_linear = op.name in ("fadd", "fsub", "fneg", "fpext", "fptrunc", "select") or (
            op.name in ("fmul", "fdiv") and number(op.args[1]) is not None
        )
        if op.name in ops.PURE and op.result in activity.active and not is_linear:
            others = (
                [x for x, other in (op.args, op.args[::-1]) if other in activity.active]
                if op.name == "fmul"
                else op.args
            )
            pending += others
    found = set()
    for value in pending:
        if value not in found:
            found.add(value)
            pending += value.op.args if value.op is not None and value.op.name in ops.PURE else ()
    return found


class Rewinding:
    """Made before the shadows are. The order in which threads write must not matter to any of them."""

    def __init__(self, activity: Activity, arrays: dict[Region, list[Use]]) -> None:
        self.pointers = pointers = activity.pointers
        self.olds: dict[Op, Value] = {}
        body = pointers.root.body
        wanted, overwritten = _in_slopes(activity), overwritten_reads(body, pointers)
        written = set()
        for region, uses in arrays.items():
            reads = [x for x in uses if x.op in overwritten and x.op.results and x.op.result in wanted]
            written.update(self._rewound(region, reads, uses))

        def keep_old(op: Op) -> None:
            if op in written and op.name == "call":
                op.attrs["rewinds"] = True
            elif op in written:
                attrs = {key: op.attrs[key] for key in ("align", "reaches")}
                self.olds[op] = emit("load", op.args[:1], op.args[1].type, old=True, **attrs)

        expand(body, keep_old)

    def _rewound(self, region: Region, reads: list[Use], uses: list[Use]) -> list[Op]:
        """Mark the reads that can be repeated, and return the writes to undo for their sake."""
        writes = [x for x in uses if x.writes]

        def is_alone(use: Use) -> bool:
            return list(self.pointers[use.pointers[0]]) == [region] and not use.op.attrs.keys() & {
                "volatile",
                "atomic",
            }

        def lasts(read: Use) -> bool:
            """The backward sweep repeats a read at the start of its block's mirror."""
            inside = set(read.block.walk())
            return not any(x.time > read.time and x.op in inside for x in writes)

        reads = [x for x in reads if x.op.result.type.is_float and is_alone(x) and lasts(x)]
        writes = [x for x in writes if any(x.time >= read.since for read in reads)]
        if not all(
            (x.op.name == "call" or (x.op.name in ("store", "accumulate") and x.op.args[1].type.is_float))
            and is_alone(x)
            for x in writes
        ):
            return []
        deepest = max([_LEAST_DEPTH, *(x.depth for x in reads)])
        read_count, write_count = (sum(x.depth >= deepest for x in group) for group in (reads, writes))
        if read_count < _LEAST_READS * max(1, write_count):
            return []
        for read in reads:
            read.op.attrs["settled"] = REWOUND
        return [x.op for x in writes]

    def undo(self, op: Op) -> None:
        """At the cursor, in the backward sweep."""
        if op in self.olds:
            store(op.args[0], self.olds[op], op.attrs["align"])


def forget_rewinding(function: Function) -> None:
    """To a derivative of this one, those reads are like any others."""
    for op in function.body.walk():
        if op.attrs.get("settled") == REWOUND:
            del op.attrs["settled"]
