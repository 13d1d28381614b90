"""Finding reads of a local array, at places from a constant table, that no later write can change.

A loop such as `v[out[i]] += v[a[i]] * v[b[i]]` seems to overwrite what it reads, so its operands would go
on the tape. If the tables show that it doesn't, the backward sweep reads them again instead.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from libdescriptor.compiler.analysis.pointers import Pointers, Region, accesses
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.dead_code import base_pointer
from libdescriptor.compiler.ir.nodes import Block, Op, Symbol, Value
from libdescriptor.compiler.kernels.safety.cases import Cases
from libdescriptor.compiler.kernels.safety.ranges import Ranges, Span

_EVERYWHERE = (-(1 << 63), 1 << 63)


def mark_settled(body: Block, new_ranges: Callable[[], Ranges]) -> int:
    """Mark such loads as `settled`, and count them. No later pass may add a write to their arrays."""
    arrays = {op.result for op in body.ops if op.name == "alloc" and op.attrs["space"] == "stack"}
    reads = {
        op
        for op in body.walk()
        if op.name == "load" and base_pointer(op.args[0]) in arrays and _is_from_table(op.args[0], set())
    }
    arrays = {base_pointer(op.args[0]) for op in reads}
    if not reads or any(op.name in ("call", "opaque") for op in body.walk()):
        return 0
    ranges = new_ranges()
    pointers, cases = Pointers(ranges.module, ranges.function), Cases(ranges)
    times = {
        x: time for time, op in enumerate(body.ops) for x in (op, *(x for b in op.blocks for x in b.walk()))
    }
    first = min(map(times.__getitem__, reads))

    def span(pointer: Value, size: int | None) -> Span:
        found = cases.possible(ranges.position(pointer)) if size and base_pointer(pointer) in arrays else None
        return (
            (int(found.min()), int(found.max()) + size)
            if size and found is not None and len(found)
            else _EVERYWHERE
        )

    spans: dict[Op, Span] = {}
    written: defaultdict[Region, list[tuple[int, Span]]] = defaultdict(list)
    for op in ranges.walk():
        for pointer, size, is_write in accesses(op) if times[op] >= first else ():
            if op in reads:
                spans[op] = span(pointer, size)
            for region in pointers[pointer] if is_write else ():
                written[region].append((times[op], span(pointer, size)))
    for op, (start, stop) in spans.items():
        later = (x for region in pointers[op.args[0]] for time, x in written[region] if time >= times[op])
        if all(stop <= low or high <= start for low, high in later):
            op.attrs["settled"] = True
    return sum("settled" in op.attrs for op in spans)


def _is_from_table(value: Value, seen: set[Value]) -> bool:
    if value.op is None or value in seen:
        return False
    seen.add(value)
    if value.op.name == "load":
        return isinstance(base_pointer(value.op.args[0]), Symbol)
    return value.op.name in ops.PURE and any(_is_from_table(x, seen) for x in value.op.args)
